"""MNIST's files and the hyperparameters of mnist-mlp-fast.yaml, without importing nntrain."""

import gzip
import os
from pathlib import Path

import numpy as np

INPUT_SIZE = 784
HIDDEN_SIZES = (128, 128)
CLASS_COUNT = 10
EPOCH_COUNT = 4
BATCH_SIZE = 128
LEARNING_RATE = 0.3
MOMENTUM = 0.9
WARMUP_FRACTION = 0.1
LABEL_SMOOTHING = 0.1


def read_mnist(part):
    """Return the `[samples, 784]` uint8 images and the labels of `train` or `t10k`."""
    images = _read_idx(f"{part}-images-idx3-ubyte.gz", header_size=16)
    labels = _read_idx(f"{part}-labels-idx1-ubyte.gz", header_size=8)
    return images.reshape(-1, INPUT_SIZE).copy(), labels.astype(np.int64)


def _read_idx(file_name, header_size):
    path = Path(os.environ["MNIST_DIRECTORY"], file_name)
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_size)


def compute_learning_rates(step_count):
    """Return the rate of each step: a linear warm-up, then a linear decay."""
    warmup_step_count = int(WARMUP_FRACTION * step_count)
    warmup = np.arange(1, warmup_step_count + 1) / warmup_step_count
    decay = np.linspace(1, 0, step_count - warmup_step_count, endpoint=False)
    return LEARNING_RATE * np.concatenate([warmup, decay])
