"""The convolution layer: its options, and the choice between its two algorithms."""

from typing import Annotated, Any, ClassVar, Literal

from typing_extensions import override

from nntrain.nn.kernels import conv_direct, conv_winograd
from nntrain.nn.kernels.costs import ConvWorkload
from nntrain.nn.kernels.winograd_transforms import choose_tile_size
from nntrain.nn.layer import Layer, LayerContext, TensorSpec, require_image_shape
from nntrain.nn.onnx_graph import OnnxGraph
from nntrain.nn.window import Size2d, Window, create_size_parser, to_onnx_attributes, to_pair
from nntrain.utils.arrays import Shape
from nntrain.utils.settings import PositiveInt


class Conv(Layer):
    """A two-dimensional cross-correlation with a bias, like PyTorch's `Conv2d`.

    Attributes:
        filters: Number of output channels.
        kernel: The kernel size.
        stride: The stride.
        padding: Number of zeros on each side, or `same` to keep the input's size.
    """

    name = "conv"
    writes_strips = True
    example: ClassVar[Any] = {"filters": 3, "kernel": 3, "stride": 2, "padding": 1}

    filters: PositiveInt
    kernel: Annotated[Size2d, create_size_parser(1)]
    stride: Annotated[Size2d, create_size_parser(1)] = 1
    padding: Annotated[Size2d | Literal["same"], create_size_parser(0, "same")] = 0

    def get_windows(self, shape: Shape) -> tuple[Window, Window]:
        """Return the vertical and the horizontal window for an input shape."""
        height, _, width = require_image_shape(shape)
        return self._create_window(0, height), self._create_window(1, width)

    def _create_window(self, axis: int, input_size: int) -> Window:
        kernel_size = to_pair(self.kernel)[axis]
        stride = to_pair(self.stride)[axis]
        if self.padding == "same":
            return Window(input_size, kernel_size, stride, (kernel_size - 1) // 2, kernel_size // 2)
        padding = to_pair(self.padding)[axis]
        return Window(input_size, kernel_size, stride, padding, padding)

    @override
    def output_shape(self, shape: Shape) -> Shape:
        vertical, horizontal = self.get_windows(shape)
        if self.padding == "same" and to_pair(self.stride) != (1, 1):
            raise ValueError("padding: same needs a stride of 1; give the padding as a number")
        if vertical.output_size < 1 or horizontal.output_size < 1:
            raise ValueError(
                f"a {vertical.kernel_size}×{horizontal.kernel_size} kernel does not fit its "
                f"{vertical.input_size}×{horizontal.input_size} input; "
                "use a smaller kernel, or padding: same"
            )
        return vertical.output_size, self.filters, horizontal.output_size

    @override
    def get_horizontal_window(self, shape: Shape) -> Window:
        return self.get_windows(shape)[1]

    @override
    def tensors(self, shape: Shape) -> dict[str, TensorSpec]:
        return {
            "weight": TensorSpec((self.filters, shape[1], *to_pair(self.kernel)), "weight"),
            "bias": TensorSpec((self.filters,), "bias"),
        }

    @override
    def bind(self, context: LayerContext) -> None:
        vertical, horizontal = self.get_windows(context.x.shape[:-1])
        horizontal = context.add_halo(horizontal)
        workload = ConvWorkload(
            channel_count=context.x.shape[1],
            filter_count=self.filters,
            batch_size=context.planned_batch_size,
            needs_weight_gradient=bool(context.gradients),
            needs_input_gradient=context.needs_input_gradient,
        )
        winograd_cost, tile = choose_tile_size(vertical, horizontal, workload)
        if tile and winograd_cost < conv_direct.estimate_cost(vertical, horizontal, workload):
            conv_winograd.bind_convolution(context, vertical, horizontal, tile)
        else:
            conv_direct.bind_convolution(context, vertical, horizontal)

    @override
    def export(self, graph: OnnxGraph, shape: Shape, inputs: list[str]) -> None:
        graph.apply("Conv", *inputs, **to_onnx_attributes(*self.get_windows(shape)))


def create_padded_conv_entry(filters: int, kernel: int = 3, stride: int = 1) -> dict[str, Any]:
    """Return the config entry of a convolution that changes the image size only by its stride."""
    return {
        "conv": {"filters": filters, "kernel": kernel, "stride": stride, "padding": kernel // 2}
    }
