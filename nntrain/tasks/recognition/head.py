"""The output layer and the character set of a text recognizer."""

from typing import Annotated

import numpy as np
from typing_extensions import override

from nntrain.models.head import TaskHead
from nntrain.nn.layer import Layer
from nntrain.nn.layers.conv import Conv
from nntrain.nn.losses.ctc import CtcLoss
from nntrain.nn.network import Network
from nntrain.nn.sequence_packing import create_packed_network
from nntrain.tasks.recognition.codec import Codec
from nntrain.tasks.review import ProbabilisticHead
from nntrain.utils.arrays import Array
from nntrain.utils.settings import PositiveInt, parse_by_name

# A new character's weights get this much of their random values, only to break the symmetry.
NEW_CHARACTER_NOISE_SCALE = 0.1


class RecognitionHead(ProbabilisticHead):
    """A convolution that maps each column of features to character scores.

    The classes are characters. A score is the text's probability to the power of `temperature`.

    Attributes:
        height: The height of the feature map that the output layer receives.
        right_to_left: Whether the training texts are in a right-to-left script.
    """

    task_name = "transcribe"
    description = "a text recognizer"
    ood_std_count = 3.0

    loss: Annotated[CtcLoss, parse_by_name(CtcLoss)]
    height: PositiveInt
    right_to_left: bool = False

    def create_codec(self) -> Codec:
        """Create the mapping between texts and this head's classes."""
        return Codec(self.classes, right_to_left=self.right_to_left)

    @override
    def create_layers(self) -> list[Layer]:
        return [Conv(filters=len(self.classes) + 1, kernel=(self.height, 1))]

    @override
    def transfer_tensor(
        self, parent_head: TaskHead, parent_tensor: Array, initial_tensor: Array
    ) -> Array | None:
        has_same_input = parent_tensor.shape[1:] == initial_tensor.shape[1:]
        if not isinstance(parent_head, RecognitionHead) or not has_same_input:
            return None
        # New characters follow the parent's, and start as unlikely as its average character.
        noise = NEW_CHARACTER_NOISE_SCALE * initial_tensor[len(parent_tensor) :]
        return np.concatenate([parent_tensor, noise + parent_tensor[1:].mean(axis=0)])

    @override
    def get_inference_network(self, network: Network) -> Network:
        return create_packed_network(network)
