"""Pooling layers. Pooling is separable, so each runs first vertically and then horizontally."""

import math
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
from typing_extensions import override

from nntrain.nn.kernels.copying import create_clear, create_copy
from nntrain.nn.kernels.costs import LONG_RUN_LENGTH
from nntrain.nn.kernels.matmul import as_matrix, create_matmul
from nntrain.nn.layer import Layer, LayerContext, Operation, require_image_shape
from nntrain.nn.onnx_graph import OnnxGraph
from nntrain.nn.window import Size2d, Window, create_size_parser, to_onnx_attributes, to_pair
from nntrain.utils.arrays import Array, Shape

_HEIGHT_AXIS = 0
_WIDTH_AXIS = 2


class Pool(Layer):
    """The base class of pooling over a sliding window. Leftover rows and columns are dropped.

    Attributes:
        padding_value: The value that padding counts as.
        reduction: The function that combines two values.
        size: The window size.
        stride: The stride; by default `size`.
        padding: The padding on each side.
    """

    example: ClassVar[Any] = {"size": [2, 3], "stride": 2, "padding": [0, 1]}
    padding_value: ClassVar[float]
    reduction: ClassVar[np.ufunc]

    size: Annotated[Size2d, create_size_parser(1)]
    stride: Annotated[Size2d, create_size_parser(1)] | None = None
    padding: Annotated[Size2d, create_size_parser(0)] = 0

    def bind_reduction(self, context: LayerContext, taps: Array, out: Array) -> None:
        """Record the reduction of two or more `taps`, along their first axis, into `out`."""
        raise NotImplementedError

    def get_windows(self, shape: Shape) -> tuple[Window, Window]:
        """Return the vertical and the horizontal window for an input shape."""
        height, _, width = require_image_shape(shape)
        size_y, size_x = to_pair(self.size)
        stride_y, stride_x = to_pair(self.stride or self.size)
        padding_y, padding_x = to_pair(self.padding)
        return (
            Window(height, size_y, stride_y, padding_y, padding_y),
            Window(width, size_x, stride_x, padding_x, padding_x),
        )

    @override
    def output_shape(self, shape: Shape) -> Shape:
        vertical, horizontal = self.get_windows(shape)
        if any(2 * window.max_padding > window.kernel_size for window in (vertical, horizontal)):
            raise ValueError("the padding may be at most half of the size; reduce it")
        if vertical.output_size < 1 or horizontal.output_size < 1:
            raise ValueError(
                f"a window of {vertical.kernel_size}×{horizontal.kernel_size} does not fit its "
                f"{vertical.input_size}×{horizontal.input_size} input; "
                "remove this pool, or pad the convolutions before it"
            )
        return vertical.output_size, shape[1], horizontal.output_size

    @override
    def get_horizontal_window(self, shape: Shape) -> Window:
        return self.get_windows(shape)[1]

    @override
    def get_row_stride(self) -> int | None:
        size = to_pair(self.size)[0]
        stride = to_pair(self.stride or self.size)[0]
        return size if size == stride and not to_pair(self.padding)[0] else None

    @override
    def bind(self, context: LayerContext) -> None:
        x = context.x
        y = context.y
        vertical, horizontal = self.get_windows(x.shape[:-1])
        if horizontal == Window(horizontal.input_size):  # The width is left as it is.
            self._bind_axis(context, _HEIGHT_AXIS, vertical, x, y)
            return
        pooled_rows = context.get_scratch_buffer("pooled rows", (len(y), *x.shape[1:]))
        self._bind_axis(context, _HEIGHT_AXIS, vertical, x, pooled_rows)
        self._bind_axis(context, _WIDTH_AXIS, horizontal, pooled_rows, y)

    def _bind_axis(
        self, context: LayerContext, axis: int, window: Window, x: Array, out: Array
    ) -> None:
        """Record the pooling of `x` along one axis into `out`."""
        if axis == _HEIGHT_AXIS and window.kernel_size > window.stride and not context.training:
            # With no backward pass to prepare, overlapping rows can be reduced where they are.
            for index, row in enumerate(out):
                start = index * window.stride - window.padding_before
                input_rows = x[max(0, start) : start + window.kernel_size]
                context.record([partial(self.reduction.reduce, input_rows, out=row)])
            return
        if window.kernel_size == 1:
            taps = out[None]
        else:
            taps = context.get_scratch_buffer("pool taps", (window.kernel_size, *out.shape))
        if window.kernel_size == window.stride and not window.padding_before:
            taps = _gather_disjoint_taps(context, axis, window, x, taps)
        else:
            _gather_taps(context, axis, window, x, taps, self.padding_value)
        if window.kernel_size > 1:
            self.bind_reduction(context, taps, out)


def _slice_axis(array: Array, axis: int, indices: slice) -> Array:
    return array[(slice(None),) * axis + (indices,)]


def _gather_disjoint_taps(
    context: LayerContext, axis: int, window: Window, x: Array, buffer: Array
) -> Array:
    """Return the taps of windows that tile `x`: a view of it if that is fast, or else `buffer`."""
    used_size = window.output_size * window.kernel_size
    split_shape = (*x.shape[:axis], window.output_size, window.kernel_size, *x.shape[axis + 1 :])
    strided_taps = np.moveaxis(
        _slice_axis(x, axis, slice(used_size)).reshape(split_shape), axis + 1, 0
    )
    backward = []
    if used_size < window.input_size:
        backward.append(create_clear(_slice_axis(x, axis, slice(used_size, None))))
    has_long_runs = axis == _HEIGHT_AXIS or x.shape[3] >= LONG_RUN_LENGTH
    if window.kernel_size > 1 and has_long_runs:
        context.record(backward=backward)
        return strided_taps
    context.record(
        [create_copy(strided_taps, buffer)], [create_copy(buffer, strided_taps), *backward]
    )
    return buffer


