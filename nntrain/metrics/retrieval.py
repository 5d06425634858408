"""All-pairs comparison of embeddings, for retrieval metrics and pair distances in one pass."""

import math
from dataclasses import asdict, dataclass, fields
from typing import NamedTuple

import numpy as np

from nntrain.metrics.distances import iter_distance_blocks
from nntrain.metrics.verification import PairDistances
from nntrain.nn.losses.embedding import DistanceMetric
from nntrain.utils.arrays import Array
from nntrain.utils.rng import RandomStream, create_rng

# Bounds the memory for the genuine distances and, separately, for the impostor distances.
MAX_STORED_DISTANCES = 2_500_000
# Number of distances that are sorted together before they are subsampled.
SKETCH_BUFFER_SIZE = 2**20


class ComparisonBudget(NamedTuple):
    """Limits beyond which a seeded sample of the queries represents all of them.

    Attributes:
        max_distances: Number of query-to-sample distances for the retrieval metrics.
        max_pairs: Number of pairs for the verification metrics.
    """

    max_distances: int
    max_pairs: int


# For final evaluation; exact up to 10,000 samples.
FULL_BUDGET = ComparisonBudget(max_distances=400_000_000, max_pairs=50_000_000)
# For validation during training.
QUICK_BUDGET = ComparisonBudget(max_distances=6_000_000, max_pairs=2_000_000)


@dataclass(frozen=True)
class RetrievalMetrics:
    """The retrieval metrics of Musgrave et al. (2020), averaged over the queries."""

    precision_at_1: float
    r_precision: float
    map_at_r: float

    def to_dict(self) -> dict[str, float]:
        """Return the JSON representation."""
        return asdict(self)


RETRIEVAL_METRIC_NAMES = tuple(field.name for field in fields(RetrievalMetrics))


class PairCounts(NamedTuple):
    """The numbers of genuine and of impostor pairs."""

    genuine: int
    impostor: int


@dataclass(frozen=True)
class EmbeddingComparison:
    """The result of comparing embeddings with each other.

    Attributes:
        retrieval: None if only listed pairs were compared.
        distances: The pairs' distances, subsampled to about `MAX_STORED_DISTANCES` of each kind.
        query_count: Number of queries behind `retrieval`.
        pair_counts: Numbers of compared pairs, before subsampling.
    """

    retrieval: RetrievalMetrics | None
    distances: PairDistances
    query_count: int
    pair_counts: PairCounts


