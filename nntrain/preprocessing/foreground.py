"""Location of a character or a signature in an image, whatever its color and illumination.

An intensity is a pixel's contrast with the background, scaled to 0 on the background and 1 on a
typical stroke.
"""

from typing import NamedTuple

import numpy as np

from nntrain.preprocessing.background import (
    fill_border_region,
    shrink_to_grayscale,
    subtract_background,
)
from nntrain.preprocessing.filters import compute_quantile, reduce_image, subsample_image
from nntrain.preprocessing.outlines import compute_outlines
from nntrain.preprocessing.resizing import to_grayscale
from nntrain.preprocessing.ruling_lines import (
    estimate_stroke_width,
    has_line_candidates,
    remove_ruling_lines,
)
from nntrain.utils.arrays import Array, find_runs
from nntrain.utils.traceable import traceable

# Relative to the strokes' contrast. Anything weaker is background texture, and is set to 0.
TEXTURE_THRESHOLD = 0.12
# The intensity above which a pixel counts toward the bounding box and the outline.
MASK_THRESHOLD = 0.3
# The quantile of the strong pixels that represents a stroke's center, not its blurred edge.
STROKE_CONTRAST_QUANTILE = 0.75
# The crop's margin is the box's longer side over this, which keeps the strokes' soft edges.
MARGIN_DIVISOR = 20

# An image is blank unless its strokes exceed both of these limits.
MIN_RELATIVE_CONTRAST = 0.035  # Relative to the image's highest gray level.
MIN_SIGNAL_TO_NOISE_RATIO = 2.8
NOISE_QUANTILE = 0.05  # The noise amplitude is the distance from this quantile to the median.
NOISE_SAMPLE_SIDE = 64  # Bounds the cost of that estimate.

# A background is uniform if enough pixels are within the texture threshold of the median.
UNIFORMITY_SAMPLE_SIDE = 48  # Bounds the cost of that test.
MIN_UNIFORM_FRACTION = 0.6  # Of the whole image.
MIN_UNIFORM_EDGE_FRACTION = 0.7  # Of each edge, where a shadow or another surface would show.
MIN_WINDOW_MARGIN = 2  # Pixels, so that the strokes' soft edges remain in a small window.

# An outlying run with less than this fraction of the foreground is dirt.
MIN_RUN_FRACTION = 0.02
# That fraction is multiplied by this times the run's gap to the largest run, in lengths of the
# largest run, because dirt is more likely at a distance.
GAP_PENALTY_SLOPE = 8
MAX_GAP_PENALTY = 5

# Recognition of noise and dashes, which are not characters.
MAX_THIN_STROKE_FRACTION = 0.06  # Of the image's shorter side. Bolder writing is never noise.
MAX_DOT_STROKE_WIDTHS = 3.8  # A longer run is a stroke, not a dot.
MAX_DOT_PIXELS = 4  # A run this short is a dot, however thin it is.
MAX_DASH_STROKE_WIDTHS = 1.5  # The height of a level dash.
MAX_DASH_SLOPE = 1 / 16  # The extra height of a tilted one, per unit of length.

# Bounds the cost of estimating colors.
COLOR_SAMPLE_SIDE = 256
# Relative to the maximum distance from the background. Nearer pixels are blended with it.
MIN_COLOR_DISTANCE_RATIO = 0.9


class Foreground(NamedTuple):
    """The writing in an image. All lengths are in pixels of `intensity`.

    Attributes:
        intensity: From 0 to 1, cropped to the bounding box and a small margin, `[rows, columns]`.
        box_size: The height and width of the bounding box.
        box_center: The row and column of that box's center.
        centroid: The row and column of the center of mass.
        stroke_width: The mean width of the strokes.
        image_side: The shorter side of the uncropped image.
        had_ruling_lines: Whether ruling lines were removed.
    """

    intensity: Array
    box_size: tuple[float, float]
    box_center: Array
    centroid: Array
    stroke_width: float
    image_side: float
    had_ruling_lines: bool = False

    def compute_outline(self) -> Array:
        """Return the aspect ratio and the segment count, as defined in `outlines`."""
        mask = self.intensity > MASK_THRESHOLD
        aspect_ratio, segment_count = compute_outlines(mask[None])[0]
        if self.stroke_width < MAX_THIN_STROKE_FRACTION * self.image_side:
            run_height = np.diff(find_runs(mask.any(axis=1))).max()
            run_width = np.diff(find_runs(mask.any(axis=0))).max()
            max_dot_size = max(MAX_DOT_STROKE_WIDTHS * self.stroke_width, MAX_DOT_PIXELS)
            max_dash_height = (
                MAX_DASH_STROKE_WIDTHS * self.stroke_width + MAX_DASH_SLOPE * run_width
            )
            is_noise = max(run_height, run_width) <= max_dot_size
            is_dash = segment_count == 1 and self.box_size[0] < max_dash_height
            if is_noise or is_dash:
                segment_count = 0
        return np.array([aspect_ratio, segment_count], np.float32)


