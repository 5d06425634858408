"""The result of evaluating a model on labeled data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from nntrain.models.comparison import ModelComparison


class TaskMetrics(ABC):
    """The metrics of one task. Each task subclasses this with a frozen dataclass."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the metrics under the keys of `eval --json`."""


@dataclass(frozen=True, kw_only=True)
class EvaluationResult:
    """A model's metrics on one dataset, with that dataset's overlap with the training run.

    Attributes:
        data_name: A split name, `folds` for out-of-fold predictions, or a source's path.
        sample_count: Number of samples evaluated.
        metrics: The task's metrics on all of these samples.
        seen_in_training: Number of samples that are training samples or near-duplicates of one.
        seen_in_validation: Number of samples that are in the validation split. None for the
            validation split itself and for folds.
        fold_count: Number of folds, for out-of-fold predictions.
        unseen: The result for only the samples that were not trained on, if some but not all
            samples were.
        comparison: The comparison with another model, if one was requested.
    """

    data_name: str
    sample_count: int
    metrics: TaskMetrics
    seen_in_training: int = 0
    seen_in_validation: int | None = None
    fold_count: int | None = None
    unseen: "EvaluationResult | None" = None
    comparison: ModelComparison | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the result as `eval --json` prints it."""
        record: dict[str, Any] = {"data": self.data_name}
        if self.fold_count is not None:
            record["folds"] = self.fold_count
        record["samples"] = self.sample_count
        record["seen_in_training"] = self.seen_in_training
        if self.seen_in_validation is not None:
            record["seen_in_validation"] = self.seen_in_validation
        record |= self.metrics.to_dict()
        if self.seen_in_training:
            record["unseen"] = self.unseen.to_dict() if self.unseen else None
        if self.comparison:
            record["against"] = self.comparison.to_dict()
        return record
