"""Copying operations, including the unfolding of image columns into a window's taps."""

from functools import partial

import numpy as np

from nntrain.nn.layer import Operation
from nntrain.nn.window import Window
from nntrain.utils.arrays import Array


def create_copy(source: Array, out: Array) -> Operation:
    """Return an operation that copies `source` to `out`, whose last axes must be contiguous."""
    run_bytes = source.shape[-1] * source.itemsize
    if source.strides[-2] != run_bytes or out.strides[-2] != run_bytes:
        # NumPy is slow over short inner loops, so the last axis is copied as one opaque item.
        item_dtype = np.dtype((np.void, run_bytes))
        source = source.view(item_dtype)
        out = out.view(item_dtype)
    return partial(np.copyto, out, source)


def create_clear(out: Array) -> Operation:
    """Return an operation that fills `out` with zeros."""
    return partial(np.copyto, out, np.zeros((), out.dtype))


def unfold_columns(
    window: Window, image: Array, taps: Array, *, is_padding_zeroed: bool = False
) -> list[Operation]:
    """Return operations that copy, for each tap of a window, the columns that it reads.

    Args:
        window: The horizontal window.
        image: The source, `[..., width, batch]`.
        taps: The destination, `[taps, ..., outputs, batch]`.
        is_padding_zeroed: Whether the entries of `taps` that lie on padding stay zero anyway.
    """
    operations = []
    for tap_index, tap in enumerate(taps):
        outputs, inputs = window.get_tap_slices(tap_index)
        if tap[..., outputs, :].size:
            operations.append(create_copy(image[..., inputs, :], tap[..., outputs, :]))
        if not is_padding_zeroed:
            paddings = (tap[..., : outputs.start, :], tap[..., outputs.stop :, :])
            operations += [create_clear(padding) for padding in paddings if padding.size]
    return operations


def fold_columns(window: Window, taps: Array, image: Array) -> list[Operation]:
    """Return the adjoint of `unfold_columns`: sum, for each column, the taps that read it."""
    # The first `stride` taps read distinct columns, and overwrite them. The other columns are
    # cleared first: those at the end, or all of them if the window skips columns.
    first_cleared_column = 0
    if window.kernel_size >= window.stride:
        first_cleared_column = max(0, window.output_size * window.stride - window.padding_before)
    cleared_columns = image[..., first_cleared_column:, :]
    operations = [create_clear(cleared_columns)] if cleared_columns.size else []
    for tap_index, tap in enumerate(taps):
        outputs, inputs = window.get_tap_slices(tap_index)
        columns = image[..., inputs, :]
        if not columns.size:
            continue
        if tap_index < window.stride:
            operations.append(create_copy(tap[..., outputs, :], columns))
        else:
            operations.append(partial(np.add, columns, tap[..., outputs, :], columns))
    return operations
