"""What the trainer needs to know about a task."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from nntrain.data.batches import Batch
from nntrain.data.datasets import Dataset
from nntrain.models.head import TaskHead
from nntrain.models.model import AnyModel
from nntrain.nn.inference import InferenceEngine
from nntrain.utils.arrays import Array

# A later checkpoint has trained longer, so it replaces the best one unless its validation score
# is worse by more than this many standard errors.
SELECTION_STANDARD_ERRORS = 1.5


@dataclass(frozen=True)
class MonitoredMetric:
    """The validation metric that selects the best checkpoint and the best sweep trial.

    Attributes:
        name: The metric's key in the history.
        higher_is_better: True for an accuracy, False for an error rate.
        trial_count: Number of independent trials behind the rate, which gives its standard
            error. With 0, scores are compared exactly.
    """

    name: str
    higher_is_better: bool = True
    trial_count: int = 0

    def to_score(self, value: float) -> float:
        """Convert a value of the metric to a score for which higher is always better."""
        return value if self.higher_is_better else -value

    def get_tolerance(self, score: float) -> float:
        """Return by how much a score may fall below `score` and still count as equally good."""
        if not self.trial_count:
            return 0
        error_rate = 1 - score if self.higher_is_better else -score
        return SELECTION_STANDARD_ERRORS * math.sqrt(max(0, error_rate) / self.trial_count)


class ValidationResult(NamedTuple):
    """The outcome of one evaluation during training.

    Attributes:
        metrics: The columns to add to the history, including the monitored metric.
        head: The head to save with the current weights, with any calibration updated.
    """

    metrics: dict[str, float]
    head: TaskHead


class TrainingTask(Protocol):
    """The task-specific steps of training. An instance is created from the resolved config.

    A task may subclass this protocol to inherit the defaults of the last four methods.
    """

    def create_batches(
        self, model: AnyModel, dataset: Dataset, batch_size: int, dtype: str
    ) -> Callable[[int], Batch]:
        """Return a picklable function from a step number to that step's batch."""

    def compute_outputs(self, model: AnyModel, engine: InferenceEngine, dataset: Dataset) -> Array:
        """Run the model on validation samples, and return one entry per sample."""
        return model.create_evaluator().compute_outputs(dataset, engine)

    def validate(self, head: Any, outputs: Array, dataset: Dataset) -> ValidationResult:
        """Compute the validation metrics from the result of `compute_outputs`.

        Args:
            head: The model's head, of this task's `TaskHead` subclass.
            outputs: One entry per validation sample.
            dataset: The validation samples.
        """

    def get_monitored_metric(self, validation: Dataset) -> MonitoredMetric:
        """Return the metric that selects the best checkpoint on this validation split."""

    def initialize_weights(
        self, model: AnyModel, engine: InferenceEngine, dataset: Dataset
    ) -> None:
        """Overwrite those of a new model's weights that are best initialized from the data."""
        return

    def detect_collapse(self, outputs: Array) -> str | None:
        """Return a diagnosis and a fix if a batch's outputs show an irrecoverable failure."""
        return None

    def estimate_loss_size(self) -> int:
        """Return the number of values per sample that the loss allocates, if it is significant."""
        return 0

    def estimate_validation_cost(self, sample_count: int) -> int:
        """Return the cost of `validate`, in multiply-adds, if it is significant."""
        return 0
