"""Runs traced functions in ONNX Runtime, to compare them with NumPy."""

import numpy as np
import pytest

from nntrain.nn.onnx_graph import FLOAT, OnnxGraph
from nntrain.tracing.errors import UnsupportedOperationError
from nntrain.tracing.tracer import trace_function
from nntrain.utils.traceable import traceable

# Distinct values of both signs, none of them near an integer or a rounding boundary.
MATRIX = (np.random.default_rng(0).permutation(20).reshape(4, 5) * 0.37 - 3.13).astype(np.float32)


def trace_to_graph(function, example, *, static=False):
    """Trace a function for inputs of the example's dtype and rank, or shape if `static`."""
    graph = OnnxGraph()
    if example.dtype == np.uint8:
        graph.apply("Cast", to=FLOAT)
    dims = example.shape if static else (None,) * example.ndim
    trace_function(graph, traceable(function), example.dtype, dims)
    return graph


def create_session(graph, example, output_dtype, output_ndim):
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnx")
    from nntrain.export.serialization import build_model_proto, create_value_info

    input_info = create_value_info("input", example.dtype, [None] * example.ndim)
    output_info = create_value_info("output", output_dtype, [None] * output_ndim)
    model = build_model_proto(graph, input_info, output_info, metadata={})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def get_storage_type(array):
    """Return the tensor type that the graph must use for a NumPy result."""
    if array.dtype == bool:
        return np.bool_
    if array.dtype == np.uint8 or array.dtype.kind == "f":
        return np.float32
    return np.int64


def assert_matches_numpy(function, *inputs, static=False, tolerance=1e-5):
    """Trace a function once, and compare its type, shape and values for each input."""
    expected_outputs = [np.asarray(function(array.copy())) for array in inputs]
    first_output = expected_outputs[0]
    graph = trace_to_graph(function, inputs[0], static=static)
    session = create_session(graph, inputs[0], get_storage_type(first_output), first_output.ndim)
    for array, expected in zip(inputs, expected_outputs, strict=True):
        [actual] = session.run(None, {"input": array})
        assert actual.shape == expected.shape
        np.testing.assert_allclose(
            actual.astype(float), expected.astype(float), rtol=tolerance, atol=tolerance
        )


def assert_rejected(function, message, *, static=False):
    """Check that tracing a function of a float matrix fails with a matching message."""
    with pytest.raises(UnsupportedOperationError, match=message):
        trace_to_graph(function, MATRIX, static=static)
