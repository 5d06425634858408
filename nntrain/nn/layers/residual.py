"""The residual block."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from typing_extensions import override

from nntrain.nn.layer import Layer, LayerContext, swap_channel_axis
from nntrain.nn.onnx_graph import OnnxGraph
from nntrain.nn.window import Window
from nntrain.utils.arrays import Shape
from nntrain.utils.formatting import format_shape
from nntrain.utils.settings import CustomParser

# The full schema of a layer would be recursive.
_NestedLayer = Annotated[Layer, CustomParser(Layer.parse, lambda: {"type": ["string", "object"]})]


class Residual(Layer):
    """Computes `layers(x) + shortcut(x)`, where an empty `shortcut` is the identity."""

    name = "residual"
    example: ClassVar[Any] = {
        "layers": [{"conv": {"filters": 3, "kernel": 3, "padding": 1}}, {"residual": ["tanh"]}],
        "shortcut": [{"conv": {"filters": 3, "kernel": 1}}],
    }

    layers: Annotated[list[_NestedLayer], Field(min_length=1)]
    shortcut: list[_NestedLayer] = Field(default=[])

    @override
    def branches(self) -> dict[str, Sequence[Layer]]:
        return {"": self.layers, "shortcut": self.shortcut}

    @override
    def output_shape(self, shape: Shape) -> Shape:
        main_shape = _infer_output_shape(self.layers, shape)
        shortcut_shape = _infer_output_shape(self.shortcut, shape)
        if main_shape != shortcut_shape:
            raise ValueError(
                f"its layers give {format_shape(swap_channel_axis(main_shape))}, which cannot be "
                f"added to {format_shape(swap_channel_axis(shortcut_shape))}; use padding: same "
                "and as many filters as the input has channels, or add a shortcut of that shape"
            )
        return main_shape

    @override
    def get_horizontal_window(self, shape: Shape) -> Window:
        return Window(input_size=shape[2])  # The branches have their own windows.

    @override
    def bind(self, context: LayerContext) -> None:
        # A branch overwrites its input, so the main branch gets a copy.
        x = context.x
        main_input = context.allocate_buffer(x.shape)
        sum_gradients = [partial(np.add, x, main_input, x)] if context.needs_input_gradient else []
        context.record([partial(np.copyto, main_input, x)], sum_gradients)
        main_output = context.bind_branch("", main_input)
        y = context.bind_branch("shortcut", x)
        context.y = y
        context.record([partial(np.add, y, main_output, y)], [partial(np.copyto, main_output, y)])

    @override
    def export(self, graph: OnnxGraph, shape: Shape, inputs: list[str]) -> None:
        graph.current, shortcut_output = inputs
        graph.apply("Add", shortcut_output)


def _infer_output_shape(layers: Sequence[Layer], shape: Shape) -> Shape:
    for layer in layers:
        shape = layer.output_shape(shape)
    return shape
