"""Segmentation of an image into text lines, by projection profiles."""

import math
from typing import NamedTuple

import numpy as np

from nntrain.preprocessing.background import fill_border_region
from nntrain.preprocessing.filters import (
    blur_image,
    close_image,
    compute_quantile,
    reduce_image,
    shear_image,
    subsample_image,
)
from nntrain.preprocessing.foreground import TEXTURE_THRESHOLD
from nntrain.preprocessing.resizing import resize_planes, to_grayscale
from nntrain.utils.arrays import Array, find_runs
from nntrain.utils.traceable import traceable

# A larger image is reduced toward this area, which bounds the time per image.
WORKING_PIXELS = 400_000
# It is not reduced to this side or less, at which a single line would lose detail.
MIN_REDUCED_SIDE = 32
# The height and width of the subsample from which gray level statistics are estimated.
SUBSAMPLE_SIZE = (64, 256)
# The intensity above which a pixel counts toward a projection profile.
MASK_THRESHOLD = 0.4

# An image is blank unless its strokes exceed both of these limits.
MIN_CONTRAST = 14  # Gray levels, of 255.
MIN_SIGNAL_TO_NOISE_RATIO = 2.5
NOISE_QUANTILE = 0.05  # The noise amplitude is the distance of this quantile below 0.
STROKE_CONTRAST_QUANTILE = 0.6  # Of the strong pixels; represents a stroke's center.

# A rendered or cleaned image has a constant background, which needs no estimate of illumination.
CONSTANT_BACKGROUND_TOLERANCE = 0.02  # Of the image's range of gray levels.
MIN_CONSTANT_FRACTION = 0.5  # Of the pixels.

# Estimation of an uneven background.
MAX_SHEET_ASPECT_RATIO = 3  # A wider image is a cropped line, not a photo of a sheet.
ILLUMINATION_SIDE = 40  # The approximate shorter side of the estimate; illumination varies slowly.
WINDOW_HEIGHT_FRACTION = 0.7  # The closing window must be wider than strokes, yet follow shadows.
WINDOW_LENGTH_DIVISOR = 5  # It is also limited to the longer side over this.
MIN_WINDOW_SIZE = 3
SMOOTHING_WINDOW_SIZE = 3  # Removes the blocky edges that a closing leaves.
NOISE_OFFSET_QUANTILE = 0.4  # A closing follows the noise's peaks, so this is taken as zero.

# Detection of lines. A band is a run of rows with foreground.
TYPICAL_ROW_QUANTILE = 0.6  # Of the nonzero rows in the profile.
MIN_ROW_RATIO = 0.03  # Relative to the typical row. Ascenders below this do not join two bands.
MIN_REFERENCE_AREA_RATIO = 0.2  # Of the largest band. A smaller one cannot set the line height.
MIN_LINE_HEIGHT_RATIO = 0.5  # Of the line height. A lower band is dots, accents or a ruling line.
MIN_LINE_AREA_RATIO = 0.08  # Of the largest line. A smaller band is a stray stroke.
MAX_ATTACHMENT_GAP_RATIO = 0.6  # Of the line height. A minor band further away is dirt.
LINE_PADDING_DIVISOR = 4  # The line height over this is added, to include pale stroke ends.

# Foreground pixels per row of line height. A smaller isolated group at either end is dirt.
MIN_GROUP_AREA_RATIO = 0.3
# The quantiles of the foreground's rows that are a line's top and bottom; they exclude noise.
TOP_QUANTILE = 0.002
BOTTOM_QUANTILE = 0.998
# Avoids a division by zero if no pixel is above the threshold after deskewing.
PROFILE_EPSILON = 1e-9

# Shrinks the slope of a short line, which reflects the shapes of its letters more than skew.
SLOPE_RIDGE = 0.15
# Total rise over height. A smaller skew is not worth the blur of resampling.
MIN_SKEW_RATIO = 0.06


class PageLayout(NamedTuple):
    """The foreground of an image, and the positions of its text lines.

    Attributes:
        intensity: From 0 on the background to 1 on a stroke, `[height, width]`.
        line_bounds: The first row and the exclusive last row of each line, `[lines, 2]`.
        scale: Pixels of the original image per pixel of `intensity`.
    """

    intensity: Array
    line_bounds: Array
    scale: float


