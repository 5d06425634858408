"""Detection of near-duplicates, such as one image saved twice, by locality-sensitive hashing.

A random projection reduces each sample to a short sketch. Similar sketches lie on the same side of
most random hyperplanes, so sorting by those sides makes them adjacent. Only neighbors in that order
are compared, so the number of comparisons grows linearly with the number of samples.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nntrain.data.datasets import Dataset
from nntrain.utils.arrays import (
    Array,
    label_connected_components,
    select_evenly_spaced,
    split_into_blocks,
)

# Dimensions of a sketch. Fewer would distort distances more.
SKETCH_SIZE = 48
# Near-duplicates are closer than this fraction of the median distance between two samples.
MAX_IMAGE_DISTANCE = 0.06
MAX_FEATURE_DISTANCE = 0.015
# With fewer features, unrelated samples are that close by chance.
MIN_FEATURE_COUNT = 8
# Each hash table is an independent chance to find a pair that a hyperplane happens to separate.
HASH_TABLE_COUNT = 6
# A bucket index has one bit per hyperplane, and must be exact in float32.
HYPERPLANE_COUNT = 24
# Successors in a bucket that each sketch is compared with, which bounds the cost of a large bucket.
NEIGHBOR_COUNT = 3
# A larger cluster than a tenth of the mean class size, within these bounds, is not a set of copies
# but of similar samples, such as the glyphs of one typeface.
CLUSTER_SIZE_DIVISOR = 10
MAX_CLUSTER_SIZE_BOUNDS = (8, 50)
# Bounds the cost of estimating medians and quantiles.
STATISTICS_SAMPLE_COUNT = 2000
# Bounds the temporary float arrays.
VALUES_PER_BLOCK = 2**20


def mark_near_duplicates(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Give near-duplicates the same `duplicate_ids`, within and across the datasets.

    The ID of a cluster is the smallest ID among its members. The first dataset supplies the feature
    statistics and the cluster size limit.
    """
    all_ids = np.concatenate([dataset.duplicate_ids for dataset in datasets])
    unique_ids, first_indices, inverse = np.unique(all_ids, return_index=True, return_inverse=True)
    if len(unique_ids) > 2 and _can_compare(datasets):
        reference = datasets[0]
        sketches = np.concatenate([_compute_sketches(dataset, reference) for dataset in datasets])
        unique_ids = unique_ids[_cluster_sketches(sketches[first_indices], reference)]
    boundaries = np.cumsum([len(dataset) for dataset in datasets])[:-1]
    ids_by_dataset = np.split(unique_ids[inverse], boundaries)
    return [
        replace(dataset, duplicate_ids=ids)
        for dataset, ids in zip(datasets, ids_by_dataset, strict=True)
    ]


def _can_compare(datasets: Sequence[Dataset]) -> bool:
    sample_shapes = {dataset.x.shape[1:] for dataset in datasets}
    return len(sample_shapes) == 1 and datasets[0].values_per_sample >= MIN_FEATURE_COUNT


def _cluster_sketches(sketches: Array, reference: Dataset) -> Array:
    """Return, for each sketch, the index of the first sketch in its cluster."""
    max_distance = MAX_FEATURE_DISTANCE if reference.is_tabular else MAX_IMAGE_DISTANCE
    clusters = label_connected_components(_find_close_pairs(sketches, max_distance), len(sketches))
    mean_class_size = len(reference) / len(reference.classes)
    max_size = np.clip(mean_class_size / CLUSTER_SIZE_DIVISOR, *MAX_CLUSTER_SIZE_BOUNDS)
    cluster_sizes = np.bincount(clusters)[clusters]
    return np.where(cluster_sizes <= max_size, clusters, np.arange(len(sketches)))


def _create_sign_matrix(seed: bytes, row_count: int, column_count: int) -> Array:
    """Return a pseudorandom float32 matrix of 1 and -1 that is the same in every NumPy version."""
    random_bytes = hashlib.shake_128(seed).digest(row_count * column_count)
    bits = np.frombuffer(random_bytes, np.uint8) & 1
    return bits.reshape(row_count, column_count) * np.float32(2) - 1


