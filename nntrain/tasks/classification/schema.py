"""The config rules of `task: classify`."""

from collections.abc import Iterator

from typing_extensions import override

from nntrain.config.schema import Config
from nntrain.config.task_schema import TaskSchema
from nntrain.nn.losses.classification import SoftmaxLoss
from nntrain.nn.losses.loss import Loss
from nntrain.tasks.classification.head import ClassificationHead
from nntrain.utils.settings import KeyPath


class ClassificationSchema(TaskSchema):
    """The config rules of `task: classify`."""

    name = ClassificationHead.task_name
    loss_options = SoftmaxLoss
    layers_comment = "an output layer for the classes is appended"

    @override
    def accepts_loss(self, loss_class: type[Loss]) -> bool:
        return loss_class.target_kind == "classes"

    @override
    def find_config_errors(self, config: Config) -> Iterator[tuple[KeyPath, str]]:
        if config.data.split == "classes":
            yield ("data", "split"), "a classifier must train on every class; use rows or groups"
