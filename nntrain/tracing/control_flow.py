"""Translation of Python branches to `If` nodes, and of explicit loops to `Loop` nodes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nntrain.nn.onnx_graph import OnnxNode, OnnxSubgraph
from nntrain.tracing.dtypes import BOOL, INT64, STORAGE_TYPES, promote_dtypes
from nntrain.tracing.errors import UnsupportedOperationError
from nntrain.tracing.primitives import (
    GraphValue,
    cast_value,
    check_not_overwritten,
    emit_value,
    to_graph_value,
    to_integer_scalar,
)
from nntrain.tracing.recording import Tape, active_recording
from nntrain.tracing.symbolic_array import SymbolicArray, UndecidedCondition, as_symbolic

# Stands for the result of a path that returns None, and for every element of that result.
_NO_RESULT: Any = object()

_NUMERIC_TYPES = (GraphValue, np.ndarray, np.generic, int, float)


class _Outcome(NamedTuple):
    """The return value of a function, merged over its paths.

    ONNX branches must have the same outputs, so a result that may be None is split in two.

    Attributes:
        has_result: Whether the function returns something other than None. It may be symbolic.
        result: The return value where `has_result` is true, or `_NO_RESULT` if it never is.
    """

    has_result: Any
    result: Any


def trace_branches(function: Callable[[], Any]) -> Any:
    """Trace every path through a function, and return its merged result.

    If only some paths return None, the test for None becomes a branch of the caller.
    """
    outcome = active_recording.get().record_or_replay(lambda: _explore_paths(function, Tape()))
    return outcome.result if outcome.has_result else None


def _explore_paths(function: Callable[[], Any], tape: Tape) -> _Outcome:
    """Run a function, forking recursively at the first condition that has no assumption."""
    recording = active_recording.get()
    try:
        with recording.use_tape(tape):
            result = function()
            if isinstance(result, GraphValue):
                check_not_overwritten(result)
    except UndecidedCondition as signal:
        condition = signal.condition
    else:
        if result is None:
            return _Outcome(has_result=False, result=_NO_RESULT)
        return _Outcome(has_result=True, result=result)

    with recording.open_subgraph({condition.name: True}) as then_nodes:
        then_outcome = _explore_paths(function, tape.copy_for_replay())
    with recording.open_subgraph({condition.name: False}) as else_nodes:
        else_outcome = _explore_paths(function, tape.copy_for_replay())
    with recording.use_tape(Tape()):
        builder = _IfBuilder()
        outcome: _Outcome = builder.merge_results(then_outcome, else_outcome)
        builder.emit_if_node(condition, then_nodes, else_nodes)
    return outcome


class _IfBuilder:
    """Merges the results of two branches, making an `If` output for each element that differs."""

    def __init__(self) -> None:
        self._outputs: list[SymbolicArray] = []
        self._then_values: list[GraphValue] = []
        self._else_values: list[GraphValue] = []

    def merge_results(self, then_result: Any, else_result: Any) -> Any:
        """Return a result of the same structure that holds the selected branch's values."""
        results = [result for result in (then_result, else_result) if result is not _NO_RESULT]
        if all(result is None for result in results):
            return None if results else _NO_RESULT
        if all(isinstance(result, _NUMERIC_TYPES) for result in results):
            return self._merge_numeric(then_result, else_result)
        if all(isinstance(result, slice | tuple | list) for result in results):
            return self._merge_containers(then_result, else_result)
        if then_result is else_result:
            return then_result
        type_names = " and ".join(type(result).__name__ for result in results)
        raise UnsupportedOperationError(
            f"branch results of type {type_names} cannot be merged; return numbers or arrays, "
            "optionally in tuples, lists or slices of the same structure"
        )

    def emit_if_node(
        self, condition: GraphValue, then_nodes: list[OnnxNode], else_nodes: list[OnnxNode]
    ) -> None:
        """Append the `If` node, unless both branches gave the same constants."""
        if not self._outputs:
            return
        attributes = {
            "then_branch": self._build_branch(then_nodes, self._then_values),
            "else_branch": self._build_branch(else_nodes, self._else_values),
        }
        input_names = [cast_value(condition, BOOL).name]
        output_names = [output.name for output in self._outputs]
        active_recording.get().graph.nodes.append(
            OnnxNode("If", input_names, output_names, attributes)
        )

    def _build_branch(self, nodes: list[OnnxNode], values: list[GraphValue]) -> OnnxSubgraph:
        with active_recording.get().open_subgraph() as output_nodes:
            converted_values = [
                cast_value(value, output.dtype)
                for value, output in zip(values, self._outputs, strict=True)
            ]
            outputs = _emit_subgraph_outputs(converted_values)
        return OnnxSubgraph(nodes + output_nodes, {}, outputs)

    def _merge_containers(self, then_result: Any, else_result: Any) -> Any:
        template = else_result if then_result is _NO_RESULT else then_result
        element_count = len(_get_elements(template))
        branch_elements = []
        for result in (then_result, else_result):
            if result is _NO_RESULT:
                branch_elements.append([_NO_RESULT] * element_count)
            elif type(result) is type(template) and len(_get_elements(result)) == element_count:
                branch_elements.append(_get_elements(result))
            else:
                raise UnsupportedOperationError(
                    "branch results must have the same type and length, got "
                    f"{type(template).__name__} of {element_count} and "
                    f"{type(result).__name__} of {len(_get_elements(result))}"
                )
        merged = list(map(self.merge_results, *branch_elements))
        if type(template) in (tuple, list):
            return type(template)(merged)
        # A slice or a named tuple takes its elements as separate arguments.
        return type(template)(*merged)

    def _merge_numeric(self, then_result: Any, else_result: Any) -> Any:
        if then_result is _NO_RESULT or else_result is _NO_RESULT:
            result = else_result if then_result is _NO_RESULT else then_result
            if not isinstance(result, GraphValue):
                return result
            # The other branch needs an output of the same type and rank, which is never read.
            shape = [1 if length is None else length for length in result.dims]
            placeholder = np.zeros(shape, result.dtype)
            if then_result is _NO_RESULT:
                return self._add_output(placeholder, result)
            return self._add_output(result, placeholder)
        is_symbolic = isinstance(then_result, GraphValue) or isinstance(else_result, GraphValue)
        if not is_symbolic and np.array_equal(then_result, else_result):
            return then_result
        return self._add_output(then_result, else_result)

    def _add_output(self, then_result: Any, else_result: Any) -> SymbolicArray:
        then_value = to_graph_value(then_result)
        else_value = to_graph_value(else_result)
        if then_value.ndim != else_value.ndim:
            raise UnsupportedOperationError(
                "branch results must have the same rank, "
                f"got shapes {then_value.dims} and {else_value.dims}"
            )
        dims = tuple(
            then_length if then_length == else_length else None
            for then_length, else_length in zip(then_value.dims, else_value.dims, strict=True)
        )
        dtype = promote_dtypes([then_value.dtype, else_value.dtype])
        output = SymbolicArray(active_recording.get().graph.create_name("if"), dtype, dims)
        self._outputs.append(output)
        self._then_values.append(then_value)
        self._else_values.append(else_value)
        return output


