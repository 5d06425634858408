"""Removal of a form's printed lines from around a handwritten character.

A ruling line is straight and thin, lies outside the character, and is longer than it. Each side of
the image is analyzed by rotating it to the top, so only horizontal lines need to be detected.
All images here are intensities, `[height, width]`, from 0 on the background to 1 on a stroke.
"""

import functools
import math
import operator
from typing import NamedTuple

import numpy as np

from nntrain.utils.arrays import Array, find_runs
from nntrain.utils.traceable import traceable

SIDE_COUNT = 4
# The intensity above which a pixel may belong to a line. Print is often paler than handwriting.
LINE_THRESHOLD = 0.15
# The intensity above which a pixel belongs to the character, not to an erased line's blur.
CHARACTER_THRESHOLD = 2 * LINE_THRESHOLD

# Detection of a candidate line. Fractions refer to the width of the foreground's bounding box.
SEARCH_DEPTH_FRACTION = 0.14  # Of the box's height. Lines further inside are strokes.
MIN_SEARCH_DEPTH_FRACTION = 0.06  # Leaves room for a tilted line in a flat box.
MIN_LINE_PIXELS = 12  # Fewer columns are not enough to show straightness.
MIN_COVERED_FRACTION = 0.7  # Columns with foreground in the search region.
MIN_INLIER_FRACTION = 0.65  # Columns whose top edge lies on the fitted line.
INLIER_TOLERANCE_PIXELS = 0.9  # Allows for the rounding of a tilted edge to whole rows.
WIDTH_PER_TOLERANCE_PIXEL = 200  # A longer line may bend more.
MAX_SLOPE = 0.09  # A steeper line is a stroke.
MAX_THICKNESS_FRACTION = 0.065  # A thicker line is a stroke.
THICKNESS_TOLERANCE_PIXELS = 0.7  # Allows for the sampling of a short line.
EXTRA_PROFILE_ROWS = 5  # Rows examined beyond the maximum thickness, to include the blur.

# The mask that erases a line.
OUTER_MASK_MARGIN = 2.5  # Pixels. No writing is expected on the outer side.
INNER_MASK_MARGIN = -0.1  # Pixels. Excludes the first row below a level line.
LEVEL_LINE_BLUR_DIVISOR = 3  # An exactly level line is padded by its blurred thickness over this.

# A line spans the image if it is this long and this near to an edge, as fractions of the image.
MIN_SPANNING_LENGTH = 0.55
MAX_SPANNING_OFFSET = 0.27

# Classification of candidates. The character's size is the longer side of its bounding box.
MIN_CHARACTER_AREA_RATIO = 0.15  # Pixels per pixel of line length. With less, there is none.
MAX_BAR_HEIGHT_RATIO = 3  # In stroke widths. A flatter remainder is a bar, as in an E.
MAX_PRINT_THICKNESS_RATIO = 0.7  # Relative to the stroke width. Such a line is from another tool.
MIN_PARALLEL_LENGTH_RATIO = 1.1  # A line must be longer than the character's parallel side.
MIN_LENGTH_RATIO = 0.9  # It must also be about as long as the character's size.
MAX_STEM_FRACTION = 0.85  # Of the image height. A lone, shorter vertical line may be a stem.
MAX_STEM_LENGTH_RATIO = 1.3  # Relative to the size. A stem is not longer than this.
MIN_STEM_REMAINDER_RATIO = 0.4  # Of the longest line. A smaller remainder is the flag of a 1.
LONG_LINE_RATIO = 1.5  # Relative to the size. Such a line is printed even if it is touched.
LONG_LINE_FRACTION = 0.95  # The same holds for a line that covers this much of the image.
MIN_CHARACTER_SIZE_RATIO = 0.25  # Of the longest line. A smaller remainder is a serif.

# The maximum width of a tick mark is the sum of these three terms.
TICK_THICKNESS_RATIO = 1.5  # Relative to the thickness of its line.
TICK_BLUR_PIXELS = 2
TICK_LENGTH_FRACTION = 0.02  # Of its line's length, which allows for tilt.


class _Line(NamedTuple):
    """A candidate ruling line.

    An absent line has length 0, because traced branches must return the same structure.

    Attributes:
        quarter_turns: The argument of `np.rot90` that brings the line to the top.
        mask: Its pixels, in the unrotated image.
        length: In pixels.
        thickness: In pixels, corrected for blur.
        spans_image: Whether it runs across most of the image, near an edge.
    """

    quarter_turns: int
    mask: Array
    length: int
    thickness: float
    spans_image: bool


