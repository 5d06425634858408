"""A verification model's batches and validation."""

from collections.abc import Callable

import numpy as np
from typing_extensions import override

from nntrain.config.schema import ResolvedConfig
from nntrain.data.batches import Batch, BatchLoader
from nntrain.data.datasets import Dataset, PairDataset
from nntrain.data.pair_samplers import BatchPairs, create_writer_sampler
from nntrain.data.samplers import Sampler, create_label_sampler
from nntrain.metrics.calibration import calibrate_threshold
from nntrain.metrics.retrieval import QUICK_BUDGET
from nntrain.models.model import AnyModel
from nntrain.nn.inference import InferenceEngine
from nntrain.nn.losses.cosface import CosFaceLoss
from nntrain.tasks.verification.distances import measure_distances
from nntrain.tasks.verification.embedding import compute_views, imprint_class_centers
from nntrain.tasks.verification.head import VerificationHead
from nntrain.training.task import MonitoredMetric, TrainingTask, ValidationResult
from nntrain.utils.arrays import Array

# Embeddings that differ by less than this, relative to their size, differ only by rounding.
COLLAPSE_TOLERANCE = 1e-5
# Enough for the direction of a class's mean, at a cost of a few training steps.
IMPRINTING_SAMPLES_PER_CLASS = 8
# A loss over all pairs of a batch allocates about this many `[batch, batch]` arrays.
PAIR_MATRIX_COUNT = 10
# Computing and sorting one distance takes about as long as this many multiply-adds.
COST_PER_DISTANCE = 2_000


class VerificationTraining(TrainingTask):
    """Trains on pairs or on class centers, and selects the best model by EER or MAP@R."""

    def __init__(self, config: ResolvedConfig) -> None:
        self._config = config

    @override
    def create_batches(
        self, model: AnyModel, dataset: Dataset, batch_size: int, dtype: str
    ) -> Callable[[int], Batch]:
        config = self._config
        sampler = self._create_sampler(dataset, batch_size)
        loader = BatchLoader(
            dataset, sampler, model.preprocessor, config.augment, config.seed, dtype
        )
        return loader.get_batch

    def _create_sampler(self, dataset: Dataset, batch_size: int) -> Sampler:
        config = self._config
        if isinstance(config.loss, CosFaceLoss):
            create_sampler = (
                create_writer_sampler if config.loss.forgeries else create_label_sampler
            )
            return create_sampler(dataset, batch_size, config.seed)
        assert config.pairs is not None  # Every loss except CosFace has a default.
        return config.pairs.create_sampler(dataset, batch_size, config.seed)

    @override
    def validate(
        self, head: VerificationHead, outputs: Array, dataset: Dataset
    ) -> ValidationResult:
        distances = measure_distances(outputs, dataset, head.loss.metric, QUICK_BUDGET)
        pair_distances = distances.get_primary_distances()
        metrics = {"eer": pair_distances.compute_eer()}
        if distances.retrieval is not None:
            metrics["precision_at_1"] = distances.retrieval.precision_at_1
            metrics["map_at_r"] = distances.retrieval.map_at_r
        # This gives the checkpoints of an interrupted run a threshold.
        calibration = calibrate_threshold(pair_distances, head.far)
        return ValidationResult(metrics, head.replace(calibration=calibration))

    @override
    def get_monitored_metric(self, validation: Dataset) -> MonitoredMetric:
        # A score on a few identities is noisy, and CosFace hardly overfits, so its later
        # checkpoints are preferred within that noise. Pair losses do overfit.
        is_cosface = isinstance(self._config.loss, CosFaceLoss)
        trial_count = len(validation.count_classes()) if is_cosface else 0
        if isinstance(validation, PairDataset) or validation.is_forgery.any():
            return MonitoredMetric("eer", higher_is_better=False, trial_count=trial_count)
        return MonitoredMetric("map_at_r", trial_count=trial_count)

    @override
    def initialize_weights(
        self, model: AnyModel, engine: InferenceEngine, dataset: Dataset
    ) -> None:
        # Random class centers would first destroy the clusters that pretrained features form.
        network = model.network
        if not isinstance(self._config.loss, CosFaceLoss) or not network.backbone:
            return
        samples = dataset.select(dataset.find_first_per_class(IMPRINTING_SAMPLES_PER_CLASS))
        views = compute_views(model, engine, len(samples), samples.create_input_getter())
        centers = next(
            parameter for parameter in network.parameters if parameter.node in network.loss_stack
        )
        imprint_class_centers(centers.get_view(model.weights), views, samples.labels)

    @override
    def detect_collapse(self, outputs: Array) -> str | None:
        if np.ptp(outputs, axis=0).max() <= COLLAPSE_TOLERANCE * max(1, np.abs(outputs).max()):
            return "the embeddings collapsed to one point; end the network with a dense layer"
        return None

    @override
    def estimate_loss_size(self) -> int:
        if isinstance(self._config.pairs, BatchPairs):
            return PAIR_MATRIX_COUNT * self._config.train.batch_size
        return 0

    @override
    def estimate_validation_cost(self, sample_count: int) -> int:
        return COST_PER_DISTANCE * min(sample_count**2, QUICK_BUDGET.max_distances)
