"""The dropout layer."""

import math

import numpy as np
from typing_extensions import override

from nntrain.nn.layer import Layer, LayerContext
from nntrain.nn.onnx_graph import OnnxGraph
from nntrain.nn.window import Window
from nntrain.utils.arrays import Shape
from nntrain.utils.settings import Fraction

# Each raw 64-bit random number decides four values, with 16 bits each.
DECISIONS_PER_DRAW = 4
DECISION_RANGE = 2**16


class Dropout(Layer):
    """In training, zeroes a random fraction `rate` of the values and scales up the rest."""

    name = "dropout"
    in_place = True
    example = 0.3

    rate: Fraction

    @override
    def get_horizontal_window(self, shape: Shape) -> Window:
        return Window(input_size=shape[2])

    @override
    def bind(self, context: LayerContext) -> None:
        if not context.training or context.frozen:
            return
        x = context.x
        mask = context.allocate_buffer(x.shape)
        threshold = round(self.rate * DECISION_RANGE)
        scale = x.dtype.type(1 / (1 - self.rate))
        draw_count = math.ceil(x.size / DECISIONS_PER_DRAW)

        def sample_mask() -> None:
            noise = context.create_rng().bit_generator.random_raw(draw_count).view(np.uint16)
            np.multiply(noise[: x.size].reshape(x.shape) >= threshold, scale, out=mask)

        def apply_mask() -> None:
            np.multiply(x, mask, out=x)

        context.record(forward=[sample_mask, apply_mask], backward=[apply_mask])

    @override
    def export(self, graph: OnnxGraph, shape: Shape, inputs: list[str]) -> None:
        """Add no nodes, because dropout is the identity at inference."""