class _EdgeFit(NamedTuple):
    """The straight line `row = intercept + slope * column`, fitted to the foreground's top edge.

    Attributes:
        slope: Rows per column.
        intercept: The row at column 0.
        rows: The rows of the edge pixels that lie on the line.
        columns: Their columns.
        is_exactly_level: Whether the slope is 0 and all edge pixels lie on the line.
    """

    slope: float
    intercept: float
    rows: Array
    columns: Array
    is_exactly_level: bool


class _Layout(NamedTuple):
    """The measurements against which each candidate is classified.

    Attributes:
        image_size: Height and width of the image.
        character_size: Height and width of what remains when all candidates are erased.
        stroke_width: The stroke width of that remainder.
        ruled_side_count: Number of sides that have a candidate.
        max_line_length: The length of the longest candidate.
    """

    image_size: tuple[int, ...]
    character_size: list[int]
    stroke_width: float
    ruled_side_count: int
    max_line_length: int


@traceable
def estimate_stroke_width(intensity: Array) -> float:
    """Estimate the stroke width in pixels, as twice the area over the perimeter."""
    perimeter = np.hypot(*np.gradient(np.pad(intensity, 1))).sum()
    return float(2 * intensity.sum() / perimeter)


@traceable
def has_line_candidates(intensity: Array) -> bool:
    """Return whether a thin, straight line lies along any side of the foreground."""
    return _find_candidates(intensity) is not None


@traceable
def remove_ruling_lines(intensity: Array) -> Array | None:
    """Return the image without its ruling lines, or None if it has none."""
    candidates = _find_candidates(intensity)
    if candidates is None:
        return None
    remainder = _erase_lines(intensity, candidates)
    character_mask = remainder > CHARACTER_THRESHOLD
    max_line_length = max(line.length for line in candidates)
    is_side_ruled = np.array([outer_line.length > 0 for outer_line in candidates[::2]])
    ruled_side_count = is_side_ruled.sum()

    if character_mask.sum() < MIN_CHARACTER_AREA_RATIO * max_line_length:
        # The image is either an empty box, or a character made of lines such as 1, L or a dash.
        orientation_count = is_side_ruled.reshape(2, 2).any(axis=0).sum()
        spanning_count = sum(line.spans_image for line in candidates)
        is_empty_box = (spanning_count >= orientation_count) | (ruled_side_count == SIDE_COUNT)
        return np.zeros_like(intensity) if is_empty_box else None

    layout = _Layout(
        image_size=intensity.shape,
        character_size=[span.stop - span.start for span in _find_bounding_box(character_mask)],
        stroke_width=estimate_stroke_width(remainder) / remainder.max(),
        ruled_side_count=ruled_side_count,
        max_line_length=max_line_length,
    )
    ruling_lines = _select_ruling_lines(candidates, remainder, layout)
    if ruling_lines is None:
        return None
    cleaned = _erase_lines(intensity, ruling_lines)
    for line in ruling_lines:
        cleaned = _remove_tick_marks(cleaned, line)
    for line in ruling_lines:
        cleaned = _restore_crossing_strokes(cleaned, line)
    return cleaned


def _create_absent_line(quarter_turns: int) -> _Line:
    return _Line(quarter_turns, np.zeros((1, 1), bool), length=0, thickness=0, spans_image=False)


