"""The classification losses, and the output activations that turn logits into probabilities."""

from abc import ABC, abstractmethod
from functools import partial
from typing import ClassVar

import numpy as np
from typing_extensions import override

from nntrain.nn.layer import Layer, LayerContext
from nntrain.nn.losses.loss import Loss, LossOutput, ShardTargets
from nntrain.utils.arrays import Array
from nntrain.utils.settings import Fraction

# A smaller class is more likely a labeling mistake than a rare class, so it counts as this size.
MIN_CLASS_SIZE = 5
# `exp` of a larger logit overflows float32.
MAX_SIGMOID_LOGIT = 80


class OutputActivation(ABC):
    """The interpretation of a classifier's `[samples, units]` logits.

    Attributes:
        onnx_operator: The ONNX operator that computes the probabilities.
    """

    onnx_operator: ClassVar[str]

    @abstractmethod
    def compute_probabilities(self, logits: Array) -> Array:
        """Return `[samples, classes]` probabilities."""

    def count_units(self, class_count: int) -> int:
        """Return the number of logits per sample."""
        return class_count

    def predict_classes(self, logits: Array) -> Array:
        """Return each sample's most probable class index."""
        classes: Array = logits.argmax(axis=1) if logits.shape[1] > 1 else logits[:, 0] > 0
        return classes.astype(np.intp)


class _SoftmaxActivation(OutputActivation):
    onnx_operator = "Softmax"

    @override
    def compute_probabilities(self, logits: Array) -> Array:
        probabilities: Array = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities


class _SigmoidActivation(OutputActivation):
    """One independent output per class; for two classes, a single output for the second."""

    onnx_operator = "Sigmoid"

    @override
    def compute_probabilities(self, logits: Array) -> Array:
        return _compute_sigmoid(np.hstack([-logits, logits]) if logits.shape[1] == 1 else logits)

    @override
    def count_units(self, class_count: int) -> int:
        return 1 if class_count == 2 else class_count


def _compute_sigmoid(logits: Array) -> Array:
    # SciPy's `expit` would add its import time to every run.
    return np.asarray(1 / (1 + np.exp(-logits.clip(-MAX_SIGMOID_LOGIT, MAX_SIGMOID_LOGIT))))


class LogitAdjustment(Layer):
    """Adds each class's log prior to its logit, so that the network need not learn the prior."""

    name = "logit_adjustment"
    is_registered = False
    in_place = True

    offsets: tuple[float, ...]

    @override
    def bind(self, context: LayerContext) -> None:
        x = context.x
        context.record([partial(np.add, x, np.array(self.offsets, x.dtype)[:, None], x)])


class ClassificationLoss(Loss):
    """The base class of losses that are a mean over independent samples of logits and classes.

    Attributes:
        activation: Converts this loss's logits to probabilities.
        balanced: Train with logit adjustment (Menon et al., 2021), so that the model predicts as
            if all classes were equally frequent. None decides from the data.
    """

    activation: ClassVar[OutputActivation] = _SoftmaxActivation()

    balanced: bool | None = None

    @override
    def create_layers(self, class_sizes: Array) -> list[Layer]:
        if not self.balanced:
            return []
        log_priors = np.log(np.maximum(class_sizes, MIN_CLASS_SIZE))
        has_single_logit = self.activation.count_units(len(class_sizes)) == 1
        offsets = np.diff(log_priors) if has_single_logit else log_priors - log_priors.mean()
        return [LogitAdjustment(offsets=tuple(offsets.tolist()))]

    @override
    def select_shard_targets(self, targets: Array, rows: slice) -> ShardTargets:
        shard_targets = targets[rows]
        return ShardTargets(shard_targets, len(shard_targets) / len(targets))


def get_output_activation(loss: Loss) -> OutputActivation:
    """Return a classification loss's activation, which is softmax for a direct `Loss` subclass."""
    return (
        loss.activation if isinstance(loss, ClassificationLoss) else ClassificationLoss.activation
    )


def is_balanced(loss: Loss) -> bool:
    """Return whether a loss trains the model to predict as if the classes were balanced."""
    return isinstance(loss, ClassificationLoss) and bool(loss.balanced)


class SoftmaxLoss(ClassificationLoss):
    """Softmax cross-entropy.

    Attributes:
        label_smoothing: The fraction of each target's probability that is spread over all classes.
    """

    name = "softmax"

    label_smoothing: Fraction = 0

    @override
    def score(self, outputs: Array, targets: Array) -> LossOutput:
        sample_count, class_count = outputs.shape
        smoothing = self.label_smoothing
        target_cells = (np.arange(sample_count), targets)
        shifted_logits = outputs - np.maximum.reduce(outputs, axis=1, keepdims=True)
        gradient = np.exp(shifted_logits)
        normalizers = np.add.reduce(gradient, axis=1, keepdims=True)
        total = np.log(normalizers).sum() - (1 - smoothing) * shifted_logits[target_cells].sum()
        gradient /= normalizers
        gradient[target_cells] -= 1 - smoothing
        if smoothing:
            total -= smoothing / class_count * shifted_logits.sum()
            gradient -= smoothing / class_count
        gradient /= sample_count
        return LossOutput(float(total) / sample_count, gradient)


class SigmoidLoss(ClassificationLoss):
    """Binary cross-entropy, summed over the outputs, as in Andrew Ng's course."""

    name = "sigmoid"
    activation = _SigmoidActivation()

    @override
    def score(self, outputs: Array, targets: Array) -> LossOutput:
        sample_count, unit_count = outputs.shape
        unit_classes = np.arange(unit_count) if unit_count > 1 else np.array([1])
        # The transposition gives the memory order of `outputs`, which has the batch innermost.
        is_target = (targets == unit_classes[:, None]).T
        # This is -log(1 - sigmoid), in a form that stays finite for a saturated unit.
        softplus = outputs.clip(0, np.inf) + np.log(1 + np.exp(-np.abs(outputs)))
        total = (softplus - outputs * is_target).sum(dtype=np.float64)
        gradient = (_compute_sigmoid(outputs) - is_target) / sample_count
        return LossOutput(float(total) / sample_count, gradient)
