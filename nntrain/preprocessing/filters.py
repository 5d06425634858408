"""Order statistics, and filters for single-channel images of shape `[height, width]`.

The functions that call Pillow, SciPy or `np.partition` have overrides in `symbolic`.
"""

import math
from typing import Any

import numpy as np

from nntrain.utils.arrays import Array
from nntrain.utils.traceable import traceable


@traceable
def compute_quantile(values: Array, fraction: float) -> float:
    """Return the nearest-rank quantile of all values, without the overhead of `np.quantile`."""
    rank = round(fraction * (values.size - 1))
    return float(np.partition(values, rank, axis=None)[rank])


def compute_median(values: Any) -> Any:
    """Return the upper median along the first axis, without the imports that `np.median` makes."""
    return np.sort(values, axis=0)[len(values) // 2]


@traceable
def subsample_image(image: Array, max_height: int, max_width: int) -> Array:
    """Return a strided view with at most the given size, for estimating statistics cheaply."""
    row_step = 1 + len(image) // max_height
    column_step = 1 + image.shape[1] // max_width
    return image[::row_step, ::column_step]


@traceable
def _gather_row_windows(image: Array, window_size: int) -> Array:
    """Return the rows around each row, reflected at the edges, `[window_size, height, width]`."""
    period = 2 * len(image)
    rows = (np.arange(window_size)[:, None] + np.arange(len(image)) - window_size // 2) % period
    return np.asarray(image[np.minimum(rows, period - 1 - rows)])


@traceable
def dilate_image(image: Array, window_size: int) -> Array:
    """Return the maximum of the square window around each pixel."""
    # Importing SciPy's filters takes longer than preprocessing a few hundred images.
    vertical_maxima = _gather_row_windows(image, window_size).max(axis=0)
    return np.asarray(_gather_row_windows(vertical_maxima.T, window_size).max(axis=0).T)


@traceable
def close_image(image: Array, window_size: int) -> Array:
    """Apply a morphological closing, which removes dark features thinner than the window."""
    dilated = dilate_image(image, window_size)
    return -dilate_image(-dilated, window_size)


@traceable
def blur_image(image: Array, window_size: int) -> Array:
    """Return the mean of the square window around each pixel."""
    vertical_means = _gather_row_windows(image, window_size).mean(axis=0)
    return np.asarray(_gather_row_windows(vertical_means.T, window_size).mean(axis=0).T)


@traceable
def label_regions(mask: Array) -> Array:
    """Give each 4-connected component of `mask` a positive label, and all other pixels 0."""
    from scipy import ndimage

    labels, _ = ndimage.label(mask)
    return np.asarray(labels)


@traceable
def reduce_image(image: Array, factor: int) -> Array:
    """Return the float32 mean of each block of `factor` × `factor` pixels."""
    from PIL import Image

    pixels = image if image.dtype == np.uint8 else image.astype(np.float32)
    return np.asarray(Image.fromarray(pixels).reduce(factor), np.float32)


@traceable
def shear_image(image: Array, slope: float, top: float, height: int) -> Array:
    """Shear vertically, so that lines of the given slope become horizontal.

    Args:
        image: The source. It is extended with zeros.
        slope: Source rows per column.
        top: The source row at which the first output row starts on the left.
        height: Number of output rows.
    """
    from PIL import Image

    source = Image.fromarray(np.ascontiguousarray(image))
    size = (image.shape[1], height)
    matrix = (1, 0, 0, slope, 1, top)
    sheared = source.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
    return np.asarray(sheared)


@traceable
def resize_strip(image: Array, top: float, strip_height: float, height: int, width: int) -> Array:
    """Resize the rows from `top` to `top + strip_height` to `[height, width]`.

    The bounds may be fractional, and may lie outside the image, which is extended with zeros.
    """
    from PIL import Image

    crop_box = (0, math.floor(top), image.shape[1], math.ceil(top + strip_height))
    strip = Image.fromarray(image).crop(crop_box)
    source_box = (0, top % 1, strip.width, min(top % 1 + strip_height, strip.height))
    return np.asarray(strip.resize((width, height), Image.Resampling.BILINEAR, source_box))
