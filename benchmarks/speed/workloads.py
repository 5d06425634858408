"""The networks, data and configs on which the speed benchmarks run."""

import math
import os
from typing import NamedTuple

import numpy as np
import yaml

import nntrain
from benchmarks.datasets import DATA_DIRECTORY, UNLIMITED_STEPS
from benchmarks.markdown_table import format_shape
from nntrain.config.backbone import BackboneSection
from nntrain.models.backbone import create_backbone_layers
from nntrain.nn.network import LayerShapeError
from nntrain.tasks.shared_defaults import choose_layers
from nntrain.tasks.verification.defaults import create_biometric_layers
from tests.support.networks import create_network
from tests.support.paths import CONFIGS_DIRECTORY

CLASS_COUNT = 10
DIGIT_SHAPE = (28, 28, 1)
LEARNING_RATE = 1e-4

# Bounds on the size of the random training data.
MIN_BATCH_COUNT = 4
MAX_SAMPLE_COUNT = 20_000
MAX_DATASET_BYTES = 2**23

CONVNET_SEED = int(os.environ.get("SEED", "2029"))
CONVNET_COUNT = 12
# Bounds on a random network's forward pass per batch, and on the input of its output layer.
MAX_MULTIPLY_ADDS = 12e9
MAX_OUTPUT_SIZE = 30_000

_LAYER_ABBREVIATIONS = {"batch_norm": "bn", "max_pool": "max", "avg_pool": "avg"}


