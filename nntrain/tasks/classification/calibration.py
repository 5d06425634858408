"""Fitting a classifier's OOD statistics, temperature and review thresholds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from typing_extensions import override

from nntrain.data.datasets import Dataset
from nntrain.metrics.confidence import apply_label_noise, fit_temperature
from nntrain.metrics.ood import fit_class_gaussians
from nntrain.models.model import AnyModel
from nntrain.models.network_outputs import compute_network_outputs
from nntrain.nn.execution_plan import ExecutionPlan
from nntrain.nn.inference import InferenceEngine
from nntrain.tasks.calibrator import (
    BELOW_CHANCE_STD_COUNT,
    Calibrator,
    CrossValidationResult,
    EvaluationOutputs,
    FittedStatistics,
    pool_folds,
    select_class_covering_samples,
)
from nntrain.tasks.classification.evaluation import ClassifierMetrics
from nntrain.tasks.classification.head import ClassificationHead
from nntrain.tasks.classification.outputs import extract_ood_features, get_logits, get_ood_scores
from nntrain.tasks.classification.review_flags import (
    OUTLINE_LIMITS_KEY,
    fit_outline_limits,
    measure_outlines,
)
from nntrain.utils.arrays import Array, select_evenly_spaced

# More training samples would not improve the class means and the shared covariance noticeably.
MAX_STATISTICS_SAMPLES = 5_000
# The temperature search evaluates the softmax many times, so it uses at most this many logits,
# but never fewer than the minimum number of samples.
MAX_TEMPERATURE_LOGITS = 60_000
MIN_TEMPERATURE_SAMPLES = 1_000


class ClassificationCalibrator(Calibrator):
    """Calibrates a classifier by temperature scaling."""

    @override
    def select_statistics_samples(self, train_split: Dataset, max_count: int) -> Dataset:
        return select_class_covering_samples(train_split, min(MAX_STATISTICS_SAMPLES, max_count))

    @override
    def fit_statistics(
        self, model: AnyModel, engine: InferenceEngine, dataset: Dataset
    ) -> FittedStatistics:
        rows = compute_network_outputs(
            model, engine, len(dataset), dataset.create_input_getter(), _read_logits_and_features
        )
        logits, features = np.hsplit(rows, [model.network.output_size])
        class_count = len(model.classes)
        statistics = fit_class_gaussians(features, dataset.labels, class_count).to_arrays()
        outlines = measure_outlines(model, dataset.get_inputs, dataset.outlines)
        if outlines is not None:
            limits = fit_outline_limits(outlines, dataset.labels, class_count)
            statistics[OUTLINE_LIMITS_KEY] = limits
        # Training samples are in distribution by definition.
        ood_scores = np.zeros(len(dataset), logits.dtype)
        return FittedStatistics(statistics, np.column_stack([logits, ood_scores]))

    @override
    def calibrate_on_folds(
        self, model: AnyModel, folds: Sequence[EvaluationOutputs]
    ) -> CrossValidationResult:
        pooled = pool_folds(self, model, folds)
        metrics: ClassifierMetrics = pooled.metrics
        if pooled.grouped_accuracy_interval is not None:
            classification = replace(
                metrics.classification, accuracy_interval=pooled.grouped_accuracy_interval
            )
            metrics = replace(metrics, classification=classification)
        return CrossValidationResult(metrics, pooled.head)

    @override
    def calibrate_head(
        self, validation: EvaluationOutputs, training: EvaluationOutputs | None
    ) -> ClassificationHead:
        head: ClassificationHead = validation.model.head
        outputs = validation.outputs
        logits = get_logits(outputs)
        correct = head.activation.predict_classes(logits) == validation.dataset.labels
        max_count = max(MIN_TEMPERATURE_SAMPLES, MAX_TEMPERATURE_LOGITS // outputs.shape[1])
        indices = select_evenly_spaced(len(outputs), max_count)

        def compute_scores(logits: Array, temperature: float) -> Array:
            probabilities = head.activation.compute_probabilities(logits / temperature)
            return np.asarray(probabilities.max(axis=1))

        temperature, label_noise = fit_temperature(
            lambda temperature: compute_scores(logits[indices], temperature),
            correct[indices],
            len(head.classes),
        )
        head = head.replace(temperature=temperature, label_noise=label_noise)
        # The threshold is chosen on the scores without label noise, which would lower all of them
        # equally, and is then converted to the scale of the reported scores.
        scores = compute_scores(logits, temperature)
        head = head.with_review_thresholds(scores, get_ood_scores(outputs))
        min_score = apply_label_noise(np.array(head.min_score), label_noise, len(head.classes) - 1)
        return head.replace(min_score=round(float(min_score), 2))

    @override
    def list_calibration_notes(self, head: ClassificationHead) -> list[str]:
        if not head.label_noise:
            return []
        return [
            f"an estimated {head.label_noise:.0%} of the labels are wrong, which lowers every "
            "score; fit --folds 5 lists them in suspects.csv"
        ]

    @override
    def describe_below_chance(
        self, metrics: ClassifierMetrics, independent_count: int
    ) -> str | None:
        classification = metrics.classification
        chance = 1 / len(classification.classes)
        standard_error = (chance * (1 - chance) / independent_count) ** 0.5
        best_accuracy = max(classification.accuracy, classification.balanced_accuracy)
        if best_accuracy < chance - BELOW_CHANCE_STD_COUNT * standard_error:
            return f"an accuracy of {classification.accuracy:.2%}"
        return None


def _read_logits_and_features(plan: ExecutionPlan) -> Array:
    return np.hstack([plan.output, extract_ood_features(plan)])
