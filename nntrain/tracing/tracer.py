"""Entry points that run traceable code and append its operations to a graph."""

from collections.abc import Callable, Mapping
from contextvars import Context
from types import FunctionType
from typing import Any

from nntrain.nn.onnx_graph import OnnxGraph
from nntrain.tracing.control_flow import trace_branches
from nntrain.tracing.dtypes import Dims, normalize_dtype
from nntrain.tracing.namespace import TRACED_GLOBALS
from nntrain.tracing.overrides import find_override
from nntrain.tracing.recording import Recording, active_recording
from nntrain.tracing.symbolic_array import SymbolicArray, as_symbolic
from nntrain.utils.traceable import active_tracer


def trace_function(
    graph: OnnxGraph, function: Callable[[Any], Any], dtype: Any, dims: Dims
) -> None:
    """Apply a function to the graph's current value, and make the result current.

    Args:
        graph: The graph to extend.
        function: Maps one array to one array. It is `@traceable`, or calls functions that are.
        dtype: The value's dtype as `function` sees it. A uint8 value must be stored as float32.
        dims: The value's static shape.
    """

    def run_trace() -> None:
        active_recording.set(Recording(graph))
        active_tracer.set(_trace_call)
        argument = SymbolicArray(graph.current, normalize_dtype(dtype), dims)
        graph.current = trace_branches(lambda: as_symbolic(function(argument))).name

    # A new context confines both variables to this trace, which may be nested in another.
    Context().run(run_trace)


def trace_graph_builder(
    add_nodes: Callable[[OnnxGraph], object], value: SymbolicArray, output_dims: Dims
) -> SymbolicArray:
    """Within a trace, apply code that appends nodes directly, such as a network's export.

    Args:
        add_nodes: Transforms the graph's current value without changing its dtype.
        value: The input of those nodes.
        output_dims: The static shape of their output.
    """
    recording = active_recording.get()

    def append_nodes() -> str:
        recording.graph.current = value.name
        add_nodes(recording.graph)
        return recording.graph.current

    return SymbolicArray(recording.record_or_replay(append_nodes), value.dtype, output_dims)


def _trace_call(function: FunctionType, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """Trace one call of a `@traceable` function."""
    implementation = find_override(function) or _replace_globals(function)
    return trace_branches(lambda: implementation(*args, **kwargs))


def _replace_globals(function: FunctionType) -> FunctionType:
    """Return a copy of a function that sees `TRACED_GLOBALS`."""
    traced_function = FunctionType(
        function.__code__,
        function.__globals__ | TRACED_GLOBALS,
        argdefs=function.__defaults__,
        closure=function.__closure__,
    )
    traced_function.__kwdefaults__ = function.__kwdefaults__
    return traced_function
