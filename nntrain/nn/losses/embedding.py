"""The losses that train embeddings through the distances between samples.

They are functions of a pair's dissimilarity: the squared Euclidean distance, or the plain
Manhattan distance.
"""

from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from typing_extensions import override

from nntrain.nn.losses.loss import Loss, LossOutput
from nntrain.utils.arrays import Array
from nntrain.utils.settings import PositiveFloat

DistanceMetric = Literal["euclidean", "manhattan"]

# The decay constant of Chopra, Hadsell and LeCun's impostor term.
EXPONENTIAL_DECAY = 2.77
# Keeps the square root differentiable at a distance of zero.
_TRIPLET_EPSILON = 1e-12


class LabelTargets(NamedTuple):
    """Targets under which every two samples form a pair. `labels` is `[samples]` class indices."""

    labels: Array


class PairTargets(NamedTuple):
    """Targets that pair the first half of a batch with the second. `same` is boolean `[pairs]`."""

    same: Array


class _Dissimilarities(NamedTuple):
    """Pairs' dissimilarities, and the map from a gradient in them to one in the embeddings."""

    values: Array
    backpropagate: Callable[[Array], Array]


def _compare_halves(embeddings: Array, metric: DistanceMetric) -> _Dissimilarities:
    """Return the `[pairs]` dissimilarities between the two halves of a batch."""
    first_half, second_half = np.split(embeddings, 2)
    differences = first_half - second_half
    if metric == "euclidean":
        values = (differences**2).sum(axis=1)
        derivatives = 2 * differences
    else:
        values = np.abs(differences).sum(axis=1)
        derivatives = np.sign(differences)

    def backpropagate(gradient: Array) -> Array:
        return np.vstack([gradient[:, None] * derivatives, -gradient[:, None] * derivatives])

    return _Dissimilarities(values, backpropagate)


def _compare_all_pairs(embeddings: Array, metric: DistanceMetric) -> _Dissimilarities:
    """Return the `[samples, samples]` dissimilarities within a batch."""
    if metric == "manhattan":
        differences = embeddings[:, None] - embeddings
        signs = np.sign(differences)
        return _Dissimilarities(
            np.abs(differences).sum(axis=2),
            lambda gradient: np.einsum("ij,ijk->ik", gradient + gradient.T, signs),
        )
    # |a - b|² = |a|² + |b|² - 2 a·b, which loses fewer digits on centered embeddings.
    centered = embeddings - embeddings.mean(axis=0)
    squared_norms = (centered**2).sum(axis=1)
    values = centered @ (-2 * centered.T)
    values += squared_norms
    values += squared_norms[:, None]
    values.clip(0, np.inf, out=values)

    def backpropagate(gradient: Array) -> Array:
        symmetric = gradient + gradient.T
        # Row i is 2 * sum_j symmetric[i, j] * (x_i - x_j), expanded into two terms.
        row_sums = symmetric.sum(axis=1)[:, None]
        return np.asarray(2 * (row_sums * centered - symmetric @ centered))

    return _Dissimilarities(values, backpropagate)


class EmbeddingLoss(Loss):
    """The base class of losses for `task: siamese`.

    With the default `pairs: batch`, `score` receives `LabelTargets`. With the other samplers it
    receives `PairTargets`.

    Attributes:
        metric: The distance that the loss trains, which the model then uses.
    """

    target_kind = "pairs"
    metric: ClassVar[DistanceMetric] = "euclidean"


class PairLoss(EmbeddingLoss):
    """The base class of losses with one cost function for genuine pairs and one for impostors."""

    def compute_genuine_cost(
        self, dissimilarities: Array, dimension_count: int
    ) -> tuple[Array, Array]:
        """Return the cost of genuine pairs, and its derivative in their dissimilarity."""
        raise NotImplementedError

    def compute_impostor_cost(
        self, dissimilarities: Array, dimension_count: int
    ) -> tuple[Array, Array]:
        """Return the cost of impostor pairs, and its derivative in their dissimilarity."""
        raise NotImplementedError

    @override
    def score(self, outputs: Array, targets: LabelTargets | PairTargets) -> LossOutput:
        return self.score_with_fixed_divisor(outputs, targets, None)

    @override
    def score_with_fixed_divisor(
        self, outputs: Array, targets: LabelTargets | PairTargets, active_count: int | None
    ) -> LossOutput:
        compare = _compare_halves if isinstance(targets, PairTargets) else _compare_all_pairs
        dissimilarities, backpropagate = compare(outputs, self.metric)
        genuine_costs, genuine_slopes = self.compute_genuine_cost(dissimilarities, outputs.shape[1])
        impostor_costs, impostor_slopes = self.compute_impostor_cost(
            dissimilarities, outputs.shape[1]
        )
        if isinstance(targets, PairTargets):
            value = np.where(targets.same, genuine_costs, impostor_costs).mean()
            slopes = np.where(targets.same, genuine_slopes, impostor_slopes) / len(dissimilarities)
            return LossOutput(float(value), backpropagate(slopes))

        # Impostor pairs far outnumber genuine ones, and most cost nothing. So the loss is the mean
        # over the genuine pairs plus the mean over the impostor pairs that have a cost.
        is_same_class = targets.labels[:, None] == targets.labels
        impostor_weights = (~is_same_class & (impostor_costs > 0)).astype(dissimilarities.dtype)
        if active_count is None:
            active_count = max(1, int(impostor_weights.sum()))
        impostor_weights /= active_count
        np.fill_diagonal(is_same_class, False)
        genuine_weights = is_same_class.astype(dissimilarities.dtype)
        genuine_weights /= max(1, int(np.count_nonzero(is_same_class)))
        value = np.vdot(genuine_weights, genuine_costs) + np.vdot(impostor_weights, impostor_costs)
        slopes = genuine_weights * genuine_slopes + impostor_weights * impostor_slopes
        return LossOutput(float(value), backpropagate(slopes), active_count)


