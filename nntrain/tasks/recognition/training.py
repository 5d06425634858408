"""A text recognizer's batches and validation."""

from collections.abc import Callable
from functools import partial

from typing_extensions import override

from nntrain.config.schema import ResolvedConfig
from nntrain.data.batches import Batch
from nntrain.data.datasets import Dataset
from nntrain.models.model import AnyModel
from nntrain.nn.width_tiling import compute_receptive_field
from nntrain.tasks.recognition.evaluation import (
    compute_error_rates,
    compute_mean_loss,
    list_targets,
)
from nntrain.tasks.recognition.head import RecognitionHead
from nntrain.tasks.recognition.line_batches import CanvasLayout, LineBatchOptions
from nntrain.tasks.recognition.line_packing import PackedLineLoader
from nntrain.tasks.recognition.synthesis.datasets import (
    get_glyph_bank,
    get_glyph_style,
    synthesize_batch,
)
from nntrain.training.task import MonitoredMetric, TrainingTask, ValidationResult
from nntrain.utils.arrays import Array


class RecognitionTraining(TrainingTask):
    """Trains on real or synthesized lines, and selects the best model by character error rate."""

    def __init__(self, config: ResolvedConfig) -> None:
        self._config = config

    @override
    def create_batches(
        self, model: AnyModel, dataset: Dataset, batch_size: int, dtype: str
    ) -> Callable[[int], Batch]:
        height, width, _ = model.network.sample_shape
        stride = compute_receptive_field(model.network.stack).stride
        options = LineBatchOptions(
            layout=CanvasLayout(height=height, width=width, stride=stride),
            batch_size=batch_size,
            codec=model.head.create_codec(),
            augmentation=self._config.augment,
            seed=self._config.seed,
        )
        style = get_glyph_style(model.preprocessor)
        if style is None:
            return PackedLineLoader(dataset, options).get_batch
        return partial(synthesize_batch, get_glyph_bank(dataset, style), options)

    @override
    def validate(self, head: RecognitionHead, outputs: Array, dataset: Dataset) -> ValidationResult:
        loss = compute_mean_loss(outputs)
        error_rates = compute_error_rates(dataset, outputs)
        metrics = {} if loss is None else {"validation_loss": loss}
        metrics["cer"] = error_rates.cer
        metrics["accuracy"] = error_rates.accuracy
        return ValidationResult(metrics, head)

    @override
    def get_monitored_metric(self, validation: Dataset) -> MonitoredMetric:
        character_count = sum(len(text) for text in list_targets(validation))
        return MonitoredMetric("cer", higher_is_better=False, trial_count=character_count)