@traceable
def find_foreground(image: Array, min_side: int, *, ruled: bool = False) -> Foreground | None:
    """Locate the writing in an image, with a faster method if its background is uniform.

    Args:
        image: `[height, width, channels]`.
        min_side: The faster method does not reduce the writing's longer side below this.
        ruled: Whether a box or a line next to the writing is a ruling line, to be removed.

    Returns:
        None if the image is blank.
    """
    foreground = _find_on_uniform_background(image, min_side, ruled=ruled)
    if foreground is not None:
        return foreground
    return segment_foreground(shrink_to_grayscale(image), ruled=ruled)


@traceable
def segment_foreground(gray: Array, *, ruled: bool = False) -> Foreground | None:
    """Locate the writing on any background.

    Args:
        gray: `[height, width]`, no larger than `shrink_to_grayscale` returns.
        ruled: Whether a box or a line next to the writing is a ruling line, to be removed.

    Returns:
        None if the image is blank.
    """
    gray = fill_border_region(gray)
    contrast = subtract_background(gray)
    if contrast is None:
        return None
    subsample = subsample_image(contrast, NOISE_SAMPLE_SIDE, NOISE_SAMPLE_SIDE)
    noise = compute_quantile(subsample, 0.5) - compute_quantile(subsample, NOISE_QUANTILE)
    min_contrast = max(
        MIN_SIGNAL_TO_NOISE_RATIO * noise, MIN_RELATIVE_CONTRAST * np.abs(gray).max()
    )
    stroke_contrast = _estimate_stroke_contrast(contrast)
    if stroke_contrast <= min_contrast:
        return None

    cleaned = remove_ruling_lines(_to_intensity(contrast, stroke_contrast)) if ruled else None
    if cleaned is not None:
        # The lines may have been darker than the writing, so its contrast is estimated again.
        contrast = np.where(cleaned > 0, np.maximum(contrast, cleaned * stroke_contrast), 0)
        stroke_contrast = _estimate_stroke_contrast(contrast)
        if stroke_contrast <= min_contrast:
            return None
    foreground = _crop_foreground(_to_intensity(contrast, stroke_contrast), min(gray.shape))
    return foreground._replace(had_ruling_lines=cleaned is not None)


