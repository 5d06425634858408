"""Matrix products, prepared once in the form that NumPy and BLAS run fastest.

On AVX-512, OpenBLAS has kernels for small products that skip packing the operands and clearing
the result. There, a thin product is split into a batch of products that are small enough.
"""

import math
from functools import partial

import numpy as np

from nntrain.nn.kernels.copying import create_clear
from nntrain.nn.layer import LayerContext, Operation
from nntrain.utils.arrays import Array, split_into_blocks
from nntrain.utils.blas import get_blas_kernel

# The OpenBLAS kernels that have the small-product path.
SMALL_PRODUCT_KERNELS = ("skylakex", "cooperlake", "sapphirerapids")
# OpenBLAS's limits for that path: on the multiply-adds, and with a transposed operand also on the
# size of the result.
MAX_SMALL_MULTIPLY_ADDS = 1_000_000
MAX_SMALL_RESULT_SIZE = 1200
# A narrower block spends its time on call overhead, and a wider one leaves the L1 cache.
MIN_BLOCK_WIDTH = 48
MAX_BLOCK_WIDTH = 2048
MIN_TRANSPOSED_BLOCK_WIDTH = 8
# Number of float32 values in an AVX-512 register.
VECTOR_WIDTH = 16


def as_matrix(array: Array, row_axis_count: int = 1) -> Array:
    """Return a view with the first `row_axis_count` axes as rows, and the others as columns."""
    return array.reshape((math.prod(array.shape[:row_axis_count]), -1), copy=False)


def create_matmul(left: Array, right: Array, out: Array) -> Operation:
    """Return the operation `out = left @ right`, for a small `left` and a wide `right`."""
    if not left.size:
        return create_clear(out)
    if left.shape[-1] == 1:  # NumPy would not pass an outer product to BLAS.
        return partial(np.multiply, left, right, out)
    block_width = _choose_block_width(left.shape[-2], left.shape[-1], right.shape[-1])
    return partial(
        np.matmul,
        left[..., None, :, :],
        _split_columns(right, block_width),
        _split_columns(out, block_width),
    )


def create_banded_matmul(
    matrix: Array, right: Array, out: Array, rows_per_block: int
) -> list[Operation]:
    """Return `out = matrix @ right` for a constant banded matrix, skipping its zero columns."""
    operations = []
    for rows in split_into_blocks(len(matrix), rows_per_block):
        nonzero_columns = np.flatnonzero(matrix[rows].any(axis=0))
        if nonzero_columns.size:
            band = slice(nonzero_columns[0], nonzero_columns[-1] + 1)
            operations.append(create_matmul(matrix[rows, band].copy(), right[band], out[rows]))
        else:
            operations.append(create_clear(out[rows]))
    return operations


def create_transposed_matmul(
    context: LayerContext, left: Array, right: Array, out: Array, *, accumulate: bool
) -> list[Operation]:
    """Return `out = left @ right.T` for two wide matrices, as a weight gradient needs.

    Args:
        context: Provides scratch buffers.
        left: `[..., rows, length]`.
        right: `[..., columns, length]`.
        out: Contiguous `[..., rows, columns]`. Leading axes that it lacks are summed over.
        accumulate: Add the product to `out` instead of overwriting it.
    """
    row_count, length = left.shape[-2:]
    column_count = right.shape[-2]
    columns_per_block = column_count
    length_per_block = length
    if get_blas_kernel() in SMALL_PRODUCT_KERNELS:
        candidates = range(MIN_TRANSPOSED_BLOCK_WIDTH, MAX_SMALL_RESULT_SIZE // row_count + 1)
        divisors = [width for width in candidates if column_count % width == 0]
        columns_per_block = max(divisors, default=column_count)
        length_per_block = _choose_block_width(row_count, columns_per_block, length)
    # The blocks along the length become the first axis, and their products are summed.
    left_blocks = np.moveaxis(_split_columns(left, length_per_block), -3, 0)
    right_blocks = np.moveaxis(_split_columns(right, length_per_block), -3, 0)

    flat_out = out.reshape(-1, copy=False)
    product = (
        context.get_scratch_buffer("transposed product", flat_out.shape) if accumulate else flat_out
    )
    terms_shape = (*left_blocks.shape[:-1], column_count)
    has_several_terms = math.prod(terms_shape) > flat_out.size
    if has_several_terms:
        terms = context.get_scratch_buffer("transposed product terms", terms_shape)
    else:
        terms = product.reshape(terms_shape)
    operations: list[Operation] = [
        partial(
            np.matmul,
            left_blocks[..., None, :, :],
            _split_columns(right_blocks.mT, columns_per_block),
            _split_columns(terms, columns_per_block),
        )
    ]
    if has_several_terms:
        # BLAS sums the terms faster than `np.add.reduce` does.
        term_rows = terms.reshape(-1, flat_out.size)
        operations.append(partial(np.dot, np.ones(len(term_rows), out.dtype), term_rows, product))
    if accumulate:
        operations.append(partial(np.add, flat_out, product, flat_out))
    return operations


def _choose_block_width(row_count: int, depth: int, column_count: int) -> int:
    """Return the largest divisor of `column_count` that makes a product small, or else itself."""
    max_width = min(MAX_SMALL_MULTIPLY_ADDS // (row_count * depth), MAX_BLOCK_WIDTH)
    if column_count <= max_width or get_blas_kernel() not in SMALL_PRODUCT_KERNELS:
        return column_count
    divisors = [
        width for width in range(MIN_BLOCK_WIDTH, max_width + 1) if column_count % width == 0
    ]
    aligned_divisors = [width for width in divisors if width % VECTOR_WIDTH == 0]
    return max(aligned_divisors or divisors, default=column_count)


def _split_columns(matrices: Array, block_width: int) -> Array:
    """View `[..., rows, columns]` as `[..., blocks, rows, block_width]`."""
    return matrices.reshape((*matrices.shape[:-1], -1, block_width), copy=False).swapaxes(-2, -3)
