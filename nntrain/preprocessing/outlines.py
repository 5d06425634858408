"""Outlines: two numbers that indicate whether an image shows a single character.

An outline is the foreground's aspect ratio (width over height) and its segment count. A segment is
a run of columns that contain foreground. A blank image has `BLANK_OUTLINE`. An image that shows
only noise or a dash has a positive aspect ratio and no segments.
"""

import numpy as np

from nntrain.utils.arrays import Array

BLANK_OUTLINE = (0.0, 0.0)
# Relative to the largest segment. A smaller one is a dot, a serif or part of a broken stroke.
MIN_SEGMENT_AREA_RATIO = 0.22


def create_unmeasured_outlines(count: int) -> Array:
    """Return `[count, 2]` outlines that are NaN, which stands for "not measured yet"."""
    return np.full((count, 2), np.nan, np.float32)


def compute_outlines(masks: Array) -> Array:
    """Compute `[samples, 2]` outlines from foreground masks, `[samples, height, width]`."""
    column_areas = np.einsum("nhw->nw", masks.view(np.uint8), dtype=np.uint16, casting="unsafe")
    heights = _measure_spans(np.asarray(masks.any(axis=2)))
    widths = _measure_spans(column_areas > 0)
    segment_counts = _count_segments(column_areas)
    aspect_ratios = np.where(segment_counts > 0, widths / heights, 0)
    return np.column_stack([aspect_ratios, segment_counts]).astype(np.float32)


def _measure_spans(masks: Array) -> Array:
    """Return the length from the first to the last true value of each row."""
    return np.asarray(masks.shape[1] - masks.argmax(axis=1) - masks[:, ::-1].argmax(axis=1))


def _count_segments(column_areas: Array) -> Array:
    """Count the large segments of each sample, from its foreground pixel count per column."""
    sample_count, width = column_areas.shape
    is_segment_start = column_areas > 0
    is_segment_start[:, 1:] &= column_areas[:, :-1] == 0
    starts = np.flatnonzero(is_segment_start)
    if not len(starts):
        return np.zeros(sample_count, int)
    sample_indices = starts // width
    areas = np.add.reduceat(column_areas.ravel(), starts, dtype=int)
    max_areas = np.zeros(sample_count, int)
    np.maximum.at(max_areas, sample_indices, areas)
    is_large = areas >= MIN_SEGMENT_AREA_RATIO * max_areas[sample_indices]
    return np.bincount(sample_indices[is_large], minlength=sample_count)
