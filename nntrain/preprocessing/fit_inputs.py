"""The records from which preprocessors are fitted, and the probing of image arrays."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import numpy as np

from nntrain.preprocessing.glyph_style import Polarity
from nntrain.preprocessing.normalization import Normalization, Scale
from nntrain.preprocessing.resizing import resize_image
from nntrain.utils.arrays import Array, Shape, select_evenly_spaced

# The values of `data.content`.
Content = Literal["glyph", "photo", "line", "signature"]

# The value range of decoded image files.
UINT8_RANGE = (0.0, 255.0)
# Number of images from which a preprocessor is fitted, which bounds the time that `init` takes.
PROBE_COUNT = 64
# For the same reason, a probed image is shrunk to the area of a square of this side.
PROBE_SIDE = 200
# One in this many images may have an untypical minimum or maximum.
RANGE_OUTLIER_DIVISOR = 20
# A uint8 array whose values stay below this has a scale of its own, such as 0 to 1 or 0 to 16.
MIN_FULL_SCALE_VALUE = 32
# If the full range is this many times the typical range, a stray sample is on another scale.
MAX_RANGE_RATIO = 8


class PreprocessingHints(NamedTuple):
    """A task's preferences for the preprocessing of images.

    Attributes:
        max_photo_pixels: The maximum area of a photo's default shape. It replaces the limits on
            the sides.
        detect_signatures: Whether writing is taken as signatures if it is wide or has forgeries.
        detect_uneven_lighting: Whether to normalize local contrast if that separates the classes.
        pretrained: Whether the images go to an ImageNet backbone.
    """

    max_photo_pixels: int | None = None
    detect_signatures: bool = False
    detect_uneven_lighting: bool = False
    pretrained: bool = False


class ParentPreprocessor(Protocol):
    """The part of `Preprocessor` that fine-tuning inherits, and so that the weights depend on."""

    @property
    def shape(self) -> Shape:
        """The shape of a preprocessed sample."""

    @property
    def normalization(self) -> Normalization:
        """The fitted normalization."""

    def get_polarity(self) -> Polarity | None:
        """Return the polarity of the glyphs, if any."""

    def get_line_height(self) -> int | None:
        """Return the height of the text lines, if any."""


@dataclass(frozen=True)
class FitOptions:
    """The user's and the task's choices. An option that is None is inferred from the samples.

    Attributes:
        shape: `data.shape`, as (height, width) or (height, width, channels).
        content: `data.content`.
        ink: `data.ink`.
        scale: `data.scale`.
        hints: The task's preferences.
        parent: The preprocessor of the model that training starts from.
        labels_are_text: Whether the labels are transcriptions.
        expects_raw_values: Whether the initial weights were trained without normalization.
    """

    shape: Shape | None = None
    content: Content | None = None
    ink: Polarity | None = None
    scale: Scale | None = None
    hints: PreprocessingHints = field(default_factory=PreprocessingHints)
    parent: ParentPreprocessor | None = None
    labels_are_text: bool = False
    expects_raw_values: bool = False


class ImageProbe(NamedTuple):
    """Evenly spaced images of a dataset.

    Attributes:
        images: `[height, width, channels]` each. Large ones may have been shrunk.
        shapes: The original shape of each image.
        value_range: The values of black and of white.
        bit_depth: The number of bits that the files use.
    """

    images: list[Array]
    shapes: list[Shape]
    value_range: tuple[float, float]
    bit_depth: int = 8


@dataclass(frozen=True, eq=False)
class FitSamples:
    """The raw samples of a training source.

    Attributes:
        x: `[samples, features]` or `[samples, height, width, channels]`. None for image files.
        sample_count: Number of samples.
        labels: The label of each sample as a string, if there are labels.
        columns: The names of a table's feature columns.
        origin: The source's name, for error messages.
        column_major: Whether rows of pixels are in column-major order, as in MATLAB.
        are_characters: Whether each label is a single character, and not a transcription.
        has_forgeries: Whether a class holds forgeries of another class.
        probe_files: For image files: maps `max_count` and `shrink` to a probe.
        were_pixel_rows: Whether `x` was reshaped from a table with one image per row.
    """

    x: Array | None
    sample_count: int
    labels: Array | None = None
    columns: tuple[str, ...] | None = None
    origin: str = "samples"
    column_major: bool = False
    are_characters: bool = False
    has_forgeries: bool = False
    probe_files: Callable[[int, bool], ImageProbe] | None = None
    were_pixel_rows: bool = False

    @property
    def is_table(self) -> bool:
        """Whether each sample is a vector."""
        return self.x is not None and self.x.ndim == 2

    @cached_property
    def probe(self) -> ImageProbe:
        """The shrunk images. They are cached, because both autodetection and `fit` need them."""
        return self.probe_images(shrink=True)

    def probe_images(self, *, shrink: bool) -> ImageProbe:
        """Return up to `PROBE_COUNT` images, reduced to `PROBE_SIDE` if `shrink`."""
        if self.x is not None:
            return probe_array(self.x, PROBE_COUNT, shrink=shrink)
        assert self.probe_files is not None
        return self.probe_files(PROBE_COUNT, shrink)


class TrainingValues(NamedTuple):
    """Preprocessed samples, of which the training split determines the normalization.

    Attributes:
        x: The samples of the training source, including those that were held out.
        train_rows: The indices of the training split in `x`.
        train_labels: The class index of each of `train_rows`.
        names: The name of each sample in `x`.
        is_placeholder: Whether the images were not decoded, so that `x` is all zeros.
    """

    x: Array
    train_rows: Array
    train_labels: Array
    names: Array
    is_placeholder: bool = False


def probe_array(x: Array, max_count: int, *, shrink: bool = True) -> ImageProbe:
    """Probe up to `max_count` images of `[samples, height, width, channels]`."""
    selected = x[select_evenly_spaced(len(x), max_count)]
    images = [shrink_image(image) if shrink else image for image in selected]
    return ImageProbe(images, [x.shape[1:]] * len(images), _estimate_value_range(x, selected))


def shrink_image(image: Array, max_side: int = PROBE_SIDE) -> Array:
    """Reduce `[height, width, channels]` to at most the area of a square of side `max_side`."""
    height, width, channel_count = image.shape
    ratio = max_side / math.sqrt(height * width)
    if ratio >= 1:
        return image
    new_height = max(1, round(height * ratio))
    new_width = max(1, round(width * ratio))
    return resize_image(image, (new_height, new_width, channel_count))


def _estimate_value_range(x: Array, probed_images: Array) -> tuple[float, float]:
    """Return the values of black and of white, ignoring a stray sample on another scale."""
    minima = np.sort(probed_images.min(axis=(1, 2, 3))).astype(float)
    maxima = np.sort(probed_images.max(axis=(1, 2, 3))).astype(float)
    outlier_count = len(probed_images) // RANGE_OUTLIER_DIVISOR
    typical_low = float(minima[outlier_count])
    typical_high = float(maxima[-1 - outlier_count])
    if x.dtype == np.uint8 and typical_high >= MIN_FULL_SCALE_VALUE:
        return UINT8_RANGE
    low = float(x.min())
    high = float(x.max())
    if typical_high > typical_low and high - low > MAX_RANGE_RATIO * (typical_high - typical_low):
        return typical_low, typical_high
    return low, high
