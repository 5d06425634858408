"""Elementwise activation functions. Each runs in place and saves its derivative for backward."""

from functools import partial
from typing import ClassVar

import numpy as np
from typing_extensions import override

from nntrain.nn.layer import Layer, LayerContext, Operation
from nntrain.nn.onnx_graph import OnnxGraph
from nntrain.nn.window import Window
from nntrain.utils.arrays import Array, Shape

# Lower bound of the argument of `exp`. A smaller derivative could make the gradients denormal,
# and arithmetic on denormal numbers is very slow.
MIN_ELU_INPUT = -40


class Activation(Layer):
    """The base class of elementwise functions.

    Attributes:
        increasing: Whether the function never decreases, so that a later max-pool may run first.
        onnx_operator: The equivalent ONNX operator, if there is one.
        derivative_dtype: The dtype of the saved derivative; by default that of the activations.
    """

    in_place = True
    increasing: ClassVar[bool] = False
    onnx_operator: ClassVar[str | None] = None
    derivative_dtype: ClassVar[type | None] = None

    def create_forward(self, context: LayerContext, derivative: Array) -> list[Operation]:
        """Return operations that apply the function to `context.x`.

        In training they also fill `derivative`. Otherwise, they may use it as scratch memory.
        """
        raise NotImplementedError

    @override
    def get_horizontal_window(self, shape: Shape) -> Window:
        return Window(input_size=shape[2])

    @override
    def get_row_stride(self) -> int:
        return 1

    @override
    def bind(self, context: LayerContext) -> None:
        x = context.x
        if context.training:
            derivative = context.allocate_buffer(x.shape, self.derivative_dtype)
        else:
            derivative = context.get_scratch_buffer("derivative", x.shape)
        # In the backward pass, x holds the output gradient and receives the input gradient.
        backward = [partial(np.multiply, x, derivative, x)]
        context.record(self.create_forward(context, derivative), backward)

    @override
    def export(self, graph: OnnxGraph, shape: Shape, inputs: list[str]) -> None:
        if self.onnx_operator is None:
            super().export(graph, shape, inputs)
        else:
            graph.apply(self.onnx_operator)


class Relu(Activation):
    """The rectifier, `max(x, 0)`."""

    name = "relu"
    increasing = True
    onnx_operator = "Relu"
    derivative_dtype = bool

    @override
    def create_forward(self, context: LayerContext, derivative: Array) -> list[Operation]:
        x = context.x
        zero = x.dtype.type(0)
        # `clip` is vectorized for scalar bounds, whereas `maximum` is not.
        rectify = partial(x.clip, zero, x.dtype.type(np.inf), x)
        if context.training:
            return [partial(np.greater, x, zero, derivative), rectify]
        return [rectify]


class Elu(Activation):
    """The exponential linear unit: `x` if it is positive, otherwise `exp(x) - 1`."""

    name = "elu"
    increasing = True
    onnx_operator = "Elu"

    @override
    def create_forward(self, context: LayerContext, derivative: Array) -> list[Operation]:
        x = context.x
        scalar = x.dtype.type
        negative_branch = context.get_scratch_buffer("elu", x.shape)
        return [
            # exp(min(x, 0)) is the derivative on both branches.
            partial(x.clip, scalar(MIN_ELU_INPUT), scalar(0), derivative),
            partial(np.exp, derivative, derivative),
            partial(np.subtract, derivative, scalar(1), negative_branch),
            # negative_branch is 0 for x > 0 and at least x otherwise, so the maximum is the ELU.
            partial(np.maximum, x, negative_branch, out=x),
        ]


class Tanh(Activation):
    """The hyperbolic tangent."""

    name = "tanh"
    increasing = True
    onnx_operator = "Tanh"

    @override
    def create_forward(self, context: LayerContext, derivative: Array) -> list[Operation]:
        x = context.x
        operations: list[Operation] = [partial(np.tanh, x, x)]
        if context.training:  # 1 - y**2
            operations.append(partial(np.square, x, derivative))
            operations.append(partial(np.subtract, 1, derivative, derivative))
        return operations


class Sigmoid(Activation):
    """The logistic function, computed as `(tanh(x / 2) + 1) / 2`, which cannot overflow."""

    name = "sigmoid"
    increasing = True
    onnx_operator = "Sigmoid"

    @override
    def create_forward(self, context: LayerContext, derivative: Array) -> list[Operation]:
        x = context.x
        half = x.dtype.type(0.5)
        operations: list[Operation] = [
            partial(np.multiply, x, half, x),
            partial(np.tanh, x, x),
            partial(np.multiply, x, half, x),
            partial(np.add, x, half, x),
        ]
        if context.training:  # y - y**2
            operations.append(partial(np.square, x, derivative))
            operations.append(partial(np.subtract, x, derivative, derivative))
        return operations
