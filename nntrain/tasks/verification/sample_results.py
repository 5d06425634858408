"""A verification model's prediction for each labeled sample or listed pair."""

from dataclasses import replace

import numpy as np

from nntrain.data.datasets import Dataset, PairDataset
from nntrain.metrics.distances import iter_distance_blocks
from nntrain.metrics.retrieval import QUICK_BUDGET
from nntrain.models.comparison import SampleResults
from nntrain.nn.losses.embedding import DistanceMetric
from nntrain.tasks.verification.distances import measure_distances
from nntrain.tasks.verification.gallery import Gallery
from nntrain.tasks.verification.pairing import measure_listed_pairs
from nntrain.utils.arrays import Array, select_evenly_spaced

# Bounds the cost of the nearest-neighbor search, which is linear in this for each sample.
MAX_NEIGHBOR_CANDIDATES = 10_000
PAIR_LABELS = ("different", "same")
# Keeps a ratio of distances defined when both are zero.
_EPSILON = 1e-12


def predict_listed_pairs(
    dataset: PairDataset, embeddings: Array, metric: DistanceMetric, threshold: float | None
) -> SampleResults:
    """Decide each listed pair at `threshold`, or without one at the equal error threshold."""
    first, second, is_genuine = dataset.pairs.T
    trials = measure_listed_pairs(embeddings, dataset, metric)
    pair_distances = trials.to_pair_distances()
    if threshold is None:
        threshold = pair_distances.choose_threshold(None)
    is_accepted = trials.distances <= threshold
    name_pairs = zip(dataset.names[first], dataset.names[second], strict=True)
    distances = trials.distances
    return SampleResults(
        indices=first,
        names=[f"{first_name} and {second_name}" for first_name, second_name in name_pairs],
        targets=[PAIR_LABELS[value] for value in is_genuine],
        predictions=[PAIR_LABELS[value] for value in is_accepted.tolist()],
        # 0.5 at the threshold, approaching 1 as the distance moves away in either direction.
        disagreement=np.maximum(distances, threshold) / (distances + threshold + _EPSILON),
        metrics={
            "accuracy": float((is_accepted == is_genuine).mean()),
            "eer": pair_distances.compute_eer(),
        },
    )


def predict_from_gallery(dataset: Dataset, embeddings: Array, gallery: Gallery) -> SampleResults:
    """Predict the nearest class of the gallery, for the samples of enrolled classes."""
    blocks = gallery.iterate_class_distances(embeddings)
    nearest_classes = np.concatenate([distances.argmin(axis=1) for _, distances in blocks])
    is_enrolled_class = np.isin(np.array(dataset.classes), gallery.classes)
    indices = np.flatnonzero(is_enrolled_class[dataset.labels])
    predictions = [gallery.classes[index] for index in nearest_classes[indices]]
    disagreement = np.ones(len(indices))  # It is not estimated for a gallery.
    results = _create_results(dataset, indices, predictions, disagreement)
    return replace(results, metrics={"accuracy": _compute_accuracy(results)})


def predict_from_neighbors(
    dataset: Dataset, embeddings: Array, metric: DistanceMetric
) -> SampleResults:
    """Predict the class of the nearest other sample, for the samples that have a genuine pair."""
    nearest_labels, disagreement = _find_nearest_classes(dataset, embeddings, metric)
    indices = np.flatnonzero(np.isfinite(disagreement) & ~dataset.is_forgery)
    predictions = [dataset.classes[label] for label in nearest_labels[indices]]
    results = _create_results(dataset, indices, predictions, disagreement[indices])
    distances = measure_distances(embeddings, dataset, metric, QUICK_BUDGET)
    metrics = {
        "precision_at_1": _compute_accuracy(results),
        "eer": distances.get_primary_distances().compute_eer(),
    }
    return replace(results, metrics=metrics)


def _create_results(
    dataset: Dataset, indices: Array, predictions: list[str], disagreement: Array
) -> SampleResults:
    return SampleResults(
        indices=indices,
        names=[str(name) for name in dataset.names[indices].tolist()],
        targets=[dataset.classes[label] for label in dataset.labels[indices]],
        predictions=predictions,
        disagreement=disagreement,
        metrics={},
    )


def _compute_accuracy(results: SampleResults) -> float | None:
    return float(results.correct.mean()) if results.names else None


def _find_nearest_classes(
    dataset: Dataset, embeddings: Array, metric: DistanceMetric
) -> tuple[Array, Array]:
    """Return each sample's nearest neighbor's label, and the disagreement with its own label.

    Both arrays are `[samples]`. The disagreement is `target_distance / (target_distance +
    nearest_distance)`, from the mean distances to the sample's class and to the neighbor's class.
    It is NaN if no other candidate has the sample's class.
    """
    genuine_indices = np.flatnonzero(~dataset.is_forgery)
    candidates = genuine_indices[
        select_evenly_spaced(len(genuine_indices), MAX_NEIGHBOR_CANDIDATES)
    ]
    candidate_labels = dataset.labels[candidates]
    nearest_labels = np.empty(len(dataset), np.intp)
    disagreement = np.empty(len(dataset))
    for rows, distances in iter_distance_blocks(embeddings, embeddings[candidates], metric):
        is_other_sample = np.arange(len(dataset))[rows, None] != candidates
        nearest_candidates = np.where(is_other_sample, distances, np.inf).argmin(axis=1)
        nearest_labels[rows] = candidate_labels[nearest_candidates]
        in_target_class = (candidate_labels == dataset.labels[rows, None]) & is_other_sample
        in_nearest_class = (candidate_labels == nearest_labels[rows, None]) & is_other_sample
        target_distance = _compute_masked_mean(distances, in_target_class)
        nearest_distance = _compute_masked_mean(distances, in_nearest_class)
        disagreement[rows] = target_distance / (target_distance + nearest_distance)
    return nearest_labels, disagreement


def _compute_masked_mean(distances: Array, mask: Array) -> Array:
    with np.errstate(invalid="ignore"):  # An empty row gives NaN.
        return np.asarray((distances * mask).sum(axis=1) / mask.sum(axis=1) + _EPSILON)
