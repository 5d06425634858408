"""The base class of losses."""

from typing import Any, ClassVar, Literal, NamedTuple

from nntrain.nn.layer import Layer
from nntrain.utils.arrays import Array
from nntrain.utils.settings import NamedSettings, NonNegativeFloat


class LossOutput(NamedTuple):
    """The loss of a batch.

    Attributes:
        value: The mean loss.
        gradient: Its gradient with respect to the outputs, in their shape.
        active_count: For a loss that averages only its nonzero terms, their number.
    """

    value: float
    gradient: Array
    active_count: int | None = None


class ShardTargets(NamedTuple):
    """The targets of one shard, and that shard's weight in the mean loss of the batch."""

    targets: Any
    weight: float


class Loss(NamedSettings):
    """A loss, which is also its config entry. A direct subclass is a classification loss.

    A subclass declares its options as pydantic fields, is registered by its `name`, and implements
    `score`.

    Attributes:
        target_kind: What the targets are: class indices, pairs of samples, or label sequences.
        example: The options with which `nntrain gradcheck` tests the loss, if any are required.
        l2: The coefficient λ of the penalty `λ / (2 * training samples) * sum(weight**2)`.
    """

    target_kind: ClassVar[Literal["classes", "pairs", "sequences"]] = "classes"
    example: ClassVar[dict[str, Any]] = {}

    l2: NonNegativeFloat = 0

    def score(self, outputs: Array, targets: Any) -> LossOutput:
        """Compute the mean loss of a batch, without the penalty, and its gradient.

        Args:
            outputs: `[samples, outputs]`, in float32 or float64. It must not be modified.
            targets: For a classification loss, `[samples]` class indices.
        """
        raise NotImplementedError

    def score_with_fixed_divisor(
        self, outputs: Array, targets: Any, active_count: int | None
    ) -> LossOutput:
        """Like `score`, but divide by the `active_count` of an earlier result, if that is given.

        That count jumps as terms switch on and off, which would break a finite difference.
        """
        return self.score(outputs, targets)

    def select_shard_targets(self, targets: Any, rows: slice) -> ShardTargets | None:
        """Return the targets of some samples, or None if their loss depends on the whole batch."""
        return None

    def create_layers(self, class_sizes: Array) -> list[Layer]:
        """Return layers that follow the network only in training, such as a loss's own weights.

        Args:
            class_sizes: `[classes]`, the number of training samples of each class.
        """
        return []

    def compute_penalty(self, weights: Array, sample_count: int) -> float:
        """Return the L2 penalty of a flat vector of weights, for a training set of this size."""
        if not self.l2:
            return 0.0
        return self.l2 / (2 * sample_count) * float(weights @ weights)
