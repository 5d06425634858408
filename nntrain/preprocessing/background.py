"""Estimation and removal of the background in images of writing, under uneven illumination."""

import numpy as np

from nntrain.preprocessing.filters import close_image, compute_quantile, dilate_image, label_regions
from nntrain.preprocessing.resizing import resize_planes, to_grayscale
from nntrain.utils.arrays import Array
from nntrain.utils.traceable import traceable

# The longer side at which a large image is analyzed, which bounds the time per image.
WORKING_SIDE = 512
# Illumination varies slowly, so it is estimated at this size.
ILLUMINATION_SIDE = 48
# The size at which the foreground is classified as dark or light. Strokes must remain visible.
POLARITY_SIDE = 2 * ILLUMINATION_SIDE
# An odd power of the residuals. A high one lets the most extreme pixels decide the polarity.
POLARITY_MOMENT = 5
# The closing window's radius is the longer side over this, so that it is wider than any stroke.
CLOSING_RADIUS_DIVISOR = 6
MIN_CLOSING_RADIUS = 2
# A closing follows the noise's peaks, so this quantile of the difference is taken as zero.
NOISE_OFFSET_QUANTILE = 0.3

# Each refit of the linear background excludes more of the foreground.
LINEAR_FIT_ITERATIONS = 4
# Keeps the normal equations solvable for an image with a single row or column.
LINEAR_FIT_RIDGE = 1e-9

# Detection of a light sheet on a dark surface.
DARK_LEVEL_QUANTILE = 0.05  # Represents the surface, ignoring a few extreme pixels.
LIGHT_LEVEL_QUANTILE = 0.9  # Represents the sheet, ignoring highlights.
MIN_SHEET_IMAGE_SIDE = 100  # A smaller image is a cropped character, not a photo of a sheet.
MAX_BRIGHT_BORDER_FRACTION = 0.9  # Above this, the sheet fills the image.
MIN_BRIGHT_FRACTION = 0.1  # Below this, the bright pixels are strokes.
MAX_DARK_TO_LIGHT_RATIO = 0.65  # Above this, the difference may be due to illumination.
MIN_SHEET_RECTANGULARITY = 0.65  # Area over bounding box area; lower for a bold light character.
MIN_SHEET_SOLIDITY = 0.85  # The fraction that is not holes; lower for a bold light character.
MIN_EDGE_WINDOW = 5  # Pixels. The band along the sheet's edge must cover that edge's blur.
SIDE_PER_EDGE_PIXEL = 100  # That band grows by one pixel per this much image side.
SURFACE_LEVEL_QUANTILE = 0.6  # Of the band outside the sheet.
MIN_EDGE_STEP = 0.25  # Of the range from dark to light. A gradual shadow has a smaller step.
WRITING_LEVEL_QUANTILE = 0.002  # Low enough to fall on a thin stroke.
MAX_WRITING_TO_SHEET_RATIO = 0.7  # Above this, nothing is written on the sheet.


@traceable
def shrink_to_grayscale(image: Array, max_side: int = WORKING_SIDE) -> Array:
    """Convert `[height, width, channels]` to `[height, width]` with no side above `max_side`."""
    # Block averaging is much faster than resampling, so it does most of a large reduction.
    factor = max(image.shape[:2]) // (2 * max_side)
    if factor > 1 and min(image.shape[:2]) >= factor:
        image = _average_blocks(image, factor)
    gray = to_grayscale(image)
    ratio = max_side / max(gray.shape)
    if ratio >= 1:
        return gray
    height, width = (max(1, round(length * ratio)) for length in gray.shape)
    return resize_planes(gray, height, width)