def _gather_taps(
    context: LayerContext, axis: int, window: Window, x: Array, taps: Array, padding_value: float
) -> None:
    """Record the copying of any windows' inputs into `taps`, and the sum of their gradients."""
    forward: list[Operation] = [partial(taps.fill, padding_value)] if window.padding_before else []
    backward = [create_clear(x)]
    for tap_index, tap in enumerate(taps):
        output_indices, input_indices = window.get_tap_slices(tap_index)
        tap_values = _slice_axis(tap, axis, output_indices)
        inputs = _slice_axis(x, axis, input_indices)
        forward.append(partial(np.copyto, tap_values, inputs))
        backward.append(partial(np.add, inputs, tap_values, inputs))
    context.record(forward, backward)


class AvgPool(Pool):
    """Average pooling. Padding counts as zeros, as in PyTorch."""

    name = "avg_pool"
    padding_value = 0
    reduction = np.add

    @override
    def bind_reduction(self, context: LayerContext, taps: Array, out: Array) -> None:
        forward = [partial(np.add, taps[0], taps[1], out)]
        forward += [partial(np.add, out, tap, out) for tap in taps[2:]]
        context.record(forward, [partial(np.copyto, taps, out)])

    @override
    def bind(self, context: LayerContext) -> None:
        super().bind(context)
        y = context.y
        divide_by_area = partial(np.multiply, y, y.dtype.type(1 / math.prod(to_pair(self.size))), y)
        context.record([divide_by_area], [divide_by_area])

    @override
    def export(self, graph: OnnxGraph, shape: Shape, inputs: list[str]) -> None:
        attributes = to_onnx_attributes(*self.get_windows(shape))
        graph.apply("AveragePool", count_include_pad=1, **attributes)


class MaxPool(Pool):
    """Max pooling."""

    name = "max_pool"
    padding_value = -math.inf
    reduction = np.maximum

    @override
    def bind_reduction(self, context: LayerContext, taps: Array, out: Array) -> None:
        running_maximum = taps[0]
        for tap in taps[1:]:
            update_maximum = partial(np.maximum, running_maximum, tap, out=out)
            if context.training:
                # A tie goes to the earlier tap, so that exactly one input gets the gradient.
                is_greater = context.allocate_buffer(out.shape, bool)
                context.record(
                    forward=[partial(np.greater, tap, running_maximum, is_greater), update_maximum],
                    backward=[
                        partial(np.multiply, out, is_greater, tap),
                        partial(np.subtract, out, tap, running_maximum),
                    ],
                )
            else:
                context.record([update_maximum])
            running_maximum = out

    @override
    def export(self, graph: OnnxGraph, shape: Shape, inputs: list[str]) -> None:
        graph.apply("MaxPool", **to_onnx_attributes(*self.get_windows(shape)))


class AdaptivePool(Layer):
    """Averages an image of any size to `size`, like PyTorch's `AdaptiveAvgPool2d`."""

    name = "adaptive_pool"
    example: ClassVar[Any] = [2, 3]

    size: Annotated[Size2d, create_size_parser(1)]

    @override
    def output_shape(self, shape: Shape) -> Shape:
        _, channel_count, _ = require_image_shape(shape)
        height, width = to_pair(self.size)
        return height, channel_count, width

    @override
    def bind(self, context: LayerContext) -> None:
        x = context.x
        y = context.y
        vertical, horizontal = (matrix.astype(x.dtype) for matrix in self._create_matrices(x.shape))
        rows = context.get_scratch_buffer("pooled rows", (len(y), *x.shape[1:]))
        context.record(
            forward=[
                create_matmul(vertical, as_matrix(x), as_matrix(rows)),
                create_matmul(horizontal, rows, y),
            ],
            backward=[
                create_matmul(horizontal.T.copy(), y, rows),
                create_matmul(vertical.T.copy(), as_matrix(rows), as_matrix(x)),
            ],
        )

    @override
    def export(self, graph: OnnxGraph, shape: Shape, inputs: list[str]) -> None:
        for matrix in self._create_matrices(shape):
            graph.apply("Transpose", perm=[0, 1, 3, 2])
            graph.apply("MatMul", graph.add_constant(matrix.T))

    def _create_matrices(self, shape: Shape) -> tuple[Array, Array]:
        height, width = to_pair(self.size)
        return _create_averaging_matrix(shape[0], height), _create_averaging_matrix(shape[2], width)


def _create_averaging_matrix(input_size: int, output_size: int) -> Array:
    """Return `[outputs, inputs]`, where each output averages the inputs that it overlaps."""
    # On a common scale, an input has the length `output_size` and an output has `input_size`.
    output_edges = np.arange(output_size + 1)[:, None] * input_size
    input_starts = np.arange(input_size) * output_size
    overlaps = (input_starts + output_size > output_edges[:-1]) & (input_starts < output_edges[1:])
    return np.asarray(overlaps / overlaps.sum(axis=1, keepdims=True))