def _compute_sketches(dataset: Dataset, reference: Dataset) -> Array:
    """Return a random projection of each normalized sample: `[samples, SKETCH_SIZE]`."""
    if dataset.is_tabular:
        medians, spreads = _estimate_feature_statistics(reference)
    sketches = np.empty((len(dataset), SKETCH_SIZE), np.float32)
    projection = None
    block_size = max(1, VALUES_PER_BLOCK // dataset.values_per_sample)
    for block in split_into_blocks(len(dataset), block_size):
        if dataset.is_tabular:
            vectors = np.arcsinh((dataset.get_inputs(block) - medians) / spreads).astype(np.float32)
        else:
            # Normalized, so that neither brightness nor contrast distinguishes two images.
            vectors = dataset.compute_thumbnails(block)
            vectors -= vectors.mean(axis=1, keepdims=True)
            vectors /= np.sqrt(np.vecdot(vectors, vectors))[:, None] + 1e-20
        if projection is None:
            projection = _create_sign_matrix(b"sketch", vectors.shape[1], SKETCH_SIZE)
        np.matmul(vectors, projection, out=sketches[block])
    return sketches


def _estimate_feature_statistics(dataset: Dataset) -> tuple[Array, Array]:
    """Return each feature's median, and the width of its central 90% or else its full range."""
    # Selecting by hash makes the estimate independent of the order of the samples.
    ranks = select_evenly_spaced(len(dataset), STATISTICS_SAMPLE_COUNT)
    features = dataset.get_inputs(np.argsort(dataset.hashes)[ranks])
    tail_size = len(features) // 20
    sorted_features = np.sort(features.astype(float), axis=0)
    low, median, high = sorted_features[[tail_size, len(features) // 2, -1 - tail_size]]
    return median, np.where(high > low, high - low, np.ptp(features, axis=0) + 1e-30)


def _find_close_pairs(sketches: Array, max_relative_distance: float) -> Array:
    """Return `[pairs, 2]` indices of close sketches. `sketches` is centered in place."""
    sketches -= sketches.mean(axis=0)
    # The sketches are in hash order, so consecutive ones are random pairs.
    random_distances = np.square(np.diff(sketches[:STATISTICS_SAMPLE_COUNT], axis=0)).sum(axis=1)
    median_squared_distance = np.sort(random_distances)[len(random_distances) // 2]
    max_squared_distance = max_relative_distance**2 * median_squared_distance

    close_pairs = []
    for table_index in range(HASH_TABLE_COUNT):
        order, buckets = _sort_into_buckets(sketches, table_index)
        for offset in range(1, NEIGHBOR_COUNT + 1):
            positions = np.flatnonzero(buckets[offset:] == buckets[:-offset])
            pairs = np.column_stack([order[positions], order[positions + offset]])
            differences = sketches[pairs[:, 0]] - sketches[pairs[:, 1]]
            close_pairs.append(pairs[np.vecdot(differences, differences) < max_squared_distance])
    return np.concatenate(close_pairs)


def _sort_into_buckets(sketches: Array, table_index: int) -> tuple[Array, Array]:
    """Return the order of the sketches in one hash table, and their bucket indices in it."""
    normals = _create_sign_matrix(b"table %d" % table_index, SKETCH_SIZE, HYPERPLANE_COUNT + 1)
    projections = sketches @ normals
    buckets = (projections[:, 1:] > 0) @ np.exp2(np.arange(HYPERPLANE_COUNT), dtype=np.float32)
    # One more projection, squashed to a magnitude below 0.5, orders the sketches within a bucket.
    tie_breakers = np.arctan(projections[:, 0].astype(float) / SKETCH_SIZE) / 4
    order = np.argsort(buckets + tie_breakers)
    return order, buckets[order]
