"""Handwritten marks that are not part of a line's text: separators, ligatures and dashes.

Lengths are in pixels. A position is a fraction of the line height, from the top. A threshold
applies to a uniform number from -1 to 1, and a variation is multiplied by such a number.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nntrain.preprocessing.line_format import MARGIN
from nntrain.tasks.recognition.synthesis.strokes import Point, draw_stroke
from nntrain.utils.arrays import Array

PEN_WIDTH_RANGE = (1, 2.2)

# Writers fill the rest of an amount field with one or two dashes.
MIN_DASH_GAP_FRACTION = 0.45  # Of the line height.
MAX_DASH_INDENT_FRACTION = 0.3  # Of the gap.
DOUBLE_DASH_THRESHOLD = 0.65
DASH_POSITION = 0.55
DASH_POSITION_VARIATION = 0.25
DASH_SPACING = 0.18

# A separator is a period, or with a tail a comma. It is heavier than the other marks.
SEPARATOR_THRESHOLD = 0.5
SEPARATOR_POSITION_RANGE = (0.62, 0.9)
MAX_SEPARATOR_OFFSET = 4
MAX_COMMA_TAIL_LENGTH = 6
COMMA_TAIL_SLANT = 0.4
SEPARATOR_WIDTH_FACTOR = 1.2

# A ligature is a light stroke that joins two close characters, and overlaps both.
CURSIVE_LIGATURE_THRESHOLD = 0.2
PRINT_LIGATURE_THRESHOLD = -0.9
MAX_LIGATURE_GAP = 8
LIGATURE_OVERLAP = 5
LIGATURE_POSITION = 0.42
LIGATURE_POSITION_VARIATION = 0.2
LIGATURE_WIDTH_FACTOR = 0.8
LIGATURE_INTENSITY = 0.9


class _Gap(NamedTuple):
    """The columns after a character, and four uniform numbers from -1 to 1 for their marks."""

    start: float
    end: float
    dash_noise: float
    position_noise: float
    slope_noise: float
    kind_noise: float

    @property
    def width(self) -> float:
        return self.end - self.start


def draw_stray_marks(
    image: Array,
    character_extents: Sequence[tuple[float, float]],
    rng: "np.random.Generator",
    *,
    is_cursive: bool,
) -> None:
    """Draw random marks in the gaps of a line's `[height, width]` image, in place.

    Args:
        image: The rendered characters.
        character_extents: The left and the right edge of each character; at least one.
        rng: The canvas's generator.
        is_cursive: Whether most adjacent characters get a ligature.
    """
    height, width = image.shape
    pen_width = rng.uniform(*PEN_WIDTH_RANGE)
    separator_y = height * rng.uniform(*SEPARATOR_POSITION_RANGE)
    ligature_threshold = CURSIVE_LIGATURE_THRESHOLD if is_cursive else PRINT_LIGATURE_THRESHOLD
    text_end = character_extents[-1][1]
    gap_starts = [right for _, right in character_extents]
    gap_ends = [*(left for left, _ in character_extents[1:]), width - MARGIN + 4]
    for gap_start, gap_end in zip(gap_starts, gap_ends, strict=True):
        gap = _Gap(gap_start, gap_end, *rng.uniform(-1, 1, 4))
        fits_dash = gap.end > text_end and gap.width > MIN_DASH_GAP_FRACTION * height
        if fits_dash and gap.dash_noise > 0:
            _draw_dashes(image, gap, pen_width, rng)
        fits_ligature = gap.end < text_end and gap.width < MAX_LIGATURE_GAP
        if gap.width > 1 and gap.kind_noise > SEPARATOR_THRESHOLD:
            _draw_separator(image, gap, pen_width, separator_y)
        elif fits_ligature and gap.kind_noise < ligature_threshold:
            _draw_ligature(image, gap, pen_width)


def _draw_dashes(image: Array, gap: _Gap, pen_width: float, rng: "np.random.Generator") -> None:
    start_x = gap.start + 3 + MAX_DASH_INDENT_FRACTION * gap.width * rng.random()
    dash_count = 2 if gap.dash_noise > DOUBLE_DASH_THRESHOLD else 1
    lowest_position = DASH_POSITION + DASH_POSITION_VARIATION * gap.position_noise
    for y in len(image) * (lowest_position - DASH_SPACING * np.arange(dash_count)):
        end = Point(gap.end - 4, y + 2 * gap.slope_noise)
        draw_stroke(image, Point(start_x, y), end, pen_width)


def _draw_separator(image: Array, gap: _Gap, pen_width: float, y: float) -> None:
    x = gap.start + min(gap.width / 2, MAX_SEPARATOR_OFFSET)
    tail_length = max(0, MAX_COMMA_TAIL_LENGTH * gap.slope_noise)
    end = Point(x - COMMA_TAIL_SLANT * tail_length + gap.position_noise, y + tail_length)
    draw_stroke(image, Point(x, y), end, SEPARATOR_WIDTH_FACTOR * pen_width)


def _draw_ligature(image: Array, gap: _Gap, pen_width: float) -> None:
    y = len(image) * (LIGATURE_POSITION + LIGATURE_POSITION_VARIATION * gap.position_noise)
    start = Point(gap.start - LIGATURE_OVERLAP, y)
    end = Point(gap.end + LIGATURE_OVERLAP, y + 3 * gap.slope_noise)
    draw_stroke(image, start, end, LIGATURE_WIDTH_FACTOR * pen_width, LIGATURE_INTENSITY)
