"""The constant matrices of Winograd convolution, and the choice of its tile size.

`conv_winograd.py` explains the algorithm and uses the same terms.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from nntrain.nn.kernels.costs import ConvWorkload, estimate_copy_cost, estimate_matmul_cost
from nntrain.nn.window import Window
from nntrain.utils.arrays import Array

# The finite evaluation points; infinity is always used as well. More points would cost float32 too
# many digits. The first must be 1: a value at that point reaches every output of its tile with a
# factor of 1, so the bias is added there.
FINITE_POINTS = (1, -1, 0, 2, -2, 0.5, -0.5)
MAX_POINT_COUNT = len(FINITE_POINTS) + 1


class TileSize(NamedTuple):
    """The outputs per tile. A height of 1 means that only the width is transformed."""

    height: int
    width: int


class ImageTransform(NamedTuple):
    """The separable linear map from an image (the input or the output) to its tiles' points.

    Attributes:
        vertical_matrices: `[tile rows, points, image rows]`; None if the height is not transformed.
        horizontal_matrix: `[points, columns of a tile]`.
        horizontal_window: The tiles as a window over the image's columns.
        tile_height: Number of output rows per tile.
    """

    vertical_matrices: Array | None
    horizontal_matrix: Array
    horizontal_window: Window
    tile_height: int


class WinogradTransforms(NamedTuple):
    """All transforms of one convolution.

    Attributes:
        input: Maps the input to the points.
        kernel: `[points, taps]`, which maps one filter's taps on one channel to the points.
        output: Its transpose maps the points to the output.
    """

    input: ImageTransform
    kernel: Array
    output: ImageTransform


class _AxisTransforms(NamedTuple):
    """The `[points, ...]` matrices of the one-dimensional algorithm, and the tiles as windows."""

    input_matrix: Array
    kernel_matrix: Array
    output_matrix: Array
    input_window: Window
    output_window: Window


@functools.cache
def create_transforms(
    vertical: Window, horizontal: Window, tile: TileSize, dtype: np.dtype
) -> WinogradTransforms:
    """Compute the transforms of a convolution with these windows."""
    columns = _create_axis_transforms(horizontal, tile.width)
    kernel_matrix = columns.kernel_matrix
    input_rows = None
    output_rows = None
    if tile.height > 1:
        rows = _create_axis_transforms(vertical, tile.height)
        input_rows = expand_to_axis(rows.input_matrix.astype(dtype), rows.input_window)
        output_rows = expand_to_axis(rows.output_matrix.astype(dtype), rows.output_window)
        # The points are ordered (horizontal, vertical), and the taps (row, column).
        outer_product = np.einsum("pj,qi->pqij", columns.kernel_matrix, rows.kernel_matrix)
        kernel_matrix = outer_product.reshape(len(kernel_matrix) * len(rows.kernel_matrix), -1)
    input_columns = np.ascontiguousarray(columns.input_matrix, dtype)
    output_columns = np.ascontiguousarray(columns.output_matrix, dtype)
    return WinogradTransforms(
        input=ImageTransform(input_rows, input_columns, columns.input_window, tile.height),
        kernel=kernel_matrix.astype(dtype),
        output=ImageTransform(output_rows, output_columns, columns.output_window, tile.height),
    )


def expand_to_axis(matrix: Array, tiles: Window) -> Array:
    """Return `[tiles, points, axis length]`: one tile's matrix, placed at each tile's position."""
    expanded = np.zeros((tiles.output_size, len(matrix), tiles.padded_size), matrix.dtype)
    for tile_index, tile_matrix in enumerate(expanded):
        start = tile_index * tiles.stride
        tile_matrix[:, start : start + tiles.kernel_size] = matrix
    return expanded[..., tiles.padding_before : tiles.padding_before + tiles.input_size]


def _create_axis_transforms(window: Window, tile_size: int) -> _AxisTransforms:
    point_count = tile_size + window.kernel_size - 1
    # The last tile may extend beyond the output.
    overhang = -window.output_size % tile_size
    return _AxisTransforms(
        input_matrix=np.linalg.inv(_create_vandermonde(point_count, point_count)).T,
        kernel_matrix=_create_vandermonde(point_count, window.kernel_size),
        output_matrix=_create_vandermonde(point_count, tile_size),
        input_window=Window(
            input_size=window.input_size,
            kernel_size=point_count,
            stride=tile_size,
            padding_before=window.padding_before,
            padding_after=window.padding_after + overhang,
        ),
        output_window=Window(window.output_size, tile_size, tile_size, padding_after=overhang),
    )


def _create_vandermonde(point_count: int, coefficient_count: int) -> Array:
    """Return the matrix that evaluates a polynomial; at infinity, that is its last coefficient."""
    finite_rows = np.vander(FINITE_POINTS[: point_count - 1], coefficient_count, increasing=True)
    return np.vstack([finite_rows, np.eye(coefficient_count)[-1]])


@functools.cache
def choose_tile_size(
    vertical: Window, horizontal: Window, workload: ConvWorkload
) -> tuple[float, TileSize | None]:
    """Return the lowest cost of a step and its tile size; infinity and None if no tile applies."""
    heights = _list_tile_sizes(vertical)
    # If the kernel's rows do not overlap between outputs, they can be treated as extra channels.
    if vertical.input_size == vertical.padded_size == vertical.output_size * vertical.kernel_size:
        heights.append(1)
    tiles = [
        TileSize(height, width) for height in heights for width in _list_tile_sizes(horizontal)
    ]
    if not tiles:
        return math.inf, None
    return min((_estimate_cost(vertical, horizontal, workload, tile), tile) for tile in tiles)


def _list_tile_sizes(window: Window) -> list[int]:
    if window.stride != 1:
        return []
    return list(range(2, MAX_POINT_COUNT - window.kernel_size + 2))


def _estimate_cost(
    vertical: Window, horizontal: Window, workload: ConvWorkload, tile: TileSize
) -> float:
    batch_size = workload.batch_size
    input_height = tile.height + vertical.kernel_size - 1
    horizontal_points = tile.width + horizontal.kernel_size - 1
    tile_row_count = math.ceil(vertical.output_size / tile.height)
    tile_count = tile_row_count * math.ceil(horizontal.output_size / tile.width) * batch_size
    is_two_dimensional = tile.height > 1
    vertical_points = input_height if is_two_dimensional else 1
    depth = workload.channel_count if is_two_dimensional else input_height * workload.channel_count
    tap_count = horizontal.kernel_size * (vertical.kernel_size if is_two_dimensional else 1)
    point_count = vertical_points * horizontal_points

    def estimate_image_transform(channel_count: int, size: TileSize, image_width: int) -> float:
        vertical_cost = 0.0
        if is_two_dimensional:
            column_count = channel_count * tile_row_count * image_width * batch_size
            vertical_cost = estimate_matmul_cost(vertical_points, size.height, column_count)
        column_count = channel_count * vertical_points * tile_count
        unfold_cost = estimate_copy_cost(column_count * size.width, batch_size)
        return (
            vertical_cost
            + unfold_cost
            + estimate_matmul_cost(horizontal_points, size.width, column_count)
        )

    # A transform runs a second time, transposed, if the gradient passes through it.
    weight_passes = 2 if workload.needs_weight_gradient else 1
    input_passes = 2 if workload.needs_input_gradient else 1
    input_tile = TileSize(input_height, horizontal_points)
    cost = (
        estimate_matmul_cost(point_count, tap_count, workload.filter_count * depth) * weight_passes
    )
    cost += estimate_image_transform(depth, input_tile, horizontal.input_size) * input_passes
    cost += (
        estimate_image_transform(workload.filter_count, tile, horizontal.output_size)
        * weight_passes
    )
    product_cost = estimate_matmul_cost(workload.filter_count, depth, tile_count)
    return cost + point_count * product_cost * workload.product_count
