"""Symbolic overrides of the functions that call Pillow or SciPy, or assign to array elements.

Importing this module registers them. That must happen before preprocessing is traced, and only
export does so. In a traced graph, a stack holds exactly one image.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from nntrain.preprocessing import filters, image_stacks, resizing
from nntrain.tracing.control_flow import trace_loop
from nntrain.tracing.dtypes import FLOAT32
from nntrain.tracing.namespace import symbolic_numpy as np
from nntrain.tracing.overrides import register_override
from nntrain.tracing.symbolic_array import SymbolicArray, emit_node

# The labeling loop's trip count. It exits as soon as no label changes, which is much sooner.
MAX_LABELING_ITERATIONS = 10_000
# Rounds of pointer jumping per iteration. Each halves the length of every chain of labels.
POINTER_JUMP_COUNT = 8

register_override(resizing.resize_images)(resizing.resize_block)


@register_override(image_stacks.replace_selected)
def _replace_selected(
    values: Any, mask: Any, compute_values: Callable[[Any], Any], *, in_place: bool = False
) -> Any:
    return compute_values(np.arange(1)) if mask[0] else values


@register_override(filters.compute_quantile)
def _compute_quantile(values: SymbolicArray, fraction: float) -> SymbolicArray:
    rank = round(fraction * (values.size - 1))
    inputs = [values.astype(FLOAT32).ravel(), [rank + 1]]
    return emit_node("TopK", inputs, FLOAT32, (None,), largest=0, sorted=0).max()


def _resample_and_transpose(planes: Any, output_length: Any, start: Any, span: Any) -> Any:
    """Resample `span` rows from `start` with Pillow's bilinear filter, and swap the last two axes.

    Two calls therefore resize both axes.
    """
    length = planes.shape[-2]
    step = span / output_length
    centers = start + (np.arange(output_length)[:, None] + 0.5) * step
    radius = np.maximum(step, 1.0)
    first_rows = np.rint(centers - radius - 0.5).astype(int)
    rows = first_rows + np.arange(math.ceil(2 * radius) + 2)  # [output_length, taps]
    is_inside = (rows >= 0) & (rows < length)
    distances = abs(rows + 0.5 - centers)
    weights = (1 - distances / radius).clip(0) * is_inside  # A triangle filter.
    weights = weights / weights.sum(axis=1)[:, None]
    resampled = (weights[:, None] @ planes[..., rows.clip(0, length - 1), :])[..., 0, :]
    return resampled.transpose(*range(planes.ndim - 2), planes.ndim - 1, planes.ndim - 2)


@register_override(resizing.resize_planes)
def _resize_planes(planes: Any, height: Any, width: Any) -> Any:
    for output_length in (height, width):
        planes = _resample_and_transpose(planes, output_length, start=0, span=planes.shape[-2])
    return planes


@register_override(filters.resize_strip)
def _resize_strip(image: Any, top: Any, strip_height: Any, height: int, width: Any) -> Any:
    image_height, image_width = image.shape
    first_row = math.floor(top)
    rows = first_row + np.arange(math.ceil(top + strip_height) - first_row)
    is_inside = (rows >= 0) & (rows < image_height)
    strip = image[rows.clip(0, image_height - 1)] * is_inside[:, None]
    transposed = _resample_and_transpose(strip, height, start=top - first_row, span=strip_height)
    return _resample_and_transpose(transposed, width, start=0, span=image_width)


@register_override(filters.label_regions)
def _label_regions(mask: Any) -> Any:
    """Label connected components by hooking and pointer jumping.

    A label is the 1-based index of a pixel in the same component, so labels are also pointers.
    """

    def merge_neighbors(_: SymbolicArray, labels: Any) -> tuple[Any, Any]:
        padded = np.pad(labels, 1)
        neighbors = (padded[2:, 1:-1], padded[:-2, 1:-1], padded[1:-1, 2:], padded[1:-1, :-2])
        max_neighbor_labels = functools.reduce(np.maximum, neighbors)
        has_higher_neighbor = mask & (max_neighbor_labels > labels)
        # The pixel that such a label points to takes the neighbor's label.
        pointers = np.concatenate([[0.0], labels.ravel()])
        roots = labels[has_higher_neighbor].astype(int)
        new_roots = max_neighbor_labels[has_higher_neighbor]
        pointers = emit_node("ScatterElements", [pointers, roots, new_roots], FLOAT32, (None,))
        for _jump in range(POINTER_JUMP_COUNT):
            inputs = [pointers, pointers.astype(int)]
            pointers = emit_node("GatherElements", inputs, FLOAT32, (None,))
        return has_higher_neighbor.any(), pointers[1:].reshape(mask.shape)

    initial_labels = (np.arange(mask.size).reshape(mask.shape) + 1.0) * mask
    return trace_loop(MAX_LABELING_ITERATIONS, initial_labels, merge_neighbors).astype(int)


@register_override(filters.reduce_image)
def _reduce_image(image: Any, factor: Any) -> Any:
    # Each pass averages groups of rows and transposes. The last group may be incomplete.
    for _ in range(2):
        height, width = image.shape
        groups = np.pad(image, ((0, -height % factor), (0, 0))).reshape(-1, factor, width)
        row_counts = (height - np.arange(groups.shape[0]) * factor).clip(1, factor)
        image = (groups.sum(axis=1) / row_counts[:, None]).T
    return image


@register_override(filters.shear_image)
def _shear_image(image: Any, slope: Any, top: Any, height: Any) -> Any:
    last_row = image.shape[0] - 1
    columns = np.arange(image.shape[1])
    source_rows = np.arange(height)[:, None] + top + slope * (columns + 0.5)
    upper_rows = math.floor(source_rows)
    upper_values = image[upper_rows.clip(0, last_row), columns]
    lower_values = image[(upper_rows + 1).clip(0, last_row), columns]
    interpolated = upper_values + (lower_values - upper_values) * (source_rows - upper_rows)
    return interpolated * ((source_rows >= -0.5) & (source_rows < last_row + 0.5))
