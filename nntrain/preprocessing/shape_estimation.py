"""Inference of the input shape for photos and glyphs.

Each decision is based on most of the probed images, so that a stray image does not change it.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from nntrain.preprocessing.fit_inputs import FitSamples, ImageProbe
from nntrain.preprocessing.resizing import can_convert_channels
from nntrain.utils.arrays import Array, Shape
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import format_shape
from nntrain.utils.limits import require_memory

# Two lengths whose ratio is below this count as equal, since crops differ by a few pixels.
MAX_SIZE_RATIO = 1.1
# A property is common if more than this fraction of the images has it.
MIN_COMMON_FRACTION = 0.8
# Of the value range. A smaller difference between channels is noise or a scanner's tint.
MIN_COLOR_SATURATION = 0.08
# Among more images than this, a single one in color is a stray.
MAX_IMAGES_WITHOUT_STRAYS = 10


class SizeStatistics:
    """The heights and widths of the probed images, compared with their mode.

    Attributes:
        sizes: `[images, 2]`.
        mode: The most frequent (height, width).
        max_channel_count: The largest number of channels.
    """

    def __init__(self, shapes: Sequence[Shape]) -> None:
        sizes = [shape[:2] for shape in shapes]
        self.sizes = np.array(sizes)
        self.mode: Shape = Counter(sizes).most_common(1)[0][0]
        self.max_channel_count = max(shape[2] for shape in shapes)
        self._log_ratios = np.log(self.sizes / self.mode)

    def has_common_size(self) -> bool:
        """Return whether most images have about the height and the width of the mode."""
        return _is_mostly_small(np.abs(self._log_ratios).max(axis=1))

    def has_common_aspect_ratio(self) -> bool:
        """Return whether most images have about the aspect ratio of the mode."""
        return _is_mostly_small(np.ptp(self._log_ratios, axis=1))

    def has_common_height(self) -> bool:
        """Return whether most images have about the height of the mode."""
        return _is_mostly_small(np.abs(self._log_ratios[:, 0]))


RESIZE_OPERATION = "resized to"


def _is_mostly_small(log_ratios: Array) -> bool:
    return bool((log_ratios < math.log(MAX_SIZE_RATIO)).mean() > MIN_COMMON_FRACTION)


def infer_channel_count(probe: ImageProbe) -> int:
    """Return the images' channel count, or 1 if they are stored as RGB but are gray."""
    channel_count = max(image.shape[2] for image in probe.images)
    if channel_count != 3:
        return int(channel_count)
    low, high = probe.value_range
    min_saturation = MIN_COLOR_SATURATION * (high - low)
    color_count = sum(np.ptp(image, axis=2).max() > min_saturation for image in probe.images)
    max_stray_count = 1 if len(probe.images) > MAX_IMAGES_WITHOUT_STRAYS else 0
    return 3 if color_count > max_stray_count else 1


def limit_size(height: float, width: float, max_short_side: int, max_long_side: int) -> Shape:
    """Return the largest size with the same aspect ratio that is within both limits."""
    ratio = min(1, max_short_side / min(height, width), max_long_side / max(height, width))
    return scale_size(height, width, ratio)


def scale_size(height: float, width: float, ratio: float) -> Shape:
    """Return (height, width) times `ratio`, in whole pixels."""
    return max(1, round(height * ratio)), max(1, round(width * ratio))


def complete_shape(shape: Shape, channel_count: int, samples: FitSamples) -> Shape:
    """Append `channel_count` to a shape that has only a height and a width, and validate it.

    Raises:
        InputError: The images would not fit in memory, or cannot be converted to the channels.
    """
    shape = (*shape, channel_count)[:3]
    # Fitting holds the probed images as float32, and a dataset holds all images as uint8.
    float32_image_count = max(len(samples.probe.images), samples.sample_count // 4)
    byte_count = 4 * math.prod(shape) * float32_image_count
    require_memory(byte_count, f"holding {samples.sample_count:,} images", "lower data.shape")
    if not can_convert_channels(channel_count, shape[2]):
        raise InputError(
            f"data.shape: the images have {channel_count} channels, not {shape[2]}; "
            "correct or remove its third value"
        )
    return shape


def describe_shapes(
    samples: FitSamples, shape: Shape, native_shape: Shape | None, *, content: str, operation: str
) -> list[str]:
    """Return the notes on how images are read and resized.

    Args:
        samples: The training samples.
        shape: The shape of a transformed image.
        native_shape: The common shape of the raw images, if there is one.
        content: A description of what the images show.
        operation: What is done to them, such as `RESIZE_OPERATION`.
    """
    native_size = format_shape(native_shape[:2]) if native_shape else "mixed sizes"
    color_mode = "color" if shape[2] > 1 else "grayscale"
    notes = []
    if samples.were_pixel_rows:
        note = f"each row is read as a {native_size} image"
        if samples.column_major:
            note += (
                ", in column-major order as in MATLAB; if inspect shows it transposed, add order: C"
            )
        notes.append(note)
    notes.append(f"content: {content}")
    size = format_shape(shape[:2])
    if size == native_size and operation == RESIZE_OPERATION:
        notes.append(f"shape: images keep their size of {size}, in {color_mode}")
    else:
        notes.append(f"shape: images of {native_size} are {operation} {size}, in {color_mode}")
    if samples.probe.bit_depth != 8:
        notes.append(f"the files use {samples.probe.bit_depth} bits per value")
    return notes
