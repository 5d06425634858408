"""An ONNX graph under construction, in plain values so that layers need no ONNX library."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from nntrain.utils.arrays import Array

# ONNX's codes for tensor element types.
FLOAT = 1
INT64 = 7
BOOL = 9
DOUBLE = 11


class OnnxNode(NamedTuple):
    """An operator with the names of its input and output values."""

    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class OnnxSubgraph(NamedTuple):
    """A branch of `If` or the body of `Loop`. Each input and output has a dtype and a rank."""

    nodes: list[OnnxNode]
    inputs: dict[str, tuple[type, int]]
    outputs: dict[str, tuple[type, int]]


class OnnxGraph:
    """A graph that is built as a chain of operators. Images are `[batch, channels, height, width]`.

    Attributes:
        nodes: The nodes, in execution order.
        constants: The constant tensors, by name.
        current: The name of the value that `apply` uses as its first input.
    """

    def __init__(self) -> None:
        self.nodes: list[OnnxNode] = []
        self.constants: dict[str, Array] = {}
        self.current = "input"
        self._name_counter = itertools.count()

    def create_name(self, stem: str) -> str:
        """Return a value name that is unique in this graph."""
        return f"{stem.lower()}_{next(self._name_counter)}"

    def add_constant(self, value: Any, dtype: type = np.float32) -> str:
        """Add a constant tensor, and return its name."""
        name = self.create_name("constant")
        self.constants[name] = np.array(value, dtype)
        return name

    def add_node(
        self, operator: str, inputs: list[str], output_count: int, **attributes: Any
    ) -> list[str]:
        """Add a node without changing `current`, and return the names of its outputs."""
        outputs = [self.create_name(operator) for _ in range(output_count)]
        self.nodes.append(OnnxNode(operator, inputs, outputs, attributes))
        return outputs

    def apply(self, operator: str, *other_inputs: str, **attributes: Any) -> str:
        """Apply an operator to `current` and any other inputs. Its output becomes `current`."""
        [self.current] = self.add_node(operator, [self.current, *other_inputs], 1, **attributes)
        return self.current
