"""A gallery: labeled reference embeddings, in which a query's nearest class is searched."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nntrain.data.datasets import Dataset
from nntrain.data.labels import encode_labels, map_forgeries_to_writers, to_string_array
from nntrain.metrics.distances import iter_distance_blocks
from nntrain.metrics.intervals import compute_wilson_interval
from nntrain.nn.losses.cosface import CosFaceLoss
from nntrain.tasks.verification.embedding_file import EmbeddedSamples, write_embeddings
from nntrain.tasks.verification.head import VerificationHead
from nntrain.tasks.verification.results import IdentificationMetrics
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError

# A query this close to a reference is the same sample, up to rounding.
DUPLICATE_DISTANCE = 1e-5
# When a class's distances are averaged, more references give an impostor no further chances.
MAX_EFFECTIVE_AVERAGED_REFERENCES = 2


class _ClassIndex(NamedTuple):
    """The enrolled classes, their sizes, and their embeddings sorted by class."""

    classes: list[str]
    class_sizes: Array
    embeddings: Array


@dataclass(frozen=True, eq=False, repr=False)
class Gallery:
    """Embedded reference samples. Forgeries and blank images are not enrolled.

    Attributes:
        samples: The embeddings with their names and labels.
        head: The head of the model that embedded them, for its distance and threshold.
    """

    samples: EmbeddedSamples
    head: VerificationHead

    @property
    def classes(self) -> list[str]:
        """The enrolled classes."""
        return self._index.classes

    @property
    def averages_distances(self) -> bool:
        """Whether the distance to a class is the mean over its references, or else the minimum.

        CosFace trains each sample toward a class center, which the mean approximates.
        """
        return isinstance(self.head.loss, CosFaceLoss)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the embeddings to a `.npz`, `.h5` or `.csv` file."""
        write_embeddings(Path(path), self.samples)

    def compute_threshold(self) -> float | None:
        """Return the maximum distance at which a query gets a label, if the model has one."""
        class_sizes = self._index.class_sizes
        if self.head.calibration is None:
            return None
        if self.averages_distances:
            class_sizes = np.minimum(class_sizes, MAX_EFFECTIVE_AVERAGED_REFERENCES)
        return self.head.calibration.compute_gallery_threshold(class_sizes.tolist())

    def iterate_class_distances(self, queries: Array) -> Iterator[tuple[slice, Array]]:
        """Yield blocks of queries with their `[queries, classes]` distances."""
        _, class_sizes, references = self._index
        class_starts = np.cumsum(class_sizes) - class_sizes
        for rows, distances in iter_distance_blocks(queries, references, self.head.loss.metric):
            if self.averages_distances:
                sums = np.add.reduceat(distances, class_starts, axis=1)
                yield rows, sums / class_sizes.astype(np.float32)
            else:
                yield rows, np.minimum.reduceat(distances, class_starts, axis=1)

    def measure_identification(self, queries: Array, dataset: Dataset) -> IdentificationMetrics:
        """Measure identification on the `[samples, dimensions]` embeddings of a labeled dataset."""
        class_indices = {name: index for index, name in enumerate(self.classes)}
        targets = np.array([class_indices.get(name, -1) for name in dataset.classes])[
            dataset.labels
        ]
        target_distances, other_distances = self._measure_target_and_other(queries, targets)
        is_enrolled = targets >= 0
        enrolled_count = int(is_enrolled.sum())
        correct = (target_distances < other_distances)[is_enrolled]
        interval = None
        if enrolled_count:
            interval = compute_wilson_interval(int(correct.sum()), enrolled_count)
        metrics = IdentificationMetrics(
            accuracy=float(correct.mean()) if enrolled_count else None,
            accuracy_interval=interval,
            gallery_sample_count=len(self.samples.names),
            gallery_class_count=len(self.classes),
            duplicate_count=self._count_duplicates(queries),
            unenrolled_count=len(dataset) - enrolled_count,
        )
        threshold = self.compute_threshold()
        if threshold is None:
            return metrics

        # If every class is enrolled, each sample acts as an impostor against the other classes.
        impostor_distances = other_distances if is_enrolled.all() else other_distances[~is_enrolled]
        is_identified = correct & (target_distances[is_enrolled] <= threshold)
        return replace(
            metrics,
            threshold=threshold,
            identification_rate=float(is_identified.mean()) if enrolled_count else None,
            false_match_rate=float((impostor_distances <= threshold).mean()),
        )

    def _measure_target_and_other(self, queries: Array, targets: Array) -> tuple[Array, Array]:
        """Return each query's distance to its own class, and to the nearest other class."""
        target_distances = np.full(len(queries), np.inf, np.float32)
        other_distances = np.full(len(queries), np.inf, np.float32)
        for rows, distances in self.iterate_class_distances(queries):
            enrolled_rows = np.flatnonzero(targets[rows] >= 0)
            target_cells = (enrolled_rows, targets[rows][enrolled_rows])
            target_distances[rows][enrolled_rows] = distances[target_cells]
            distances[target_cells] = np.inf
            other_distances[rows] = distances.min(axis=1)
        return target_distances, other_distances

    def _count_duplicates(self, queries: Array) -> int:
        blocks = iter_distance_blocks(queries, self._index.embeddings, self.head.loss.metric)
        nearest_distances = (block.min(axis=1) for _, block in blocks)
        return sum(int((block < DUPLICATE_DISTANCE).sum()) for block in nearest_distances)

    @cached_property
    def _index(self) -> _ClassIndex:
        labels = to_string_array(_fill_missing_labels(self.samples.names, self.samples.labels))
        all_classes, codes = encode_labels(labels)
        is_genuine = map_forgeries_to_writers(all_classes)[codes] == codes
        enrolled_indices = np.flatnonzero(is_genuine & ~self.samples.is_blank)
        if not len(enrolled_indices):
            raise InputError(
                "the gallery has no samples, or only blank ones; add reference samples"
            )
        classes, codes = encode_labels(labels[enrolled_indices])
        order = enrolled_indices[np.argsort(codes, kind="stable")]
        return _ClassIndex(classes, np.bincount(codes), self.samples.embeddings[order])


def _fill_missing_labels(names: list[str], labels: list[str]) -> list[str]:
    """Label unlabeled files by their directory below the common one, or else by their stem."""
    unlabeled_paths = {
        index: Path(name).absolute() for index, name in enumerate(names) if not labels[index]
    }
    if not unlabeled_paths:
        return labels
    root = os.path.commonpath([path.parent for path in unlabeled_paths.values()])
    filled_labels = list(labels)
    for index, path in unlabeled_paths.items():
        filled_labels[index] = "/".join(path.parent.relative_to(root).parts) or path.stem
    return filled_labels
