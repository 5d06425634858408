"""Drawing laid-out lines on a canvas."""

from collections.abc import Sequence

import numpy as np

from nntrain.data.augmentation import sample_bilinear
from nntrain.tasks.recognition.line_batches import sample_displacements
from nntrain.tasks.recognition.synthesis.degradation import degrade_line
from nntrain.tasks.recognition.synthesis.glyph_bank import GlyphBank
from nntrain.tasks.recognition.synthesis.layout import LineLayout, LineSynthesizer, PlacedGlyph
from nntrain.utils.arrays import Array

# The neatest writing loses this fraction of the elastic distortion.
NEATNESS_DAMPING = 0.8

# Strokes are drawn by a soft threshold on the ridge map, whose values run from 0 to 1.
MIN_THRESHOLD = 0.36
MAX_THRESHOLD = 0.55
# Large glyphs have enough pixels for thinner strokes, which raises the maximum threshold.
THRESHOLD_PER_RELATIVE_SIZE = 0.3
# The range of ridge map values over which the intensity rises from 0 to 1.
MIN_RAMP_WIDTH = 0.15
MAX_RAMP_WIDTH = 0.35
INTENSITY_AT_THRESHOLD = 0.35
# The ramp ends below this value, so that the center of every stroke has full intensity.
RIDGE_PEAK = 0.97
# Neat writing moves the threshold by this weight toward a fixed value, and has softer edges.
NEAT_THRESHOLD = 0.58
NEAT_THRESHOLD_WEIGHT = 0.4
NEAT_EXTRA_RAMP_WIDTH = 0.16


def render_canvas(
    synthesizer: LineSynthesizer, lines: Sequence[LineLayout], rng: "np.random.Generator"
) -> Array:
    """Draw and degrade the lines that `synthesizer` laid out, as a `[height, width]` image."""
    bank = synthesizer.bank
    layout = synthesizer.layout
    magnitude = synthesizer.augmentation.elastic
    displacements = sample_displacements(rng, layout.height, layout.width, magnitude)
    for line in lines:
        displacements[..., line.start : line.stop] *= 1 - NEATNESS_DAMPING * line.neatness
    # A layer samples one glyph per pixel column. Neighbors may overlap, so they alternate layers.
    glyphs = [glyph for line in lines for glyph in line.glyphs]
    canvas = np.maximum(
        _render_layer(bank, glyphs[::2], displacements),
        _render_layer(bank, glyphs[1::2], displacements),
    )
    for line in lines:
        line_image = canvas[:, line.start : line.stop]
        _threshold_strokes(line_image, line, bank, rng)
        extents = [_get_extent(glyph, line, bank) for glyph in line.glyphs]
        # Stray dots and dashes would contradict the labels if the model must read punctuation.
        degrade_line(line_image, line.cells, extents, rng, add_stray_marks=not bank.has_punctuation)
    return np.asarray(canvas)


def _render_layer(bank: GlyphBank, glyphs: Sequence[PlacedGlyph], displacements: Array) -> Array:
    """Resample the ridge maps of non-overlapping glyphs to the canvas, in one pass."""
    _, height, width = displacements.shape
    if not glyphs:
        return np.zeros((height, width), np.float32)
    glyph_indices = [glyph.glyph_index for glyph in glyphs]
    fields = np.array(glyphs, np.float32).T  # One row per field of `PlacedGlyph`.
    center_x = np.array([glyph.x for glyph in glyphs], np.float32)
    midpoints = (center_x[1:] + center_x[:-1]) / 2
    nearest_glyphs = midpoints.searchsorted(np.arange(width))  # [width], indices into `glyphs`

    # From here on, each array has the nearest glyph's value for every pixel column.
    _, x, y, scale_x, scale_y, slant = fields[:, nearest_glyphs]
    center_rows, center_columns = bank.centers[glyph_indices].astype(np.float32)[nearest_glyphs].T
    offset_y = np.arange(height, dtype=np.float32)[:, None] - y + displacements[0]
    offset_x = np.arange(width, dtype=np.float32) - x + slant * offset_y + displacements[1]
    map_width = bank.ridge_maps.shape[2]
    glyph_columns = (offset_x / scale_x + center_columns).clip(0, map_width - 1)
    coordinates = np.empty((2, height, width), np.float32)
    coordinates[0] = offset_y / scale_y + center_rows
    # The ridge maps form one [map_height, glyphs * map_width] atlas.
    coordinates[1] = glyph_columns + nearest_glyphs * map_width

    atlas = np.hstack(list(bank.ridge_maps[glyph_indices]))
    layer = sample_bilinear(atlas[None, ..., None], coordinates.reshape(2, 1, -1), (height, width))
    return np.asarray(layer[0, ..., 0] / 255)


def _threshold_strokes(
    image: Array, line: LineLayout, bank: GlyphBank, rng: "np.random.Generator"
) -> None:
    """Soft-threshold a `[height, width]` ridge map in place; a higher threshold thins strokes."""
    max_scale = max((glyph.scale_y for glyph in line.glyphs), default=0)
    relative_size = max_scale * bank.full_height / len(image)
    max_threshold = MAX_THRESHOLD + THRESHOLD_PER_RELATIVE_SIZE * relative_size
    threshold, ramp_width = rng.uniform(
        low=(MIN_THRESHOLD, MIN_RAMP_WIDTH), high=(max_threshold, MAX_RAMP_WIDTH)
    )
    threshold += NEAT_THRESHOLD_WEIGHT * line.neatness * (NEAT_THRESHOLD - threshold)
    ramp_width += NEAT_EXTRA_RAMP_WIDTH * line.neatness
    ramp_width = min(ramp_width, RIDGE_PEAK - threshold)
    np.clip((image - threshold) / ramp_width + INTENSITY_AT_THRESHOLD, 0, 1, out=image)


def _get_extent(glyph: PlacedGlyph, line: LineLayout, bank: GlyphBank) -> tuple[float, float]:
    """Return a glyph's left and right edge, relative to the start of its line."""
    center = glyph.x - line.start
    half_width = glyph.scale_x * bank.widths[glyph.glyph_index] / 2
    return center - half_width, center + half_width
