"""Choosing which samples of a dataset are compared with each other, and measuring the pairs."""

import numpy as np

from nntrain.data.datasets import Dataset, PairDataset
from nntrain.metrics.distances import (
    compute_paired_distances,
    compute_reference_distances,
    iter_distance_blocks,
)
from nntrain.metrics.retrieval import PairCounts
from nntrain.metrics.trials import Trials, concatenate_trials
from nntrain.nn.losses.embedding import DistanceMetric
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError
from nntrain.utils.rng import RandomStream, create_rng

# Comparing all pairs is quadratic, so these bound the samples that take part: overall, and of each
# kind (genuine or forged) within one identity. Each identity keeps enough for genuine pairs.
MAX_ALL_PAIRS_SAMPLES = 1_200
MAX_SAMPLES_PER_IDENTITY = 200
MIN_SAMPLES_PER_IDENTITY = 4
# Bounds the temporary copies of the embeddings.
PAIRS_PER_BLOCK = 4_096
# Each identity's references are drawn this many times, to average out the choice.
REFERENCE_DRAW_COUNT = 5
# The impostor queries of all identities and draws total about this many, with a minimum for each.
REFERENCE_IMPOSTOR_BUDGET = 400_000
MIN_REFERENCE_IMPOSTORS = 50


def count_pairs(dataset: Dataset) -> PairCounts:
    """Count the listed pairs, or else all possible pairs. Two forgeries do not form a pair."""
    if isinstance(dataset, PairDataset):
        genuine_count = int(dataset.pairs[:, 2].sum())
        return PairCounts(genuine_count, len(dataset.pairs) - genuine_count)
    class_count = len(dataset.classes)
    genuine_sizes = np.bincount(dataset.identities[~dataset.is_forgery], minlength=class_count)
    forgery_sizes = np.bincount(dataset.identities[dataset.is_forgery], minlength=class_count)
    genuine_count = int(genuine_sizes @ (genuine_sizes - 1)) // 2
    sample_count = int(genuine_sizes.sum())
    cross_identity_count = sample_count * (sample_count - 1) // 2 - genuine_count
    return PairCounts(genuine_count, cross_identity_count + int(genuine_sizes @ forgery_sizes))


def require_both_pair_kinds(dataset: Dataset, description: str, fix: str) -> None:
    """Raise `InputError` unless the dataset has a genuine pair and an impostor pair."""
    counts = count_pairs(dataset)
    if not counts.genuine or not counts.impostor:
        missing_kind = "different classes" if counts.genuine else "one class"
        raise InputError(f"{description} has no pair of samples of {missing_kind}; {fix}")


