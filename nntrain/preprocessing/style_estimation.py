"""Estimation of a `GlyphStyle` from probed training images."""

from collections.abc import Sequence

import numpy as np

from nntrain.preprocessing.background import shrink_to_grayscale
from nntrain.preprocessing.characters import is_plain_character
from nntrain.preprocessing.filters import compute_median
from nntrain.preprocessing.foreground import (
    TEXTURE_THRESHOLD,
    estimate_colors,
    find_foreground,
    segment_foreground,
)
from nntrain.preprocessing.glyph_style import (
    BOX_THRESHOLD,
    WORD_ASPECT_RATIO,
    Anchor,
    GlyphStyle,
    Polarity,
)
from nntrain.preprocessing.image_stacks import compute_bounding_boxes, extract_border_pixels
from nntrain.preprocessing.resizing import resize_image, to_grayscale
from nntrain.utils.arrays import Array, Shape, select_evenly_spaced

# The style of redrawn training images, which resembles that of MNIST.
DEFAULT_EXTENT = 0.8
DEFAULT_STROKE_RATIO = 0.07

# The accepted range of each of `GlyphStyle.compute_features`.
FEATURE_OUTLIER_DIVISOR = 50  # One in this many training images is ignored at each end.
FEATURE_MARGIN_RATIO = 0.25  # The range grows by this fraction at each end, for unseen samples,
FEATURE_MARGINS = (0.06, 0.04, 0.04, 0.12, 0.25, 0.05)  # and by these, in case it has no width.

# The background is constant if most images are within a tolerance of the median.
BACKGROUND_TOLERANCE = 0.04  # Of the contrast.
MIN_CONSTANT_BACKGROUND_FRACTION = 0.9
# Glyphs are stretched if most of them nearly reach the extent along their shorter axis too.
MIN_STRETCHED_EXTENT_RATIO = 0.85
MIN_STRETCHED_FRACTION = 0.85
# Breaks a tie between the anchors in favor of the bounding box.
CENTROID_PENALTY = 1e-3

# Images of different sizes are compared at this shape.
COMPARISON_SHAPE = (32, 32, 1)
# Glyphs that fill less of their images were not cropped to a common frame.
MIN_FRAMED_EXTENT = 0.35

# One in this many foreground colors is ignored at each end of the range.
COLOR_OUTLIER_DIVISOR = 10
# Of the value range. Hues that differ less may be the same pen in different light.
MIN_HUE_RANGE = 0.25

# These bound the cost of the estimates.
ASPECT_RATIO_ANALYSIS_SIDE = 64
MAX_CHECKED_LABELS = 2000
MAX_RULING_CHECK_IMAGES = 40


def estimate_style(
    images: Sequence[Array],
    shape: Shape,
    value_range: tuple[float, float],
    polarity: Polarity | None,
    *,
    is_redrawn: bool,
) -> GlyphStyle:
    """Return the style of the training images after preprocessing.

    Args:
        images: The probed images, `[height, width, channels]` each.
        shape: The shape of a transformed image.
        value_range: The values of black and of white.
        polarity: If it differs from that of the images, the style's colors are inverted.
        is_redrawn: Whether the images have no common framing, and so get the default style.
    """
    preserves_color = shape[2] == 3 and has_varied_colors(images, value_range)
    style = None if is_redrawn else _measure_framed_style(images, shape)
    if style is None:
        style = _create_default_style(shape, value_range, preserves_color=preserves_color)
    if polarity not in (None, style.polarity):
        low, high = value_range
        style = style.replace(
            background_color=tuple(low + high - value for value in style.background_color),
            foreground_color=tuple(low + high - value for value in style.foreground_color),
        )
    return style.replace(preserves_color=preserves_color, tries_thresholding=True)


def has_common_framing(images: Sequence[Array]) -> bool:
    """Return whether images of various sizes share a background, and are filled by their glyphs."""
    style = _measure_style(np.array([resize_image(image, COMPARISON_SHAPE) for image in images]))
    return style is not None and style.has_constant_background and style.extent > MIN_FRAMED_EXTENT


