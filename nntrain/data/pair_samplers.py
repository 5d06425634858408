"""Samplers for metric learning, which also determine the pairs that a batch compares.

The notes on threads and processes in `nntrain.data.samplers` apply here too.
"""

import math
from typing import ClassVar, Literal

import numpy as np
from typing_extensions import override

from nntrain.data.datasets import Dataset, PairDataset
from nntrain.data.samplers import BatchIndices, Sampler, ShuffledStream
from nntrain.nn.losses.cosface import WriterTargets
from nntrain.nn.losses.embedding import LabelTargets, PairTargets
from nntrain.utils.arrays import Array
from nntrain.utils.rng import RandomStream, create_rng
from nntrain.utils.settings import NamedSettings, PositiveInt

# Bounds one writer's samples in a batch, so that a batch covers several writers.
MAX_SAMPLES_PER_WRITER = 16
# From this size a batch has room for two writers with a genuine pair and a forgery each.
MIN_BATCH_SIZE_FOR_TWO_WRITERS = 6
# Sorts a writer's first forgery after the second genuine sample, so a genuine pair comes first.
MIN_FORGERY_RANK = 2.5
# A class with one sample forms only impostor pairs, so such classes fill at most this fraction.
MAX_SINGLETON_FRACTION = 0.5


class PairSampling(NamedSettings):
    """Base class of the `pairs` section: how a batch is sampled and paired.

    Attributes:
        batch_size_multiple: The batch size is rounded down to a multiple of this.
    """

    batch_size_multiple: ClassVar[int] = 2

    def create_sampler(self, dataset: Dataset, batch_size: int, seed: int) -> Sampler:
        """Create the sampler. `batch_size` counts samples, not pairs."""
        raise NotImplementedError


class BatchPairs(PairSampling):
    """All pairs within a batch that has a few samples from each of several classes.

    Attributes:
        per_class: Samples per class. More are taken if there are too few classes to fill a batch.
    """

    name = "batch"
    batch_size_multiple = 1
    per_class: PositiveInt = 4

    @override
    def create_sampler(self, dataset: Dataset, batch_size: int, seed: int) -> Sampler:
        return _ClassBatchSampler(dataset.labels, batch_size, self.per_class, seed)


class RandomPairs(PairSampling):
    """Pairs whose members come from two independently shuffled streams."""

    name = "random"

    @override
    def create_sampler(self, dataset: Dataset, batch_size: int, seed: int) -> Sampler:
        first_stream = ShuffledStream(len(dataset), seed, stream_index=0)
        second_stream = ShuffledStream(len(dataset), seed, stream_index=1)
        labels = dataset.labels
        pair_count = batch_size // 2

        def sample_batch(step: int) -> BatchIndices:
            first = first_stream.get_batch(step, pair_count)
            second = second_stream.get_batch(step, pair_count)
            return _join_pairs(first, second, is_genuine=labels[first] == labels[second])

        return sample_batch


class BalancedPairs(PairSampling):
    """Equal numbers of genuine and impostor pairs."""

    name = "balanced"

    @override
    def create_sampler(self, dataset: Dataset, batch_size: int, seed: int) -> Sampler:
        return _BalancedPairSampler(dataset.labels, batch_size, seed)


