"""The ONNX graph of a text recognizer."""

import math
from functools import partial
from typing import Any

import numpy as np
from typing_extensions import override

from nntrain.models.model import AnyModel
from nntrain.nn.inference import InferenceEngine
from nntrain.nn.losses.ctc import compute_log_softmax
from nntrain.nn.onnx_graph import OnnxGraph
from nntrain.nn.sequence_packing import run_packed_lines
from nntrain.nn.width_tiling import compute_receptive_field
from nntrain.preprocessing.line import LinePreprocessor
from nntrain.preprocessing.line_segmentation import crop_line, segment_page
from nntrain.tasks.exporter import IMAGE_DIMS, Exporter, GraphOutput, preprocess_images
from nntrain.tasks.recognition.decoding import decode_greedy
from nntrain.tasks.recognition.outputs import run_lines
from nntrain.utils.arrays import Array

# ONNX clamps a slice's end, so this means "through the last element".
_AFTER_LAST_INDEX = 2**62
# It is not a multiple of a typical stride, so the parity check covers a partial last column.
RANDOM_LINE_WIDTH = 77


class RecognitionExporter(Exporter):
    """Exports a graph that returns `[batch, columns, classes]` probabilities.

    The graph for images concatenates the columns of all text lines. It has one more class, a line
    break, with one column of it between consecutive lines.
    """

    @override
    def describe_output(self, model: AnyModel, *, from_images: bool) -> GraphOutput:
        classes = ["", *model.classes]
        if from_images:
            classes.append("\n")
        metadata = {"classes": classes, "right_to_left": model.head.right_to_left}
        return GraphOutput("probabilities", ("columns", len(classes)), metadata)

    @override
    def add_model_nodes(self, graph: OnnxGraph, model: AnyModel) -> None:
        def add_indices(*values: int) -> str:
            return graph.add_constant(list(values), np.int64)

        # The line is surrounded by background as far as the network sees, as in `predict`. The
        # output columns of that padding are removed again.
        stride, context = compute_receptive_field(model.network.stack)
        padding_columns = math.ceil(context / stride)
        left_padding = padding_columns * stride
        right_padding = left_padding + stride - 1  # This completes a partial last column.
        model.preprocessor.add_onnx_nodes(graph)
        graph.apply("Pad", add_indices(0, 0, left_padding, 0, 0, right_padding))
        graph.apply("Unsqueeze", add_indices(1))
        model.network.export(graph, model.weights)
        graph.apply("Squeeze", add_indices(2))
        end = -padding_columns if padding_columns else _AFTER_LAST_INDEX
        graph.apply("Slice", add_indices(padding_columns), add_indices(end), add_indices(2))
        graph.apply("Transpose", perm=[0, 2, 1])
        graph.apply("Softmax", axis=2)

    @override
    def add_image_nodes(self, graph: OnnxGraph, model: AnyModel) -> None:
        from nntrain.tracing.dtypes import UINT8  # Only export needs the tracer.
        from nntrain.tracing.tracer import trace_function

        trace_function(graph, partial(self._trace_lines, model), UINT8, IMAGE_DIMS)

    def _trace_lines(self, model: AnyModel, image: Any) -> Any:
        """Segment a symbolic image into lines, and run the network on each in an ONNX loop."""
        from nntrain.tracing.control_flow import trace_loop
        from nntrain.tracing.namespace import symbolic_numpy
        from nntrain.tracing.symbolic_array import as_symbolic
        from nntrain.tracing.tracer import trace_graph_builder

        preprocessor = model.preprocessor
        assert isinstance(preprocessor, LinePreprocessor)
        blank, line_break = _create_separator_columns(model)
        page = segment_page(image)
        if not page:
            return blank[None]

        def append_line(line_index: Any, columns: Any) -> tuple[bool, Any]:
            line = crop_line(page, page.line_bounds[line_index])
            pixels: Any = preprocessor.line_format.render_line(line).pixels
            probabilities = trace_graph_builder(
                partial(self.add_model_nodes, model=model),
                pixels.astype(float)[None],
                (1, None, len(model.classes) + 1),
            )[0]
            padded = symbolic_numpy.pad(probabilities, ((0, 0), (0, 1)))
            return True, symbolic_numpy.concatenate([columns, padded, line_break])

        columns = trace_loop(page.line_bounds.shape[0], as_symbolic(blank), append_line)
        # This drops the initial placeholder column and the last line break.
        return columns[None, 1:-1]

    @override
    def create_random_samples(
        self, model: AnyModel, sample_count: int, rng: "np.random.Generator"
    ) -> Array:
        height = model.preprocessor.input_shape[0]
        return (255 * rng.random((sample_count, height, RANDOM_LINE_WIDTH))).astype(np.uint8)

    @override
    def compute_expected_outputs(
        self, model: AnyModel, engine: InferenceEngine, samples: Array
    ) -> Array:
        return _to_probabilities(np.array(run_packed_lines(engine, list(samples))))

    @override
    def compute_expected_image_outputs(
        self, model: AnyModel, engine: InferenceEngine, images: list[Array]
    ) -> list[Array]:
        blank, line_break = _create_separator_columns(model)
        outputs = []
        for line_logits in run_lines(engine, preprocess_images(model, images)):
            blocks = []
            for logits in line_logits:
                blocks += [np.pad(_to_probabilities(logits), ((0, 0), (0, 1))), line_break]
            outputs.append(np.concatenate(blocks[:-1]) if blocks else blank)
        return outputs

    @override
    def is_same_prediction(self, expected: Array, actual: Array) -> bool:
        return np.array_equal(decode_greedy(expected), decode_greedy(actual))


def _create_separator_columns(model: AnyModel) -> tuple[Array, Array]:
    """Return the `[1, classes]` one-hot columns of the blank and of the line break."""
    identity = np.eye(len(model.classes) + 2, dtype=np.float32)
    return identity[:1], identity[-1:]


def _to_probabilities(logits: Array) -> Array:
    return np.asarray(np.exp(compute_log_softmax(logits)))
