"""The interface through which a task completes a model after the last training step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nntrain.data.datasets import Dataset, concatenate_datasets
from nntrain.metrics.intervals import Interval, compute_grouped_interval
from nntrain.models.evaluation_result import TaskMetrics
from nntrain.models.head import TaskHead
from nntrain.models.model import AnyModel
from nntrain.nn.inference import InferenceEngine
from nntrain.utils.arrays import Array

# A model that guesses falls this many standard deviations below chance once in 2,000 runs.
BELOW_CHANCE_STD_COUNT = 3.3
# A class mean from fewer samples would be mostly noise.
MIN_STATISTICS_SAMPLES_PER_CLASS = 5


class EvaluationOutputs(NamedTuple):
    """A model, a prepared dataset, and the result of `Evaluator.compute_outputs` for it."""

    model: AnyModel
    dataset: Dataset
    outputs: Array


class FittedStatistics(NamedTuple):
    """The result of `Calibrator.fit_statistics`.

    Attributes:
        statistics: The arrays to store as the model's `statistics`.
        outputs: The outputs for the samples that they were fitted to.
    """

    statistics: dict[str, Array]
    outputs: Array


class CrossValidationResult(NamedTuple):
    """The metrics of the out-of-fold outputs, and the head calibrated on those outputs."""

    metrics: TaskMetrics
    head: TaskHead


class Calibrator(ABC):
    """Fits the values that a model stores besides its weights.

    `nntrain.experiments.finalization` calls the methods in the order in which they are defined.
    """

    @abstractmethod
    def select_statistics_samples(self, train_split: Dataset, max_count: int) -> Dataset:
        """Select the training samples for `fit_statistics` and for the training metrics.

        Args:
            train_split: The training split, which is in random order.
            max_count: The number of samples whose cost is small relative to the training run.
        """

    @abstractmethod
    def fit_statistics(
        self, model: AnyModel, engine: InferenceEngine, dataset: Dataset
    ) -> FittedStatistics:
        """Fit the statistics of the training data that prediction uses."""

    @abstractmethod
    def calibrate_on_folds(
        self, model: AnyModel, folds: Sequence[EvaluationOutputs]
    ) -> CrossValidationResult:
        """Calibrate and measure `model` on each fold's outputs for the samples that it held out."""

    @abstractmethod
    def calibrate_head(
        self, validation: EvaluationOutputs, training: EvaluationOutputs | None
    ) -> TaskHead:
        """Return the model's head with its thresholds chosen on the validation outputs."""

    def list_calibration_notes(self, head: Any) -> list[str]:
        """Return what the user should know about a calibrated head of this task."""
        return []

    def describe_below_chance(self, metrics: Any, independent_count: int) -> str | None:
        """Return a description such as "an AUC of 0.31", if it is significantly below chance.

        Args:
            metrics: This task's metrics on a held-out split.
            independent_count: Number of independent samples or groups in that split.
        """
        return None


class PooledFolds(NamedTuple):
    """The result of `pool_folds`.

    Attributes:
        metrics: The metrics of all out-of-fold outputs together.
        head: The head, calibrated on those outputs.
        grouped_accuracy_interval: If the samples have groups, the 95% interval of the accuracy
            with each group as one independent observation.
    """

    metrics: Any
    head: TaskHead
    grouped_accuracy_interval: Interval | None


def pool_folds(
    calibrator: Calibrator, model: AnyModel, folds: Sequence[EvaluationOutputs]
) -> PooledFolds:
    """Treat all folds' outputs as one validation set, for tasks whose outputs are comparable."""
    dataset = concatenate_datasets([fold.dataset for fold in folds])
    outputs = np.concatenate([fold.outputs for fold in folds])
    head = calibrator.calibrate_head(EvaluationOutputs(model, dataset, outputs), None)
    evaluator = model.with_head(head).create_evaluator()
    interval = None
    if dataset.groups is not None:
        correct = evaluator.compute_sample_results(dataset, outputs).correct
        interval = compute_grouped_interval(correct, dataset.groups)
    return PooledFolds(evaluator.compute_metrics(dataset, outputs), head, interval)


def select_class_covering_samples(train_split: Dataset, max_count: int) -> Dataset:
    """Select the first `max_count` samples, and a few more of any class that they miss."""
    first_indices = np.arange(min(len(train_split), max_count))
    class_indices = train_split.find_first_per_class(MIN_STATISTICS_SAMPLES_PER_CLASS)
    return train_split.select(np.union1d(first_indices, class_indices))
