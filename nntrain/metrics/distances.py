"""Distances between embeddings. Results are float32 and never squared."""

import math
from collections.abc import Iterator

import numpy as np

from nntrain.nn.losses.embedding import DistanceMetric
from nntrain.utils.arrays import Array, split_into_blocks

# Target size of a block of the distance matrix, which bounds the memory in use.
DISTANCES_PER_BLOCK = 2**18
# With fewer rows per block, reading the references dominates the matrix product.
MIN_QUERIES_PER_BLOCK = 8


def compute_paired_distances(first: Array, second: Array, metric: DistanceMetric) -> Array:
    """Return the distance between corresponding rows of two `[pairs, features]` arrays."""
    norm_order = 2 if metric == "euclidean" else 1
    distances: Array = np.linalg.norm(first.astype(float) - second, norm_order, axis=1)
    return distances.astype(np.float32)


def iter_distance_blocks(
    queries: Array, references: Array, metric: DistanceMetric
) -> Iterator[tuple[slice, Array]]:
    """Compute the distance from every query to every reference, in blocks of queries.

    Args:
        queries: `[queries, features]`.
        references: `[references, features]`.
        metric: The distance metric.

    Yields:
        A slice of `queries`, and its distances, `[rows, references]`.
    """
    center = references.mean(axis=0, dtype=float)
    queries = queries - center
    references = references - center
    block_size = max(MIN_QUERIES_PER_BLOCK, DISTANCES_PER_BLOCK // len(references))
    row_blocks = split_into_blocks(len(queries), block_size)
    if metric == "manhattan":
        from scipy.spatial.distance import cdist

        for rows in row_blocks:
            yield rows, cdist(queries[rows], references, "cityblock").astype(np.float32)
        return

    # |q - r|² = [q, |q|², 1] · [-2r, 1, |r|²] is a single matrix product. It is computed in
    # float64, because cancellation would otherwise ruin the distances of near neighbors.
    left = np.column_stack([queries, np.vecdot(queries, queries), np.ones(len(queries))])
    reference_squared_norms = np.vecdot(references, references)
    right = np.vstack([-2 * references.T, np.ones(len(references)), reference_squared_norms])
    for rows in row_blocks:
        squared_distances = (left[rows] @ right).astype(np.float32)
        np.abs(squared_distances, out=squared_distances)
        yield rows, np.sqrt(squared_distances, out=squared_distances)


def compute_reference_distances(
    queries: Array, references: Array, metric: DistanceMetric, typical_variance: float | None
) -> Array:
    """Return each query's distance to a set of references, on the scale of a pair's distance.

    By default this is the mean distance. However, a forgery can be as close to a consistent
    writer's samples as an inconsistent writer's samples are to each other. If `typical_variance`
    is given, a Euclidean distance is therefore normalized by the variance of the references.

    Args:
        queries: `[queries, features]`.
        references: Samples of one identity, `[references, features]`.
        metric: The distance metric.
        typical_variance: Typical squared distance of a genuine sample from its identity's mean.
    """
    if not typical_variance or metric != "euclidean":
        blocks = iter_distance_blocks(queries, references, metric)
        return np.concatenate([block.mean(axis=1) for _, block in blocks])

    reference_count = len(references)
    center = references.mean(axis=0, dtype=float)
    # The typical variance is a prior with the weight of half a sample, so one reference suffices.
    scatter = np.square(references - center).sum()
    reference_variance = (scatter + typical_variance / 2) / (reference_count - 0.5)
    scale = math.sqrt(typical_variance / reference_variance)
    squared_distances = np.square(queries - center).sum(axis=1) * scale
    pair_offset = typical_variance * (1 - 1 / reference_count)
    return np.asarray(np.sqrt(squared_distances + pair_offset), np.float32)