def has_varied_colors(images: Sequence[Array], value_range: tuple[float, float]) -> bool:
    """Return whether the hue of the foreground differs among the images."""
    colors = [estimate_colors(image)[1] for image in images if image.shape[2] in (1, 3)]
    if not colors:
        return False
    rgb_colors = np.array([np.broadcast_to(color, 3) for color in colors])
    hues = np.sort(rgb_colors - rgb_colors.mean(axis=-1, keepdims=True), axis=0)
    outlier_count = len(hues) // COLOR_OUTLIER_DIVISOR
    hue_range = (hues[-1 - outlier_count] - hues[outlier_count]).max()
    low, high = value_range
    return bool(hue_range > MIN_HUE_RANGE * (high - low))


def estimate_aspect_ratio(images: Sequence[Array]) -> float:
    """Return the median width over height of the writing, or 1 if that is less than 1."""
    aspect_ratios = []
    for image in images[::2]:
        foreground = find_foreground(image, ASPECT_RATIO_ANALYSIS_SIDE)
        if foreground is not None:
            height, width = foreground.box_size
            aspect_ratios.append(width / height)
    if not aspect_ratios:
        return 1.0
    return max(1.0, float(compute_median(aspect_ratios)))


def should_remove_ruling_lines(
    images: Sequence[Array], labels: Array | None, *, is_redrawn: bool
) -> bool:
    """Return whether a thin, straight line next to a glyph is print, and not a stroke as in 旦.

    Args:
        images: The probed images.
        labels: The labels of all samples.
        is_redrawn: Whether the training images are redrawn, which would remove their lines.
    """
    class_names = set()
    if labels is not None:
        class_names = set(labels[select_evenly_spaced(len(labels), MAX_CHECKED_LABELS)].tolist())
    if class_names and all(map(is_plain_character, class_names)):
        return True
    if len(class_names) > len(images):
        return False  # A class that was not probed may have such a stroke.

    step = 1 + len(images) // MAX_RULING_CHECK_IMAGES
    foregrounds = [
        segment_foreground(shrink_to_grayscale(image), ruled=True) for image in images[::step]
    ]
    is_ruled = [foreground.had_ruling_lines for foreground in foregrounds if foreground]
    if not any(is_ruled):
        return True
    # Lines in most of the images are those of a form; lines in a few are strokes of some classes.
    return is_redrawn and sum(is_ruled) > len(is_ruled) / 2


def _create_default_style(
    shape: Shape, value_range: tuple[float, float], *, preserves_color: bool
) -> GlyphStyle:
    """Return white on black, or colors on white if `preserves_color`."""
    background_level, foreground_level = value_range[::-1] if preserves_color else value_range
    if foreground_level == background_level:
        foreground_level += 1
    height, width, channel_count = shape
    is_word = width >= WORD_ASPECT_RATIO * height
    return GlyphStyle(
        background_color=(background_level,) * channel_count,
        foreground_color=(foreground_level,) * channel_count,
        extent=DEFAULT_EXTENT,
        anchor="middle",
        center=(0.5, 0.5),
        # Strokes that are dilated in proportion to a word's width would merge its letters.
        stroke_ratio=0 if is_word else DEFAULT_STROKE_RATIO,
    )


def _measure_framed_style(images: Sequence[Array], shape: Shape) -> GlyphStyle | None:
    """Measure the style and the feature ranges of images with a common framing; None if blank."""
    # The style is measured at the original size, because downscaling blurs thin strokes.
    original_shape = (*images[0].shape[:2], shape[2])
    style = _measure_style(np.array([resize_image(image, original_shape) for image in images]))
    if style is None:
        return None
    resized = np.array([resize_image(image.astype(np.float32), shape) for image in images])
    features = np.sort(style.compute_features(resized[~style.detect_inverted(resized)]), axis=0)
    outlier_count = len(features) // FEATURE_OUTLIER_DIVISOR
    lows = features[outlier_count]
    highs = features[-1 - outlier_count]
    margins = FEATURE_MARGIN_RATIO * (highs - lows) + FEATURE_MARGINS
    return style.replace(feature_ranges=np.column_stack([lows - margins, highs + margins]).tolist())


