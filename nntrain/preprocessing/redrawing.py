"""The base of the preprocessors that extract writing from an image and draw it in a fixed style."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from typing_extensions import override

from nntrain.preprocessing.background import shrink_to_grayscale
from nntrain.preprocessing.filters import compute_quantile, dilate_image
from nntrain.preprocessing.fit_inputs import UINT8_RANGE
from nntrain.preprocessing.foreground import (
    Foreground,
    estimate_colors,
    find_foreground,
    segment_foreground,
)
from nntrain.preprocessing.glyph_style import WORD_ASPECT_RATIO, GlyphStyle, Polarity
from nntrain.preprocessing.outlines import BLANK_OUTLINE, compute_outlines
from nntrain.preprocessing.preprocessor import ImagePreprocessor, InputGetter
from nntrain.preprocessing.resizing import cast_pixels, resize_window, to_grayscale
from nntrain.utils.arrays import Array, split_into_blocks
from nntrain.utils.traceable import traceable

# Writing is located at no less than this size, so that its stroke width can be measured.
MIN_ANALYSIS_SIDE = 64
# That size also exceeds the frame's by this factor, so that the final resampling is a reduction.
ANALYSIS_OVERSAMPLING = 1.5
# Strokes are dilated only if they lack more than this, relative to their width.
MIN_STROKE_DEFICIT_RATIO = 0.6
# The quantile of the strong pixels that is scaled to full intensity after resizing.
STROKE_LEVEL_QUANTILE = 0.7

# Measurement of outlines in transformed images.
OUTLINE_BLOCK_SIZE = 2**10  # Bounds the number of images in memory.
OUTLINE_THRESHOLDS = {"light": 0.3, "dark": 0.7}  # Between an image's minimum and its maximum.
MIN_CLEAR_CONTRAST = 0.4  # Of the training contrast. An image with less may show only noise.
MAX_BLANK_CONTRAST = 0.06  # Of the training contrast. An image with no more is blank.


@dataclass(frozen=True, kw_only=True)
class RedrawingPreprocessor(ImagePreprocessor):
    """Crops, centers and recolors the writing in an image.

    Attributes:
        style: The appearance of the redrawn images.
    """

    style: GlyphStyle

    @property
    @override
    def is_word_shaped(self) -> bool:
        return self.shape[1] >= WORD_ASPECT_RATIO * self.shape[0]

    @override
    def get_polarity(self) -> Polarity:
        return self.style.polarity

    @override
    def detect_blanks(
        self, sample_count: int, get_inputs: InputGetter, outlines: Array | None
    ) -> Array:
        outlines = self.measure_outlines(get_inputs, outlines)
        if outlines is None:
            return super().detect_blanks(sample_count, get_inputs, outlines)
        aspect_ratios = outlines[:, 0]
        return np.asarray(aspect_ratios == 0)

    @override
    def measure_outlines(
        self, get_inputs: InputGetter, known_outlines: Array | None
    ) -> Array | None:
        if known_outlines is None:
            return None
        # The known outlines are kept, because they were measured at a higher resolution.
        outlines = known_outlines.copy()
        unmeasured_indices = np.flatnonzero(np.isnan(outlines[:, 0]))
        for block in split_into_blocks(len(unmeasured_indices), OUTLINE_BLOCK_SIZE):
            indices = unmeasured_indices[block]
            outlines[indices] = compute_outlines(self._binarize_images(get_inputs(indices)))
        return outlines

    def _binarize_images(self, images: Array) -> Array:
        """Return the foreground masks of transformed images. A blank image's mask is empty."""
        style = self.style
        gray = images[..., 0] if images.shape[3] == 1 else to_grayscale(images)
        lows = gray.min(axis=(1, 2))
        contrasts = gray.max(axis=(1, 2)) - lows
        thresholds = (lows + contrasts * OUTLINE_THRESHOLDS[style.polarity]).astype(gray.dtype)
        compare = np.greater if style.polarity == "light" else np.less
        masks: Array = compare(gray, thresholds[:, None, None])

        colors = np.array([style.background_color, style.foreground_color])
        background_level, foreground_level = to_grayscale(colors)
        training_contrast = abs(foreground_level - background_level)
        for index in np.flatnonzero(contrasts < MIN_CLEAR_CONTRAST * training_contrast):
            is_blank = contrasts[index] <= MAX_BLANK_CONTRAST * training_contrast
            if is_blank or segment_foreground(gray[index].astype(np.float32), ruled=True) is None:
                masks[index] = False
        return masks

    @override
    def get_export_metadata(self) -> dict[str, Any]:
        return super().get_export_metadata() | {"glyph": self.style.to_dict()}

    @override
    def describe_input(self) -> str:
        colors = "light on dark" if self.style.polarity == "light" else "dark on light"
        framing = f"with the foreground filling {self.style.extent:.0%} of the frame"
        return f"{super().describe_input()}, {colors}, {framing}"

    def _get_output_dtype(self, images: Array) -> np.dtype:
        return images.dtype if self.value_range == UINT8_RANGE else np.dtype(np.float32)

    @traceable
    def _find_foreground(self, image: Array) -> Foreground | None:
        ruled = self.style.removes_ruling_lines
        if not self.style.tries_thresholding:
            return segment_foreground(shrink_to_grayscale(image), ruled=ruled)
        min_side = max(MIN_ANALYSIS_SIDE, int(ANALYSIS_OVERSAMPLING * max(self.shape[:2])))
        return find_foreground(image, min_side, ruled=ruled)

    @traceable
    def _redraw_image(
        self, image: Array, foreground: Foreground | None, outline: Array | None
    ) -> Array:
        """Draw an image's foreground in `style`.

        Args:
            image: The raw image, `[height, width, channels]`.
            foreground: Its writing, or None if it is blank.
            outline: If not None, this `[2]` array receives the foreground's outline.

        Returns:
            An image of `shape`, in the output dtype.
        """
        if outline is not None:
            outline[:] = foreground.compute_outline() if foreground else BLANK_OUTLINE
        if foreground is None:
            intensity = np.zeros(self.shape[:2], np.float32)
        else:
            intensity = self._resize_foreground(foreground, min(image.shape[:2]))
        color = np.array(self.style.foreground_color, np.float32)
        if self.style.preserves_color and image.shape[2] == len(color):
            _, color = estimate_colors(image)
        pixels = self.style.render_intensity(intensity, color)
        return cast_pixels(pixels, self._get_output_dtype(image))

    @traceable
    def _resize_foreground(self, foreground: Foreground, original_side: int) -> Array:
        """Give a foreground the style's size, position and stroke width, `[height, width]`."""
        style = self.style
        # A pen stroke in a large photo is much thinner than the strokes of the training glyphs.
        deficit = style.stroke_ratio * max(foreground.box_size) - foreground.stroke_width
        is_too_thin = deficit > MIN_STROKE_DEFICIT_RATIO * foreground.stroke_width
        radius = int(np.where(is_too_thin, round(deficit / 2), 0))
        intensity = _dilate_strokes(foreground.intensity, radius)

        frame_size = np.array(self.shape[:2])
        box_size = np.array(foreground.box_size) + 2 * radius
        filled_size = box_size if style.is_stretched else frame_size * (box_size / frame_size).max()
        window_size = self._adjust_window(filled_size / style.extent, foreground, original_side)

        anchor = foreground.centroid if style.anchor == "centroid" else foreground.box_center
        origin = anchor + radius - window_size * style.center
        # The whole bounding box must stay in the window, however far off-center the anchor is.
        max_shift = np.maximum(window_size - foreground.box_size, 0) / 2
        centered_origin = foreground.box_center + radius - window_size / 2
        origin = origin.clip(centered_origin - max_shift, centered_origin + max_shift)

        resized = resize_window(intensity, origin, window_size, *self.shape[:2])
        return np.asarray((resized / self._estimate_stroke_level(resized)).clip(0, 1))

    def _adjust_window(
        self, window_size: Array, foreground: Foreground, original_side: int
    ) -> Array:
        """Return the height and width of the source window, in pixels of `foreground`.

        Args:
            window_size: The window in which the foreground has the style's extent.
            foreground: The writing.
            original_side: The shorter side of the raw image.
        """
        return window_size

    @traceable
    def _estimate_stroke_level(self, resized: Array) -> float:
        """Return the value that becomes full intensity, since downscaling pales thin strokes."""
        return compute_quantile(resized[resized >= resized.max() / 2], STROKE_LEVEL_QUANTILE)


@traceable
def _dilate_strokes(intensity: Array, radius: int) -> Array:
    """Widen the strokes, and enlarge the image by `radius` on each side."""
    return dilate_image(np.pad(intensity, radius), 2 * radius + 1) if radius else intensity
