"""The parameters that map preprocessed values to the range of a network's input."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from nntrain.nn.onnx_graph import DOUBLE, FLOAT, OnnxGraph
from nntrain.utils.arrays import Array

# The values of `data.scale`.
Scale = Literal["none", "unit", "standard", "robust", "imagenet", "local"]

# Per RGB channel, for values from 0 to 1.
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Normalization:
    """The mapping `(x - offset) * gain`, preceded by the compression of heavy-tailed features.

    Attributes:
        method: How the parameters were fitted. With "local", an image preprocessor also applies
            local contrast normalization to the result.
        offset: One value for all features or channels, or one value for each.
        gain: One value for all features or channels, or one value for each.
        centers: Empty, or one value per feature; see `widths`.
        widths: Empty, or one value per feature. Where it is not 0, the feature is first replaced
            with `asinh((x - center) / width)`.
    """

    method: Scale = "none"
    offset: tuple[float, ...] = (0.0,)
    gain: tuple[float, ...] = (1.0,)
    centers: tuple[float, ...] = ()
    widths: tuple[float, ...] = ()

    @cached_property
    def _compressed_features(self) -> list[int]:
        return [index for index, width in enumerate(self.widths) if width]

    def compress_tails(self, x: Array) -> Array:
        """Apply the asinh step to `[samples, features]`. Without one, return `x` itself."""
        features = self._compressed_features
        if not features:
            return x
        centers = np.array(self.centers)[features]
        widths = np.array(self.widths)[features]
        compressed = x.astype(float)
        compressed[:, features] = np.arcsinh((compressed[:, features] - centers) / widths)
        return compressed

    def add_onnx_nodes(self, graph: OnnxGraph) -> None:
        """Apply the mapping to the graph's current value, whose last axis is the feature."""
        # Subtractions are in float64, because features may differ only in digits that float32
        # would lose in the offset.
        if self.widths:
            raw_values = graph.current
            divisors = [width or 1 for width in self.widths]
            graph.apply("Cast", to=DOUBLE)
            graph.apply("Sub", graph.add_constant(self.centers, np.float64))
            graph.apply("Div", graph.add_constant(divisors, np.float64))
            graph.apply("Cast", to=FLOAT)
            compressed_values = graph.apply("Asinh")
            graph.current = graph.add_constant([bool(width) for width in self.widths], bool)
            graph.apply("Where", compressed_values, raw_values)
        if any(self.offset):
            graph.apply("Cast", to=DOUBLE)
            graph.apply("Sub", graph.add_constant(self.offset, np.float64))
            graph.apply("Cast", to=FLOAT)
        graph.apply("Mul", graph.add_constant(self.gain))