def _get_elements(container: Any) -> list[Any]:
    if isinstance(container, slice):
        return [container.start, container.stop, container.step]
    return list(container)


def _describe_values(values: Sequence[GraphValue]) -> dict[str, tuple[type, int]]:
    """Return the tensor type and the rank of each value, by name."""
    return {value.name: (STORAGE_TYPES[value.dtype], value.ndim) for value in values}


def _emit_subgraph_outputs(values: Sequence[GraphValue]) -> dict[str, tuple[type, int]]:
    """Copy values with Identity nodes, because a subgraph cannot output an outer scope's value."""
    copies = [emit_value("Identity", [value], value.dtype, value.dims) for value in values]
    return _describe_values(copies)


def trace_loop(
    max_iterations: Any,
    initial_state: Any,
    body: Callable[[SymbolicArray, SymbolicArray], tuple[Any, Any]],
) -> SymbolicArray:
    """Record a loop whose trip count depends on the input, and return its final state.

    Args:
        max_iterations: Maximum trip count, constant or symbolic.
        initial_state: The array that is carried between iterations. Its shape may change, but not
            its dtype or rank.
        body: Maps the iteration index and the state to whether the loop should continue and the
            next state.
    """
    recording = active_recording.get()
    state = as_symbolic(initial_state)
    trip_count = to_integer_scalar(max_iterations, "trace_loop: max_iterations")
    input_names = [trip_count.name, to_graph_value(True).name, state.name]

    def emit_loop_node() -> str:
        subgraph = _build_loop_body(state, body)
        return recording.graph.add_node("Loop", input_names, 1, body=subgraph)[0]

    name = recording.record_or_replay(emit_loop_node)
    return SymbolicArray(name, state.dtype, (None,) * state.ndim)


def _build_loop_body(
    initial_state: SymbolicArray, body: Callable[[SymbolicArray, SymbolicArray], tuple[Any, Any]]
) -> OnnxSubgraph:
    recording = active_recording.get()
    graph = recording.graph
    iteration = SymbolicArray(graph.create_name("iteration"), INT64, ())
    condition = SymbolicArray(graph.create_name("condition"), BOOL, ())
    state_dims = (None,) * initial_state.ndim
    state = SymbolicArray(graph.create_name("state"), initial_state.dtype, state_dims)

    with recording.open_subgraph() as nodes, recording.use_tape(Tape()):
        outcome = _explore_paths(lambda: body(iteration, state), Tape())
        should_continue, next_state = map(as_symbolic, outcome.result)
        if next_state.dtype != state.dtype or next_state.ndim != state.ndim:
            raise UnsupportedOperationError(
                f"trace_loop: the state must remain a {state.ndim}-D {state.dtype} array, "
                f"got a {next_state.ndim}-D {next_state.dtype} array"
            )
        outputs = _emit_subgraph_outputs([should_continue.astype(BOOL), next_state])
    return OnnxSubgraph(nodes, _describe_values([iteration, condition, state]), outputs)
