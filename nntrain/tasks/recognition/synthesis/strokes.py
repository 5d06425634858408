"""Drawing straight pen strokes."""

from typing import NamedTuple

import numpy as np

from nntrain.utils.arrays import Array


class Point(NamedTuple):
    """A position in pixels, from the top left."""

    x: float
    y: float


def draw_stroke(
    image: Array, start: Point, end: Point, pen_width: float, intensity: float = 1
) -> None:
    """Draw an antialiased line segment with round ends, in place, on a `[height, width]` image."""
    height, width = image.shape
    rows = _get_covered_pixels(start.y, end.y, pen_width, height)
    columns = _get_covered_pixels(start.x, end.x, pen_width, width)
    if not len(rows) or not len(columns):
        return
    direction_x = end.x - start.x
    direction_y = end.y - start.y
    offset_x = columns - start.x
    offset_y = rows[:, None] - start.y
    # For each pixel, the nearest point of the segment, from 0 at its start to 1 at its end.
    squared_length = direction_x**2 + direction_y**2 + 1e-6
    nearest = ((offset_x * direction_x + offset_y * direction_y) / squared_length).clip(0, 1)
    distances = np.hypot(offset_x - nearest * direction_x, offset_y - nearest * direction_y)
    window = image[int(rows[0]) : int(rows[-1]) + 1, int(columns[0]) : int(columns[-1]) + 1]
    paint_by_distance(window, distances, pen_width, intensity)


def paint_by_distance(image: Array, distances: Array, pen_width: float, intensity: float) -> None:
    """Draw antialiased lines in place, given each pixel's distance from their center lines."""
    coverage = (pen_width / 2 + 0.5 - distances).clip(0, 1)
    np.maximum(image, intensity * coverage, out=image)


def _get_covered_pixels(start: float, end: float, pen_width: float, size: int) -> Array:
    first = max(0, int(min(start, end) - pen_width - 1))
    stop = min(size, int(max(start, end) + pen_width + 2))
    return np.arange(first, stop, dtype=np.float32)