class Workload(NamedTuple):
    """A network to train on random images.

    Attributes:
        layers: The entries of `model.layers`.
        shape: `(height, width, channels)` of an image.
        batch_size: Images per step.
        is_siamese: Whether to train on pairs, instead of as a classifier.
    """

    layers: list
    shape: tuple[int, int, int]
    batch_size: int
    is_siamese: bool = False

    def generate_data(self):
        """Return uint8 images and their labels, which are the same on every call."""
        sample_count = min(MAX_SAMPLE_COUNT, MAX_DATASET_BYTES // math.prod(self.shape))
        sample_count = max(sample_count, MIN_BATCH_COUNT * self.batch_size)
        rng = np.random.default_rng(0)
        images = rng.integers(256, size=(sample_count, *self.shape), dtype=np.uint8)
        return images, np.arange(sample_count) % CLASS_COUNT

    def build_network(self):
        """Return the complete network, including the output layer that a classifier gets."""
        output_layers = [] if self.is_siamese else [{"dense": CLASS_COUNT}]
        return create_network([*self.layers, *output_layers], self.shape)

    def create_config(self):
        """Return a config that trains until a watcher stops it."""
        config = {
            "task": "siamese" if self.is_siamese else "classify",
            "data": {
                "train": self.generate_data(),
                "validation": 0,
                "test": 0,
                "content": "photo",
                "shape": self.shape,
            },
            "augment": False,
            "model": {"layers": self.layers},
            "optimizer": {"name": "adam", "lr": LEARNING_RATE},
            "schedule": "constant",
            "train": {"steps": UNLIMITED_STEPS, "batch_size": self.batch_size},
        }
        if self.is_siamese:
            config["pairs"] = "random"
        return config


def create_lenet_workload():
    config_text = (CONFIGS_DIRECTORY / "mnist-siamese-lenet.yaml").read_text(encoding="utf-8")
    layers = yaml.safe_load(config_text)["model"]["layers"]
    return Workload(layers, DIGIT_SHAPE, batch_size=256, is_siamese=True)


def create_dense_workloads():
    """Return multilayer perceptrons by title, from the smallest to the largest."""
    workloads = {}
    for side, hidden_sizes, activation, batch_size in [
        (20, [25], "sigmoid", 32),
        (28, [128], "relu", 128),
        (28, [512, 256], "relu", 128),
        (28, [1024, 1024], "relu", 256),
    ]:
        layers = []
        for unit_count in hidden_sizes:
            layers += [{"dense": unit_count}, activation]
        sizes = "-".join(map(str, [side**2, *hidden_sizes, CLASS_COUNT]))
        title = f"{sizes}, batch size {batch_size}"
        workloads[title] = Workload(layers, (side, side, 1), batch_size)
    return workloads


def create_default_workloads():
    """Return the default networks for digits and for faces, and all of ResNet-18, by title."""
    digit_layers = choose_layers(DIGIT_SHAPE)
    embedding_layers = [*digit_layers, {"dense": 64}, "l2_normalize"]
    face_layers = [*create_biometric_layers(), {"adaptive_pool": 2}, "batch_norm", "l2_normalize"]
    backbone = create_backbone_layers(BackboneSection(name="resnet18", stages=4))
    resnet_layers = [layer.to_config() for layer in backbone] + [{"adaptive_pool": 1}]
    return {
        "Default classifier, 128 digits": Workload(digit_layers, DIGIT_SHAPE, batch_size=128),
        "Default verification model, 128 digits": Workload(
            embedding_layers, DIGIT_SHAPE, batch_size=128, is_siamese=True
        ),
        "Default face model, 32 images of 80×64": Workload(
            face_layers, (80, 64, 1), batch_size=32, is_siamese=True
        ),
        "ResNet-18, 32 images of 128×128": Workload(resnet_layers, (128, 128, 3), batch_size=32),
    }


def create_convnet_workloads():
    """Return the random convolutional networks of `CONVNET_SEED`, by title."""
    rng = np.random.default_rng(CONVNET_SEED)
    workloads = [_sample_convnet(rng) for _ in range(CONVNET_COUNT)]
    return {_describe_convnet(workload): workload for workload in workloads}


def _sample_convnet(rng):
    """Sample networks until one fits its input and is within the size bounds."""
    while True:
        height, width = rng.integers(16, 113, 2).tolist()
        shape = (height, width, int(rng.choice([1, 3])))
        batch_size = int(rng.choice([16, 32, 64, 128, 256]))
        block_count = rng.integers(2, 5)
        filter_counts = np.exp2(rng.uniform(3, 7, block_count)).round()
        layers = []
        for filter_count in np.sort(filter_counts):
            layers += _sample_conv_block(int(filter_count), rng)
        try:
            network = create_network(layers, shape)
        except LayerShapeError:
            continue
        multiply_adds = network.multiply_add_count * batch_size
        if multiply_adds < MAX_MULTIPLY_ADDS and network.output_size < MAX_OUTPUT_SIZE:
            return Workload(layers, shape, batch_size)


def _sample_conv_block(filter_count, rng):
    kernel = int(rng.integers(1, 8))
    stride = int(rng.choice([1, 1, 1, 2]))
    padding = int(rng.choice([0, kernel // 2]))
    conv = {"filters": filter_count, "kernel": kernel, "stride": stride, "padding": padding}
    layers = [{"conv": conv}]
    if rng.random() < 0.5:
        layers.append("batch_norm")
    layers.append(str(rng.choice(["relu", "relu", "elu"])))
    pooling = str(rng.choice(["max_pool", "avg_pool"]))
    if rng.random() < 0.7:
        layers.append({pooling: 2})
    return layers


def _describe_convnet(workload):
    layers = " ".join(_describe_layer(entry) for entry in workload.layers)
    return f"{workload.batch_size} of {format_shape(workload.shape)}: {layers}"


def _describe_layer(entry):
    """Abbreviate a config entry: `32@5/2p` is 32 filters of 5×5, with stride 2 and padding."""
    name = entry if isinstance(entry, str) else next(iter(entry))
    if name != "conv":
        return _LAYER_ABBREVIATIONS.get(name, name)
    options = entry["conv"]
    stride = f"/{options['stride']}" if options["stride"] > 1 else ""
    padding = "p" if options["padding"] else ""
    return f"{options['filters']}@{options['kernel']}{stride}{padding}"


def create_recognition_config(dataset_name):
    """Return a config that trains the default recognizer until a watcher stops it."""
    return {
        "task": "transcribe",
        "data": {"train": str(DATA_DIRECTORY / dataset_name), "validation": 0, "test": 0},
        "train": {"steps": UNLIMITED_STEPS},
    }


def create_untrained_model(config_name):
    """Return the model of a file in configs/, with its initial weights and a checkpoint."""
    overrides = {"train.steps": 0, "data.train": "mnist-5k"}
    return nntrain.fit(CONFIGS_DIRECTORY / f"{config_name}.yaml", overrides).model