class TextLine(NamedTuple):
    """A cropped and deskewed text line. Vertical positions are rows of `intensity`.

    Attributes:
        intensity: From 0 on the background to 1 on a stroke, `[height, width]`.
        left: The column of the original image at which it starts.
        scale: Pixels of the original image per pixel of `intensity`.
        top: The upper bound of the foreground.
        bottom: Its exclusive lower bound.
        center: Its vertical center of mass.
        deviation: Its mean absolute distance from `center`, a robust measure of the text size.
    """

    intensity: Array
    left: float
    scale: float
    top: float
    bottom: float
    center: float
    deviation: float

    @property
    def height(self) -> float:
        """The height of the foreground."""
        return self.bottom - self.top


def find_text_lines(image: Array) -> list[TextLine]:
    """Return the lines of a `[height, width, channels]` image from 0 to 255, from the top down."""
    page = segment_page(image)
    if page is None:
        return []
    return [crop_line(page, bounds) for bounds in page.line_bounds]


@traceable
def segment_page(image: Array) -> PageLayout | None:
    """Locate the lines of a `[height, width, channels]` image from 0 to 255; None if blank."""
    intensity = _compute_intensity(_reduce_to_working_size(to_grayscale(image)))
    if intensity is None:
        return None
    line_bounds = _find_line_bounds((intensity > MASK_THRESHOLD).sum(axis=1))
    return PageLayout(intensity, line_bounds, scale=image.shape[1] / intensity.shape[1])


@traceable
def crop_line(page: PageLayout, bounds: Array) -> TextLine:
    """Crop, deskew and measure the line that has `bounds`, a row of `page.line_bounds`."""
    intensity = page.intensity[bounds[0] : bounds[1]]
    mask = intensity > MASK_THRESHOLD
    columns = _find_text_columns(mask)
    intensity = _deskew_line(intensity[:, columns], mask[:, columns])

    profile = (intensity > MASK_THRESHOLD).sum(axis=1) + PROFILE_EPSILON
    row_weights = profile / profile.sum()
    cumulative_weights = row_weights.cumsum(axis=0)
    row_centers = np.arange(len(profile)) + 0.5
    center = float(row_centers @ row_weights)
    return TextLine(
        intensity=intensity,
        left=columns.start * page.scale,
        scale=page.scale,
        top=(cumulative_weights < TOP_QUANTILE).sum(),
        bottom=(cumulative_weights < BOTTOM_QUANTILE).sum() + 1,
        center=center,
        deviation=float(np.abs(row_centers - center) @ row_weights),
    )


@traceable
def _reduce_to_working_size(gray: Array) -> Array:
    factor = int((gray.size / WORKING_PIXELS) ** 0.5)
    if factor > 1 and min(gray.shape) > MIN_REDUCED_SIDE * factor:
        return reduce_image(gray, factor)
    return gray


@traceable
def _compute_intensity(gray: Array) -> Array | None:
    """Scale the contrast to 0 on the background and 1 on a stroke, or return None if blank."""
    contrast = _compute_contrast(gray)
    peak = contrast.max()
    if peak < MIN_CONTRAST:
        return None
    stroke_contrast = compute_quantile(contrast[contrast > peak / 2], STROKE_CONTRAST_QUANTILE)
    noise = -compute_quantile(subsample_image(contrast, *SUBSAMPLE_SIZE), NOISE_QUANTILE)
    if stroke_contrast < max(MIN_CONTRAST, MIN_SIGNAL_TO_NOISE_RATIO * noise):
        return None
    contrast *= 1 / (stroke_contrast * (1 - TEXTURE_THRESHOLD))
    contrast -= TEXTURE_THRESHOLD / (1 - TEXTURE_THRESHOLD)
    return np.asarray(contrast.clip(0, 1, out=contrast), np.float32)


@traceable
def _compute_contrast(gray: Array) -> Array:
    """Return the difference from the background, which is positive on dark or light text."""
    subsample = subsample_image(gray, *SUBSAMPLE_SIZE)
    median_level = compute_quantile(subsample, 0.5)
    low = float(gray.min())
    high = float(gray.max())
    is_near_median = np.abs(subsample - median_level) <= CONSTANT_BACKGROUND_TOLERANCE * (
        high - low
    )
    if is_near_median.mean() > MIN_CONSTANT_FRACTION:
        is_dark_text = median_level - low > high - median_level
        return median_level - gray if is_dark_text else gray - median_level
    if gray.shape[1] < MAX_SHEET_ASPECT_RATIO * len(gray):
        gray = fill_border_region(gray)
    return _subtract_uneven_background(gray)


