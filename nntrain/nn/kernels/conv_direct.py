"""Direct convolution as matrix products, for any kernel size, stride and padding.

This is im2col along the width only. Each input row is unfolded to a `[depth, columns]` matrix,
where `depth` covers the kernel's columns and the channels, and `columns` covers the output columns
and the batch. The unfolded rows under one output row are adjacent in memory, so an overlapping
view of them is already the patch matrix, and the kernel's rows need no copies:

    output[row] = kernel_matrix @ unfolded[row * stride : row * stride + kernel_height]

Each unfolded row ends with a line of ones, through which the product also adds the bias.
"""

import math
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nntrain.nn.kernels.copying import create_clear, fold_columns, unfold_columns
from nntrain.nn.kernels.costs import ConvWorkload, estimate_copy_cost, estimate_matmul_cost
from nntrain.nn.kernels.matmul import as_matrix, create_matmul, create_transposed_matmul
from nntrain.nn.layer import LayerContext, Operation
from nntrain.nn.window import Window
from nntrain.utils.arrays import Array, split_into_blocks

# The input gradient is computed in blocks of this many unfolded values, which stay in the cache.
UNFOLDED_VALUES_PER_BLOCK = 2**17
# BLAS is slow on a result's last few columns, so the weight gradient gets up to this many extra
# ones, which are discarded. With fewer filters than the minimum, that gains nothing.
MAX_EXTRA_GRADIENT_COLUMNS = 3
MIN_FILTERS_FOR_EXTRA_COLUMNS = 4


def estimate_cost(vertical: Window, horizontal: Window, workload: ConvWorkload) -> float:
    """Return the cost of one step, in the units of `costs.py`."""
    column_count = horizontal.output_size * workload.batch_size
    depth = horizontal.kernel_size * workload.channel_count
    run_length = column_count if horizontal.stride == 1 else workload.batch_size
    unfold_cost = estimate_copy_cost(vertical.padded_size * depth * column_count, run_length)
    row_cost = estimate_matmul_cost(
        workload.filter_count, vertical.kernel_size * depth, column_count
    )
    # Folding the input's gradient both reads and writes, so it costs two unfoldings.
    unfold_count = 3 if workload.needs_input_gradient else 1
    return vertical.output_size * row_cost * workload.product_count + unfold_cost * unfold_count


def bind_convolution(context: LayerContext, vertical: Window, horizontal: Window) -> None:
    """Record a convolution of `context.x` with the tensors `weight` and `bias`."""
    weight = context.tensors["weight"]
    filter_count = len(weight)
    _, channel_count, _, batch_size = context.x.shape
    patch_size = vertical.kernel_size * (horizontal.kernel_size * channel_count + 1)
    padded_patch_size = patch_size + _count_extra_columns(patch_size, filter_count)
    taps, patches = _allocate_patches(context, vertical, horizontal, padded_patch_size)

    def create_kernel_update(matrix: Array, filters: slice) -> Operation:
        weight_view, bias_view = _view_kernel_matrix(matrix, weight.shape)
        bias = context.tensors["bias"]

        def copy_filters() -> None:
            weight_view[filters] = weight[filters]
            bias_view[filters] = bias[filters]

        return copy_filters

    kernel = context.derive_buffer((filter_count, patch_size), filter_count, create_kernel_update)
    kernel_gradient = context.get_scratch_buffer(
        "kernel gradient", (filter_count, padded_patch_size)
    )

    # These backward operations are recorded first, so they run after those of all strips.
    backward: list[Operation] = []
    if context.gradients:
        gradient_views = _view_kernel_matrix(kernel_gradient[:, :patch_size], weight.shape)
        for name, view in zip(("weight", "bias"), gradient_views, strict=True):
            backward.append(partial(np.copyto, context.gradients[name], view))
    full_output = None
    if context.needs_input_gradient:
        output_shape = (vertical.output_size, filter_count, horizontal.output_size, batch_size)
        full_output = context.allocate_buffer(output_shape)
        backward += _create_input_gradient(context, vertical, horizontal, full_output)
    context.record(unfold_columns(horizontal, context.x, taps, is_padding_zeroed=True), backward)

    for rows, strip in context.iterate_strips(1, full_output):
        output = strip.reshape(len(strip), filter_count, -1)
        backward = []
        if context.gradients:
            # The last strip runs first in the backward pass, and initializes the gradient.
            is_last_strip = rows.stop >= vertical.output_size
            backward = create_transposed_matmul(
                context, output, patches[rows], kernel_gradient, accumulate=not is_last_strip
            )
        context.record([create_matmul(kernel, patches[rows, :patch_size], output)], backward)


