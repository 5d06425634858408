"""Conversion of an `OnnxGraph` to ONNX protocol buffers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, checker, helper, numpy_helper

from nntrain.nn.onnx_graph import OnnxGraph, OnnxNode, OnnxSubgraph
from nntrain.version import __version__

# Pinned, because the onnx package defaults to versions that runtimes do not accept yet.
OPSET_VERSION = 17
IR_VERSION = 8


def create_value_info(name: str, dtype: type, shape: Sequence[int | str | None]) -> ValueInfoProto:
    """Describe a graph input or output. A dynamic dimension is a name or None."""
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, shape)


def build_model_proto(
    graph: OnnxGraph,
    input_info: ValueInfoProto,
    output_info: ValueInfoProto,
    metadata: dict[str, str],
) -> ModelProto:
    """Build and validate a model that outputs the graph's current value.

    Nodes and constants on which the output does not depend are omitted.
    """
    output_node = OnnxNode("Identity", [graph.current], [output_info.name], {})
    live_names = {output_info.name}
    nodes = _convert_live_nodes([*graph.nodes, output_node], live_names)
    initializers = [
        numpy_helper.from_array(array, name)
        for name, array in graph.constants.items()
        if name in live_names
    ]
    model = helper.make_model(
        helper.make_graph(nodes, "nntrain", [input_info], [output_info], initializers),
        opset_imports=[helper.make_opsetid("", OPSET_VERSION)],
        ir_version=IR_VERSION,
        producer_name="nntrain",
        producer_version=__version__,
    )
    helper.set_model_props(model, metadata)
    checker.check_model(model)
    return model


def _convert_live_nodes(nodes: Sequence[OnnxNode], live_names: set[str]) -> list[NodeProto]:
    """Convert the nodes on which `live_names` depend, and add their inputs to `live_names`."""
    protos = []
    for node in reversed(nodes):
        if live_names.isdisjoint(node.outputs):
            continue
        live_names.update(node.inputs)
        attributes: dict[str, Any] = dict(node.attributes)
        for name, attribute in node.attributes.items():
            if isinstance(attribute, OnnxSubgraph):
                attributes[name] = _convert_subgraph(attribute, live_names)
        protos.append(helper.make_node(node.operator, node.inputs, node.outputs, **attributes))
    return protos[::-1]


def _convert_subgraph(subgraph: OnnxSubgraph, live_names: set[str]) -> GraphProto:
    live_names.update(subgraph.outputs)
    nodes = _convert_live_nodes(subgraph.nodes, live_names)
    inputs = _describe_tensors(subgraph.inputs)
    outputs = _describe_tensors(subgraph.outputs)
    return helper.make_graph(nodes, "inner", inputs, outputs)


def _describe_tensors(tensors: Mapping[str, tuple[type, int]]) -> list[ValueInfoProto]:
    return [
        create_value_info(name, dtype, [None] * ndim) for name, (dtype, ndim) in tensors.items()
    ]