def _measure_style(images: Array) -> GlyphStyle | None:
    """Measure `[samples, height, width, channels]` images, or return None if all are blank."""
    images = images[np.ptp(to_grayscale(images), axis=(1, 2)) > 0].astype(np.float32)
    if not len(images):
        return None
    border_colors = compute_median(extract_border_pixels(images).swapaxes(0, 1))
    background_color = compute_median(border_colors)
    foreground_color = _estimate_foreground_color(images, background_color)
    contrast = to_grayscale(foreground_color) - to_grayscale(background_color)
    if contrast == 0:
        return None
    deviations = np.abs(border_colors - background_color).max(axis=1)
    constant_fraction = (deviations < BACKGROUND_TOLERANCE * abs(contrast)).mean()
    is_constant = bool(constant_fraction > MIN_CONSTANT_BACKGROUND_FRACTION)

    background_levels = to_grayscale(background_color if is_constant else border_colors)
    differences = to_grayscale(images) - background_levels[..., None, None]
    intensity = _scale_to_peaks(differences * np.sign(contrast))
    starts, ends = compute_bounding_boxes(intensity > BOX_THRESHOLD - TEXTURE_THRESHOLD)
    box_sizes = ends - starts
    extent = float(compute_median(box_sizes.max(axis=1)))
    anchor, center = _choose_anchor(intensity, box_centers=(starts + ends) / 2)
    stretched_fraction = (box_sizes.min(axis=1) > MIN_STRETCHED_EXTENT_RATIO * extent).mean()
    return GlyphStyle(
        background_color=tuple(background_color.tolist()),
        foreground_color=tuple(foreground_color.tolist()),
        extent=extent,
        anchor=anchor,
        center=tuple(center.tolist()),
        stroke_ratio=_estimate_stroke_ratio(intensity, box_sizes),
        has_constant_background=is_constant,
        is_stretched=bool(stretched_fraction > MIN_STRETCHED_FRACTION),
    )


def _estimate_foreground_color(images: Array, background_color: Array) -> Array:
    """Return the median, by gray level, of each image's pixel farthest from the background."""
    pixels = images.reshape(len(images), -1, images.shape[3])
    farthest_indices = np.abs(pixels - background_color).sum(axis=2).argmax(axis=1)
    colors = pixels[np.arange(len(images)), farthest_indices]
    return np.asarray(colors[np.argsort(to_grayscale(colors))[len(colors) // 2]])


def _scale_to_peaks(contrasts: Array) -> Array:
    """Scale each image to a peak of 1 and remove its texture. Images with no peak are dropped."""
    peaks = contrasts.max(axis=(1, 2))
    scaled = contrasts[peaks > 0] / peaks[peaks > 0, None, None]
    return np.asarray(((scaled - TEXTURE_THRESHOLD) / (1 - TEXTURE_THRESHOLD)).clip(0))


def _choose_anchor(intensity: Array, box_centers: Array) -> tuple[Anchor, Array]:
    """Return the anchor whose position varies less, and its mean position in the frame."""
    height, width = np.array(intensity.shape[1:])
    row_moments = intensity.sum(axis=2) @ (np.arange(height) + 0.5) / height
    column_moments = intensity.sum(axis=1) @ (np.arange(width) + 0.5) / width
    masses = intensity.sum(axis=(1, 2))
    centroids = np.column_stack([row_moments, column_moments]) / masses[:, None]
    if centroids.std(axis=0).sum() + CENTROID_PENALTY <= box_centers.std(axis=0).sum():
        return "centroid", centroids.mean(axis=0)
    return "middle", box_centers.mean(axis=0)


def _estimate_stroke_ratio(intensity: Array, box_sizes: Array) -> float:
    """Return the median stroke width (twice area over perimeter) over the box's longer side."""
    gradients = np.gradient(np.pad(intensity, ((0, 0), (1, 1), (1, 1))), axis=(1, 2))
    stroke_widths = 2 * intensity.sum(axis=(1, 2)) / np.hypot(*gradients).sum(axis=(1, 2))
    longer_sides = (box_sizes * np.array(intensity.shape[1:])).max(axis=1)
    return float(compute_median(stroke_widths / longer_sides))