def _count_extra_columns(patch_size: int, filter_count: int) -> int:
    """Return the few columns that round `patch_size` up to a multiple of 8, or else of 4."""
    if filter_count < MIN_FILTERS_FOR_EXTRA_COLUMNS:
        return 0
    to_multiple_of_8 = -patch_size % 8
    return to_multiple_of_8 if to_multiple_of_8 <= MAX_EXTRA_GRADIENT_COLUMNS else -patch_size % 4


def _allocate_patches(
    context: LayerContext, vertical: Window, horizontal: Window, padded_patch_size: int
) -> tuple[Array, Array]:
    """Allocate the unfolded input, and return two views of it.

    Returns:
        The view to unfold into, `[kernel columns, input rows, channels, output columns, batch]`,
        and the patch matrices, `[output rows, padded_patch_size, output columns * batch]`.
    """
    _, channel_count, _, batch_size = context.x.shape
    depth = horizontal.kernel_size * channel_count + 1
    # The last patch's extra lines extend beyond the padded input.
    row_count = vertical.padded_size + math.ceil(MAX_EXTRA_GRADIENT_COLUMNS / depth)
    unfolded = context.allocate_buffer((row_count, depth, horizontal.output_size, batch_size))
    unfolded[:, -1] = 1
    input_rows = slice(vertical.padding_before, vertical.padding_before + vertical.input_size)
    taps = unfolded[input_rows, :-1].reshape(
        (
            vertical.input_size,
            horizontal.kernel_size,
            channel_count,
            horizontal.output_size,
            batch_size,
        ),
        copy=False,
    )
    patches = as_strided(
        unfolded,
        shape=(vertical.output_size, padded_patch_size, horizontal.output_size * batch_size),
        strides=(vertical.stride * unfolded.strides[0], unfolded.strides[1], unfolded.itemsize),
    )
    return taps.swapaxes(0, 1), patches


def _view_kernel_matrix(matrix: Array, weight_shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the weight and the bias as views of a `[filters, patch_size]` matrix."""
    filter_count, channel_count, kernel_height, kernel_width = weight_shape
    kernel_rows = matrix.reshape((filter_count, kernel_height, -1), copy=False)
    weight = kernel_rows[..., :-1].reshape(
        (filter_count, kernel_height, kernel_width, channel_count), copy=False
    )
    # Every kernel row has an entry for the line of ones, and only the first is used.
    return weight.transpose(0, 3, 1, 2), kernel_rows[:, 0, -1]


def _create_input_gradient(
    context: LayerContext, vertical: Window, horizontal: Window, output_gradient: Array
) -> list[Operation]:
    """Compute each unfolded input row's gradient from the output rows that read it; fold it."""
    x = context.x
    filter_count = output_gradient.shape[1]
    _, channel_count, _, batch_size = x.shape
    phase_matrices = _derive_phase_matrices(context, vertical)
    row_shape = (horizontal.kernel_size, channel_count, horizontal.output_size, batch_size)
    rows_per_block = max(1, UNFOLDED_VALUES_PER_BLOCK // math.prod(row_shape))
    operations = []
    for rows in split_into_blocks(vertical.input_size, rows_per_block):
        block = context.get_scratch_buffer(
            "unfolded gradient", (rows.stop - rows.start, *row_shape)
        )
        for row, row_gradient in enumerate(block, rows.start):
            # The output rows from `first` to `last` would read this row if they all existed.
            last, phase = divmod(row + vertical.padding_before, vertical.stride)
            first = last + 1 - len(range(phase, vertical.kernel_size, vertical.stride))
            start = max(first, 0)
            stop = min(last + 1, vertical.output_size)
            if start >= stop:
                operations.append(create_clear(row_gradient))
                continue
            columns = slice((start - first) * filter_count, (stop - first) * filter_count)
            operations.append(
                create_matmul(
                    phase_matrices[phase][:, columns],
                    as_matrix(output_gradient[start:stop], 2),
                    as_matrix(row_gradient, 2),
                )
            )
        operations += fold_columns(horizontal, block.swapaxes(0, 1), x[rows])
    return operations


def _derive_phase_matrices(context: LayerContext, vertical: Window) -> list[Array]:
    """Return the transposed kernel for each remainder (phase) of an input row modulo the stride.

    An input row meets only every `stride`-th kernel row, and meets the last of those through the
    first output row. So each matrix is `[kernel columns * channels, reversed rows * filters]`.
    """
    weight = context.tensors["weight"]
    matrices = []
    for phase in range(min(vertical.stride, vertical.kernel_size)):
        kernel = weight[:, :, phase :: vertical.stride][:, :, ::-1].transpose(3, 1, 2, 0)
        buffer = context.derive_buffer(
            kernel.shape, weight.shape[1], partial(_copy_channels, kernel)
        )
        matrices.append(as_matrix(buffer, 2))
    return matrices


def _copy_channels(kernel: Array, out: Array, channels: slice) -> Operation:
    return partial(np.copyto, out[:, channels], kernel[:, channels])
