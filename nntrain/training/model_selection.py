"""Selection of the best model by its validation score, and early stopping."""

from dataclasses import dataclass

from nntrain.models.head import TaskHead
from nntrain.models.metadata import BestState
from nntrain.training.task import MonitoredMetric
from nntrain.utils.arrays import Array


@dataclass
class ModelSelector:
    """Tracks the last model whose validation score is within sampling noise of the highest.

    Of two models that validation cannot distinguish, the later one has trained for longer.

    Attributes:
        patience: Evaluations without a new highest score after which training stops, or None.
        best: Step and head of the selected model, and the highest score so far, which an earlier
            model may have reached. None until the first validation.
        best_weights: A copy of the selected model's weights. None until the first validation.
        evaluations_without_gain: Evaluations since the highest score.
    """

    patience: int | None
    best: BestState | None = None
    best_weights: Array | None = None
    evaluations_without_gain: int = 0

    @property
    def should_stop(self) -> bool:
        """Whether the early stopping criterion is met."""
        return self.patience is not None and self.evaluations_without_gain >= self.patience

    def record_score(
        self, score: float, metric: MonitoredMetric, step: int, head: TaskHead, weights: Array
    ) -> None:
        """Record a validation score (higher is better), and select the model if it qualifies."""
        if self.best is None or score > self.best.score:
            highest_score = score
            self.evaluations_without_gain = 0
        else:
            highest_score = self.best.score
            self.evaluations_without_gain += 1
        if score >= highest_score - metric.get_tolerance(highest_score):
            self.best = BestState(step=step, score=highest_score, head=head.to_dict())
            self.best_weights = weights.copy()
