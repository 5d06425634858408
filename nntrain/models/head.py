"""The task-specific part of a model's state."""

from typing import Any, ClassVar, Self

from nntrain.nn.layer import Layer
from nntrain.nn.losses.loss import Loss
from nntrain.nn.network import Network
from nntrain.utils.arrays import Array
from nntrain.utils.settings import Settings


class TaskHead(Settings):
    """The output layers of a model, and the values needed to interpret their outputs.

    Each task subclasses this record and adds its calibration, such as a temperature or a distance
    threshold. A checkpoint stores every field under the key `task`.

    Attributes:
        task_name: The value of `task` in a config.
        description: How messages refer to a model of this task, such as "a classifier".
        classes: The classes of the training data.
        loss: The loss that the model was trained with.
    """

    task_name: ClassVar[str]
    description: ClassVar[str]

    classes: tuple[str, ...]
    loss: Loss

    def create_layers(self) -> list[Layer]:
        """Return the output layers, which follow the layers of the config."""
        return []

    def transfer_tensor(
        self, parent_head: "TaskHead", parent_tensor: Array, initial_tensor: Array
    ) -> Array | None:
        """Return the starting value of an output-layer tensor for fine-tuning.

        Args:
            parent_head: The head of the model named by `model.weights`.
            parent_tensor: That model's tensor at the same path; empty if it has none.
            initial_tensor: This model's randomly initialized tensor.

        Returns:
            The tensor to use, or None to keep the random initialization.
        """
        is_compatible = (
            parent_head.task_name == self.task_name and parent_head.classes == self.classes
        )
        return parent_tensor if is_compatible else None

    def without_calibration(self) -> Self:
        """Return a copy without the values that were fitted to one particular set of weights."""
        return self

    def get_inference_network(self, network: Network) -> Network:
        """Return the network to run for inference. Its parameter layout is that of `network`."""
        return network

    def get_digest_options(self) -> list[Any]:
        """Return the options of this head that change the outputs, for the model's digest."""
        return []
