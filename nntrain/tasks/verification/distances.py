"""A dataset's pair distances, against both kinds of impostor: other identities and forgeries."""

from typing import NamedTuple

import numpy as np

from nntrain.data.datasets import Dataset, PairDataset
from nntrain.metrics.retrieval import (
    FULL_BUDGET,
    ComparisonBudget,
    EmbeddingComparison,
    RetrievalMetrics,
    compare_embeddings,
)
from nntrain.metrics.trials import Trials
from nntrain.metrics.verification import PairDistances
from nntrain.nn.losses.embedding import DistanceMetric
from nntrain.tasks.verification.pairing import (
    count_pairs,
    measure_forgery_pairs,
    measure_listed_pairs,
)
from nntrain.utils.arrays import Array

# For callers that need the pair distances but no retrieval metrics.
PAIRS_ONLY_BUDGET = ComparisonBudget(max_distances=1, max_pairs=FULL_BUDGET.max_pairs)


class DatasetDistances(NamedTuple):
    """The distances within one dataset.

    Attributes:
        identity_comparison: Genuine pairs against pairs of different identities; None if there is
            only one identity.
        forgery_trials: Genuine pairs against forgeries; None if there are no forgeries.
    """

    identity_comparison: EmbeddingComparison | None
    forgery_trials: Trials | None

    @property
    def retrieval(self) -> RetrievalMetrics | None:
        """The retrieval metrics of the genuine samples, unless only listed pairs were compared."""
        return self.identity_comparison.retrieval if self.identity_comparison else None

    def get_primary_distances(self) -> PairDistances:
        """Return the distances against forgeries if there are any, as the harder impostors."""
        if self.forgery_trials is not None:
            return self.forgery_trials.to_pair_distances()
        assert self.identity_comparison is not None  # Callers require both kinds of pair.
        return self.identity_comparison.distances


def measure_distances(
    embeddings: Array, dataset: Dataset, metric: DistanceMetric, budget: ComparisonBudget
) -> DatasetDistances:
    """Compare a dataset's `[samples, dimensions]` embeddings, within a budget of comparisons."""
    forgery_trials = measure_forgery_pairs(embeddings, dataset, metric)
    if isinstance(dataset, PairDataset) and forgery_trials is None:
        return DatasetDistances(compare_listed_pairs(embeddings, dataset, metric), None)
    genuine_indices = np.flatnonzero(~dataset.is_forgery)
    labels = dataset.labels[genuine_indices]
    if len(np.unique(labels)) < 2:
        return DatasetDistances(None, forgery_trials)
    comparison = compare_embeddings(embeddings[genuine_indices], labels, metric, budget)
    return DatasetDistances(comparison, forgery_trials)


def compare_listed_pairs(
    embeddings: Array, dataset: PairDataset, metric: DistanceMetric
) -> EmbeddingComparison:
    """Return the distances of all listed pairs."""
    return EmbeddingComparison(
        retrieval=None,
        distances=measure_listed_pairs(embeddings, dataset, metric).to_pair_distances(),
        query_count=0,
        pair_counts=count_pairs(dataset),
    )
