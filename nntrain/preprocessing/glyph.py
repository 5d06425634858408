"""The preprocessor for images of single characters or short words."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from typing_extensions import override

from nntrain.preprocessing.background import shrink_to_grayscale
from nntrain.preprocessing.fit_inputs import Content, FitOptions, FitSamples, ImageProbe
from nntrain.preprocessing.foreground import Foreground, segment_foreground
from nntrain.preprocessing.glyph_style import WORD_ASPECT_RATIO
from nntrain.preprocessing.image_stacks import pad_to_width, replace_selected
from nntrain.preprocessing.redrawing import RedrawingPreprocessor
from nntrain.preprocessing.resizing import cast_pixels
from nntrain.preprocessing.shape_estimation import (
    MAX_SIZE_RATIO,
    RESIZE_OPERATION,
    SizeStatistics,
    complete_shape,
    describe_shapes,
    infer_channel_count,
    limit_size,
)
from nntrain.preprocessing.style_estimation import (
    estimate_aspect_ratio,
    estimate_style,
    has_common_framing,
    has_varied_colors,
    should_remove_ruling_lines,
)
from nntrain.utils.arrays import Array, Shape
from nntrain.utils.traceable import traceable

# Larger glyph images are reduced to these limits by default, which bounds the training time.
MAX_SHORT_SIDE = 32
MAX_LONG_SIDE = 512
# The frame of redrawn characters, as in MNIST.
CHARACTER_SIZE = (28, 28)
# One in this many images may be wider than the width to which the others are padded.
WIDTH_OUTLIER_DIVISOR = 30
# An image whose aspect ratio differs from the training images' by this factor is always redrawn.
MAX_ASPECT_RATIO_FACTOR = 1.3


class _ResizedImages(NamedTuple):
    """Images that were resized without cropping, and which of them to redraw instead.

    Attributes:
        images: `[samples, *shape]`.
        needs_redraw: The mask of the images that do not resemble the training images.
        may_be_ruled: The mask of the images that must be redrawn if they have ruling lines.
    """

    images: Array
    needs_redraw: Array
    may_be_ruled: Array


@dataclass(frozen=True, kw_only=True)
class GlyphPreprocessor(RedrawingPreprocessor):
    """Resizes images that are framed like the training glyphs, and redraws all others.

    Redrawing discards a glyph's size and position, which may distinguish classes such as o and O.
    An image is therefore redrawn only if resizing does not make it resemble the training images.

    Attributes:
        pads_width: Whether the training images have only their height in common, so that narrow
            images are padded to the width of `native_shape`.
    """

    pads_width: bool = False

    @classmethod
    @override
    def fit(cls, samples: FitSamples, options: FitOptions) -> tuple[Self, list[str]]:
        probe = samples.probe
        native_shape, pads_width = _infer_native_shape(probe)
        images = probe.images
        channel_count = infer_channel_count(probe)
        is_redrawn = native_shape is None
        if native_shape and pads_width:
            images = [_pad_to_aspect_ratio(image, native_shape) for image in images]
        if is_redrawn and not has_varied_colors(images, probe.value_range):
            channel_count = 1
        shape = options.shape or _choose_size(images, native_shape)
        shape = complete_shape(shape, channel_count, samples)

        parent_polarity = options.parent.get_polarity() if options.parent else None
        polarity = options.ink or parent_polarity
        style = estimate_style(images, shape, probe.value_range, polarity, is_redrawn=is_redrawn)
        ruled = should_remove_ruling_lines(images, samples.labels, is_redrawn=is_redrawn)
        preprocessor = cls(
            shape=shape,
            native_shape=native_shape,
            pads_width=pads_width,
            columns=samples.columns,
            style=style.replace(removes_ruling_lines=ruled),
            value_range=probe.value_range,
            bit_depth=probe.bit_depth,
        )
        content = f"glyphs, in {style.polarity} ink"
        operation = "cropped and centered in" if is_redrawn else RESIZE_OPERATION
        notes = describe_shapes(samples, shape, native_shape, content=content, operation=operation)
        return preprocessor, notes

    @property
    @override
    def content(self) -> Content:
        return "glyph"

    @traceable
    @override
    def _transform_images(
        self, images: Array, outlines: Array | None, *, from_files: bool
    ) -> Array:
        images = self._pad_narrow_images(images)
        resized = self._resize_framed_images(images, from_files=from_files)

        def redraw_if_needed(index: int) -> Array:
            image = images[index]
            foreground = self._find_foreground(image)
            if not _should_redraw(image, foreground, is_required=resized.needs_redraw[index]):
                return np.asarray(resized.images[index])
            outline = None if outlines is None else outlines[index]
            return self._redraw_image(image, foreground, outline)

        def redraw_selected(indices: Array) -> Array:
            return np.stack([redraw_if_needed(index) for index in indices])

        mask = resized.needs_redraw | resized.may_be_ruled
        return replace_selected(resized.images, mask, redraw_selected, in_place=True)

    @traceable
    def _pad_narrow_images(self, images: Array) -> Array:
        if not self.native_shape or not self.pads_width:
            return images
        height, width = self.native_shape[:2]
        has_native_height = height / MAX_SIZE_RATIO <= images.shape[1] <= height * MAX_SIZE_RATIO
        return pad_to_width(images, width) if has_native_height else images

    @traceable
    def _resize_framed_images(self, images: Array, *, from_files: bool) -> _ResizedImages:
        """Resize the images if their size suggests that they have the training framing."""
        # An array of the network's size is taken to be preprocessed already, but a file is not.
        shapes = [self.native_shape] if from_files else [self.native_shape, self.shape]
        size = np.array(images.shape[1:3])
        log_ratios = [np.log(size / shape[:2]) for shape in shapes if shape]
        has_training_framing = bool(self.style.feature_ranges)
        tolerance = math.log(MAX_SIZE_RATIO) if has_training_framing else 0
        if _has_small_ratio(log_ratios, tolerance):
            return self._resize_same_size_images(images, from_files=from_files)
        if has_training_framing and np.ptp(log_ratios[0]) < math.log(MAX_ASPECT_RATIO_FACTOR):
            return self._resize_rescaled_images(images)
        placeholders = np.zeros((len(images), *self.shape), self._get_output_dtype(images))
        is_redrawn = np.ones(len(images), bool)
        return _ResizedImages(placeholders, needs_redraw=is_redrawn, may_be_ruled=~is_redrawn)

    @traceable
    def _resize_same_size_images(self, images: Array, *, from_files: bool) -> _ResizedImages:
        """Keep the framing of images of the training size, and correct only their gray levels."""
        style = self.style
        dtype = self._get_output_dtype(images)
        resized = self._resize_images(images)
        is_inverted = style.detect_inverted(images)
        corrected = resized
        needs_redraw = is_inverted
        if style.feature_ranges:
            # A solid block also has a border in the foreground color, but it is not inverted.
            is_inverted = replace_selected(
                is_inverted,
                is_inverted,
                lambda indices: ~style.match_training_features(resized[indices]),
            )
            corrected = self._invert_selected(resized, is_inverted, dtype)
            needs_redraw = np.zeros(len(images), bool)
        if from_files or style.detect_low_contrast(resized).any():
            corrected = style.match_contrast(corrected.astype(dtype))
        return _ResizedImages(corrected, needs_redraw, style.detect_margin_strokes(images))

    @traceable
    def _resize_rescaled_images(self, images: Array) -> _ResizedImages:
        """Resize images of another resolution, and check whether they then match in framing."""
        style = self.style
        dtype = self._get_output_dtype(images)
        resized = self._resize_images(images)
        corrected = self._invert_selected(resized, style.detect_inverted(images), dtype)
        corrected = style.match_contrast(corrected.astype(dtype))
        # The features do not reveal a box that has the size of a training glyph.
        may_be_ruled = np.full(len(images), style.removes_ruling_lines)
        return _ResizedImages(corrected, ~style.match_training_features(corrected), may_be_ruled)

    @traceable
    def _invert_selected(self, images: Array, mask: Array, dtype: np.dtype) -> Array:
        """Replace the selected images with their negatives, at the training contrast."""
        low, high = self.value_range

        def invert_images(indices: Array) -> Array:
            negatives = cast_pixels(low + high - images[indices], dtype)
            return self.style.match_contrast(negatives)

        return replace_selected(images, mask, invert_images)


@traceable
def _has_small_ratio(log_ratios: list[Array], tolerance: float) -> bool:
    """Return whether both values of any (height, width) log ratio are within `tolerance` of 0."""
    return any(np.abs(log_ratio).max() <= tolerance for log_ratio in log_ratios)


@traceable
def _should_redraw(image: Array, foreground: Foreground | None, *, is_required: bool) -> bool:
    """Return whether a redraw is required, or the image has ruling lines."""
    if is_required:
        return True
    if foreground is not None:
        return foreground.had_ruling_lines
    # An empty box has a foreground only while its lines are kept.
    return segment_foreground(shrink_to_grayscale(image)) is not None


def _infer_native_shape(probe: ImageProbe) -> tuple[Shape | None, bool]:
    """Return the shape of the images' common frame, if any, and whether it needs padding."""
    statistics = SizeStatistics(probe.shapes)
    height, width = statistics.mode
    channel_count = statistics.max_channel_count
    if statistics.has_common_size():
        return (height, width, channel_count), False
    if statistics.has_common_aspect_ratio() and has_common_framing(probe.images):
        return (height, width, channel_count), False
    # Characters that were cut from text lines share a height, which shows their relative size.
    if statistics.has_common_height() and has_common_framing(probe.images):
        widths = np.sort(statistics.sizes[:, 1])
        padded_width = int(widths[-1 - len(widths) // WIDTH_OUTLIER_DIVISOR])
        return (height, padded_width, channel_count), True
    return None, False


def _pad_to_aspect_ratio(image: Array, shape: Shape) -> Array:
    width = round(len(image) * shape[1] / shape[0])
    return np.asarray(pad_to_width(image[None], width)[0])


def _choose_size(images: list[Array], native_shape: Shape | None) -> Shape:
    """Return the default (height, width) of the frame."""
    if native_shape:
        return limit_size(native_shape[0], native_shape[1], MAX_SHORT_SIDE, MAX_LONG_SIDE)
    aspect_ratio = estimate_aspect_ratio(images)
    if aspect_ratio < WORD_ASPECT_RATIO:
        return CHARACTER_SIZE
    return limit_size(MAX_SHORT_SIDE, MAX_SHORT_SIDE * aspect_ratio, MAX_SHORT_SIDE, MAX_LONG_SIDE)
