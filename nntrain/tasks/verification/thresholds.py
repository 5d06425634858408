"""Choosing the threshold from held-out identities, and detecting when there are too few."""

import math
from collections.abc import Sequence

import numpy as np

from nntrain.config.schema import Config
from nntrain.data.datasets import Dataset, PairDataset, Splits
from nntrain.metrics.calibration import ThresholdCalibration, calibrate_threshold
from nntrain.metrics.distances import iter_distance_blocks
from nntrain.metrics.retrieval import FULL_BUDGET, ComparisonBudget
from nntrain.metrics.verification import PairDistances
from nntrain.nn.losses.embedding import DistanceMetric
from nntrain.tasks.calibrator import EvaluationOutputs
from nntrain.tasks.verification.distances import measure_distances
from nntrain.utils.arrays import Array, select_evenly_spaced

# With fewer pairs of held-out identities, pairs of a held-out and a training identity are added.
SUFFICIENT_IDENTITY_PAIRS = 1_000
# Bounds the samples from each side in those added pairs.
MAX_CROSS_SPLIT_SAMPLES = 1_000
# One identity's forgeries come from a few forgers, so they count as at most this many attempts.
MAX_FORGERY_ATTEMPTS_PER_IDENTITY = 3


def choose_calibration(
    held_out: Sequence[EvaluationOutputs],
    training: EvaluationOutputs | None,
    metric: DistanceMetric,
    far: float | None,
) -> ThresholdCalibration:
    """Choose the threshold from the validation split, or from every fold.

    If the held-out identities were not trained on, they are the independent evidence, and the
    threshold is made stricter to allow for their small number.

    Args:
        held_out: The embeddings of the validation split, or of each fold.
        training: Embeddings of training samples, as additional impostors.
        metric: The distance metric.
        far: The target false accept rate; None for the equal error threshold.
    """
    # The budget is divided so that pooling the folds needs no more memory than one split.
    budget = ComparisonBudget(
        max_distances=1, max_pairs=FULL_BUDGET.max_pairs // len(held_out) ** 2
    )
    identity_distances = []
    forgery_distances = []
    for _, dataset, embeddings in held_out:
        comparison, forgery_trials = measure_distances(embeddings, dataset, metric, budget)
        if comparison is not None:
            identity_distances.append(comparison.distances)
        if forgery_trials is not None:
            forgery_distances.append(forgery_trials.to_pair_distances())

    identity_pair_count = None
    attempt_count = None
    if all(_has_only_new_identities(split) for split in held_out):
        identity_pair_count = sum(_count_identity_pairs(split.dataset) for split in held_out)
        attempt_count = sum(_count_forgery_attempts(split.dataset) for split in held_out)
        validation = held_out[0]
        is_insufficient = 0 < identity_pair_count < SUFFICIENT_IDENTITY_PAIRS
        can_add_pairs = identity_distances and not isinstance(validation.dataset, PairDataset)
        if training is not None and is_insufficient and can_add_pairs:
            identity_distances.append(_measure_cross_split_pairs(validation, training, metric))
            identity_pair_count += _count_cross_split_pairs(validation.dataset, training.dataset)

    if not forgery_distances:
        return calibrate_threshold(_pool_distances(identity_distances), far, identity_pair_count)
    pooled_forgeries = _pool_distances(forgery_distances)
    calibration = calibrate_threshold(pooled_forgeries, far, attempt_count)
    threshold = calibration.threshold
    if identity_distances:
        # A gallery's threshold derives from the stored distribution, which must therefore be that
        # of other identities.
        pooled_identities = _pool_distances(identity_distances)
        calibration = calibrate_threshold(pooled_identities, far, identity_pair_count)
    if far:
        threshold = min(threshold, calibration.threshold)
    # The squared distance between two samples is twice the variance about their mean.
    genuine_variance = float(np.square(pooled_forgeries.genuine).mean() / 2)
    return calibration.replace(threshold=threshold, genuine_variance=genuine_variance)


def describe_identity_shortage(config: Config, splits: Splits) -> str | None:
    """Return a message if there are too few identities to measure `threshold.far`, else None."""
    far = config.threshold.far if config.threshold else None
    train = splits["train"]
    validation = splits.get("validation")
    if not far or (validation is None and not config.data.folds):
        return None
    if validation is not None and set(validation.count_classes()) & set(train.count_classes()):
        return None  # The classes are a closed set, so the samples are the evidence.

    held_out = train if validation is None else validation
    if held_out.is_forgery.any():
        evidence_count = _count_forgery_attempts(held_out)
        evidence_name = "forgery attempts"
        exponent = 1.0
    else:
        evidence_count = _count_identity_pairs(held_out)
        evidence_name = "identity pairs"
        exponent = 0.5  # The number of pairs grows with the square of the number of identities.
        if validation is None:
            evidence_count //= config.data.folds or 1  # Identities are paired only within a fold.
        elif not isinstance(validation, PairDataset):
            evidence_count += _count_cross_split_pairs(validation, train)
    if evidence_count * far >= 1:
        return None
    identity_count = sum(_count_identities(split) for split in splits.values())
    required_count = math.ceil(identity_count / (max(1, evidence_count) * far) ** exponent)
    return (
        f"threshold.far: {far:g} needs {math.ceil(1 / far):,} {evidence_name}, but "
        f"{identity_count:,} identities give {evidence_count:,}. It would take about "
        f"{required_count:,} identities"
    )


def _has_only_new_identities(split: EvaluationOutputs) -> bool:
    return set(split.dataset.count_classes()).isdisjoint(split.model.classes)


def _count_identities(dataset: Dataset) -> int:
    return len(np.unique(dataset.identities))


def _count_identity_pairs(dataset: Dataset) -> int:
    """Count the distinct pairs of identities that are compared."""
    if not isinstance(dataset, PairDataset) or dataset.is_forgery.any():
        return math.comb(_count_identities(dataset), 2)
    impostor_pairs = dataset.pairs[dataset.pairs[:, 2] == 0, :2]
    return len(np.unique(np.sort(dataset.identities[impostor_pairs]), axis=0))


def _count_cross_split_pairs(held_out: Dataset, train: Dataset) -> int:
    return _count_identities(held_out) * _count_identities(train)


def _count_forgery_attempts(dataset: Dataset) -> int:
    forgery_counts = np.bincount(dataset.identities[dataset.is_forgery])
    return int(np.minimum(forgery_counts, MAX_FORGERY_ATTEMPTS_PER_IDENTITY).sum())


def _measure_cross_split_pairs(
    held_out: EvaluationOutputs, training: EvaluationOutputs, metric: DistanceMetric
) -> PairDistances:
    """Measure held-out samples against training samples, which are all impostor pairs."""
    blocks = iter_distance_blocks(_sample_genuine(held_out), _sample_genuine(training), metric)
    distances = np.concatenate([block.ravel() for _, block in blocks])
    return PairDistances(genuine=distances[:0], impostor=distances)


def _sample_genuine(split: EvaluationOutputs) -> Array:
    embeddings: Array = split.outputs[~split.dataset.is_forgery]
    return np.asarray(embeddings[select_evenly_spaced(len(embeddings), MAX_CROSS_SPLIT_SAMPLES)])


def _pool_distances(distance_sets: Sequence[PairDistances]) -> PairDistances:
    return PairDistances(
        genuine=np.sort(np.concatenate([distances.genuine for distances in distance_sets])),
        impostor=np.sort(np.concatenate([distances.impostor for distances in distance_sets])),
    )
