"""The mutable state of a trace: its graph, its branch assumptions and its replay tape."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from nntrain.nn.onnx_graph import OnnxGraph, OnnxNode
from nntrain.utils.arrays import Array

T = TypeVar("T")


@dataclass
class Tape:
    """The results of the operations of one function call, in order.

    When the function is run again for another branch, it receives these results and emits no
    duplicate nodes.

    Attributes:
        results: One entry for each operation, nested traceable call or loop.
        position: Index of the entry that the next operation reads or appends.
        overwritten_names: Values that were passed as `out`, and so must not be read again.
    """

    results: list[Any] = field(default_factory=list)
    position: int = 0
    overwritten_names: set[str] = field(default_factory=set)

    def copy_for_replay(self) -> "Tape":
        """Return a copy that is positioned at the first entry."""
        return Tape(self.results.copy())


class Recording:
    """The state of one call of `trace_function`.

    Attributes:
        graph: The graph that receives the nodes.
        assumptions: The truth value of each condition on the current path, by value name.
        tape: The tape of the innermost traceable function.
    """

    def __init__(self, graph: OnnxGraph) -> None:
        self.graph = graph
        self.assumptions: dict[str, bool] = {}
        self.tape = Tape()
        self._constant_names: dict[tuple[Any, ...], str] = {}

    def add_constant(self, array: Array) -> str:
        """Return the name of a graph constant, reusing an identical one if it exists."""
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constant_names:
            self._constant_names[key] = self.graph.add_constant(array, array.dtype.type)
        return self._constant_names[key]

    def record_or_replay(self, operation: Callable[[], T]) -> T:
        """Return the next result on the tape, running `operation` only if there is none yet."""
        tape = self.tape
        if tape.position == len(tape.results):
            tape.results.append(operation())
        result: T = tape.results[tape.position]
        tape.position += 1
        return result

    @contextmanager
    def use_tape(self, tape: Tape) -> Iterator[None]:
        """Make `tape` the current tape within the context."""
        outer_tape = self.tape
        self.tape = tape
        try:
            yield
        finally:
            self.tape = outer_tape

    @contextmanager
    def open_subgraph(
        self, assumptions: Mapping[str, bool] | None = None
    ) -> Iterator[list[OnnxNode]]:
        """Redirect new nodes to the yielded list, under additional assumptions."""
        outer_nodes = self.graph.nodes
        outer_assumptions = self.assumptions
        self.graph.nodes = []
        self.assumptions = {**outer_assumptions, **(assumptions or {})}
        try:
            yield self.graph.nodes
        finally:
            self.graph.nodes = outer_nodes
            self.assumptions = outer_assumptions


active_recording: ContextVar[Recording] = ContextVar("active_recording")
