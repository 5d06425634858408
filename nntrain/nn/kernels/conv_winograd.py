"""Winograd convolution, which needs fewer multiplications at a stride of 1 (Lavin and Gray, 2016).

Along one axis, a tile of `m` outputs of a kernel with `r` taps depends on `n = m + r - 1` inputs.
Computed directly, that takes `m * r` multiplications. Convolution is the transpose of polynomial
multiplication, and polynomials can be multiplied by evaluating them at `n` points, multiplying
the values, and interpolating. That takes only `n` multiplications:

    outputs = A.T @ ((G @ taps) * (B @ inputs))

`G` and `A` are Vandermonde matrices, and `B` is the transposed inverse of one. In two dimensions,
the transforms are applied to the rows and then to the columns. A 4×4 tile of a 3×3 kernel then
takes 36 multiplications instead of 144.

With channels, the multiplication at each point becomes one matrix product over all tiles,
`[filters, channels] @ [channels, tiles]`, so the cost of the transforms is shared among filters
and channels. For each strip of tile rows, the forward pass is:

1. Transform the input vertically, then horizontally, to the points.
2. Multiply by the transformed kernel at each point, and add the bias at the point 1.
3. Apply the transposed output transform horizontally, then vertically.

Every step is linear, so the backward pass is the transposed steps in reverse order.

The buffers have these layouts:

    points: [horizontal points, vertical points, channels, tile rows * tile columns * batch]
    rows:   [vertical points, channels, tile rows, width, batch], transformed only vertically
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from nntrain.nn.kernels.copying import fold_columns, unfold_columns
from nntrain.nn.kernels.costs import LONG_RUN_LENGTH
from nntrain.nn.kernels.matmul import (
    as_matrix,
    create_banded_matmul,
    create_matmul,
    create_transposed_matmul,
)
from nntrain.nn.kernels.winograd_transforms import (
    ImageTransform,
    TileSize,
    create_transforms,
    expand_to_axis,
)
from nntrain.nn.layer import LayerContext, Operation
from nntrain.nn.window import Window
from nntrain.utils.arrays import Array

# BLAS repacks the kernel for every product, which takes this many tile columns to repay. A small
# kernel needs only twice its shorter side.
MIN_TILES_PER_PRODUCT = 256


def bind_convolution(
    context: LayerContext, vertical: Window, horizontal: Window, tile: TileSize
) -> None:
    """Record a convolution of `context.x` with the tensors `weight` and `bias`."""
    convolution = _WinogradConvolution(context, vertical, horizontal, tile)
    # These backward operations are recorded first, so they run after those of all strips.
    context.record(backward=convolution.create_final_backward())
    for output_rows, strip in context.iterate_strips(convolution.choose_strip_row_multiple()):
        context.record(*convolution.create_strip_operations(output_rows, strip))


class _WinogradConvolution:
    """The buffers that all strips of one convolution share."""

    def __init__(
        self, context: LayerContext, vertical: Window, horizontal: Window, tile: TileSize
    ) -> None:
        self._context = context
        self._tile = tile
        x = context.x
        self._transforms = create_transforms(vertical, horizontal, tile, x.dtype)
        self._tile_row_count = math.ceil(vertical.output_size / tile.height)
        self._tiles_per_row = self._transforms.input.horizontal_window.output_size * x.shape[3]

        weight = context.tensors["weight"]
        point_count, tap_count = self._transforms.kernel.shape
        horizontal_points = len(self._transforms.input.horizontal_matrix)
        # If the height is not transformed, the kernel's rows are part of the depth.
        depth = weight[0].size // tap_count
        kernel_shape = (horizontal_points, point_count // horizontal_points, len(weight), depth)
        taps = weight.reshape(-1, tap_count)

        def create_kernel_update(out: Array, entries: slice) -> Operation:
            return create_matmul(
                self._transforms.kernel, taps[entries].T, as_matrix(out, 2)[:, entries]
            )

        self._kernel = context.derive_buffer(kernel_shape, len(taps), create_kernel_update)
        self._kernel_gradient = context.get_scratch_buffer("kernel gradient", kernel_shape)
        # Each strip writes its term to the row of its first tile row.
        self._bias_gradient_terms = context.allocate_buffer((self._tile_row_count, len(weight)))
        # Input tiles overlap vertically, so this is transformed back only after all strips.
        self._input_rows_gradient = None
        if context.needs_input_gradient:
            self._input_rows_gradient = self._get_input_rows(
                slice(0, self._tile_row_count), "input rows gradient"
            )

    def choose_strip_row_multiple(self) -> int:
        """Return the number of output rows that gives each product enough tiles."""
        min_tile_count = min(MIN_TILES_PER_PRODUCT, 2 * min(self._kernel.shape[2:]))
        tile_row_count = min(self._tile_row_count, math.ceil(min_tile_count / self._tiles_per_row))
        return self._tile.height * tile_row_count

    def create_final_backward(self) -> list[Operation]:
        """Return the operations that complete the gradients from what the strips accumulated."""
        context = self._context
        operations: list[Operation] = []
        if context.gradients:
            kernel_transform = self._transforms.kernel
            tap_gradients = context.gradients["weight"].reshape(-1, kernel_transform.shape[1])
            point_gradients = as_matrix(self._kernel_gradient, 2).T
            operations += [
                partial(np.matmul, point_gradients, kernel_transform, tap_gradients),
                partial(np.add.reduce, self._bias_gradient_terms, out=context.gradients["bias"]),
            ]
        if self._input_rows_gradient is not None:
            all_tile_rows = slice(0, self._tile_row_count)
            operations += _transform_rows_to_image(
                self._transforms.input, all_tile_rows, self._input_rows_gradient, context.x
            )
        return operations

    def create_strip_operations(
        self, output_rows: slice, y: Array
    ) -> tuple[list[Operation], list[Operation]]:
        """Return the forward and the backward operations for one strip `y` of the output."""
        context = self._context
        tile_height = self._tile.height
        tile_rows = slice(
            output_rows.start // tile_height, math.ceil(output_rows.stop / tile_height)
        )
        tile_row_count = tile_rows.stop - tile_rows.start
        tile_count = tile_row_count * self._tiles_per_row
        input_transform = self._transforms.input
        output_transform = self._transforms.output
        if output_transform.vertical_matrices is not None:
            strip_matrices = output_transform.vertical_matrices[..., output_rows]
            output_transform = output_transform._replace(vertical_matrices=strip_matrices)

        *point_shape, filter_count, depth = self._kernel.shape
        input_shape = (*point_shape, depth, tile_count)
        if context.gradients:  # The weight gradient needs the transformed input again.
            input_points = context.allocate_buffer(input_shape)
        else:
            input_points = context.get_scratch_buffer("input points", input_shape)
        output_points = context.get_scratch_buffer(
            "output points", (*point_shape, filter_count, tile_count)
        )
        x_rows = self._get_input_rows(tile_rows, "rows")
        y_rows = _get_rows_buffer(
            context, output_transform, y, slice(0, tile_row_count), tile_row_count, "rows"
        )
        at_point_one = output_points[0, 0]

        forward: list[Operation] = [
            *_transform_image_to_points(
                context, input_transform, tile_rows, context.x, x_rows, input_points
            ),
            create_matmul(self._kernel, input_points, output_points),
            partial(np.add, at_point_one, context.tensors["bias"][:, None], at_point_one),
            *_transform_points_to_rows(context, output_transform, output_points, y_rows),
            *_transform_rows_to_image(output_transform, tile_rows, y_rows, y),
        ]
        backward: list[Operation] = []
        if context.training:
            backward += _transform_image_to_points(
                context, output_transform, tile_rows, y, y_rows, output_points
            )
        if context.gradients:
            bias_term = self._bias_gradient_terms[tile_rows.start]
            backward.append(
                partial(np.matmul, at_point_one, np.ones(tile_count, y.dtype), bias_term)
            )
            # The last strip runs first in the backward pass, and initializes the gradient.
            is_last_strip = tile_rows.stop >= self._tile_row_count
            backward += create_transposed_matmul(
                context,
                output_points,
                input_points,
                self._kernel_gradient,
                accumulate=not is_last_strip,
            )
        if self._input_rows_gradient is not None:
            backward.append(create_matmul(self._kernel.mT, output_points, input_points))
            strip_gradient = self._input_rows_gradient[:, :, tile_rows]
            backward += _transform_points_to_rows(
                context, input_transform, input_points, strip_gradient
            )
        return forward, backward

    def _get_input_rows(self, tile_rows: slice, scratch_name: str) -> Array:
        context = self._context
        return _get_rows_buffer(
            context,
            self._transforms.input,
            context.x,
            tile_rows,
            self._tile_row_count,
            scratch_name,
        )


def _get_rows_buffer(
    context: LayerContext,
    transform: ImageTransform,
    image: Array,
    tile_rows: slice,
    total_tile_rows: int,
    scratch_name: str,
) -> Array:
    """Return a buffer in the `rows` layout; a view of `image` if the height is not transformed."""
    if transform.vertical_matrices is None:
        return image.reshape(total_tile_rows, -1, *image.shape[1:])[tile_rows].swapaxes(0, 2)
    point_count = transform.vertical_matrices.shape[1]
    shape = (tile_rows.stop - tile_rows.start, point_count, *image.shape[1:])
    return np.moveaxis(context.get_scratch_buffer(scratch_name, shape), 0, 2)


def _transform_image_to_points(
    context: LayerContext,
    transform: ImageTransform,
    tile_rows: slice,
    image: Array,
    rows: Array,
    points: Array,
) -> list[Operation]:
    """Apply a transform to some tile rows of `image`, by way of the buffer `rows`."""
    operations = []
    if transform.vertical_matrices is not None:
        operations += create_banded_matmul(
            np.vstack(list(transform.vertical_matrices[tile_rows])),
            as_matrix(image),
            _view_rows_as_matrix(rows),
            rows_per_block=transform.vertical_matrices.shape[1],
        )
    if rows.shape[4] >= LONG_RUN_LENGTH:
        tiles = _iterate_tile_columns(transform, rows, points)
        return operations + [
            create_matmul(matrix, columns, values) for matrix, columns, values in tiles
        ]
    taps = _get_taps_buffer(context, transform, rows)
    operations += unfold_columns(transform.horizontal_window, rows, taps)
    operations.append(
        create_matmul(transform.horizontal_matrix, as_matrix(taps), as_matrix(points))
    )
    return operations


def _transform_points_to_rows(
    context: LayerContext, transform: ImageTransform, points: Array, rows: Array
) -> list[Operation]:
    """Apply the transpose of a transform's horizontal part."""
    window = transform.horizontal_window
    tiles_overlap = window.kernel_size != window.stride
    if rows.shape[4] >= LONG_RUN_LENGTH and not tiles_overlap:
        tiles = _iterate_tile_columns(transform, rows, points)
        return [
            create_matmul(matrix.T.copy(), values, columns) for matrix, columns, values in tiles
        ]
    taps = _get_taps_buffer(context, transform, rows)
    product = create_matmul(
        transform.horizontal_matrix.T.copy(), as_matrix(points), as_matrix(taps)
    )
    return [product, *fold_columns(window, taps, rows)]


