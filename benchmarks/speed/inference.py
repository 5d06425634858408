"""Embedding and augmentation in one process, compared with PyTorch and ONNX Runtime."""

from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch.nn.functional import affine_grid, grid_sample

import nntrain
from benchmarks.baselines.torch_network import (
    convert_images,
    convert_model,
    convert_network,
    freeze_module,
)
from benchmarks.datasets import load_digits
from benchmarks.markdown_table import format_shape, print_comparison, print_comparison_header
from benchmarks.speed.workloads import create_untrained_model
from benchmarks.timing import measure_median_milliseconds
from nntrain.data.augmentation import Augmentation, Augmenter
from nntrain.export.onnx_file import export_onnx
from nntrain.parallel.pool import WorkerPool
from nntrain.utils.arrays import partition_range
from nntrain.utils.system import count_available_cores

AUGMENTATION = Augmentation(rotate=10, scale=0.1, shear=0.1, shift=0.05, elastic=0.02)
AUGMENTED_BATCH_COUNT = 100
AUGMENTED_BATCH_SHAPES = [(128, 28, 28, 1), (64, 64, 48, 3)]


def create_onnx_session(model, path):
    export_onnx(model, Path(path))
    return onnxruntime.InferenceSession(path)


def split_batches(images, batch_size):
    return np.split(images, len(images) // batch_size)


def run_onnx(session, images, batch_size):
    batches = split_batches(images, batch_size)
    return [session.run(None, {"input": batch.astype(np.float32)}) for batch in batches]


def run_torch(module, images, batch_size):
    with torch.inference_mode():
        return [module(convert_images(batch)) for batch in split_batches(images, batch_size)]


def benchmark_lenet_and_augmentation():
    print_comparison_header("Operation", "ms")
    print_comparison("`embed`, 10,000 images, LeNet", measure_lenet_embedding())
    for batch_shape in AUGMENTED_BATCH_SHAPES:
        title = f"Augmenting {batch_shape[0]} images of {format_shape(batch_shape[1:])}"
        print_comparison(title, measure_augmentation(batch_shape))


def measure_lenet_embedding():
    model = create_untrained_model("mnist-siamese-lenet")
    module = convert_model(model).eval()
    session = create_onnx_session(model, "lenet.onnx")
    images, _ = load_digits(part="test")
    functions = {
        "nntrain": partial(model.embed, images),
        "PyTorch": partial(run_torch, module, images[..., None], batch_size=100),
        "ONNX Runtime": partial(run_onnx, session, images, batch_size=100),
    }
    return measure_median_milliseconds(functions)


def measure_augmentation(batch_shape):
    """Return the milliseconds per batch of nntrain and of PyTorch, by name."""
    batch_size = batch_shape[0]
    images = np.random.default_rng(0).integers(256, size=batch_shape, dtype=np.uint8)
    tensor = convert_images(images).contiguous()
    augmenter = Augmenter(AUGMENTATION, batch_shape[1:], "float32")
    worker_count = count_available_cores()
    shards = partition_range(slice(0, batch_size), worker_count)

    def augment_shard(worker):
        shard = shards[worker.index]
        for step in range(AUGMENTED_BATCH_COUNT):
            parameters = augmenter.sample_parameters(batch_size, seed=0, step=step)
            augmenter.apply(images[shard], parameters, shard)

    def augment_with_torch():
        for _ in range(AUGMENTED_BATCH_COUNT):
            transforms = torch.eye(2, 3) + 0.05 * torch.randn(batch_size, 2, 3)
            grid = affine_grid(transforms, tensor.shape, align_corners=False)
            grid_sample(tensor, grid, align_corners=False)

    with WorkerPool(worker_count) as pool:
        # This much announced work makes the pool use processes, as it does in a long fit.
        pool.reserve_workers(worker_count, cpu_seconds=1e9, gil_fraction=1, preload_module="numpy")
        functions = {
            "nntrain": partial(pool.run, worker_count, augment_shard),
            "PyTorch": augment_with_torch,
        }
        times = measure_median_milliseconds(functions)
    return {name: total / AUGMENTED_BATCH_COUNT for name, total in times.items()}


def create_resnet_model(images):
    """Return a verification model that consists of the pretrained ResNet-18 and average pooling."""
    config = {
        "task": "siamese",
        "data": {
            "train": (images[:16], [0, 1] * 8),
            "validation": 0,
            "test": 0,
            "content": "photo",
            "shape": images.shape[1:3],
        },
        "model": {
            "backbone": {"name": "resnet18", "frozen": True},
            "layers": [{"adaptive_pool": 1}],
        },
        "train": {"steps": 0},
    }
    return nntrain.fit(config).model


def benchmark_backbone():
    """Time ResNet-18. PyTorch runs a frozen trace, with the faster of two batch sizes."""
    print_comparison_header("Operation", "ms")
    images = np.random.default_rng(0).integers(256, size=(256, 128, 128, 3), dtype=np.uint8)
    model = create_resnet_model(images)
    module = freeze_module(convert_network(model.network), convert_images(images[:2]))
    session = create_onnx_session(model, "resnet.onnx")
    functions = {
        "nntrain": partial(model.embed, images),
        "small batches": partial(run_torch, module, images, batch_size=8),
        "large batches": partial(run_torch, module, images, batch_size=32),
        "ONNX Runtime": partial(run_onnx, session, images, batch_size=8),
    }
    times = measure_median_milliseconds(functions, round_count=3)
    times["PyTorch"] = min(times.pop("small batches"), times.pop("large batches"))
    print_comparison("`embed`, 256 images of 128×128, ResNet-18", times)
