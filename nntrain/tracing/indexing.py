"""NumPy indexing of graph values.

A key is either a single boolean mask, or a combination of integers, slices, None, Ellipsis and
at most two adjacent integer arrays.
"""

from collections.abc import Sequence
from typing import Any

from nntrain.tracing.dtypes import BOOL, FLOAT32, INT64
from nntrain.tracing.errors import UnsupportedOperationError
from nntrain.tracing.primitives import (
    GraphValue,
    apply_arithmetic,
    cast_value,
    compute_remainder,
    contains_symbolic,
    emit_value,
    flatten_value,
    get_shape,
    insert_axis,
    reshape_value,
    to_graph_value,
    to_integer_scalar,
)

# ONNX clamps slice bounds, so this stands for "to the end" of an axis of any length.
SLICE_END = 2**62

# An element of a key, once integers and arrays are graph values and Ellipsis is expanded.
_Index = GraphValue | slice | None


def index_value(value: GraphValue, key: Any) -> GraphValue:
    """Return `value[key]`."""
    elements = key if isinstance(key, tuple) else (key,)
    indices = [_convert_index(element) for element in elements]
    if len(indices) == 1 and isinstance(indices[0], GraphValue) and indices[0].dtype == BOOL:
        return _apply_mask(value, indices[0])
    _check_array_indices(indices)

    pending = _expand_ellipsis(indices, value.ndim)
    axis = 0
    while pending:
        index = pending.pop(0)
        if index is None:
            value = insert_axis(value, axis)
            axis += 1
        elif isinstance(index, slice):
            value = _slice_axis(value, axis, index)
            axis += 1
        else:
            index = cast_value(index, INT64)
            next_index = pending[0] if pending else None
            if index.ndim and isinstance(next_index, GraphValue) and next_index.ndim:
                pending.pop(0)
                value, index = _merge_axes(value, axis, index, cast_value(next_index, INT64))
            dims = (*value.dims[:axis], *index.dims, *value.dims[axis + 1 :])
            value = emit_value("Gather", [value, index], value.dtype, dims, axis=axis)
            axis += index.ndim
    return value


def _convert_index(element: Any) -> Any:
    if element is None or element is Ellipsis or isinstance(element, slice):
        return element
    return to_graph_value(element)


def _check_array_indices(indices: Sequence[Any]) -> None:
    """Reject the keys for which gathering one axis at a time would differ from NumPy."""
    advanced = {
        position: index for position, index in enumerate(indices) if isinstance(index, GraphValue)
    }
    for index in advanced.values():
        if index.dtype == BOOL:
            raise UnsupportedOperationError("a boolean mask must be the only index")
        if index.dtype == FLOAT32:
            raise UnsupportedOperationError("an index must be an integer, got a float")
    array_positions = [position for position, index in advanced.items() if index.ndim]
    if len(array_positions) > 2:
        raise UnsupportedOperationError(
            f"at most 2 index arrays can be traced, got {len(array_positions)}"
        )
    # NumPy moves the indexed dimensions to the front if such indices are separated.
    if array_positions and not (_is_contiguous(array_positions) and _is_contiguous([*advanced])):
        raise UnsupportedOperationError(
            "index arrays must be adjacent to each other and to integer indices; index in two steps"
        )


def _is_contiguous(positions: Sequence[int]) -> bool:
    return positions[-1] - positions[0] + 1 == len(positions)


def _expand_ellipsis(indices: Sequence[Any], ndim: int) -> list[_Index]:
    """Replace Ellipsis with full slices, and check the number of indices."""
    if sum(index is Ellipsis for index in indices) > 1:
        raise UnsupportedOperationError("an index can contain only one Ellipsis")
    indexed_count = sum(index is not None and index is not Ellipsis for index in indices)
    if indexed_count > ndim:
        raise UnsupportedOperationError(f"too many indices: {indexed_count} for {ndim} dimensions")
    expanded: list[_Index] = []
    for index in indices:
        if index is Ellipsis:
            expanded.extend(slice(None) for _ in range(ndim - indexed_count))
        else:
            expanded.append(index)
    return expanded


def _apply_mask(value: GraphValue, mask: GraphValue) -> GraphValue:
    """Select along the leading dimensions, which `mask` covers."""
    if not 1 <= mask.ndim <= value.ndim:
        raise UnsupportedOperationError(
            f"a boolean mask of shape {mask.dims} cannot index an array of shape {value.dims}"
        )
    dims = (None, *value.dims[mask.ndim :])
    if mask.ndim > 1:
        value = reshape_value(value, [-1, *get_shape(value)[mask.ndim :]])
    return emit_value("Compress", [value, flatten_value(mask)], value.dtype, dims, axis=0)


def _merge_axes(
    value: GraphValue, axis: int, rows: GraphValue, columns: GraphValue
) -> tuple[GraphValue, GraphValue]:
    """Flatten `axis` and the next axis, and return the result with the equivalent flat index."""
    shape = get_shape(value)
    row_count, column_count = shape[axis : axis + 2]
    # The remainders resolve negative indices.
    row_offsets = apply_arithmetic("Mul", compute_remainder(rows, row_count), column_count)
    flat_index = apply_arithmetic("Add", row_offsets, compute_remainder(columns, column_count))
    return reshape_value(value, [*shape[:axis], -1, *shape[axis + 2 :]]), flat_index


def _slice_axis(value: GraphValue, axis: int, selection: slice) -> GraphValue:
    if selection.start is None and selection.stop is None and selection.step is None:
        return value
    bounds = _resolve_slice(selection)
    start, stop, step = (_to_bound_vector(bound) for bound in bounds)
    length = value.dims[axis]
    if length is not None:
        length = None if contains_symbolic(bounds) else len(range(length)[selection])
    dims = (*value.dims[:axis], length, *value.dims[axis + 1 :])
    return emit_value("Slice", [value, start, stop, [axis], step], value.dtype, dims)


def _resolve_slice(selection: slice) -> tuple[Any, Any, Any]:
    """Return a slice's start, stop and step, with the defaults filled in."""
    step = 1 if selection.step is None else selection.step
    if isinstance(step, GraphValue) or step > 0:
        start = 0 if selection.start is None else selection.start
        stop = SLICE_END if selection.stop is None else selection.stop
        return start, stop, step
    if step == 0:
        raise UnsupportedOperationError("a slice step cannot be 0")
    # ONNX and NumPy clamp an out-of-range start differently for a negative step.
    if selection.start is not None or selection.stop is not None:
        raise UnsupportedOperationError(
            f"a slice with step={step} cannot have a start or a stop; index in two steps"
        )
    return -1, -SLICE_END, step


def _to_bound_vector(bound: Any) -> GraphValue:
    """Convert a slice bound to the one-element vector that the Slice operator takes."""
    scalar = to_integer_scalar(bound, "a slice's start, stop or step")
    return insert_axis(scalar, 0) if isinstance(bound, GraphValue) else to_graph_value([int(bound)])
