"""The interface through which a model is measured on labeled data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic

import numpy as np

from nntrain.data.datasets import Dataset
from nntrain.data.splits.duplicates import mark_near_duplicates
from nntrain.models.comparison import SampleResults, compare_results
from nntrain.models.evaluation_result import EvaluationResult, TaskMetrics
from nntrain.models.labeled_data import LabeledData, load_labeled_source
from nntrain.models.state import HeadT, ModelState
from nntrain.nn.inference import InferenceEngine
from nntrain.parallel.pool import WorkerPool
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError
from nntrain.utils.system import count_available_cores


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """The task-specific arguments of `Model.evaluate`, which documents them."""

    gallery: Any = None
    min_score: float | None = None
    references: int | None = None


class Evaluator(ABC, Generic[HeadT]):
    """Computes one model's outputs and metrics on labeled datasets.

    Each task implements the three abstract methods. The layout of the outputs is private to the
    task: other code only passes them back to it, selects entries, or concatenates them.

    Attributes:
        model: The model to evaluate.
    """

    def __init__(self, model: ModelState[HeadT]) -> None:
        self.model = model

    @abstractmethod
    def compute_outputs(self, dataset: Dataset, engine: InferenceEngine) -> Array:
        """Run the model on a prepared dataset, and return one entry per sample."""

    @abstractmethod
    def compute_metrics(self, dataset: Dataset, outputs: Array) -> TaskMetrics:
        """Compute the task's metrics from the outputs for a prepared dataset."""

    @abstractmethod
    def compute_sample_results(self, dataset: Dataset, outputs: Array) -> SampleResults:
        """Return each sample's target and prediction. The dataset may have any classes."""

    def check_dataset(self, dataset: Dataset, origin: str) -> Dataset:
        """Check that the metrics are defined on a user's dataset, and relabel it if necessary.

        Args:
            dataset: The dataset.
            origin: The name of its source, for error messages.

        Raises:
            InputError: If the dataset does not suit the task.
        """
        return dataset

    def prepare_dataset(self, dataset: Dataset) -> Dataset:
        """Return the samples to score for a dataset, if the task generates them from it."""
        return dataset

    def select_comparable(self, dataset: Dataset, other_classes: Sequence[str]) -> Dataset:
        """Return the samples to report metrics on, when comparing with a model of other classes."""
        return dataset

    def find_unfair_samples(self, dataset: Dataset, models: Sequence[ModelState[Any]]) -> Array:
        """Return a mask of the samples that favor some of `models` even though none saw them."""
        return np.zeros(len(dataset), bool)

    def run_model(self, dataset: Dataset, pool: WorkerPool | None = None) -> Array:
        """Compute the outputs with a new engine, on `pool` or else on all available cores."""
        if pool is not None:
            return self.compute_outputs(dataset, self.model.create_engine(pool))
        with WorkerPool(count_available_cores()) as temporary_pool:
            return self.compute_outputs(dataset, self.model.create_engine(temporary_pool))

    def score_outputs(self, data_name: str, dataset: Dataset, outputs: Array) -> EvaluationResult:
        """Compute the metrics, and again without any samples that the model was trained on."""
        seen_in_validation = None
        if data_name != "validation":
            seen_in_validation = int(self.model.manifest.is_in_split("validation", dataset).sum())
        result = EvaluationResult(
            data_name=data_name,
            sample_count=len(dataset),
            metrics=self.compute_metrics(dataset, outputs),
            seen_in_training=int(dataset.seen.sum()),
            seen_in_validation=seen_in_validation,
        )
        unseen_indices = np.flatnonzero(~dataset.seen)
        if 0 < len(unseen_indices) < len(dataset):
            unseen_dataset = dataset.select(unseen_indices)
            unseen = self.score_outputs(data_name, unseen_dataset, outputs[unseen_indices])
            return replace(result, unseen=unseen)
        return result

    def evaluate(
        self, data: LabeledData, baseline: "Evaluator[Any] | None" = None
    ) -> EvaluationResult:
        """Measure the model on labeled data, and compare it with the model of `baseline`."""
        dataset = data.dataset
        comparison = None
        if baseline is not None:
            comparison = compare_results(*compute_paired_results([self, baseline], data))
            dataset = self.select_comparable(dataset, baseline.model.classes)
        dataset = self.prepare_dataset(self.check_dataset(dataset, str(data.source)))
        result = self.score_outputs(data.name, dataset, self.run_model(dataset))
        return replace(result, comparison=comparison)


def require_same_task(models: Sequence[ModelState[Any]]) -> None:
    """Raise `InputError` unless all models have the same task."""
    first_head = models[0].head
    for model in models[1:]:
        if model.head.task_name != first_head.task_name:
            raise InputError(
                f"{first_head.description} cannot be compared with {model.head.description}; "
                "specify models of the same task"
            )


def compute_paired_results(
    evaluators: Sequence[Evaluator[Any]], data: LabeledData
) -> list[SampleResults]:
    """Compute several models' results on those samples that none of them was trained on.

    Args:
        evaluators: One evaluator per model.
        data: The samples, preprocessed for the first model. Every other model reads them again
            from the source, with its own preprocessor.

    Raises:
        InputError: If the models differ in task, or no sample is left.
    """
    models = [evaluator.model for evaluator in evaluators]
    require_same_task(models)
    full_datasets = [load_labeled_source(model, data.source).dataset for model in models]
    row_indices = data.dataset.row_indices

    # A near-duplicate of a training sample counts as a training sample.
    [marked] = mark_near_duplicates(full_datasets[:1])
    seen_by_any_model = np.any([dataset.seen for dataset in full_datasets], axis=0)
    is_duplicate = np.isin(marked.duplicate_ids, marked.duplicate_ids[seen_by_any_model])
    is_excluded = data.dataset.seen | is_duplicate[row_indices]
    is_excluded |= evaluators[0].find_unfair_samples(data.dataset, models)
    if is_excluded.all():
        raise InputError(
            f"{data.source}: every sample was used to train one of the models; "
            "specify other data with --data"
        )

    datasets = [data.dataset, *(dataset.select(row_indices) for dataset in full_datasets[1:])]
    datasets = [dataset.select(np.flatnonzero(~is_excluded)) for dataset in datasets]
    datasets = _prepare_paired_datasets(evaluators, datasets)
    return [
        evaluator.compute_sample_results(dataset, evaluator.run_model(dataset))
        for evaluator, dataset in zip(evaluators, datasets, strict=True)
    ]


def _prepare_paired_datasets(
    evaluators: Sequence[Evaluator[Any]], datasets: list[Dataset]
) -> list[Dataset]:
    """If the task generates the samples to score, give every model the same generated ones."""
    generated = evaluators[0].prepare_dataset(datasets[0])
    if generated is datasets[0]:
        return datasets
    heights = sorted({evaluator.model.network.sample_shape[0] for evaluator in evaluators})
    if len(heights) > 1:
        raise InputError(
            f"the models' input heights differ ({heights}), so they cannot share generated "
            "samples; specify real samples with --data"
        )
    return [generated] * len(datasets)
