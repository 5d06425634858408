"""A network's architecture, and the layout of its parameters in one flat vector.

A layer is identified by its path: `3` is the fourth layer of the network, `3/0` is the first layer
nested in it, and `backbone/0` and `loss/0` are the first layers of the backbone and of the loss.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nntrain.nn.layer import Layer, TensorSpec, swap_channel_axis
from nntrain.nn.onnx_graph import OnnxGraph
from nntrain.utils.arrays import Array, Shape

# The sections of the flat vector, in order. The penalized and the trainable parameters are
# therefore prefixes, and an optimizer never sees the rest.
_SECTIONS = ("weight", "bias", "statistic", "frozen")


class LayerShapeError(ValueError):
    """The layer at `path` cannot take its input."""

    def __init__(self, path: str, message: str) -> None:
        super().__init__(message)
        self.path = path


class Node(NamedTuple):
    """A layer at its position in a network, with activation shapes that omit the batch axis."""

    path: str
    layer: Layer
    input_shape: Shape
    output_shape: Shape
    branches: dict[str, list["Node"]]


@dataclass(frozen=True)
class Parameter:
    """One tensor of a layer.

    Attributes:
        node: The layer.
        name: The tensor's name within the layer.
        spec: Its declaration.
        span: Its position in the flat vector.
    """

    node: Node
    name: str
    spec: TensorSpec
    span: slice

    @property
    def path(self) -> str:
        """The tensor's name in a state dict, such as `3/weight`."""
        return f"{self.node.path}/{self.name}"

    @property
    def stored_shape(self) -> Shape:
        """The tensor's shape in a state dict."""
        shape = self.spec.shape
        return (shape[0], math.prod(shape[1:])) if self.spec.stored_axes else shape

    def get_view(self, flat: Array) -> Array:
        """Return the tensor as a view of a flat vector."""
        return flat[self.span].reshape(self.spec.shape)

    def get_stored_view(self, flat: Array) -> Array:
        """Return the tensor as a view of a flat vector, with its axes in PyTorch's order."""
        view = self.get_view(flat)
        return view.transpose(self.spec.stored_axes) if self.spec.stored_axes else view


