"""The interface through which a task is exported to ONNX."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from nntrain.models.model import AnyModel
from nntrain.nn.inference import InferenceEngine
from nntrain.nn.onnx_graph import OnnxGraph
from nntrain.preprocessing.preprocessor import ImagePreprocessor
from nntrain.utils.arrays import Array

# The input of a graph that includes preprocessing: an RGB image of any height and width.
IMAGE_DIMS = (None, None, 3)


class GraphOutput(NamedTuple):
    """Description of an exported graph's output.

    Attributes:
        name: The output's name.
        shape: Its shape after the batch axis; a string names an axis of variable length.
        metadata: The task's entries for the file's metadata, as JSON values.
    """

    name: str
    shape: tuple[int | str, ...]
    metadata: dict[str, Any]


class Exporter(ABC):
    """Builds a task's ONNX graph, and computes the outputs that the graph must reproduce.

    The methods for images have defaults that suit a model with one fixed-size input per image.
    """

    @abstractmethod
    def describe_output(self, model: AnyModel, *, from_images: bool) -> GraphOutput:
        """Describe the output of `add_image_nodes` if `from_images`, else of `add_model_nodes`."""

    @abstractmethod
    def add_model_nodes(self, graph: OnnxGraph, model: AnyModel) -> None:
        """Add the nodes from a batch of preprocessed samples to the output."""

    @abstractmethod
    def compute_expected_outputs(
        self, model: AnyModel, engine: InferenceEngine, samples: Array
    ) -> Array:
        """Compute in NumPy what the nodes of `add_model_nodes` must return for `samples`."""

    def create_random_samples(
        self, model: AnyModel, sample_count: int, rng: "np.random.Generator"
    ) -> Array:
        """Create preprocessed samples in the range of the training data, for the parity check."""
        preprocessor = model.preprocessor
        noise = rng.random((sample_count, *preprocessor.shape))
        if isinstance(preprocessor, ImagePreprocessor):
            low, high = preprocessor.value_range
            return (low + noise * (high - low)).astype(np.float32)
        normalization = preprocessor.normalization
        return np.asarray(normalization.offset + noise / normalization.gain, np.float32)

    def is_same_prediction(self, expected: Array, actual: Array) -> bool:
        """Return whether two outputs for one image give the same label, if outputs define one."""
        return False

    def add_image_nodes(self, graph: OnnxGraph, model: AnyModel) -> None:
        """Add the nodes from one raw image, with values from 0 to 255, to the output."""
        from nntrain.tracing.dtypes import UINT8  # Only export needs the tracer.
        from nntrain.tracing.tracer import trace_function

        def preprocess_image(image: Array) -> Array:
            return model.preprocessor.transform(image[None], from_files=True)

        trace_function(graph, preprocess_image, UINT8, IMAGE_DIMS)
        self.add_model_nodes(graph, model)

    def compute_expected_image_outputs(
        self, model: AnyModel, engine: InferenceEngine, images: list[Array]
    ) -> list[Array]:
        """Compute in NumPy what the nodes of `add_image_nodes` must return for each image."""
        return list(self.compute_expected_outputs(model, engine, preprocess_images(model, images)))


def preprocess_images(model: AnyModel, images: list[Array]) -> Array:
    """Preprocess raw images of any sizes, as if they had been read from files."""
    transform = model.preprocessor.transform
    return np.concatenate([transform(image[None], from_files=True) for image in images])
