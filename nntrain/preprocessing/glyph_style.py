"""The appearance of the training glyphs, and tests of whether other images share it."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from nntrain.preprocessing.image_stacks import (
    compute_bounding_boxes,
    extract_border_pixels,
    replace_selected,
)
from nntrain.preprocessing.resizing import cast_pixels, to_grayscale
from nntrain.utils.arrays import Array
from nntrain.utils.settings import PositiveFloat, Settings
from nntrain.utils.traceable import traceable

# Whether the foreground is lighter or darker than the background; the values of `data.ink`.
Polarity = Literal["light", "dark"]
Anchor = Literal["centroid", "middle"]

# Width over height. Wider writing is a word, not a character.
WORD_ASPECT_RATIO = 1.5
# Relative to an image's peak intensity. Weaker pixels are outside the bounding box.
BOX_THRESHOLD = 0.4
# The column of the peak intensity in the result of `GlyphStyle.compute_features`.
PEAK_FEATURE_INDEX = 3
# Keeps the logarithm of the density finite for a blank image.
DENSITY_EPSILON = 1e-3
# Relative to the lowest peak intensity in the training range. Below this, contrast is restored.
LOW_CONTRAST_RATIO = 0.8
# An image is inverted if more than this fraction of its border has the foreground's color.
MIN_INVERTED_BORDER_FRACTION = 0.8

# Contrast matching. Gray level differences are relative to the training contrast.
BORDER_DECILES = (2, 5, 8)  # Low, median and high; they ignore strokes that touch the border.
MAX_BORDER_SPREAD = 0.15  # A border that varies more is not a uniform background.
MAX_BACKGROUND_SHIFT = 0.06  # A background that differs less is left as it is.
MIN_PEAK_INTENSITY = 0.2  # Limits the gain, so that a blank image's noise is not amplified.
MIN_PEAK_TO_SPREAD_RATIO = 8  # A low-contrast image on a clean background may get a higher gain.
DIVISION_EPSILON = 1e-6


class GlyphStyle(Settings):
    """The colors, size, position and stroke width of the writing in a network's input.

    Attributes:
        background_color: One value per channel.
        foreground_color: One value per channel.
        extent: The fraction of the frame that a glyph fills, along the axis that it fills more.
        anchor: The point of a glyph that lies at `center`: its center of mass ("centroid"), or the
            center of its bounding box ("middle").
        center: Row and column, as fractions of the frame.
        stroke_ratio: The stroke width, as a fraction of the glyph's longer side.
        has_constant_background: Whether all training images have the same background color.
        is_stretched: Whether glyphs fill `extent` along both axes.
        preserves_color: Whether the foreground color varies, and so may distinguish the classes.
        feature_ranges: The accepted range of each column of `compute_features`. None if the
            training images were redrawn, and so have no framing of their own.
        tries_thresholding: Whether the faster method for uniform backgrounds is tried first. It is
            false only in models of checkpoint format 1.
        canvas_width: For signatures, whose scale is preserved: the width that the frame shows, in
            pixels of the original files.
        removes_ruling_lines: Whether a box or a line next to a glyph is taken as part of a form.
    """

    background_color: Annotated[tuple[float, ...], Field(alias="paper")]
    foreground_color: Annotated[tuple[float, ...], Field(alias="ink")]
    extent: PositiveFloat
    anchor: Anchor
    center: Annotated[tuple[float, float], Field(alias="centre")]
    stroke_ratio: Annotated[float, Field(alias="stroke")]
    has_constant_background: Annotated[bool, Field(alias="steady")] = False
    is_stretched: Annotated[bool, Field(alias="stretched")] = False
    preserves_color: Annotated[bool, Field(alias="coloured")] = False
    feature_ranges: Annotated[tuple[tuple[float, float], ...] | None, Field(alias="usual")] = None
    tries_thresholding: Annotated[bool, Field(alias="crops_first")] = False
    canvas_width: Annotated[PositiveFloat | None, Field(alias="canvas")] = None
    removes_ruling_lines: Annotated[bool, Field(alias="ruled")] = False

    @property
    def polarity(self) -> Polarity:
        """Whether the foreground is lighter or darker than the background."""
        return "light" if sum(self.foreground_color) > sum(self.background_color) else "dark"

    @traceable
    def compute_intensity(self, images: Array) -> Array:
        """Reduce the channel axis to a value that is 0 on the background and 1 on a stroke."""
        colors = np.array([self.background_color, self.foreground_color], np.float32)
        background_level, foreground_level = to_grayscale(colors)
        contrast = foreground_level - background_level
        return np.asarray((to_grayscale(images) - background_level) / contrast)

    @traceable
    def compute_features(self, images: Array) -> Array:
        """Describe the framing of `[samples, height, width, channels]` images.

        Returns:
            `[samples, 6]`: the extent, the row and the column of the bounding box's center, the
            peak intensity, the log density of the foreground, and the border's mean intensity.
        """
        intensity = self.compute_intensity(images)
        peaks = intensity.max(axis=(1, 2))
        masks = intensity > BOX_THRESHOLD * peaks[:, None, None]
        starts, ends = compute_bounding_boxes(masks)
        extents = (ends - starts).max(axis=1)
        log_densities = np.log(masks.mean(axis=(1, 2)) / extents**2 + DENSITY_EPSILON)
        border_means = extract_border_pixels(intensity).mean(axis=1)
        return np.column_stack([extents, (starts + ends) / 2, peaks, log_densities, border_means])

    @traceable
    def match_training_features(self, images: Array) -> Array:
        """Return the mask of the images whose features are all within `feature_ranges`."""
        low, high = np.array(self.feature_ranges).T
        features = self.compute_features(images)
        return np.asarray(((low <= features) & (features <= high)).all(axis=1))

    @traceable
    def detect_low_contrast(self, images: Array) -> Array:
        """Return the mask of the images that are not blank, but paler than any training image."""
        if self.preserves_color or not self.feature_ranges or not self.has_constant_background:
            return np.zeros(len(images), bool)
        find_extremum = images.max if self.polarity == "light" else images.min
        peaks = self.compute_intensity(find_extremum(axis=(1, 2)))
        min_training_peak, _ = self.feature_ranges[PEAK_FEATURE_INDEX]
        return np.asarray((peaks > 0) & (peaks < LOW_CONTRAST_RATIO * min_training_peak))

    @traceable
    def detect_inverted(self, images: Array) -> Array:
        """Return the mask of the images whose border has the foreground's color."""

        def check_borders(indices: Array) -> Array:
            is_foreground = self.compute_intensity(extract_border_pixels(images[indices])) > 0.5
            return np.asarray(is_foreground.mean(axis=1) > MIN_INVERTED_BORDER_FRACTION)

        # The corners rule out nearly all images, at a fraction of the cost.
        corners = images[:, [0, 0, -1, -1], [0, -1, 0, -1]]
        has_foreground_corner = np.asarray((self.compute_intensity(corners) > 0.5).any(axis=1))
        return replace_selected(has_foreground_corner, has_foreground_corner, check_borders)

    @traceable
    def detect_margin_strokes(self, images: Array) -> Array:
        """Return the mask of the images that may have ruling lines to remove.

        A line around the glyph crosses a diagonal of the frame near a corner, where the training
        glyphs have no strokes.
        """
        margin = int(min(images.shape[1:3]) * (1 - self.extent) / 2)
        if not self.removes_ruling_lines or margin < 1:
            return np.zeros(len(images), bool)
        leading = np.arange(margin)
        trailing = -1 - leading
        rows = np.concatenate([leading, leading, trailing, trailing])
        columns = np.concatenate([leading, trailing, leading, trailing])
        diagonal_intensity = self.compute_intensity(images[:, rows, columns])
        return np.asarray(np.ptp(diagonal_intensity, axis=1) > BOX_THRESHOLD)

    @traceable
    def match_contrast(self, images: Array) -> Array:
        """Give images the training background and contrast, without moving anything in them.

        Only an image with a uniform border is changed, and only if that has another gray level or
        the strokes are too pale.
        """
        background_color = np.array(self.background_color, np.float32)
        foreground_color = np.array(self.foreground_color, np.float32)
        training_level = to_grayscale(background_color)
        contrast = to_grayscale(foreground_color) - training_level

        border = np.sort(to_grayscale(extract_border_pixels(images)), axis=1)
        lows, medians, highs = (
            border[:, border.shape[1] * decile // 10] for decile in BORDER_DECILES
        )
        spreads = highs - lows
        is_uniform = spreads < MAX_BORDER_SPREAD * abs(contrast)
        is_shifted = abs(medians - training_level) > MAX_BACKGROUND_SHIFT * abs(contrast)
        is_pale = self.detect_low_contrast(images)
        noise_floors = MIN_PEAK_TO_SPREAD_RATIO * spreads / abs(contrast) + DIVISION_EPSILON
        min_peaks = np.where(is_pale, noise_floors, MIN_PEAK_INTENSITY)
        min_peaks = min_peaks.clip(None, MIN_PEAK_INTENSITY)

        def correct_images(indices: Array) -> Array:
            levels = medians[indices, None, None]
            if self.preserves_color and self.polarity == "dark":
                # A gain corrects the illumination and preserves the hue.
                gains = training_level / levels.clip(DIVISION_EPSILON)
                return cast_pixels(images[indices] * gains[..., None], images.dtype)
            intensity = (to_grayscale(images[indices]) - levels) / contrast
            peaks = np.maximum(intensity.max(axis=(1, 2)), min_peaks[indices])
            intensity = (intensity / peaks[:, None, None]).clip(0, 1)
            return cast_pixels(self.render_intensity(intensity, foreground_color), images.dtype)

        needs_correction = self.has_constant_background & is_uniform & (is_shifted | is_pale)
        return replace_selected(images, needs_correction, correct_images)

    @traceable
    def render_intensity(self, intensity: Array, foreground_color: Array) -> Array:
        """Blend from the background color (0) to `foreground_color` (1), on a new last axis."""
        background_color = np.array(self.background_color, np.float32)
        color_difference = foreground_color - background_color
        return np.asarray(background_color + intensity[..., None] * color_difference)