class ContrastiveLoss(PairLoss):
    """The contrastive loss: `d²` for a genuine pair, and `max(0, margin - d)²` for an impostor.

    Attributes:
        margin: The distance beyond which an impostor pair costs nothing.
        eps: Added to `d²` under the square root, to keep it differentiable.
    """

    name = "contrastive"

    margin: PositiveFloat = 1.0
    eps: PositiveFloat = 1e-4

    @override
    def compute_genuine_cost(
        self, dissimilarities: Array, dimension_count: int
    ) -> tuple[Array, Array]:
        return dissimilarities, np.ones((), dissimilarities.dtype)

    @override
    def compute_impostor_cost(
        self, dissimilarities: Array, dimension_count: int
    ) -> tuple[Array, Array]:
        distances = np.sqrt(dissimilarities + self.eps)
        violations = (self.margin - distances).clip(0, np.inf)
        return violations**2, -violations / distances


class ExponentialLoss(PairLoss):
    """The loss of Chopra, Hadsell and LeCun (2005), on the Manhattan distance.

    Attributes:
        bound: The largest possible distance; by default that between outputs of tanh.
    """

    name = "exponential"
    metric = "manhattan"

    bound: PositiveFloat | None = None

    @override
    def compute_genuine_cost(
        self, dissimilarities: Array, dimension_count: int
    ) -> tuple[Array, Array]:
        bound = self.bound or 2 * dimension_count
        return 2 / bound * dissimilarities**2, 4 / bound * dissimilarities

    @override
    def compute_impostor_cost(
        self, dissimilarities: Array, dimension_count: int
    ) -> tuple[Array, Array]:
        bound = self.bound or 2 * dimension_count
        costs = 2 * bound * np.exp(-EXPONENTIAL_DECAY / bound * dissimilarities)
        return costs, -EXPONENTIAL_DECAY / bound * costs


class TripletLoss(EmbeddingLoss):
    """The mean of `d(anchor, positive) - d(anchor, negative) + margin` where that is positive."""

    name = "triplet"

    margin: PositiveFloat = 0.1

    @override
    def score(self, outputs: Array, targets: LabelTargets) -> LossOutput:
        return self.score_with_fixed_divisor(outputs, targets, None)

    @override
    def score_with_fixed_divisor(
        self, outputs: Array, targets: LabelTargets, active_count: int | None
    ) -> LossOutput:
        squared_distances, backpropagate = _compare_all_pairs(outputs, self.metric)
        distances = np.sqrt(squared_distances + _TRIPLET_EPSILON)
        is_same_class = targets.labels[:, None] == targets.labels
        anchors, positives = np.nonzero(is_same_class & ~np.eye(len(outputs), dtype=bool))
        # These have a row for each (anchor, positive) pair, and a column for each negative.
        violations = (distances[anchors, positives] + self.margin)[:, None] - distances[anchors]
        is_active = ((violations > 0) & ~is_same_class[anchors]).astype(distances.dtype)
        if active_count is None:
            active_count = max(1, int(np.count_nonzero(is_active)))

        # Each active triplet adds 1 to its positive distance's slope, and -1 to its negative's.
        slopes = np.zeros_like(distances)
        if anchors.size:
            distinct_anchors, anchor_starts = np.unique(anchors, return_index=True)
            slopes[distinct_anchors] = -np.add.reduceat(is_active, anchor_starts)
            slopes[anchors, positives] = is_active.sum(axis=1)
        slopes *= (squared_distances > 0) / (2 * active_count * distances)
        value = float(np.vdot(violations, is_active)) / active_count
        return LossOutput(value, backpropagate(slopes), active_count)
