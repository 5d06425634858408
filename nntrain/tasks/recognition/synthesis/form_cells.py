"""The printed cells of a form field, with one character in each."""

from typing import NamedTuple

import numpy as np

from nntrain.preprocessing.line_format import MARGIN
from nntrain.tasks.recognition.synthesis.strokes import paint_by_distance
from nntrain.utils.arrays import Array

# Adjoining boxes, separate boxes, ticks on a baseline, one box around the whole field, or one
# underline per character. A style that is listed twice is twice as likely.
CELL_STYLES = ("boxes", "boxes", "separate", "separate", "comb", "frame", "underlines")

# Each range is the (low, high) of a uniform distribution, wide enough for common printed forms.
CELL_HEIGHT_RANGE = (0.8, 0.92)  # Relative to the line height.
PITCH_RANGE = (0.6, 1.35)  # Relative to the cell height.
CHARACTER_HEIGHT_RANGE = (0.46, 0.92)  # Relative to the cell height.
COMB_TICK_HEIGHT_RANGE = (0.15, 0.5)  # Relative to the cell height.
INSET_RANGE = (0.04, 0.14)  # Relative to the pitch.
LINE_WIDTH_RANGE = (0.6, 2.2)  # Pixels.
INTENSITY_RANGE = (0.15, 1.2)  # Values above 1 saturate.
SLOPE_STD = 0.007  # Rows per column, from a slightly skewed scan.


class FormCells(NamedTuple):
    """A row of cells that starts at the line's left margin.

    Attributes:
        pitch: The distance between the starts of adjacent cells.
        top: The row of the upper edge.
        bottom: The row of the lower edge.
        character_height: The height of the writing in the cells.
        cell_count: Number of cells.
    """

    pitch: float
    top: float
    bottom: float
    character_height: float
    cell_count: int = 0


def sample_form_cells(line_height: int, rng: "np.random.Generator") -> FormCells:
    """Sample the geometry of cells that nearly fill the line's height."""
    cell_height = line_height * rng.uniform(*CELL_HEIGHT_RANGE)
    top = (line_height - 1 - cell_height) / 2 + rng.uniform(-1, 1)
    pitch = cell_height * rng.uniform(*PITCH_RANGE)
    character_height = cell_height * rng.uniform(*CHARACTER_HEIGHT_RANGE)
    return FormCells(pitch, top, top + cell_height, character_height)


def draw_form_cells(image: Array, cells: FormCells, rng: "np.random.Generator") -> None:
    """Print the cells on a line's `[height, width]` image in place, in a random style."""
    style = rng.choice(CELL_STYLES)
    pen_width = rng.uniform(*LINE_WIDTH_RANGE)
    intensity = rng.uniform(*INTENSITY_RANGE)
    slope = rng.normal(0, SLOPE_STD)
    gap_inset = rng.uniform(*INSET_RANGE) * cells.pitch
    inset = gap_inset if style in ("separate", "underlines") else 0.0
    side_top = cells.top
    if style == "comb":
        side_top = cells.bottom - rng.uniform(*COMB_TICK_HEIGHT_RANGE) * (cells.bottom - cells.top)

    edges = MARGIN + cells.pitch * np.arange(cells.cell_count + 1)
    if style == "frame":
        edges = edges[[0, -1]]
    left_edges = edges[:-1, None] + inset
    right_edges = edges[1:, None] - inset
    x = np.arange(image.shape[1], dtype=np.float32)
    y = np.arange(len(image), dtype=np.float32)[:, None] - slope * x

    # Each pixel's Chebyshev distance to the nearest printed line: bottom, then sides, then top.
    outside_cell = np.maximum(left_edges - x, x - right_edges).min(axis=0)
    distances = np.maximum(np.abs(y - cells.bottom), outside_cell)
    if style != "underlines":
        to_nearest_side = np.abs(np.vstack([left_edges, right_edges]) - x).min(axis=0)
        outside_side = np.maximum(side_top - y, y - cells.bottom)
        distances = np.minimum(distances, np.maximum(to_nearest_side, outside_side))
    if style not in ("comb", "underlines"):
        distances = np.minimum(distances, np.maximum(np.abs(y - cells.top), outside_cell))
    paint_by_distance(image, distances, pen_width, intensity)
