"""Fitting a verification model's whitening and threshold."""

from collections.abc import Sequence

from typing_extensions import override

from nntrain.data.datasets import Dataset
from nntrain.models.model import AnyModel
from nntrain.nn.inference import InferenceEngine
from nntrain.tasks.calibrator import (
    BELOW_CHANCE_STD_COUNT,
    Calibrator,
    CrossValidationResult,
    EvaluationOutputs,
    FittedStatistics,
)
from nntrain.tasks.verification.embedding import combine_views, compute_views, fit_whitening
from nntrain.tasks.verification.evaluation import VerificationEvaluator
from nntrain.tasks.verification.head import VerificationHead
from nntrain.tasks.verification.results import VerifierMetrics, average_fold_metrics
from nntrain.tasks.verification.thresholds import choose_calibration

# The statistics use about this many samples, spread over the classes, and at most twice as many.
TARGET_STATISTICS_SAMPLES = 1_200
# Within-class variation and genuine pairs need several samples of each class.
MIN_STATISTICS_SAMPLES_PER_CLASS = 4


class VerificationCalibrator(Calibrator):
    """Calibrates a verification model's distance threshold."""

    @override
    def select_statistics_samples(self, train_split: Dataset, max_count: int) -> Dataset:
        class_count = len(train_split.count_classes())
        per_class = max(MIN_STATISTICS_SAMPLES_PER_CLASS, TARGET_STATISTICS_SAMPLES // class_count)
        indices = train_split.find_first_per_class(per_class)
        return train_split.select(indices[: 2 * TARGET_STATISTICS_SAMPLES])

    @override
    def fit_statistics(
        self, model: AnyModel, engine: InferenceEngine, dataset: Dataset
    ) -> FittedStatistics:
        views = compute_views(model, engine, len(dataset), dataset.create_input_getter())
        statistics = fit_whitening(views, dataset.labels) if model.head.whiten else {}
        return FittedStatistics(statistics, combine_views(views, statistics))

    @override
    def calibrate_on_folds(
        self, model: AnyModel, folds: Sequence[EvaluationOutputs]
    ) -> CrossValidationResult:
        # Each fold's model has its own embedding space, so samples are compared only within a fold.
        head: VerificationHead = model.head
        calibration = choose_calibration(folds, None, head.loss.metric, head.far)
        fold_metrics = []
        for fold_model, dataset, embeddings in folds:
            fold_head = fold_model.head.replace(calibration=calibration)
            evaluator = VerificationEvaluator(fold_model.with_head(fold_head))
            fold_metrics.append(evaluator.compute_metrics(dataset, embeddings))
        metrics = average_fold_metrics(fold_metrics)
        return CrossValidationResult(metrics, head.replace(calibration=calibration))

    @override
    def calibrate_head(
        self, validation: EvaluationOutputs, training: EvaluationOutputs | None
    ) -> VerificationHead:
        head: VerificationHead = validation.model.head
        calibration = choose_calibration([validation], training, head.loss.metric, head.far)
        return head.replace(calibration=calibration)

    @override
    def describe_below_chance(self, metrics: VerifierMetrics, independent_count: int) -> str | None:
        rates = metrics.rates
        if rates is None:
            return None
        # By chance, the AUC of n genuine and n impostor pairs has a variance of about 1 / (6 n).
        standard_error = 1 / (6 * min(independent_count, *rates.pair_counts)) ** 0.5
        if rates.auc < 0.5 - BELOW_CHANCE_STD_COUNT * standard_error:
            return f"an AUC of {rates.auc:.2f}"
        return None
