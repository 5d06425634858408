"""The fully connected layer."""

from functools import partial

import numpy as np
from typing_extensions import override

from nntrain.nn.kernels.matmul import as_matrix
from nntrain.nn.layer import Layer, LayerContext, Operation, TensorSpec
from nntrain.nn.onnx_graph import OnnxGraph
from nntrain.utils.arrays import Shape
from nntrain.utils.settings import PositiveInt


class Dense(Layer):
    """An affine map of the flattened input to `units` outputs."""

    name = "dense"
    example = 4

    units: PositiveInt

    @override
    def output_shape(self, shape: Shape) -> Shape:
        return (self.units,)

    @override
    def tensors(self, shape: Shape) -> dict[str, TensorSpec]:
        # PyTorch flattens an image by channel, row and column.
        stored_axes = (0, 2, 1, 3) if len(shape) == 3 else None
        return {
            "weight": TensorSpec((self.units, *shape), "weight", stored_axes=stored_axes),
            "bias": TensorSpec((self.units,), "bias"),
        }

    @override
    def bind(self, context: LayerContext) -> None:
        x = as_matrix(context.x, context.x.ndim - 1)
        y = context.y
        weight = as_matrix(context.tensors["weight"])
        bias = context.tensors["bias"][:, None]
        forward: list[Operation] = [partial(np.matmul, weight, x, y), partial(np.add, y, bias, y)]
        backward: list[Operation] = []
        if context.gradients:
            backward += context.create_weight_gradient(y, x)
            # BLAS sums over the batch faster than `np.add.reduce` does.
            ones = np.ones(y.shape[1], y.dtype)
            backward.append(partial(np.dot, y, ones, context.gradients["bias"]))
        if context.needs_input_gradient:
            backward.append(partial(np.matmul, weight.T, y, x))
        context.record(forward, backward)

    @override
    def export(self, graph: OnnxGraph, shape: Shape, inputs: list[str]) -> None:
        graph.apply("Flatten")
        graph.apply("Gemm", *inputs, transB=1)