def measure_listed_pairs(embeddings: Array, dataset: PairDataset, metric: DistanceMetric) -> Trials:
    """Return one trial for each listed pair."""
    pairs = dataset.pairs
    distances = [
        compute_paired_distances(embeddings[block[:, 0]], embeddings[block[:, 1]], metric)
        for block in np.array_split(pairs, 1 + len(pairs) // PAIRS_PER_BLOCK)
    ]
    return Trials(np.concatenate(distances), pairs[:, 2] == 1, dataset.identities[pairs[:, :2]])


def measure_forgery_pairs(
    embeddings: Array, dataset: Dataset, metric: DistanceMetric
) -> Trials | None:
    """Return the genuine pairs and the pairs with a forgery, or None if either kind is missing."""
    if isinstance(dataset, PairDataset):
        trials = measure_listed_pairs(embeddings, dataset, metric)
        contains_forgery = dataset.is_forgery[dataset.pairs[:, :2]].any(axis=1)
        trials = trials.select(trials.is_genuine | (trials.is_forgery & contains_forgery))
    elif dataset.is_forgery.any():
        trials = concatenate_trials(
            [
                _measure_all_pairs(
                    embeddings, dataset, group[: 2 * MAX_SAMPLES_PER_IDENTITY], metric
                )
                for group in _group_by_identity(dataset)
            ]
        )
    else:
        return None
    has_both_kinds = trials.is_genuine.any() and not trials.is_genuine.all()
    return trials if has_both_kinds else None


def measure_identity_pairs(embeddings: Array, dataset: Dataset, metric: DistanceMetric) -> Trials:
    """Return genuine and cross-identity pairs; of a large dataset, among a few samples each."""
    is_forgery = dataset.is_forgery
    if isinstance(dataset, PairDataset) and not is_forgery.any():
        return measure_listed_pairs(embeddings, dataset, metric)
    groups = [group[~is_forgery[group]] for group in _group_by_identity(dataset)]
    samples_per_identity = max(MIN_SAMPLES_PER_IDENTITY, MAX_ALL_PAIRS_SAMPLES // len(groups))
    # Identities without a genuine pair go last, so they are the first to be cut.
    groups.sort(key=lambda group: len(group) < 2)
    indices = np.concatenate([group[:samples_per_identity] for group in groups])
    return _measure_all_pairs(embeddings, dataset, indices[:MAX_ALL_PAIRS_SAMPLES], metric)


def measure_reference_trials(
    embeddings: Array,
    dataset: Dataset,
    metric: DistanceMetric,
    reference_count: int,
    genuine_variance: float | None,
) -> Trials | None:
    """Compare a set of each identity's samples with its others, its forgeries and impostors.

    Args:
        embeddings: `[samples, dimensions]`.
        dataset: The samples' identities.
        metric: The distance metric.
        reference_count: Number of genuine samples in each reference set.
        genuine_variance: See `ThresholdCalibration`.

    Returns:
        The trials, or None if no identity has more than `reference_count` genuine samples.
    """
    is_forgery = dataset.is_forgery
    identities = dataset.identities
    groups = _group_by_identity(dataset)
    impostor_count = REFERENCE_IMPOSTOR_BUDGET // REFERENCE_DRAW_COUNT // len(groups)
    impostor_pool = np.flatnonzero(~is_forgery)[np.argsort(dataset.hashes[~is_forgery])]
    impostor_pool = impostor_pool[: max(MIN_REFERENCE_IMPOSTORS, impostor_count)]

    trial_sets = []
    for group_index, group in enumerate(groups):
        genuine_indices = group[~is_forgery[group]]
        if len(genuine_indices) <= reference_count:
            continue
        identity = identities[group[0]]
        other_identities = impostor_pool[identities[impostor_pool] != identity]
        impostor_queries = np.concatenate([group[is_forgery[group]], other_identities])
        rng = create_rng(0, RandomStream.METRICS, group_index)
        for _ in range(REFERENCE_DRAW_COUNT):
            shuffled = rng.permutation(genuine_indices)
            references = shuffled[:reference_count]
            genuine_queries = shuffled[reference_count:][:MAX_SAMPLES_PER_IDENTITY]
            queries = np.concatenate([genuine_queries, impostor_queries])
            distances = compute_reference_distances(
                embeddings[queries], embeddings[references], metric, genuine_variance
            )
            is_genuine = np.arange(len(queries)) < len(genuine_queries)
            identity_pairs = np.column_stack([np.full(len(queries), identity), identities[queries]])
            trial_sets.append(Trials(distances, is_genuine, identity_pairs))
    return concatenate_trials(trial_sets) if trial_sets else None


def _measure_all_pairs(
    embeddings: Array, dataset: Dataset, indices: Array, metric: DistanceMetric
) -> Trials:
    """Return a trial for every two of the samples at `indices`, except two forgeries."""
    blocks = iter_distance_blocks(embeddings[indices], embeddings[indices], metric)
    distance_matrix = np.vstack([block for _, block in blocks])
    first, second = np.triu_indices(len(indices), 1)
    is_forgery = dataset.is_forgery[indices]
    identities = dataset.identities[indices]
    is_genuine = (
        (identities[first] == identities[second]) & ~is_forgery[first] & ~is_forgery[second]
    )
    identity_pairs = np.column_stack([identities[first], identities[second]])
    trials = Trials(distance_matrix[first, second], is_genuine, identity_pairs)
    return trials.select(~(is_forgery[first] & is_forgery[second]))


def _group_by_identity(dataset: Dataset) -> list[Array]:
    """Return each identity's sample indices, in hash order so that file order has no effect."""
    order = np.lexsort((dataset.hashes, dataset.identities))
    return np.split(order, np.flatnonzero(np.diff(dataset.identities[order])) + 1)
