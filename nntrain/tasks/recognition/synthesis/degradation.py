"""Simulating the clutter of a real field: ruling lines, stray marks, patterns and noise."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from nntrain.preprocessing.line_format import MARGIN
from nntrain.tasks.recognition.synthesis.form_cells import FormCells, draw_form_cells
from nntrain.tasks.recognition.synthesis.stray_marks import draw_stray_marks
from nntrain.tasks.recognition.synthesis.strokes import Point, draw_stroke
from nntrain.utils.arrays import Array

# The fraction of lines that get each effect.
PEN_PRESSURE_PROBABILITY = 0.5
CURSIVE_PROBABILITY = 0.2
DUST_PROBABILITY = 0.25
BACKGROUND_PATTERN_PROBABILITY = 0.25
NOISE_PROBABILITY = 0.4
DIRTY_MARGIN_PROBABILITY = 0.1
# For a ruling line below the text and for one above it: its probability, and the range of its
# position relative to the line height.
RULING_LINES = ((0.3, 0.68, 0.98), (0.1, 0.02, 0.2))
# The uniform numbers that are drawn at once to decide on the effects; at least one per effect.
DECISION_COUNT = 12

# A range is the (low, high) of a uniform distribution. Lengths are in pixels unless noted, and
# intensities run from 0 to 1. The ranges imitate scanned checks and forms.
MAX_NOISE_STD = 0.08
DIRTY_MARGIN_INTENSITY = 0.5
PEN_PRESSURE_RANGE = (0.65, 1.15)
COLUMNS_PER_PRESSURE_KNOT = 8
RULING_DROP_RANGE = (-2, 2)
RULING_WIDTH_RANGE = (0.6, 1.6)
MARK_INTENSITY_RANGE = (0.3, 1)
MAX_DUST_COUNT = 5
DUST_LENGTH_RANGE = (-1, 1)
DUST_WIDTH_RANGE = (0.6, 1.8)
PATTERN_ANGLE_STD = 0.6  # Radians.
PATTERN_PERIOD_RANGE = (2.5, 8)
PATTERN_WAVE_AMPLITUDE_RANGE = (0, 4)
PATTERN_WAVE_SCALE_RANGE = (6, 30)  # Columns per radian.
PATTERN_INTENSITY_RANGE = (0.1, 0.36)


def degrade_line(
    image: Array,
    cells: FormCells | None,
    character_extents: Sequence[tuple[float, float]],
    rng: "np.random.Generator",
    *,
    add_stray_marks: bool,
) -> None:
    """Apply random degradations to one line's `[height, width]` image, in place.

    Args:
        image: The rendered characters.
        cells: The form cells to print, if the line has any.
        character_extents: The left and the right edge of each character.
        rng: The canvas's generator.
        add_stray_marks: Allow dots and dashes, which the model then learns to ignore.
    """
    decisions = iter(rng.random(DECISION_COUNT).tolist())
    if next(decisions) < PEN_PRESSURE_PROBABILITY:
        _vary_pen_pressure(image, rng)
    if cells:
        draw_form_cells(image, cells, rng)
    else:
        _draw_ruling_lines(image, decisions, rng)
        if add_stray_marks and character_extents:
            is_cursive = next(decisions) < CURSIVE_PROBABILITY
            draw_stray_marks(image, character_extents, rng, is_cursive=is_cursive)
    dust_count = int(rng.integers(MAX_DUST_COUNT + 1))
    if next(decisions) < DUST_PROBABILITY:
        _draw_dust(image, dust_count, rng)
    if next(decisions) < BACKGROUND_PATTERN_PROBABILITY:
        _draw_background_pattern(image, rng)
    if next(decisions) < NOISE_PROBABILITY:
        image += rng.uniform(0, MAX_NOISE_STD) * rng.standard_normal(image.shape, np.float32)
    image.clip(0, 1, out=image)
    # Real lines get clean margins from preprocessing.
    has_dirty_margin = next(decisions) < DIRTY_MARGIN_PROBABILITY
    image[:, : MARGIN - 2] *= DIRTY_MARGIN_INTENSITY if has_dirty_margin else 0.0
    image[:, image.shape[1] - MARGIN + 3 :] = 0


def _sample_ranges(rng: "np.random.Generator", *ranges: tuple[float, float]) -> Array:
    """Draw one uniform number from each `(low, high)` range."""
    lows, highs = zip(*ranges, strict=True)
    return rng.uniform(lows, highs)


def _vary_pen_pressure(image: Array, rng: "np.random.Generator") -> None:
    width = image.shape[1]
    pressures = rng.uniform(*PEN_PRESSURE_RANGE, size=2 + width // COLUMNS_PER_PRESSURE_KNOT)
    image *= np.interp(np.arange(width), np.linspace(0, width, len(pressures)), pressures)


def _draw_ruling_lines(
    image: Array, decisions: Iterator[float], rng: "np.random.Generator"
) -> None:
    height, width = image.shape
    for probability, min_position, max_position in RULING_LINES:
        if next(decisions) < probability:
            position, drop, pen_width, intensity = _sample_ranges(
                rng,
                (min_position, max_position),
                RULING_DROP_RANGE,
                RULING_WIDTH_RANGE,
                MARK_INTENSITY_RANGE,
            )
            y = height * position
            draw_stroke(image, Point(0, y), Point(width, y + drop), pen_width, intensity)


def _draw_dust(image: Array, dust_count: int, rng: "np.random.Generator") -> None:
    height, width = image.shape
    for _ in range(dust_count):
        x, y, length, pen_width, intensity = _sample_ranges(
            rng, (0, width), (0, height), DUST_LENGTH_RANGE, DUST_WIDTH_RANGE, MARK_INTENSITY_RANGE
        )
        draw_stroke(image, Point(x, y), Point(x + length, y), pen_width, intensity)


def _draw_background_pattern(image: Array, rng: "np.random.Generator") -> None:
    """Draw wavy parallel lines, like the security print of a check."""
    rows = np.arange(image.shape[0])[:, None]
    columns = np.arange(image.shape[1])
    angle = rng.normal(0, PATTERN_ANGLE_STD)
    period = rng.uniform(*PATTERN_PERIOD_RANGE)
    wave_amplitude = rng.uniform(*PATTERN_WAVE_AMPLITUDE_RANGE)
    wave = wave_amplitude * np.sin(columns / rng.uniform(*PATTERN_WAVE_SCALE_RANGE))
    phase = rows * math.cos(angle) + columns * math.sin(angle) + wave
    intensity = rng.uniform(*PATTERN_INTENSITY_RANGE)
    pattern = intensity * np.sin(phase * (2 * math.pi / period))
    np.maximum(image, pattern, out=image)
