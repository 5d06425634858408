"""The ONNX graph of a classifier."""

import numpy as np
from typing_extensions import override

from nntrain.metrics.confidence import apply_label_noise
from nntrain.models.model import AnyModel
from nntrain.models.network_outputs import compute_network_outputs
from nntrain.nn.inference import InferenceEngine
from nntrain.nn.onnx_graph import OnnxGraph
from nntrain.tasks.classification.head import ClassificationHead
from nntrain.tasks.exporter import Exporter, GraphOutput
from nntrain.utils.arrays import Array


class ClassificationExporter(Exporter):
    """Exports a graph that returns calibrated `[batch, classes]` probabilities."""

    @override
    def describe_output(self, model: AnyModel, *, from_images: bool) -> GraphOutput:
        return GraphOutput("probabilities", (len(model.classes),), {"classes": list(model.classes)})

    @override
    def add_model_nodes(self, graph: OnnxGraph, model: AnyModel) -> None:
        head: ClassificationHead = model.head
        model.preprocessor.add_onnx_nodes(graph)
        model.network.export(graph, model.weights)
        # A single logit stands for two classes; dividing by [-1, 1] gives one column for each.
        signs = np.array([-1, 1] if model.network.output_size == 1 else 1)
        graph.apply("Div", graph.add_constant(head.temperature * signs))
        graph.apply(head.activation.onnx_operator)
        if head.label_noise:
            # Label noise is an affine function, so its values at 0 and 1 define it.
            low, high = apply_label_noise(np.arange(2), head.label_noise, len(head.classes) - 1)
            graph.apply("Mul", graph.add_constant(high - low))
            graph.apply("Add", graph.add_constant(low))

    @override
    def compute_expected_outputs(
        self, model: AnyModel, engine: InferenceEngine, samples: Array
    ) -> Array:
        head: ClassificationHead = model.head
        logits = compute_network_outputs(model, engine, len(samples), samples.__getitem__)
        return head.compute_probabilities(logits)

    @override
    def is_same_prediction(self, expected: Array, actual: Array) -> bool:
        return bool(expected.argmax() == actual.argmax())