class Network:
    """A sequence of layers with known shapes. It holds no weights.

    Args:
        layers: The layers that follow the backbone.
        sample_shape: `(features,)` or `(height, width, channels)`.
        frozen: The paths of the layers that training must not change, with all layers in them.
        loss_layers: Layers at the end that run only in training.
        backbone: Pretrained layers at the start.

    Attributes:
        stack: The top-level nodes of the backbone and of `layers`.
        loss_stack: The top-level nodes of `loss_layers`.
        nodes: All nodes, including nested ones, in execution order.
        parameters: All tensors, in the order of `nodes`.
        output_size: Number of outputs per sample, before any loss layers.
        size: The length of the flat vector.
        penalized_size: The length of its prefix that the L2 penalty applies to.
        trainable_size: The length of its prefix that an optimizer updates.
        statistics_span: The position of the running statistics that are not frozen.

    Raises:
        LayerShapeError: If a layer cannot take its input.
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        sample_shape: Shape,
        frozen: Collection[str] = (),
        loss_layers: Sequence[Layer] = (),
        backbone: Sequence[Layer] = (),
    ) -> None:
        self.layers = tuple(layers)
        self.backbone = tuple(backbone)
        self.sample_shape = sample_shape
        self.frozen = tuple(frozen)

        backbone_nodes, shape = _create_nodes(
            backbone, swap_channel_axis(sample_shape), "backbone/"
        )
        layer_nodes, output_shape = _create_nodes(layers, shape, "")
        self.stack = backbone_nodes + layer_nodes
        self.loss_stack, _ = _create_nodes(loss_layers, output_shape, "loss/")
        self.nodes = list(_walk_nodes(self.stack + self.loss_stack))
        self.output_size = math.prod(output_shape)

        self.parameters, section_ends = self._allocate_parameters()
        self.penalized_size = section_ends["weight"]
        self.trainable_size = section_ends["bias"]
        self.statistics_span = slice(section_ends["bias"], section_ends["statistic"])
        self.size = section_ends["frozen"]

    def _allocate_parameters(self) -> tuple[list[Parameter], dict[str, int]]:
        """Assign each tensor its span, and return the tensors and the end of each section."""
        tensors = [
            (node, name, spec)
            for node in self.nodes
            for name, spec in node.layer.tensors(node.input_shape).items()
        ]
        spans = {}
        section_ends = {}
        offset = 0
        for section in _SECTIONS:
            for index, (node, _, spec) in enumerate(tensors):
                if section == ("frozen" if self.is_frozen(node) else spec.role):
                    spans[index] = slice(offset, offset + math.prod(spec.shape))
                    offset = spans[index].stop
            section_ends[section] = offset
        parameters = [Parameter(*tensor, spans[index]) for index, tensor in enumerate(tensors)]
        return parameters, section_ends

    @property
    def has_statistics(self) -> bool:
        """Whether a sample's output in training depends on the other samples of the batch."""
        return bool(self.statistics_span.stop > self.statistics_span.start)

    @cached_property
    def multiply_add_count(self) -> int:
        """Number of multiply-adds in the forward pass of one sample."""
        return sum(
            math.prod(parameter.node.output_shape) * math.prod(parameter.spec.shape[1:])
            for parameter in self.parameters
            if parameter.spec.role == "weight"
        )

    @property
    def activation_count(self) -> int:
        """Number of values in one sample's input and in all of its layer outputs."""
        output_sizes = (math.prod(node.output_shape) for node in self.nodes)
        return math.prod(self.sample_shape) + sum(output_sizes)

    def is_frozen(self, node: Node) -> bool:
        """Return whether a node, or a node that contains it, is frozen."""
        return any(f"{node.path}/".startswith(f"{path}/") for path in self.frozen)

    def get_node_parameters(self, node: Node) -> list[Parameter]:
        """Return a node's own tensors, without those of nested layers."""
        return [parameter for parameter in self.parameters if parameter.node is node]

    def to_state_dict(self, flat: Array) -> dict[str, Array]:
        """Return the tensors of a flat vector or its prefix, by path, in PyTorch's layout."""
        return {
            parameter.path: parameter.get_stored_view(flat).reshape(parameter.stored_shape)
            for parameter in self.parameters
            if parameter.span.stop <= len(flat)
        }

    def load_state_dict(self, state_dict: Mapping[str, Array], out: Array) -> Array:
        """Copy the tensors that `state_dict` contains into the flat vector `out`, and return it."""
        for parameter in self.parameters:
            if parameter.path in state_dict:
                view = parameter.get_stored_view(out)
                np.copyto(view, state_dict[parameter.path].reshape(view.shape))
        return out

    def export(self, graph: OnnxGraph, weights: Array) -> None:
        """Add the ONNX nodes of all layers except the loss's, continuing from `graph.current`."""
        _export_nodes(graph, self.stack, graph.current, self.to_state_dict(weights))


def _create_nodes(layers: Sequence[Layer], shape: Shape, prefix: str) -> tuple[list[Node], Shape]:
    """Infer the shapes of a layer sequence, and return its nodes and its output shape."""
    nodes = []
    for index, layer in enumerate(layers):
        path = f"{prefix}{index}"
        branches = {}
        for name, branch_layers in layer.branches().items():
            branch_prefix = f"{path}/{name}/" if name else f"{path}/"
            branches[name], _ = _create_nodes(branch_layers, shape, branch_prefix)
        try:
            output_shape = layer.output_shape(shape)
        except ValueError as error:
            raise LayerShapeError(path, f"{layer.name}: {error}") from None
        nodes.append(Node(path, layer, shape, output_shape, branches))
        shape = output_shape
    return nodes, shape


def _walk_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for branch in node.branches.values():
            yield from _walk_nodes(branch)


def _export_nodes(
    graph: OnnxGraph, nodes: Sequence[Node], input_name: str, state_dict: Mapping[str, Array]
) -> str:
    """Export a layer sequence that takes the value `input_name`, and return its output's name."""
    for node in nodes:
        tensor_names = node.layer.tensors(node.input_shape)
        inputs = [graph.add_constant(state_dict[f"{node.path}/{name}"]) for name in tensor_names]
        for branch in node.branches.values():
            inputs.append(_export_nodes(graph, branch, input_name, state_dict))
        graph.current = input_name
        node.layer.export(graph, node.input_shape, inputs)
        input_name = graph.current
    return input_name
