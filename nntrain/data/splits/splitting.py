"""Assignment of samples to the training, validation and test splits, and to folds.

Samples are ordered by the hash of their values, and classes and groups by the hash of their names.
A split therefore depends neither on the file format nor on the order of the samples, and almost all
held-out samples stay held out when data is added.
"""

from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np

from nntrain.data.datasets import Dataset, Splits
from nntrain.data.hashing import hash_names, mix_hashes
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError

SplitBy = Literal["rows", "classes", "groups"]

# In order of precedence: near-duplicates in several splits are kept in the one with the lowest ID.
SPLIT_IDS = {"train": 0, "validation": 1, "test": 2}
EXCLUDED_ID = -1

# A class with fewer samples may be absent from a held-out split.
MIN_SAMPLES_FOR_HOLDOUT = 5
# Rare classes get one held-out sample each only if that enlarges the split by at most this much.
MAX_RARE_CLASS_GROWTH = 0.25
# A class or group counts as trained on above this fraction, so one stray duplicate does not count.
TRAINED_UNIT_FRACTION = 0.2


class SampleHistory(IntEnum):
    """How a parent model used a sample. A set of samples takes the highest value among them."""

    NEW = 0
    VALIDATED = 1
    TESTED = 2
    KNOWN_CLASS = 3  # The sample is new, but the model was trained on a class of that name.
    TRAINED = 4


# The order in which rows are held out, indexed by `SampleHistory`. The test split is filled first,
# so its former members come first.
ROW_HOLDOUT_PRIORITY = np.array([2, 1, 0, 2, 3])


class SplitRule(NamedTuple):
    """The constraints that a task puts on its splits.

    Attributes:
        by: The unit that is never divided between two splits.
        min_count: Minimum number of classes or groups in a held-out split. For `rows`, the minimum
            number of samples per class.
        stratified: For `rows`, whether each class contributes the same fraction.
        keeps_classes: Whether every class must remain in the training split.
    """

    by: SplitBy
    min_count: int = 0
    stratified: bool = True
    keeps_classes: bool = False


def split_dataset(
    dataset: Dataset, fractions: dict[str, float], rule: SplitRule, seed: int, history: Array
) -> Splits:
    """Divide a dataset, never putting near-duplicates into different splits.

    Args:
        dataset: The samples to divide.
        fractions: The size of each held-out split, by name.
        rule: The task's constraints.
        seed: Selects the split.
        history: `[samples]`, a `SampleHistory` value for each.

    Returns:
        `train`, and a split for each key of `fractions`. A held-out split may be empty.

    Raises:
        InputError: There are too few classes or groups.
    """
    order = np.lexsort((dataset.labels, mix_hashes(dataset.hashes, seed)))
    dataset = dataset.select(order)
    history = history[order]
    representatives, clusters = _find_duplicate_clusters(dataset, seed)
    if rule.by == "rows":
        strata = _get_strata(dataset.labels[representatives], rule)
        cluster_history = _compute_group_max(history, clusters)
        split_ids = _assign_rows(strata, cluster_history, fractions, rule.min_count)[clusters]
    else:
        split_ids = _assign_units(dataset, history, fractions, rule, seed)
        # A near-duplicate of a sample in an earlier split would inflate the held-out metrics.
        earliest_ids = -_compute_group_max(-split_ids, clusters)[clusters]
        is_held_out = split_ids > SPLIT_IDS["train"]
        split_ids[(split_ids > earliest_ids) | (is_held_out & dataset.seen)] = EXCLUDED_ID
    return {
        name: dataset.select(np.flatnonzero(split_ids == SPLIT_IDS[name]))
        for name in ("train", *fractions)
    }


def split_fold(dataset: Dataset, rule: SplitRule, seed: int, fold: int, fold_count: int) -> Splits:
    """Return fold number `fold`, counted from 1, as `test`, and the other folds as `train`.

    Raises:
        InputError: The dataset is too small for `fold_count` folds.
    """
    # Units go to the folds in rotation: rows class by class, and other units largest first.
    representatives, clusters = _find_duplicate_clusters(dataset, seed)
    if rule.by == "rows":
        units = clusters
        sort_keys = _get_strata(dataset.labels[representatives], rule)
    else:
        units = _get_unit_indices(dataset, rule, seed)
        sort_keys = -np.bincount(units)
    unit_ranks = np.argsort(np.argsort(sort_keys, kind="stable"))

    # Impostor pairs need two classes in each fold.
    min_unit_count = 2 * fold_count if rule.by == "classes" else fold_count
    if len(unit_ranks) < min_unit_count:
        raise InputError(
            f"{fold_count} folds need {min_unit_count} {rule.by}, but the data has "
            f"{len(unit_ranks)}; use fewer folds"
        )

    is_held_out = (unit_ranks[units] % fold_count == fold - 1) & ~dataset.seen
    if rule.keeps_classes:
        is_held_out &= np.isin(dataset.labels, dataset.labels[~is_held_out])
    is_tested = is_held_out & ~np.isin(clusters, clusters[~is_held_out])
    if not is_tested.any():
        raise InputError(f"fold {fold} of {fold_count} has no samples to evaluate; use fewer folds")
    return {
        "train": dataset.select(np.flatnonzero(~is_held_out)),
        "test": dataset.select(np.flatnonzero(is_tested)),
    }


def _find_duplicate_clusters(dataset: Dataset, seed: int) -> tuple[Array, Array]:
    """Number the clusters of near-duplicates in a random order.

    Returns:
        The index of each cluster's first sample, and each sample's cluster index.
    """
    keys = mix_hashes(dataset.duplicate_ids, seed)
    _, representatives, clusters = np.unique(keys, return_index=True, return_inverse=True)
    return representatives, clusters