@traceable
def _subtract_uneven_background(gray: Array) -> Array:
    """Subtract a morphological closing of the image, which has its shadows but not its text."""
    factor = max(1, min(gray.shape) // ILLUMINATION_SIDE)
    thumbnail = resize_planes(gray, len(gray) // factor, gray.shape[1] // factor)
    window_length = min(
        WINDOW_HEIGHT_FRACTION * len(thumbnail), max(thumbnail.shape) / WINDOW_LENGTH_DIVISOR
    )
    window_size = max(MIN_WINDOW_SIZE, int(window_length) // 2 * 2 + 1)
    # The text is a small number of pixels that lie far to one side of all the others.
    residuals = thumbnail - blur_image(thumbnail, window_size)
    sign = int(np.where((residuals**3).sum() > 0, -1, 1))  # Makes the text dark.
    background = blur_image(close_image(sign * thumbnail, window_size), SMOOTHING_WINDOW_SIZE)
    contrast = resize_planes(background, *gray.shape) - sign * gray
    offset = compute_quantile(subsample_image(contrast, *SUBSAMPLE_SIZE), NOISE_OFFSET_QUANTILE)
    return np.asarray(contrast - offset)


@traceable
def _find_line_bounds(profile: Array) -> Array:
    """Return `[lines, 2]` row ranges, from the number of foreground pixels in each row.

    Tall bands are lines. Each minor band is attached to the nearest line, or dropped.
    """
    typical_row = compute_quantile(profile[profile > 0], TYPICAL_ROW_QUANTILE)
    bands = find_runs(profile > MIN_ROW_RATIO * typical_row)
    starts, stops = bands.T
    heights = stops - starts
    areas = np.add.reduceat(profile, starts)
    line_height = heights[areas >= MIN_REFERENCE_AREA_RATIO * areas.max()].max()
    is_tall = heights >= MIN_LINE_HEIGHT_RATIO * line_height
    min_area = MIN_LINE_AREA_RATIO * areas[is_tall].max()
    lines = bands[is_tall & (areas >= min_area)]

    gaps = np.maximum(lines[:, :1] - stops, starts - lines[:, 1:])  # [lines, bands]
    is_nearest = gaps.argmin(axis=0) == np.arange(len(lines))[:, None]
    is_attached = is_nearest & (gaps < MAX_ATTACHMENT_GAP_RATIO * line_height)
    tops = np.where(is_attached, starts, len(profile)).min(axis=1)
    bottoms = np.where(is_attached, stops, 0).max(axis=1)

    # The padding of a line ends halfway to the next line.
    separators = np.concatenate([[0], (tops[1:] + bottoms[:-1]) // 2, np.array([len(profile)])])
    padding = 1 + line_height // LINE_PADDING_DIVISOR
    padded_tops = np.maximum(tops - padding, separators[:-1])
    padded_bottoms = np.minimum(bottoms + padding, separators[1:])
    return np.column_stack([padded_tops, padded_bottoms])


@traceable
def _find_text_columns(mask: Array) -> slice:
    """Return the columns that a line's text spans, without isolated dirt at either end."""
    height = len(mask)
    profile = mask.sum(axis=0)
    runs = find_runs(profile > 0)
    areas = np.add.reduceat(profile, runs[:, 0])
    # Gaps wider than the line's height divide the runs into groups.
    is_wide_gap = runs[1:, 0] - runs[:-1, 1] > height
    group_indices = np.concatenate([[0], is_wide_gap.cumsum(axis=0)])
    group_areas = np.bincount(group_indices, weights=areas)[group_indices]
    kept_runs = runs[group_areas >= min(MIN_GROUP_AREA_RATIO * height, areas.max())]
    return slice(max(0, kept_runs[0, 0] - 1), kept_runs[-1, 1] + 1)


@traceable
def _deskew_line(intensity: Array, mask: Array) -> Array:
    """Shear a line to make it level, with the slope from a ridge regression of row on column."""
    height, width = mask.shape
    column_counts = mask.sum(axis=0)
    mean_column = np.arange(width) @ column_counts / column_counts.sum()
    column_offsets = np.arange(width) - mean_column
    row_sums = np.arange(height).astype(np.float32) @ mask
    denominator = column_counts @ (column_offsets**2 + SLOPE_RIDGE * height**2)
    slope = row_sums @ column_offsets / denominator
    rise = abs(slope) * width
    if rise < MIN_SKEW_RATIO * height:
        return np.asarray(intensity.copy())
    top = -slope * width / 2 - rise / 2
    return shear_image(intensity, slope, top, height + math.ceil(rise))
