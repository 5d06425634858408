"""The ONNX graph of a verification model."""

from typing import Any

import numpy as np
from typing_extensions import override

from nntrain.models.model import AnyModel
from nntrain.nn.inference import InferenceEngine
from nntrain.nn.layers.normalization import L2Normalize
from nntrain.nn.onnx_graph import OnnxGraph
from nntrain.tasks.exporter import Exporter, GraphOutput
from nntrain.tasks.verification.embedding import compute_embeddings
from nntrain.tasks.verification.head import VerificationHead
from nntrain.utils.arrays import Array

# ONNX clamps a slice's end, so this means "through the first element" when stepping backward.
_BEFORE_FIRST_INDEX = -(2**62)
_WIDTH_AXIS = 2


class VerificationExporter(Exporter):
    """Exports a graph that returns `[batch, dimensions]` embeddings."""

    @override
    def describe_output(self, model: AnyModel, *, from_images: bool) -> GraphOutput:
        head: VerificationHead = model.head
        metadata: dict[str, Any] = {"distance": head.loss.metric}
        if head.threshold is not None:
            metadata["threshold"] = head.threshold
        return GraphOutput("embeddings", (model.network.output_size,), metadata)

    @override
    def add_model_nodes(self, graph: OnnxGraph, model: AnyModel) -> None:
        head: VerificationHead = model.head
        dimension_count = model.network.output_size
        if head.mirror:
            _append_mirror_images(graph)
        model.preprocessor.add_onnx_nodes(graph)
        model.network.export(graph, model.weights)
        graph.apply("Flatten")
        if head.mirror:
            graph.apply("Reshape", graph.add_constant([2, -1, dimension_count], np.int64))
            graph.apply("ReduceMean", axes=[0], keepdims=0)
            L2Normalize().export(graph, (dimension_count,), [])
        if "whitening" in model.statistics:
            graph.apply("Sub", graph.add_constant(model.statistics["mean"]))
            graph.apply("MatMul", graph.add_constant(model.statistics["whitening"]))
            L2Normalize().export(graph, (dimension_count,), [])

    @override
    def compute_expected_outputs(
        self, model: AnyModel, engine: InferenceEngine, samples: Array
    ) -> Array:
        return compute_embeddings(model, engine, len(samples), samples.__getitem__)


def _append_mirror_images(graph: OnnxGraph) -> None:
    """Double a `[batch, height, width, ...]` input: the images, followed by their mirror images."""
    images = graph.current
    slice_arguments = (-1, _BEFORE_FIRST_INDEX, _WIDTH_AXIS, -1)  # start, end, axis, step
    constants = [graph.add_constant([value], np.int64) for value in slice_arguments]
    mirrored_images = graph.apply("Slice", *constants)
    graph.current = images
    graph.apply("Concat", mirrored_images, axis=0)