class _QuantileSketch:
    """Collects a stream of distances in bounded memory.

    If too many are expected, it keeps evenly spaced order statistics of each sorted buffer, which
    changes no error rate by more than 1e-5.
    """

    def __init__(self, expected_count: float) -> None:
        self.total_count = 0
        self._stride = max(1, math.ceil(expected_count / MAX_STORED_DISTANCES))
        self._stored: list[Array] = []
        self._buffered: list[Array] = []
        self._flushed_count = 0

    def add_distances(self, distances: Array) -> None:
        self._buffered.append(distances)
        self.total_count += len(distances)
        if self.total_count - self._flushed_count >= SKETCH_BUFFER_SIZE:
            self._flush_buffer()

    def pop_sorted_distances(self) -> Array:
        """Return the stored distances in ascending order, and release them."""
        self._flush_buffer()
        distances = np.concatenate(self._stored)
        self._stored = []
        distances.sort()
        return distances

    def _flush_buffer(self) -> None:
        distances = np.concatenate(self._buffered)
        flush_count = len(distances) - len(distances) % self._stride
        # Copies, because a view would keep the whole buffer alive.
        self._buffered = [distances[flush_count:].copy()]
        self._flushed_count += flush_count
        distances[:flush_count].sort()
        self._stored.append(distances[self._stride // 2 : flush_count : self._stride].copy())


def compare_embeddings(
    embeddings: Array, labels: Array, metric: DistanceMetric, budget: ComparisonBudget
) -> EmbeddingComparison:
    """Compare every embedding with every other one, as far as the budget allows.

    Args:
        embeddings: `[samples, features]`.
        labels: Class indices, `[samples]`. There must be at least two classes, one of them with
            at least two samples.
        metric: The distance metric.
        budget: Limits on the number of comparisons.
    """
    sample_count = len(labels)
    positive_counts = np.bincount(labels)[labels] - 1
    order = _shuffle_queries(positive_counts)
    embeddings = embeddings[order]
    labels = labels[order].astype(np.int32)
    positive_counts = positive_counts[order]

    candidate_count = int(np.count_nonzero(positive_counts))
    query_count = max(1, min(candidate_count, budget.max_distances // sample_count))
    paired_row_count, pair_count = _count_paired_rows(sample_count, budget.max_pairs)
    expected_genuine_count = pair_count * positive_counts.mean() / (sample_count - 1)
    genuine = _QuantileSketch(expected_genuine_count)
    impostor = _QuantileSketch(pair_count - expected_genuine_count)
    metric_sums = np.zeros(len(RETRIEVAL_METRIC_NAMES))

    queries = embeddings[: max(query_count, paired_row_count)]
    for rows, block in iter_distance_blocks(queries, embeddings, metric):
        is_positive = labels[rows, None] == labels
        for row in range(rows.start, min(rows.stop, paired_row_count)):
            row_distances = block[row - rows.start, row + 1 :]
            is_genuine = is_positive[row - rows.start, row + 1 :]
            genuine.add_distances(row_distances[is_genuine])
            impostor.add_distances(row_distances[~is_genuine])
        if rows.start < query_count:
            query_rows = slice(min(rows.stop, query_count) - rows.start)
            metric_sums += _sum_retrieval_metrics(
                block[query_rows],
                is_positive[query_rows],
                positive_counts[rows][query_rows],
                first_query_index=rows.start,
            )
    return EmbeddingComparison(
        retrieval=RetrievalMetrics(*(metric_sums / query_count).tolist()),
        distances=PairDistances(genuine.pop_sorted_distances(), impostor.pop_sorted_distances()),
        query_count=query_count,
        pair_counts=PairCounts(genuine.total_count, impostor.total_count),
    )


def _shuffle_queries(positive_counts: Array) -> Array:
    """Return a seeded permutation that ends with the samples that cannot be queries.

    A sample can be a query only if its class has another sample.
    """
    order = create_rng(0, RandomStream.METRICS).permutation(len(positive_counts))
    return np.asarray(order[np.argsort(positive_counts[order] == 0, kind="stable")])


def _count_paired_rows(sample_count: int, max_pairs: int) -> tuple[int, int]:
    """Return how many rows can be paired with all later rows, and the resulting pair count."""
    cumulative_pair_counts = np.cumsum(np.arange(sample_count - 1, -1, -1))
    row_count = max(1, int(cumulative_pair_counts.searchsorted(max_pairs, "right")))
    return row_count, int(cumulative_pair_counts[row_count - 1])


def _sum_retrieval_metrics(
    distances: Array, is_positive: Array, positive_counts: Array, first_query_index: int
) -> Array:
    """Return the sums of precision at 1, R-precision and MAP@R over consecutive queries.

    Args:
        distances: Float32, `[queries, samples]`. It is overwritten.
        is_positive: Whether a sample has the query's class, `[queries, samples]`.
        positive_counts: R, the number of other samples in each query's class, `[queries]`.
        first_query_index: Index of the first query among the samples.
    """
    # Non-negative floats sort like their bit patterns. With `is_positive` in the lowest bit, a
    # sort replaces the slower argsort, and a tie ranks the negative sample first.
    keys = distances.view(np.uint32)
    keys &= ~np.uint32(1)
    keys |= is_positive
    # A query must not retrieve itself, so it is ranked last.
    query_indices = np.arange(len(keys))
    keys[query_indices, first_query_index + query_indices] = np.iinfo(np.uint32).max

    max_rank = int(positive_counts.max())
    keys.partition(max_rank - 1, axis=1)
    ranks = np.arange(1, max_rank + 1, dtype=np.uint32)
    # The bitwise AND extracts the lowest bit, and clears it beyond rank R.
    hits = np.sort(keys[:, :max_rank], axis=1) & (ranks <= positive_counts[:, None])
    cumulative_hits = hits.cumsum(axis=1, dtype=np.uint32)
    r_precisions = cumulative_hits[:, -1] / positive_counts
    average_precisions = (cumulative_hits * hits) @ (1 / ranks) / positive_counts
    return np.asarray(np.sum([hits[:, 0], r_precisions, average_precisions], axis=1))
