"""Detection and reshaping of tables in which each row holds the pixels of one image."""

import math
from dataclasses import replace

import numpy as np

from nntrain.preprocessing.fit_inputs import FitOptions, FitSamples
from nntrain.utils.arrays import Array, Shape, select_evenly_spaced
from nntrain.utils.errors import InputError

# An array with a shorter side is not assumed to be an image.
MIN_IMAGE_SIDE = 8
PIXEL_COLUMN_PREFIXES = ("pix", "px")
# Bounds the cost of the autocorrelation.
MAX_CORRELATED_ROWS = 500
# Neighboring pixels of an image are correlated more strongly than this, in both directions.
MIN_NEIGHBOR_CORRELATION = 0.15
# Avoids a division by zero for a constant table.
MIN_SUM_OF_SQUARES = 1e-300


def reshape_rows(x: Array, shape: Shape, *, origin: str, column_major: bool) -> Array:
    """Reshape `[samples, values]` to `[samples, height, width, channels]`.

    Args:
        x: One image per row.
        shape: (height, width) or (height, width, channels).
        origin: The source's name, for the error message.
        column_major: Whether the rows are in MATLAB's order.

    Raises:
        InputError: `shape` does not match the length of a row.
    """
    if math.prod(shape) != x.shape[1]:
        raise InputError(
            f"{origin}: shape {list(shape)} requires {math.prod(shape):,} values, "
            f"but a row has {x.shape[1]:,}; correct the shape"
        )
    image_shape = (*shape, 1)[:3]
    return x.reshape(len(x), *image_shape, order="F" if column_major else "C")


def get_square_shape(value_count: int) -> Shape | None:
    """Return the (height, width) of a square image with `value_count` pixels, if there is one."""
    side = math.isqrt(value_count)
    if side < MIN_IMAGE_SIDE or side**2 != value_count:
        return None
    return side, side


def restore_images(samples: FitSamples, options: FitOptions) -> FitSamples:
    """Reshape a table to images, if its rows are square images or `options.shape` is set.

    Raises:
        InputError: The table holds features, but an option for images is set.
    """
    if samples.x is None or not samples.is_table:
        return samples
    shape = _detect_square_shape(samples.x, samples.columns) or options.shape
    if shape:
        x = reshape_rows(samples.x, shape, origin=samples.origin, column_major=samples.column_major)
        return replace(samples, x=x, were_pixel_rows=True)
    if options.content or options.ink:
        raise InputError(
            f"data.content and data.ink apply to images, but {samples.origin} has tabular "
            "features; remove them, or set data.shape if the rows are images"
        )
    return samples


def _detect_square_shape(x: Array, columns: tuple[str, ...] | None) -> Shape | None:
    """Return the shape of the square images that the rows hold, or None if they hold features."""
    shape = get_square_shape(x.shape[1])
    if shape is None:
        return None
    if columns and all(name.lower().startswith(PIXEL_COLUMN_PREFIXES) for name in columns):
        return shape
    rows = x[select_evenly_spaced(len(x), MAX_CORRELATED_ROWS)].astype(float)
    rows -= rows.mean(axis=0)
    sum_of_squares = max(np.vdot(rows, rows), MIN_SUM_OF_SQUARES)

    def compute_autocorrelation(lag: int) -> float:
        return float(np.vdot(rows[:, lag:], rows[:, :-lag]) / sum_of_squares)

    # The autocorrelation of an image has a second peak at the width, which a 1-D signal lacks.
    width = shape[1]
    horizontal_correlation = compute_autocorrelation(1)
    vertical_peak = compute_autocorrelation(width) - compute_autocorrelation(width // 2)
    return shape if min(horizontal_correlation, vertical_peak) > MIN_NEIGHBOR_CORRELATION else None