class FilePairs(PairSampling):
    """The pairs that a CSV file lists.

    Attributes:
        path: The file.
        same: The value that marks a genuine pair. If None, it is inferred from the header.
    """

    name = "file"
    path: str
    same: Literal[0, 1] | None = None

    @override
    def create_sampler(self, dataset: Dataset, batch_size: int, seed: int) -> Sampler:
        assert isinstance(dataset, PairDataset)
        pairs = dataset.pairs
        stream = ShuffledStream(len(pairs), seed)

        def sample_batch(step: int) -> BatchIndices:
            first, second, genuine_flags = pairs[stream.get_batch(step, batch_size // 2)].T
            return _join_pairs(first, second, is_genuine=genuine_flags == 1)

        return sample_batch


def create_writer_sampler(dataset: Dataset, batch_size: int, seed: int) -> Sampler:
    """Create a sampler of a few writers per batch, each with genuine samples and forgeries."""
    labels = dataset.labels
    identities = dataset.identities
    class_count = len(dataset.classes)
    writer_sizes = np.unique(identities, return_counts=True)[1]
    writer_samples = np.split(np.argsort(identities, kind="stable"), np.cumsum(writer_sizes)[:-1])

    typical_size = min(MAX_SAMPLES_PER_WRITER, int(np.median(writer_sizes)))
    min_writer_count = 2 if batch_size >= MIN_BATCH_SIZE_FOR_TWO_WRITERS else 1
    writer_count = max(min_writer_count, math.ceil(batch_size / typical_size))
    samples_per_writer = math.ceil(batch_size / writer_count)
    writer_stream = ShuffledStream(len(writer_samples), seed)

    def sample_batch(step: int) -> BatchIndices:
        rng = create_rng(seed, RandomStream.CLASSES, step)
        selections = []
        for writer in writer_stream.get_batch(step, writer_count):
            candidates = rng.permutation(writer_samples[writer])
            order = _interleave_forgeries(labels[candidates] != identities[candidates])
            selections.append(candidates[order[:samples_per_writer]])
        missing_count = max(0, batch_size - sum(map(len, selections)))
        selections.append(rng.integers(len(labels), size=missing_count))
        indices = rng.permutation(np.concatenate(selections)[:batch_size])
        return BatchIndices(
            indices, WriterTargets(labels[indices], identities[indices], class_count)
        )

    return sample_batch


def _interleave_forgeries(is_forgery: Array) -> Array:
    """Return an order that starts with two genuine samples and then balances the two kinds."""
    forgery_ranks = is_forgery.cumsum().clip(MIN_FORGERY_RANK)
    genuine_ranks = (~is_forgery).cumsum()
    return np.argsort(np.where(is_forgery, forgery_ranks, genuine_ranks), kind="stable")


def _join_pairs(first: Array, second: Array, *, is_genuine: Array) -> BatchIndices:
    """Return a batch in which sample `i` of each half belongs to pair `i`."""
    return BatchIndices(np.concatenate([first, second]), PairTargets(is_genuine))


class _ClassBatchSampler:
    """The sampler of `BatchPairs`."""

    def __init__(self, labels: Array, batch_size: int, per_class: int, seed: int) -> None:
        self._labels = labels
        self._batch_size = batch_size
        self._seed = seed
        self._stream = ShuffledStream(len(labels), seed)
        self._cache = (-1, np.empty(0, np.intp))

        self._class_sizes = np.bincount(labels)
        self._class_starts = np.cumsum(self._class_sizes) - self._class_sizes
        self._pairable_classes = np.flatnonzero(self._class_sizes > 1)
        self._singleton_classes = np.flatnonzero(self._class_sizes == 1)
        pairable_sizes = self._class_sizes[self._pairable_classes]

        singleton_total = len(self._singleton_classes)
        singleton_fraction = min(MAX_SINGLETON_FRACTION, singleton_total / len(labels))
        proportional_count = min(singleton_total, math.ceil(batch_size * singleton_fraction))
        self._singleton_count = max(proportional_count, batch_size - int(pairable_sizes.sum()))

        self._per_class = max(2, min(per_class, batch_size // 2))
        pairable_count = batch_size - self._singleton_count
        while np.minimum(pairable_sizes, self._per_class).sum() < pairable_count:
            self._per_class += 1

    def __call__(self, step: int) -> BatchIndices:
        batch_size = self._batch_size
        rng = create_rng(self._seed, RandomStream.CLASSES, step)
        singleton_classes = rng.permutation(self._singleton_classes)[: self._singleton_count]
        pairable_classes = rng.permutation(self._pairable_classes)[:batch_size]
        classes = np.concatenate([singleton_classes, pairable_classes])
        class_sizes = self._class_sizes[classes]
        quotas = np.minimum(class_sizes, self._per_class)
        labels = np.repeat(classes, quotas)[:batch_size]

        # Each class contributes consecutive samples of its shuffled order, from a random offset.
        offsets = np.repeat(rng.integers(class_sizes), quotas)[:batch_size] + np.arange(batch_size)
        positions = self._class_starts[labels] + offsets % self._class_sizes[labels]
        indices = self._get_class_order(epoch=step * batch_size // len(self._labels))[positions]

        # Shuffled, so that the batch norm statistics of each shard cover many classes.
        order = rng.permutation(batch_size)
        return BatchIndices(indices[order], LabelTargets(labels[order]))

    def _get_class_order(self, epoch: int) -> Array:
        """Return the sample indices sorted by class, and shuffled within each class."""
        cached_epoch, class_order = self._cache
        if cached_epoch != epoch:
            permutation = self._stream.get_permutation(epoch)
            class_order = permutation[np.argsort(self._labels[permutation], kind="stable")]
            self._cache = (epoch, class_order)
        return class_order


class _BalancedPairSampler:
    """The sampler of `BalancedPairs`. It works on positions in the samples sorted by class."""

    def __init__(self, labels: Array, batch_size: int, seed: int) -> None:
        self._labels = labels
        self._seed = seed
        self._genuine_count = math.ceil(batch_size / 4)
        self._impostor_count = batch_size // 2 - self._genuine_count

        self._class_order = np.argsort(labels, kind="stable")
        sorted_labels = labels[self._class_order]
        class_sizes = np.bincount(labels)
        self._class_size_at = class_sizes[sorted_labels]
        self._class_start_at = (np.cumsum(class_sizes) - class_sizes)[sorted_labels]
        self._pairable_positions = np.flatnonzero(self._class_size_at > 1)
        self._genuine_stream = ShuffledStream(len(self._pairable_positions), seed, stream_index=0)
        self._impostor_stream = ShuffledStream(len(labels), seed, stream_index=1)

    def __call__(self, step: int) -> BatchIndices:
        rng = create_rng(self._seed, RandomStream.CLASSES, step)
        genuine_ranks = self._genuine_stream.get_batch(step, self._genuine_count)
        genuine_anchors = self._pairable_positions[genuine_ranks]
        impostor_anchors = self._impostor_stream.get_batch(step, self._impostor_count)
        positives = self._sample_positives(genuine_anchors, rng)
        negatives = self._sample_negatives(impostor_anchors, rng)

        order = rng.permutation(self._genuine_count + self._impostor_count)
        first = self._class_order[np.concatenate([genuine_anchors, impostor_anchors])[order]]
        second = self._class_order[np.concatenate([positives, negatives])[order]]
        return _join_pairs(first, second, is_genuine=self._labels[first] == self._labels[second])

    def _sample_positives(self, anchors: Array, rng: np.random.Generator) -> Array:
        """Return another position in the class of each anchor."""
        starts = self._class_start_at[anchors]
        sizes = self._class_size_at[anchors]
        return np.asarray(starts + (anchors - starts + rng.integers(1, sizes)) % sizes)

    def _sample_negatives(self, anchors: Array, rng: np.random.Generator) -> Array:
        """Return a position outside the class of each anchor."""
        sample_count = len(self._labels)
        offsets = rng.integers(self._class_size_at[anchors], sample_count)
        return np.asarray((self._class_start_at[anchors] + offsets) % sample_count)
