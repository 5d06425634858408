"""Conversion of images to another size, channel count or dtype."""

import functools
import math

import numpy as np

from nntrain.utils.arrays import Array, Shape, split_into_blocks
from nntrain.utils.limits import require_memory
from nntrain.utils.traceable import traceable

# The weights of red, green and blue in ITU-R BT.601 luma.
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
# Up to this row length, a matrix product resizes faster than Pillow.
MAX_MATMUL_LENGTH = 64
# Bounds the float32 temporaries while a stack is resized.
VALUES_PER_BLOCK = 2**20


@traceable
def resize_planes(planes: Array, height: int, width: int) -> Array:
    """Resize the last two axes with an antialiased bilinear filter, and return float32."""
    # Each pass resizes the rows of all images as one tall image, and then transposes.
    for new_length in (width, height):
        length = planes.shape[-1]
        rows = np.ascontiguousarray(planes, np.float32).reshape(-1, length)
        if max(length, new_length) <= MAX_MATMUL_LENGTH:
            rows = rows @ _get_resampling_matrix(length, new_length)
        else:
            rows = _resize_rows(rows, new_length)
        planes = rows.reshape(*planes.shape[:-1], new_length).mT
    return planes


def _resize_rows(rows: Array, new_length: int) -> Array:
    from PIL import Image

    size = (new_length, len(rows))
    return np.asarray(Image.fromarray(rows).resize(size, Image.Resampling.BILINEAR))


@functools.lru_cache(256)
def _get_resampling_matrix(length: int, new_length: int) -> Array:
    return _resize_rows(np.eye(length, dtype=np.float32), new_length)


@traceable
def resize_window(image: Array, origin: Array, size: Array, height: int, width: int) -> Array:
    """Resize a rectangular window of an image to `[height, width]`.

    Args:
        image: `[rows, columns]`. Unlike in Pillow, it is extended with zeros.
        origin: The window's top and left edges, which may be fractional or negative.
        size: The window's height and width.
        height: Number of output rows.
        width: Number of output columns.
    """

    def compute_triangle_weights(axis: int, output_length: int) -> Array:
        step = size[axis] / output_length
        centers = origin[axis] + (np.arange(output_length) + 0.5) * step
        radius = max(step, 1)
        distances = np.abs(np.arange(image.shape[axis]) + 0.5 - centers[:, None])
        return np.asarray((1 - distances / radius).clip(0) / radius, np.float32)

    row_weights = compute_triangle_weights(0, height)
    column_weights = compute_triangle_weights(1, width)
    return np.asarray(row_weights @ image @ column_weights.T)


@traceable
def cast_pixels(values: Array, dtype: np.dtype) -> Array:
    """Convert to `dtype`, with rounding and saturation if that is uint8."""
    if dtype == np.uint8:
        values = np.rint(values).clip(0, 255)
    return values.astype(dtype)


def to_display_pixels(image: Array, value_range: tuple[float, float]) -> Array:
    """Convert `[height, width, channels]` to the uint8 array that Pillow takes.

    Args:
        image: Unless it has three channels, only the first is kept.
        value_range: The values that map to black and to white.
    """
    low, high = value_range
    pixels = cast_pixels((image - low) * (255 / (high - low or 1)), np.dtype(np.uint8))
    return pixels if pixels.shape[2] == 3 else pixels[..., 0]


@traceable
def to_grayscale(images: Array) -> Array:
    """Reduce the last axis, which holds the channels, to a floating-point gray level."""
    channel_count = images.shape[-1]
    if channel_count == 1:
        return images[..., 0].astype(np.float32)
    if channel_count == 3:
        return np.asarray(images @ LUMA_WEIGHTS)
    return np.asarray(images.mean(axis=-1, dtype=np.float32))


def can_convert_channels(source_count: int, target_count: int) -> bool:
    """Return whether the channel counts are equal, or are those of grayscale and RGB."""
    return source_count == target_count or {source_count, target_count} == {1, 3}


@traceable
def resize_images(images: Array, shape: Shape) -> Array:
    """Resize `[samples, height, width, channels]` to `[samples, *shape]`, in the same dtype.

    Color is converted to grayscale, or the reverse, as `shape` requires. If the images already
    have that shape, they are returned without a copy.
    """
    if images.shape[1:] == shape:
        return images
    byte_count = len(images) * math.prod(shape) * images.itemsize
    require_memory(byte_count, f"holding {len(images):,} images", "lower data.shape")
    resized = np.empty((len(images), *shape), images.dtype)
    block_size = max(1, VALUES_PER_BLOCK // images[0].size)
    for block in split_into_blocks(len(images), block_size):
        resized[block] = resize_block(images[block], shape)
    return resized


@traceable
def resize_block(images: Array, shape: Shape) -> Array:
    """Resize all `images` in one pass. Grayscale input keeps one channel, whatever `shape` has."""
    height, width, channel_count = shape
    channels_first = (
        to_grayscale(images)[:, None] if channel_count == 1 else images.transpose(0, 3, 1, 2)
    )
    resized = resize_planes(channels_first, height, width)
    return cast_pixels(resized.transpose(0, 2, 3, 1), images.dtype)


def resize_image(image: Array, shape: Shape) -> Array:
    """Resize one `[height, width, channels]` image, as `resize_images` does."""
    return np.asarray(resize_images(image[None], shape)[0])
