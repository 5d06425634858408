"""CosFace (Wang et al., 2018): a softmax over cosines to learned class centers, with a margin."""

import math
from typing import NamedTuple

import numpy as np
from typing_extensions import override

from nntrain.nn.kernels.matmul import as_matrix
from nntrain.nn.layer import Layer, LayerContext, Operation, TensorSpec
from nntrain.nn.layers.normalization import L2Normalize
from nntrain.nn.losses.classification import SoftmaxLoss
from nntrain.nn.losses.embedding import EmbeddingLoss
from nntrain.nn.losses.loss import LossOutput, ShardTargets
from nntrain.utils.arrays import Array, Shape
from nntrain.utils.settings import NonNegativeFloat, PositiveFloat, PositiveInt

# The ranking term is a softplus of this factor times a difference of cosines, so a difference of
# about 0.1 decides a comparison.
RANKING_SCALE = 20


class WriterTargets(NamedTuple):
    """The targets of a batch that contains forgeries.

    Attributes:
        labels: `[samples]` class indices. A writer's forgeries are a class of their own.
        writers: `[samples]`, the class that each sample belongs to or imitates.
        class_count: Number of classes.
    """

    labels: Array
    writers: Array
    class_count: int


class ClassCenters(Layer):
    """Outputs the dot product of the input with each class's center, scaled to length 1.

    Attributes:
        class_count: Number of centers.
        appends_input: Whether the input follows the dot products in the output.
    """

    name = "class_centers"
    is_registered = False

    class_count: PositiveInt
    appends_input: bool = False

    @override
    def output_shape(self, shape: Shape) -> Shape:
        return (self.class_count + math.prod(shape) if self.appends_input else self.class_count,)

    @override
    def tensors(self, shape: Shape) -> dict[str, TensorSpec]:
        return {"weight": TensorSpec((self.class_count, math.prod(shape)), "weight")}

    @override
    def bind(self, context: LayerContext) -> None:
        x = as_matrix(context.x, context.x.ndim - 1)
        centers = context.tensors["weight"]
        y, appended_input = np.split(context.y, [self.class_count])

        def create_norm_update(out: Array, rows: slice) -> Operation:
            return lambda: np.sqrt(np.vecdot(centers[rows], centers[rows]), out[rows, 0])

        norms = context.derive_buffer((self.class_count, 1), self.class_count, create_norm_update)
        cosines = context.allocate_buffer(y.shape)

        def forward() -> None:
            y[...] = np.divide(centers @ x, norms, out=cosines)
            if self.appends_input:
                appended_input[...] = x

        def backward() -> None:
            np.divide(y, norms, out=y)
            gradient = np.matmul(y, x.T, out=context.gradients["weight"])
            # A center's length has no effect, so the radial component is removed.
            gradient -= centers * (np.vecdot(y, cosines)[:, None] / norms)
            np.matmul(centers.T, y, out=x)
            if self.appends_input:
                np.add(x, appended_input, out=x)

        context.record([forward], [backward])


class CosFaceLoss(EmbeddingLoss):
    """The CosFace loss, optionally with a term that ranks genuine pairs above forgeries.

    Attributes:
        margin: Subtracted from the cosine to a sample's own class.
        scale: The factor from cosines to logits.
        forgeries: The weight of the ranking term.
    """

    name = "cosface"

    margin: NonNegativeFloat = 0.2
    scale: PositiveFloat = 12
    forgeries: NonNegativeFloat = 0

    @override
    def create_layers(self, class_sizes: Array) -> list[Layer]:
        centers = ClassCenters(class_count=len(class_sizes), appends_input=bool(self.forgeries))
        return [L2Normalize(), centers]

    @override
    def select_shard_targets(
        self, targets: Array | WriterTargets, rows: slice
    ) -> ShardTargets | None:
        if isinstance(targets, WriterTargets):
            return None
        return SoftmaxLoss().select_shard_targets(targets, rows)

    @override
    def score(self, outputs: Array, targets: Array | WriterTargets) -> LossOutput:
        if not isinstance(targets, WriterTargets):
            return self._score_cosines(outputs, targets)
        cosines, embeddings = np.hsplit(outputs, [targets.class_count])
        center_term = self._score_cosines(cosines, targets.labels)
        ranking_term = _score_ranking(embeddings, targets)
        return LossOutput(
            value=center_term.value + self.forgeries * ranking_term.value,
            gradient=np.hstack([center_term.gradient, self.forgeries * ranking_term.gradient]),
        )

    def _score_cosines(self, cosines: Array, labels: Array) -> LossOutput:
        logits = cosines * self.scale
        logits[np.arange(len(logits)), labels] -= self.scale * self.margin
        cross_entropy = SoftmaxLoss().score(logits, labels)
        return LossOutput(cross_entropy.value, cross_entropy.gradient * self.scale)


def _score_ranking(embeddings: Array, targets: WriterTargets) -> LossOutput:
    """Compare every genuine pair with every forged pair of any writer, as one threshold does."""
    is_genuine = targets.labels == targets.writers
    has_same_writer = targets.writers[:, None] == targets.writers
    genuine_pairs = np.triu(has_same_writer & is_genuine & is_genuine[:, None], 1)
    forged_pairs = has_same_writer & ~is_genuine & is_genuine[:, None]
    cosines = embeddings @ embeddings.T

    # These have a row for each genuine pair, and a column for each forged pair.
    violations = RANKING_SCALE * (cosines[forged_pairs] - cosines[genuine_pairs][:, None])
    costs = np.logaddexp(0, violations)
    comparison_count = max(1, violations.size)
    slopes = np.exp(violations - costs) * (RANKING_SCALE / comparison_count)
    cosine_gradient = np.zeros_like(cosines)
    cosine_gradient[forged_pairs] = slopes.sum(axis=0)
    cosine_gradient[genuine_pairs] = -slopes.sum(axis=1)
    gradient = (cosine_gradient + cosine_gradient.T) @ embeddings
    return LossOutput(float(costs.sum()) / comparison_count, gradient)