def _transform_rows_to_image(
    transform: ImageTransform, tile_rows: slice, rows: Array, image: Array
) -> list[Operation]:
    """Apply the transpose of a transform's vertical part."""
    if transform.vertical_matrices is None:
        return []  # `rows` is a view of `image`.
    matrix = np.vstack(list(transform.vertical_matrices[tile_rows])).T
    return create_banded_matmul(
        matrix, _view_rows_as_matrix(rows), as_matrix(image), rows_per_block=transform.tile_height
    )


def _view_rows_as_matrix(rows: Array) -> Array:
    """View a `rows` buffer as `[tile rows * vertical points, channels * width * batch]`."""
    return as_matrix(np.moveaxis(rows, 2, 0), 2)


def _get_taps_buffer(context: LayerContext, transform: ImageTransform, rows: Array) -> Array:
    """Return a scratch buffer for `rows` with its columns unfolded into tiles."""
    window = transform.horizontal_window
    shape = (window.kernel_size, *rows.shape[:3], window.output_size, rows.shape[4])
    return context.get_scratch_buffer("taps", shape)


def _iterate_tile_columns(
    transform: ImageTransform, rows: Array, points: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield each tile column's matrix, its view of `rows`, and its view of `points`.

    With a long batch axis, one product per tile column is faster than unfolding the columns.
    """
    window = transform.horizontal_window
    split_points = points.reshape(len(points), *rows.shape[:3], -1, rows.shape[4])
    points_by_tile = np.moveaxis(split_points, 0, -2)
    for tile_index, matrix in enumerate(expand_to_axis(transform.horizontal_matrix, window)):
        start = tile_index * window.stride - window.padding_before
        columns = slice(max(0, start), max(0, start + window.kernel_size))
        yield (
            matrix[:, columns].copy(),
            rows[..., columns, :],
            points_by_tile[..., tile_index, :, :],
        )
