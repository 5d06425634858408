import numpy as np
import pytest

from nntrain.tracing import overrides
from nntrain.tracing.namespace import symbolic_numpy
from nntrain.tracing.overrides import register_override
from nntrain.tracing.tracer import trace_graph_builder
from nntrain.utils.traceable import active_tracer, traceable
from tests.tracing.harness import (
    MATRIX,
    assert_matches_numpy,
    assert_rejected,
    create_session,
    trace_to_graph,
)


@traceable
def clear_negative_values(x):
    result = x.copy()
    result[result < 0] = 0
    return result


def convert_without_decorator(x):
    return np.asarray(x)


def test_override_replaces_an_untraceable_function(monkeypatch):
    monkeypatch.setattr(overrides, "SYMBOLIC_OVERRIDES", {})
    assert_rejected(lambda x: clear_negative_values(x), "item assignment")

    @register_override(clear_negative_values)
    def compute_rectified_values(x):
        return symbolic_numpy.maximum(x, 0)

    assert_matches_numpy(lambda x: clear_negative_values(x), MATRIX)


def test_override_requires_a_traceable_function():
    with pytest.raises(TypeError, match="convert_without_decorator must be decorated"):
        register_override(convert_without_decorator)


def test_rejects_numpy_call_in_an_undecorated_function():
    assert_rejected(lambda x: convert_without_decorator(x), "decorate that function")


def test_preserves_defaults_and_closures():
    offset = 3

    def apply_affine(x, gain=2, *, power=2):
        return x**power * gain + offset

    assert_matches_numpy(apply_affine, MATRIX)


def test_tracer_is_inactive_after_a_failed_trace():
    assert_rejected(lambda x: x.std(), "cannot be traced")
    assert active_tracer.get() is None


def test_graph_builder_is_not_repeated_for_later_branches():
    def negate_large_tanh(x):
        tanh = trace_graph_builder(lambda graph: graph.apply("Tanh"), x, x.dims)
        return -tanh if tanh.max() > 0 else tanh

    graph = trace_to_graph(negate_large_tanh, MATRIX)
    assert [node.operator for node in graph.nodes].count("Tanh") == 1
    session = create_session(graph, MATRIX, np.float32, output_ndim=2)
    np.testing.assert_allclose(session.run(None, {"input": MATRIX})[0], -np.tanh(MATRIX), atol=1e-6)
