"""A classifier's batches and validation."""

from collections.abc import Callable

from typing_extensions import override

from nntrain.config.schema import ResolvedConfig
from nntrain.data.batches import Batch, BatchLoader
from nntrain.data.datasets import Dataset
from nntrain.data.samplers import create_label_sampler
from nntrain.metrics.classification import compute_balanced_accuracy
from nntrain.models.model import AnyModel
from nntrain.nn.losses.classification import is_balanced
from nntrain.tasks.classification.head import ClassificationHead
from nntrain.tasks.classification.outputs import get_logits
from nntrain.training.task import MonitoredMetric, TrainingTask, ValidationResult
from nntrain.utils.arrays import Array


class ClassificationTraining(TrainingTask):
    """Trains on shuffled labeled samples, and selects the best model by accuracy."""

    def __init__(self, config: ResolvedConfig) -> None:
        self._config = config

    @override
    def create_batches(
        self, model: AnyModel, dataset: Dataset, batch_size: int, dtype: str
    ) -> Callable[[int], Batch]:
        config = self._config
        sampler = create_label_sampler(dataset, batch_size, config.seed)
        loader = BatchLoader(
            dataset, sampler, model.preprocessor, config.augment, config.seed, dtype
        )
        return loader.get_batch

    @override
    def validate(
        self, head: ClassificationHead, outputs: Array, dataset: Dataset
    ) -> ValidationResult:
        logits = get_logits(outputs)
        predictions = head.activation.predict_classes(logits)
        metrics = {
            "validation_loss": head.loss.score(logits, dataset.labels).value,
            "accuracy": float((predictions == dataset.labels).mean()),
        }
        if is_balanced(head.loss):
            metrics["balanced_accuracy"] = compute_balanced_accuracy(dataset.labels, predictions)
        return ValidationResult(metrics, head)

    @override
    def get_monitored_metric(self, validation: Dataset) -> MonitoredMetric:
        return MonitoredMetric(
            "balanced_accuracy" if is_balanced(self._config.loss) else "accuracy"
        )
