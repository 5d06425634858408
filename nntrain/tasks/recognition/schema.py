"""The config rules of `task: transcribe`."""

from collections.abc import Iterator

from typing_extensions import override

from nntrain.config.schema import Config
from nntrain.config.task_schema import ConfigError, TaskSchema
from nntrain.nn.losses.ctc import CtcLoss
from nntrain.nn.losses.loss import Loss
from nntrain.optim.optimizers import FullBatchOptimizer
from nntrain.tasks.recognition.head import RecognitionHead


class RecognitionSchema(TaskSchema):
    """The losses of a recognition config, and the options that cannot work on lines."""

    name = RecognitionHead.task_name
    loss_options = CtcLoss
    layers_comment = "applied along the line; an output layer is appended"

    @override
    def accepts_loss(self, loss_class: type[Loss]) -> bool:
        return issubclass(loss_class, CtcLoss)

    @override
    def find_config_errors(self, config: Config) -> Iterator[ConfigError]:
        if isinstance(config.optimizer, FullBatchOptimizer):
            yield ("optimizer",), "lines are trained in batches; use adam or sgd"
        if config.model.backbone:
            yield ("model", "backbone"), "a backbone cannot be applied to text lines; remove it"
        if config.augment and config.augment.flip:
            yield ("augment", "flip"), "a mirrored line is not readable text; remove it"
