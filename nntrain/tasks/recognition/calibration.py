"""Fitting a text recognizer's OOD statistics, temperature and review thresholds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from typing_extensions import override

from nntrain.data.datasets import Dataset, LineDataset
from nntrain.metrics.confidence import fit_temperature
from nntrain.metrics.ood import fit_class_gaussians
from nntrain.models.model import AnyModel
from nntrain.nn.execution_plan import ExecutionPlan
from nntrain.nn.inference import InferenceEngine
from nntrain.tasks.calibrator import (
    Calibrator,
    CrossValidationResult,
    EvaluationOutputs,
    FittedStatistics,
    pool_folds,
    select_class_covering_samples,
)
from nntrain.tasks.recognition.evaluation import RecognizerMetrics, collect_confidence_inputs
from nntrain.tasks.recognition.head import RecognitionHead
from nntrain.tasks.recognition.outputs import extract_column_features, run_lines
from nntrain.utils.arrays import Array, select_evenly_spaced

# Every line contributes many columns, so few lines suffice. The OOD statistics hold all their
# columns' features in memory, and use lines of about this total width in pixels.
MAX_STATISTICS_SAMPLES = 400
MAX_STATISTICS_PIXEL_COLUMNS = 160_000


class RecognitionCalibrator(Calibrator):
    """Calibrates a text recognizer by an exponent on the probability of the whole text."""

    @override
    def select_statistics_samples(self, train_split: Dataset, max_count: int) -> Dataset:
        sample_count = min(MAX_STATISTICS_SAMPLES, max_count, len(train_split))
        if isinstance(train_split, LineDataset):
            return train_split.select(np.arange(sample_count))
        return select_class_covering_samples(train_split, sample_count)

    @override
    def fit_statistics(
        self, model: AnyModel, engine: InferenceEngine, dataset: Dataset
    ) -> FittedStatistics:
        outputs = model.create_evaluator().compute_outputs(dataset, engine)
        samples = dataset.get_inputs(slice(None))
        total_width = sum(line.pixels.shape[1] for lines in samples for line in lines)
        sample_count = 1 + MAX_STATISTICS_PIXEL_COLUMNS * len(samples) // max(1, total_width)
        samples = samples[select_evenly_spaced(len(samples), sample_count)]
        line_outputs = [
            line
            for lines in run_lines(engine, samples, _read_classes_and_features)
            for line in lines
        ]
        if not line_outputs:
            return FittedStatistics({}, outputs)
        columns = np.concatenate(line_outputs)
        # Columns have no labels, so each counts toward the class that the model predicts for it.
        predicted_classes = columns[:, 0].astype(np.intp)
        gaussians = fit_class_gaussians(columns[:, 1:], predicted_classes, len(model.classes) + 1)
        return FittedStatistics(gaussians.to_arrays(), outputs)

    @override
    def calibrate_on_folds(
        self, model: AnyModel, folds: Sequence[EvaluationOutputs]
    ) -> CrossValidationResult:
        pooled = pool_folds(self, model, folds)
        metrics: RecognizerMetrics = pooled.metrics
        if pooled.grouped_accuracy_interval is not None:
            recognition = replace(
                metrics.recognition, accuracy_interval=pooled.grouped_accuracy_interval
            )
            metrics = replace(metrics, recognition=recognition)
        return CrossValidationResult(metrics, pooled.head)

    @override
    def calibrate_head(
        self, validation: EvaluationOutputs, training: EvaluationOutputs | None
    ) -> RecognitionHead:
        model, dataset, outputs = validation
        probabilities, ood_scores, correct = collect_confidence_inputs(dataset, outputs)
        temperature = fit_temperature(lambda exponent: probabilities**exponent, correct).temperature
        head: RecognitionHead = model.head.replace(temperature=temperature)
        return head.with_review_thresholds(probabilities**temperature, ood_scores)


def _read_classes_and_features(plan: ExecutionPlan) -> Array:
    """Return `[windows, 1 + features, columns]`, with the best class as the first channel."""
    best_classes = plan.output.argmax(axis=1).astype(plan.output.dtype)
    return np.concatenate([best_classes, extract_column_features(plan).mT], axis=1)
