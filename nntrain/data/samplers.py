"""Samplers, which select the samples of each training step.

A batch depends only on the seed and the step, so a resumed run needs no sampler state. Every worker
process receives a copy of the sampler, so a sampler references the labels and not the dataset.
Worker threads use one sampler together, so it reads each cached value only once per call.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nntrain.data.datasets import Dataset
from nntrain.utils.arrays import Array
from nntrain.utils.rng import RandomStream, create_rng


class BatchIndices(NamedTuple):
    """The samples of one batch.

    Attributes:
        indices: `[batch_size]`, into the dataset.
        targets: The targets in the form that the loss takes.
    """

    indices: Array
    targets: Any


Sampler = Callable[[int], BatchIndices]  # Its argument is the step.


class ShuffledStream:
    """An endless sequence of shuffled epochs, so every batch is full and no item is dropped.

    Args:
        item_count: Length of an epoch.
        seed: The run's seed.
        stream_index: Distinguishes independent streams with the same seed.
    """

    def __init__(self, item_count: int, seed: int, stream_index: int = 0) -> None:
        self._item_count = item_count
        self._seed = seed
        self._stream_index = stream_index
        # One tuple, so that a thread never sees an epoch with another epoch's permutation.
        self._cache = (-1, np.empty(0, np.intp))

    def get_permutation(self, epoch: int) -> Array:
        """Return the order of the items in `epoch`."""
        cached_epoch, permutation = self._cache
        if cached_epoch != epoch:
            rng = create_rng(self._seed, RandomStream.ORDER, self._stream_index, epoch)
            permutation = rng.permutation(self._item_count)
            self._cache = (epoch, permutation)
        return permutation

    def get_batch(self, step: int, batch_size: int) -> Array:
        """Return the item indices of `step`, which may span several epochs."""
        epoch, start = divmod(step * batch_size, self._item_count)
        indices = self.get_permutation(epoch)[start : start + batch_size]
        while len(indices) < batch_size:
            epoch += 1
            remainder = self.get_permutation(epoch)[: batch_size - len(indices)]
            indices = np.concatenate([indices, remainder])
        return indices


def create_label_sampler(dataset: Dataset, batch_size: int, seed: int) -> Sampler:
    """Create a sampler of shuffled batches whose targets are class indices."""
    stream = ShuffledStream(len(dataset), seed)
    labels = dataset.labels

    def sample_batch(step: int) -> BatchIndices:
        indices = stream.get_batch(step, batch_size)
        return BatchIndices(indices, labels[indices])

    return sample_batch
