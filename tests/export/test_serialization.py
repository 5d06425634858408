import numpy as np
import pytest

from nntrain.nn.onnx_graph import OnnxGraph

pytest.importorskip("onnx")

from nntrain.export.serialization import build_model_proto, create_value_info


def test_omits_unused_nodes_and_constants():
    graph = OnnxGraph()
    graph.add_node("Add", ["input", graph.add_constant(1, np.float32)], 1)
    gain_name = graph.add_constant(2, np.float32)
    graph.apply("Mul", gain_name)
    input_info = create_value_info("input", np.float32, ["batch"])
    output_info = create_value_info("output", np.float32, ["batch"])

    model = build_model_proto(graph, input_info, output_info, {"task": "classify"})

    assert [node.op_type for node in model.graph.node] == ["Mul", "Identity"]
    assert [constant.name for constant in model.graph.initializer] == [gain_name]
    assert {entry.key: entry.value for entry in model.metadata_props} == {"task": "classify"}