def _get_strata(labels: Array, rule: SplitRule) -> Array:
    return labels if rule.stratified else np.zeros_like(labels)


def _compute_group_max(values: Array, group_indices: Array) -> Array:
    """Return the maximum of `values` for each group index."""
    maxima = np.full(group_indices.max() + 1, values.min())
    np.maximum.at(maxima, group_indices, values)
    return maxima


def _assign_rows(
    strata: Array, history: Array, fractions: dict[str, float], min_count: int
) -> Array:
    """Return a split ID for each row. Every stratum keeps some rows for training."""
    sizes = np.bincount(strata)
    untrained_sizes = np.bincount(strata[history != SampleHistory.TRAINED], minlength=len(sizes))
    max_held_out = np.minimum(sizes - max(1, min_count), untrained_sizes)
    overall_ranks = np.argsort(np.lexsort((ROW_HOLDOUT_PRIORITY[history], strata)))
    ranks = overall_ranks - (np.cumsum(sizes) - sizes)[strata]

    split_ids = np.zeros(len(strata), np.intp)
    starts = np.zeros_like(sizes)
    # The test split is filled first, so that it does not depend on the validation fraction.
    for name in reversed(fractions):
        quotas = np.maximum(_compute_row_quotas(sizes, fractions[name]), min_count)
        ends = np.maximum(starts, np.minimum(starts + quotas, max_held_out))
        split_ids[(ranks >= starts[strata]) & (ranks < ends[strata])] = SPLIT_IDS[name]
        starts = ends
    return split_ids


def _compute_row_quotas(sizes: Array, fraction: float) -> Array:
    """Return how many rows each stratum contributes to a split of `fraction`."""
    # Rounding the cumulative sum keeps the rounding errors of the strata from adding up.
    quotas = np.diff(np.rint(np.cumsum(sizes) * fraction).astype(np.intp), prepend=0)
    is_rare = (quotas == 0) & (sizes >= MIN_SAMPLES_FOR_HOLDOUT)
    if is_rare.sum() <= MAX_RARE_CLASS_GROWTH * quotas.sum():
        quotas[is_rare] = 1
    return np.asarray(quotas)


def _get_unit_indices(dataset: Dataset, rule: SplitRule, seed: int) -> Array:
    """Return each sample's class or group, numbered in a random order."""
    if rule.by == "classes":
        unit_hashes = hash_names(dataset.classes)[dataset.identities]
    elif dataset.groups is not None:
        unit_hashes = dataset.groups
    else:
        raise InputError(
            "data.split: groups needs a source with a group, such as the writer; "
            "add the group to data.train, or use split: rows"
        )
    return np.unique(mix_hashes(unit_hashes, seed), return_inverse=True)[1]


def _assign_units(
    dataset: Dataset, history: Array, fractions: dict[str, float], rule: SplitRule, seed: int
) -> Array:
    """Return a split ID for each sample, holding out whole classes or groups."""
    units = _get_unit_indices(dataset, rule, seed)
    unit_sizes = np.bincount(units)
    unit_history = _compute_unit_history(history, units)
    quotas = _compute_unit_quotas(len(unit_sizes), fractions, rule)
    unit_labels = np.split(dataset.labels[np.argsort(units)], np.cumsum(unit_sizes)[:-1])

    train_class_sizes = np.bincount(dataset.labels)
    split_ids = np.zeros(len(unit_sizes), np.intp)
    for name in reversed(fractions):
        for unit in _sort_holdout_candidates(unit_history, name):
            if split_ids[unit] != SPLIT_IDS["train"]:
                continue
            if quotas[name] == 0 or unit_history[unit] == SampleHistory.TRAINED:
                break
            classes, class_sizes = np.unique(unit_labels[unit], return_counts=True)
            if rule.keeps_classes and (train_class_sizes[classes] <= class_sizes).any():
                continue
            train_class_sizes[classes] -= class_sizes
            split_ids[unit] = SPLIT_IDS[name]
            quotas[name] -= 1
    return np.asarray(split_ids[units])


def _compute_unit_history(history: Array, units: Array) -> Array:
    """Return a `SampleHistory` value for each class or group."""
    is_trained = history == SampleHistory.TRAINED
    is_unit_trained = np.bincount(units, is_trained) > TRAINED_UNIT_FRACTION * np.bincount(units)
    other_history = _compute_group_max(np.where(is_trained, SampleHistory.NEW, history), units)
    return np.where(is_unit_trained, SampleHistory.TRAINED, other_history)


def _compute_unit_quotas(
    unit_count: int, fractions: dict[str, float], rule: SplitRule
) -> dict[str, int]:
    """Return how many classes or groups each held-out split takes."""
    min_count = max(1, rule.min_count)
    quotas = {
        name: max(min_count, round(fraction * unit_count)) for name, fraction in fractions.items()
    }
    if fractions and unit_count - sum(quotas.values()) < min_count:
        raise InputError(
            f"data.split: {rule.by} needs at least {min_count} in each of {len(fractions) + 1} "
            f"splits, but the data has only {unit_count} {rule.by}; use split: rows, or lower "
            "data.validation and data.test"
        )
    return quotas


def _sort_holdout_candidates(unit_history: Array, split_name: str) -> Array:
    """Order the units for a held-out split: its former members first, trained units last."""
    # The two splits start from opposite ends, so a unit added to one does not shift the other.
    positions = np.arange(len(unit_history))
    if split_name == "test":
        is_former_member = unit_history == SampleHistory.TESTED
    else:
        is_former_member = unit_history == SampleHistory.VALIDATED
        positions = -positions
    return np.lexsort((positions, np.where(is_former_member, -1, unit_history)))