@traceable
def _find_bounding_box(mask: Array) -> tuple[slice, slice]:
    rows = np.flatnonzero(mask.any(axis=1))
    columns = np.flatnonzero(mask.any(axis=0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


@traceable
def _find_candidates(intensity: Array) -> list[_Line] | None:
    """Return the outer and the inner candidate of each side, or None if all are absent."""
    mask = intensity > LINE_THRESHOLD
    if not mask.any():
        return None
    rows, columns = _find_bounding_box(mask)
    candidates: list[_Line] = []
    for quarter_turns in range(SIDE_COUNT):
        candidates += _find_top_lines(intensity, (rows, columns), quarter_turns)
        width = intensity.shape[1]
        intensity = intensity.T[::-1]  # The same as `np.rot90`, with less overhead.
        rotated_rows = slice(width - columns.stop, width - columns.start)
        columns = rows
        rows = rotated_rows
    return candidates if max(line.length for line in candidates) else None


@traceable
def _find_top_lines(
    intensity: Array, box: tuple[slice, slice], quarter_turns: int
) -> tuple[_Line, _Line]:
    """Return the outer and the inner line. There are two where adjacent boxes have a gap."""
    absent_line = _create_absent_line(quarter_turns)
    outer_line = _find_top_line(intensity, box, quarter_turns)
    if outer_line is None:
        return absent_line, absent_line
    remainder = intensity * ~np.rot90(outer_line.mask, quarter_turns)
    inner_line = _find_top_line(remainder, box, quarter_turns)
    return outer_line, inner_line or absent_line


@traceable
def _find_top_line(intensity: Array, box: tuple[slice, slice], quarter_turns: int) -> _Line | None:
    """Detect a line along the top of `box`, in an image that was rotated by `quarter_turns`."""
    edge = _fit_top_edge(intensity, box)
    if edge is None:
        return None
    box_width = box[1].stop - box[1].start
    profile_length = int(MAX_THICKNESS_FRACTION * box_width) + EXTRA_PROFILE_ROWS
    blurred_thickness, thickness = _measure_thickness(intensity, edge, profile_length)
    max_thickness = MAX_THICKNESS_FRACTION * box_width + THICKNESS_TOLERANCE_PIXELS
    if thickness > max_thickness or blurred_thickness == profile_length:
        return None

    height, width = intensity.shape
    depths = np.arange(height)[:, None] - (edge.intercept + edge.slope * np.arange(width))
    blur = np.where(edge.is_exactly_level, blurred_thickness / LEVEL_LINE_BLUR_DIVISOR, 1)
    tolerance = box_width / WIDTH_PER_TOLERANCE_PIXEL + blur
    min_depth = -OUTER_MASK_MARGIN - tolerance
    max_depth = blurred_thickness + tolerance + INNER_MASK_MARGIN
    mask = (depths > min_depth) & (depths < max_depth)
    is_long = len(edge.columns) > MIN_SPANNING_LENGTH * width
    is_near_top = edge.intercept < MAX_SPANNING_OFFSET * height
    return _Line(
        quarter_turns=quarter_turns,
        mask=np.rot90(mask, -quarter_turns),
        length=int(np.ptp(edge.columns)) + 1,
        thickness=thickness,
        spans_image=is_long & is_near_top,
    )


@traceable
def _fit_top_edge(intensity: Array, box: tuple[slice, slice]) -> _EdgeFit | None:
    """Fit a line to the top edge of the foreground, or return None if that is not straight."""
    box_rows, box_columns = box
    box_height = box_rows.stop - box_rows.start
    box_width = box_columns.stop - box_columns.start
    depth = max(SEARCH_DEPTH_FRACTION * box_height, MIN_SEARCH_DEPTH_FRACTION * box_width)
    search_mask = intensity[box_rows.start : box_rows.start + math.ceil(depth)] > LINE_THRESHOLD
    columns = np.flatnonzero(search_mask.any(axis=0))
    if len(columns) < max(MIN_LINE_PIXELS, MIN_COVERED_FRACTION * box_width):
        return None
    rows = box_rows.start + search_mask.argmax(axis=0)[columns]

    # Medians, as in the Theil-Sen estimator, ignore the strokes that cross the line.
    half_count = len(columns) // 2
    rises = rows[half_count:] - rows[:-half_count]
    runs = columns[half_count:] - columns[:-half_count]
    slope = np.sort(rises / runs)[half_count // 2]
    intercepts = rows - slope * columns
    intercept = np.sort(intercepts)[half_count]
    tolerance = INLIER_TOLERANCE_PIXELS + box_width / WIDTH_PER_TOLERANCE_PIXEL
    is_inlier = np.abs(intercepts - intercept) <= tolerance
    if is_inlier.sum() < MIN_INLIER_FRACTION * box_width or abs(slope) > MAX_SLOPE:
        return None
    is_exactly_level = (slope == 0) & is_inlier.all()
    return _EdgeFit(slope, intercept, rows[is_inlier], columns[is_inlier], is_exactly_level)


@traceable
def _measure_thickness(
    intensity: Array, edge: _EdgeFit, profile_length: int
) -> tuple[float, float]:
    """Return the median thickness of the line below `edge`, with and without its blur."""
    height = len(intensity)
    rows = edge.rows + np.arange(profile_length)[:, None]
    profiles = intensity[rows.clip(0, height - 1), edge.columns] * (rows < height)
    # Each vertical profile ends at its first background pixel.
    profiles = profiles * ((profiles <= LINE_THRESHOLD).cumsum(axis=0) == 0)
    blurred_thicknesses = (profiles > 0).sum(axis=0)
    # Blur widens a profile, but hardly changes the ratio of its area to its peak.
    thicknesses = profiles.sum(axis=0) / profiles.max(axis=0)
    medians = np.sort((blurred_thicknesses, thicknesses))[:, len(edge.columns) // 2]
    return medians[0], medians[1]


@traceable
def _select_ruling_lines(
    candidates: list[_Line], remainder: Array, layout: _Layout
) -> list[_Line] | None:
    """Replace the candidates that are strokes with absent lines. Return None if all of them are."""
    remainder_mask = remainder > LINE_THRESHOLD
    is_touched = np.array([(_find_inner_edge(line) & remainder_mask).any() for line in candidates])
    is_bar = layout.character_size[0] < MAX_BAR_HEIGHT_RATIO * layout.stroke_width
    if (layout.ruled_side_count < SIDE_COUNT) & is_bar & is_touched.any():
        return None  # The candidates are the outer strokes of an E.
    lines = [
        _filter_candidate(line, layout, is_detached=~is_touched[index])
        for index, line in enumerate(candidates)
    ]
    return lines if max(line.length for line in lines) else None


@traceable
def _filter_candidate(line: _Line, layout: _Layout, *, is_detached: bool) -> _Line:
    """Return `line` if it is printed, or an absent line if it is a stroke of the character."""
    is_vertical = line.quarter_turns % 2 == 1
    parallel_axis = 0 if is_vertical else 1
    size = max(layout.character_size)
    parallel_size = layout.character_size[parallel_axis]
    image_length = layout.image_size[parallel_axis]
    if line.length < max(MIN_PARALLEL_LENGTH_RATIO * parallel_size, MIN_LENGTH_RATIO * size):
        return _create_absent_line(line.quarter_turns)

    is_thin = line.thickness < MAX_PRINT_THICKNESS_RATIO * layout.stroke_width
    is_only_side = layout.ruled_side_count == 1
    if is_vertical and is_only_side & (line.length < MAX_STEM_FRACTION * image_length):
        # This may be the stem of a 1 or a 9, so it takes more evidence.
        max_stem_length = MAX_STEM_LENGTH_RATIO * size
        has_character = max_stem_length > MIN_STEM_REMAINDER_RATIO * layout.max_line_length
        is_printed = (line.length > max_stem_length) & has_character & (is_detached | is_thin)
    else:
        is_long = line.length > min(LONG_LINE_RATIO * size, LONG_LINE_FRACTION * image_length)
        is_box = layout.ruled_side_count == SIDE_COUNT
        has_character = size > MIN_CHARACTER_SIZE_RATIO * layout.max_line_length
        is_printed = ((is_detached | is_box | is_long) & has_character) | is_thin
    return line if is_printed else _create_absent_line(line.quarter_turns)


@traceable
def _erase_lines(intensity: Array, lines: list[_Line]) -> Array:
    mask = functools.reduce(operator.or_, (line.mask for line in lines))
    return np.asarray(intensity * ~mask)


@traceable
def _find_inner_edge(line: _Line) -> Array:
    """Return the mask of the pixels that adjoin a line on the side of the character."""
    mask = np.rot90(line.mask, line.quarter_turns)
    return np.rot90(np.roll(mask, 1, axis=0) & ~mask, -line.quarter_turns)


@traceable
def _remove_tick_marks(intensity: Array, line: _Line) -> Array:
    """Erase the thin stubs that stand on a line at either end, as in a comb field."""
    if not line.length:
        return intensity
    rotated = np.rot90(intensity, line.quarter_turns)
    mask = rotated > LINE_THRESHOLD
    segments = find_runs(mask.any(axis=0))
    if len(segments) < 2:
        return intensity
    contact_mask = mask & np.rot90(_find_inner_edge(line), line.quarter_turns)
    largest_index = np.add.reduceat(mask.sum(axis=0), segments[:, 0]).argmax()
    max_tick_width = (
        TICK_THICKNESS_RATIO * line.thickness
        + TICK_BLUR_PIXELS
        + TICK_LENGTH_FRACTION * line.length
    )
    columns = np.arange(mask.shape[1])
    for index in (0, len(segments) - 1):
        start, stop = segments[index]
        is_thin = stop - start <= max_tick_width
        is_tick = is_thin & (index != largest_index) & contact_mask[:, start:stop].any()
        rotated = rotated * ~(is_tick & (columns >= start - 1) & (columns <= stop))
    return np.rot90(rotated, -line.quarter_turns)


@traceable
def _restore_crossing_strokes(intensity: Array, line: _Line) -> Array:
    """Fill an erased line in the columns that have foreground on both sides of it."""
    if not line.length:
        return intensity
    rotated = np.rot90(intensity, line.quarter_turns)
    mask = np.rot90(line.mask, line.quarter_turns)
    inner_edge = np.rot90(_find_inner_edge(line), line.quarter_turns)
    outer_edge = np.roll(mask, -1, axis=0) & ~mask
    fill_values = np.minimum((rotated * inner_edge).max(axis=0), (rotated * outer_edge).max(axis=0))
    return np.rot90(np.asarray(rotated + mask * fill_values), -line.quarter_turns)
