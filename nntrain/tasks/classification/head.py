"""The output layer of a classifier, and the conversion of its logits to probabilities."""

from typing import Annotated, Self

from typing_extensions import override

from nntrain.metrics.confidence import apply_label_noise
from nntrain.nn.layer import Layer
from nntrain.nn.layers.dense import Dense
from nntrain.nn.losses.classification import OutputActivation, get_output_activation
from nntrain.nn.losses.loss import Loss
from nntrain.tasks.review import ProbabilisticHead
from nntrain.utils.arrays import Array
from nntrain.utils.settings import Fraction, parse_by_name


class ClassificationHead(ProbabilisticHead):
    """A dense output layer with temperature scaling.

    Attributes:
        label_noise: The estimated fraction of wrong validation labels. That much probability is
            spread over the other classes.
    """

    task_name = "classify"
    description = "a classifier"
    ood_std_count = 2.3

    loss: Annotated[Loss, parse_by_name(Loss)]
    label_noise: Fraction = 0

    @property
    def activation(self) -> OutputActivation:
        """The function from logits to probabilities that the loss implies."""
        return get_output_activation(self.loss)

    @override
    def create_layers(self) -> list[Layer]:
        return [Dense(units=self.activation.count_units(len(self.classes)))]

    @override
    def without_calibration(self) -> Self:
        return super().without_calibration().replace(label_noise=0)

    def compute_probabilities(self, logits: Array) -> Array:
        """Convert `[samples, units]` logits to calibrated `[samples, classes]` probabilities."""
        probabilities = self.activation.compute_probabilities(logits / self.temperature)
        if not self.label_noise:
            return probabilities
        return apply_label_noise(probabilities, self.label_noise, len(self.classes) - 1)