@traceable
def _average_blocks(image: Array, factor: int) -> Array:
    """Average blocks of `factor` × `factor` pixels. Incomplete blocks are dropped."""
    height, width = (length // factor * factor for length in image.shape[:2])
    channel_count = image.shape[2]
    row_groups = image[:height, :width].reshape(-1, factor, width, channel_count)
    rows = row_groups.mean(axis=1, dtype=np.float32)
    return np.asarray(rows.reshape(len(rows), -1, factor, channel_count).mean(axis=2))


@traceable
def subtract_linear_background(gray: Array) -> Array:
    """Return the residuals of a robust fit of a linear gradient to a grayscale image.

    This is trimmed least squares: each fit uses the half of the pixels that best match the last.
    """
    height, width = gray.shape
    pixel_indices = np.arange(gray.size)
    rows = pixel_indices // width - (height - 1) / 2
    columns = pixel_indices % width - (width - 1) / 2
    basis = np.stack([np.ones_like(rows), rows, columns])
    values = gray.ravel()
    inlier_basis = basis
    for _ in range(LINEAR_FIT_ITERATIONS):
        gram_matrix = inlier_basis @ basis.T + LINEAR_FIT_RIDGE * np.eye(3)
        coefficients = np.linalg.solve(gram_matrix, inlier_basis @ values)
        residuals: Array = values - coefficients @ basis
        deviations = np.abs(residuals - compute_quantile(residuals, 0.5))
        inlier_basis = basis * (deviations <= compute_quantile(deviations, 0.5))
    return residuals.reshape(gray.shape)


@traceable
def fill_border_region(gray: Array) -> Array:
    """Fill the dark surface around a light sheet with the sheet's gray level.

    The surface would otherwise be detected as foreground. An image that does not show a sheet with
    writing on it is returned unchanged.
    """
    dark_level = compute_quantile(gray, DARK_LEVEL_QUANTILE)
    light_level = compute_quantile(gray, LIGHT_LEVEL_QUANTILE)
    is_bright = gray > (dark_level + light_level) / 2
    border = np.concatenate([is_bright[0], is_bright[-1], is_bright[:, 0], is_bright[:, -1]])
    if (
        min(gray.shape) < MIN_SHEET_IMAGE_SIDE
        or border.mean() > MAX_BRIGHT_BORDER_FRACTION
        or is_bright.mean() < MIN_BRIGHT_FRACTION
        or dark_level > MAX_DARK_TO_LIGHT_RATIO * light_level
    ):
        return gray

    sheet = _find_sheet(is_bright)
    if sheet is None:
        return gray
    window_size = MIN_EDGE_WINDOW + 2 * (max(gray.shape) // SIDE_PER_EDGE_PIXEL)
    interior = ~dilate_image(~sheet, window_size)
    outer_band = dilate_image(sheet, window_size) & ~sheet
    if not interior.any() or not outer_band.any():
        return gray

    surface_level = compute_quantile(gray[outer_band], SURFACE_LEVEL_QUANTILE)
    edge_step = gray[sheet & ~interior].mean() - surface_level
    if edge_step < MIN_EDGE_STEP * (light_level - dark_level):
        return gray
    sheet_level = compute_quantile(gray[interior], 0.5)
    writing_level = compute_quantile(gray[interior], WRITING_LEVEL_QUANTILE)
    if writing_level < MAX_WRITING_TO_SHEET_RATIO * sheet_level:
        return np.where(interior, gray, sheet_level)
    return gray


@traceable
def _find_sheet(is_bright: Array) -> Array | None:
    """Return the largest bright region with its holes filled, if it is shaped like a sheet."""
    labels = label_regions(is_bright)
    largest_region = labels == np.bincount(labels[is_bright]).argmax()
    # The padding joins everything outside the region into the component of the first pixel.
    complement_labels = label_regions(~np.pad(largest_region, 1))
    sheet: Array = (complement_labels != complement_labels[0, 0])[1:-1, 1:-1]
    area = sheet.sum()
    box_area = sheet.any(axis=0).sum() * sheet.any(axis=1).sum()
    is_rectangular = area >= MIN_SHEET_RECTANGULARITY * box_area
    is_solid = largest_region.sum() >= MIN_SHEET_SOLIDITY * area
    return sheet if is_rectangular & is_solid else None


@traceable
def subtract_background(gray: Array) -> Array | None:
    """Return each pixel's contrast with its local background, or None if the image is constant.

    The contrast is in gray levels. It is positive on the foreground, be that dark or light.
    """
    thumbnail = shrink_to_grayscale(gray[..., None], POLARITY_SIDE)
    if np.ptp(thumbnail) == 0:
        return None
    # The foreground is a small number of pixels that lie far to one side of all the others.
    residuals = subtract_linear_background(thumbnail)
    skewness = ((residuals / np.abs(residuals).max()) ** POLARITY_MOMENT).sum()
    dark_on_light = gray * int(np.where(skewness < 0, 1, -1))
    contrast = _estimate_light_background(dark_on_light) - dark_on_light
    return np.asarray(contrast - max(0, compute_quantile(contrast, NOISE_OFFSET_QUANTILE)))


@traceable
def _estimate_light_background(gray: Array) -> Array:
    """Remove dark strokes with a closing, which preserves shadows and other large regions."""
    thumbnail = shrink_to_grayscale(gray[..., None], ILLUMINATION_SIDE)
    radius = max(MIN_CLOSING_RADIUS, max(thumbnail.shape) // CLOSING_RADIUS_DIVISOR)
    return resize_planes(close_image(thumbnail, 2 * radius + 1), *gray.shape)