@traceable
def _find_on_uniform_background(image: Array, min_side: int, *, ruled: bool) -> Foreground | None:
    """Locate the writing by thresholding, or return None if that would be unreliable."""
    gray = image[..., 0] if image.shape[2] == 1 else to_grayscale(image)
    levels = _measure_uniform_background(gray)
    if levels is None:
        return None
    background_level, peak_contrast = levels
    # The threshold gets the image's dtype, because uint8 is compared faster than float.
    threshold = np.asarray(background_level + peak_contrast / 2).astype(gray.dtype)
    mask = _apply_threshold(gray, threshold, is_light=peak_contrast > 0)
    if not mask.any():
        return None

    rows = _find_foreground_span(mask.view(np.uint8).sum(axis=1, dtype=np.uint16))
    columns = _find_foreground_span(mask.view(np.uint8).sum(axis=0, dtype=np.uint16))
    longer_side = max(rows.stop - rows.start, columns.stop - columns.start)
    margin = MIN_WINDOW_MARGIN + longer_side // MARGIN_DIVISOR
    window = gray[
        max(0, rows.start - margin) : rows.stop + margin,
        max(0, columns.start - margin) : columns.stop + margin,
    ]
    factor = max(1, longer_side // min_side)
    contrast = (reduce_image(window, factor) - background_level) / peak_contrast
    stroke_contrast = _estimate_stroke_contrast(contrast)
    if stroke_contrast <= 0:
        return None
    intensity = _to_intensity(contrast, stroke_contrast)
    if ruled and has_line_candidates(intensity):
        return None
    return _crop_foreground(intensity, min(gray.shape) / factor)


@traceable
def _measure_uniform_background(gray: Array) -> tuple[float, float] | None:
    """Return the background level and the largest signed difference from it.

    Returns:
        None if the background is not uniform, or the image is blank.
    """
    subsample = subsample_image(gray, UNIFORMITY_SAMPLE_SIDE, UNIFORMITY_SAMPLE_SIDE)
    subsample = subsample.astype(np.float32)
    background_level = compute_quantile(subsample, 0.5)
    low = float(gray.min())
    high = float(gray.max())
    peak_contrast = max(low - background_level, high - background_level, key=abs)
    is_background = np.abs(subsample - background_level) < TEXTURE_THRESHOLD * abs(peak_contrast)
    edges = (is_background[0], is_background[-1], is_background[:, 0], is_background[:, -1])
    if (
        abs(peak_contrast) <= MIN_RELATIVE_CONTRAST * max(abs(low), abs(high))
        or is_background.mean() < MIN_UNIFORM_FRACTION
        or min(edge.mean() for edge in edges) < MIN_UNIFORM_EDGE_FRACTION
    ):
        return None
    return background_level, peak_contrast


@traceable
def _apply_threshold(gray: Array, threshold: Array, *, is_light: bool) -> Array:
    return np.asarray(gray > threshold if is_light else gray < threshold)


@traceable
def estimate_colors(image: Array) -> tuple[Array, Array]:
    """Return the background color and the color that differs most from it, each `[channels]`."""
    step = 1 + max(image.shape) // COLOR_SAMPLE_SIDE
    pixels = image[::step, ::step].reshape(-1, image.shape[2]).astype(np.float32)
    background_color = np.sort(pixels, axis=0)[len(pixels) // 2]
    distances = np.abs(pixels - background_color).sum(axis=1)
    stroke_pixels = pixels[distances >= MIN_COLOR_DISTANCE_RATIO * distances.max()]
    return background_color, stroke_pixels.mean(axis=0)


@traceable
def _estimate_stroke_contrast(contrast: Array) -> float:
    peak = contrast.max()
    if peak > 0:
        return compute_quantile(contrast[contrast > peak / 2], STROKE_CONTRAST_QUANTILE)
    return 0


@traceable
def _to_intensity(contrast: Array, stroke_contrast: float) -> Array:
    intensity = (contrast / stroke_contrast - TEXTURE_THRESHOLD) / (1 - TEXTURE_THRESHOLD)
    return np.asarray(intensity.clip(0, 1))


@traceable
def _crop_foreground(intensity: Array, image_side: float) -> Foreground:
    """Crop to the bounding box without outlying dirt, and measure the result."""
    mask = intensity > MASK_THRESHOLD
    rows = _find_foreground_span(mask.sum(axis=1))
    columns = _find_foreground_span(mask[rows].sum(axis=0))
    # Dirt in the columns that were just excluded may have extended the rows.
    rows = _find_foreground_span(mask[:, columns].sum(axis=1))
    box_size = np.array([rows.stop - rows.start, columns.stop - columns.start], float)
    margin = 1 + int(box_size.max()) // MARGIN_DIVISOR
    crop = np.pad(intensity, margin)[
        rows.start : rows.stop + 2 * margin, columns.start : columns.stop + 2 * margin
    ]
    mass = crop.sum()
    centroid_row = (np.arange(crop.shape[0]) + 0.5) @ crop.sum(axis=1) / mass
    centroid_column = (np.arange(crop.shape[1]) + 0.5) @ crop.sum(axis=0) / mass
    return Foreground(
        intensity=crop,
        box_size=(box_size[0], box_size[1]),
        box_center=margin + box_size / 2,
        centroid=np.array([centroid_row, centroid_column]),
        stroke_width=estimate_stroke_width(crop),
        image_side=image_side,
    )


@traceable
def _find_foreground_span(profile: Array) -> slice:
    """Return the span of a projection profile, without small outlying runs at either end."""
    runs = find_runs(profile > 0)
    areas = np.add.reduceat(profile, runs[:, 0], dtype=int)
    main_start, main_stop = runs[areas.argmax()]
    gaps = np.maximum(runs[:, 0] - main_stop, main_start - runs[:, 1]).clip(0)
    relative_gaps = gaps / (main_stop - main_start)
    penalties = np.clip(GAP_PENALTY_SLOPE * relative_gaps, 1, MAX_GAP_PENALTY)
    min_areas = MIN_RUN_FRACTION * areas.sum() * penalties
    kept_runs = runs[areas >= np.minimum(min_areas, areas.max())]
    return slice(int(kept_runs[0, 0]), int(kept_runs[-1, 1]))
