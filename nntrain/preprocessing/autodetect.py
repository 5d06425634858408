"""Selection of the preprocessor class from the options, the task's hints and the samples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nntrain.preprocessing.background import shrink_to_grayscale, subtract_linear_background
from nntrain.preprocessing.filters import compute_median, compute_quantile
from nntrain.preprocessing.fit_inputs import Content, FitOptions, FitSamples
from nntrain.preprocessing.glyph_style import WORD_ASPECT_RATIO
from nntrain.preprocessing.pixel_rows import restore_images
from nntrain.preprocessing.preprocessor import Preprocessor
from nntrain.preprocessing.registry import PREPROCESSOR_CLASSES
from nntrain.preprocessing.style_estimation import estimate_aspect_ratio
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError

# An image with a shorter side has too few pixels to show a signature.
MIN_SIGNATURE_SIDE = 48

# These bound the cost of telling writing from photos.
ANALYZED_IMAGE_COUNT = 16
ANALYSIS_SIDE = 96
# A wider image is cropped to its middle, so that shrinking does not erase its strokes.
MAX_ANALYZED_ASPECT_RATIO = 3

# Intensities relative to an image's peak.
EXTREME_LEVEL_QUANTILES = (0.1, 0.9)  # The gray levels of a dark and of a light background.
PEAK_QUANTILE = 0.998  # Ignores a few extreme pixels.
MIN_PEAK = 1e-6  # Avoids a division by zero.
BACKGROUND_THRESHOLD = 0.15  # Weaker pixels are background.
FOREGROUND_THRESHOLD = 0.25  # Stronger pixels are foreground.
MIDTONE_RANGE = (0.2, 0.8)  # A pixel is shaded if its whole 3×3 neighborhood is in this range.

# Writing has a large background, thin strokes and almost no shading.
MIN_BACKGROUND_FRACTION = 0.35
MAX_THICKNESS = 0.3
MAX_SHADED_FRACTION = 0.09
# Pencil or blurred strokes are shaded, so very sparse and thin ones count as writing regardless.
MIN_SPARSE_BACKGROUND_FRACTION = 0.75
MAX_SPARSE_THICKNESS = 0.15


class _ToneStatistics(NamedTuple):
    """Measurements that separate writing from photos of faces and objects.

    Attributes:
        background_fraction: Of all pixels.
        shaded_fraction: The area of smooth midtones, relative to that of the foreground.
        thickness: The foreground's stroke width, relative to its longer side.
    """

    background_fraction: float
    shaded_fraction: float
    thickness: float


def fit_preprocessor(samples: FitSamples, options: FitOptions) -> tuple[Preprocessor, list[str]]:
    """Choose a preprocessor class and fit it, except for its normalization.

    Returns:
        The preprocessor, and notes for the user on what was inferred.

    Raises:
        InputError: The options do not suit the samples.
    """
    if options.labels_are_text:
        return PREPROCESSOR_CLASSES["line"].fit(samples, options)
    samples = restore_images(samples, options)
    if options.content == "line":
        raise InputError("data.content: line requires task: transcribe; remove it")
    content = options.content or _detect_content(samples, options)
    return PREPROCESSOR_CLASSES[content].fit(samples, options)


def _detect_content(samples: FitSamples, options: FitOptions) -> Content | None:
    if samples.is_table:
        return None
    if not _is_writing(samples.probe.images):
        return "photo"
    if options.hints.detect_signatures and _has_signatures(samples):
        return "signature"
    return "glyph"


def _has_signatures(samples: FitSamples) -> bool:
    images = samples.probe.images
    if min(images[0].shape[:2]) < MIN_SIGNATURE_SIDE:
        return False
    return samples.has_forgeries or estimate_aspect_ratio(images) >= WORD_ASPECT_RATIO


def _is_writing(images: Sequence[Array]) -> bool:
    """Return whether the images have two tones, with others only along the edges of strokes."""
    step = max(1, len(images) // ANALYZED_IMAGE_COUNT)
    medians = _ToneStatistics(*compute_median([_measure_tones(image) for image in images[::step]]))
    has_strokes = (
        medians.background_fraction > MIN_BACKGROUND_FRACTION and medians.thickness < MAX_THICKNESS
    )
    is_sparse = (
        medians.background_fraction > MIN_SPARSE_BACKGROUND_FRACTION
        and medians.thickness < MAX_SPARSE_THICKNESS
    )
    return bool(has_strokes and (medians.shaded_fraction < MAX_SHADED_FRACTION or is_sparse))


def _measure_tones(image: Array) -> _ToneStatistics:
    height, width = image.shape[:2]
    margin = max(0, width - MAX_ANALYZED_ASPECT_RATIO * height) // 2
    gray = shrink_to_grayscale(image[:, margin : width - margin], ANALYSIS_SIDE)
    intensity = _estimate_intensity(gray)
    padded = np.pad(intensity, 1)

    neighborhoods = sliding_window_view(padded, intensity.shape)  # [3, 3, height, width]
    min_midtone, max_midtone = MIDTONE_RANGE
    is_above_background = neighborhoods.min(axis=(0, 1)) > min_midtone
    is_below_peak = neighborhoods.max(axis=(0, 1)) < max_midtone

    mask = padded > FOREGROUND_THRESHOLD
    area = max(1, mask.sum())
    perimeter = sum(np.diff(mask, axis=axis).sum() for axis in (0, 1))
    longer_side = max(mask.any(axis=axis).sum() for axis in (0, 1))
    return _ToneStatistics(
        background_fraction=_measure_background_fraction(intensity),
        shaded_fraction=(is_above_background & is_below_peak).sum() / area,
        thickness=2 * area / max(1, perimeter * longer_side),
    )


def _estimate_intensity(gray: Array) -> Array:
    """Return the contrast, scaled to a peak of 1, with the background that explains most pixels.

    The candidates are a linear gradient, the darkest gray level and the lightest gray level.
    """
    dark_level, light_level = (
        compute_quantile(gray, fraction) for fraction in EXTREME_LEVEL_QUANTILES
    )
    contrasts = [np.abs(subtract_linear_background(gray))]
    for contrast in (gray - dark_level, light_level - gray):
        if compute_quantile(contrast, PEAK_QUANTILE) > np.ptp(gray) / 2:
            contrasts.append(contrast)
    intensities: list[Array] = [
        contrast / max(compute_quantile(contrast, PEAK_QUANTILE), MIN_PEAK)
        for contrast in contrasts
    ]
    return max(intensities, key=_measure_background_fraction)


def _measure_background_fraction(intensity: Array) -> float:
    return float((intensity < BACKGROUND_THRESHOLD).mean())
