"""Symbolic implementations of NumPy functions.

Each implementation declares exactly the NumPy parameters that it supports, under NumPy's keyword
names. `SYMBOLIC_FUNCTIONS` lists them by their name in the `np` namespace.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from nntrain.tracing.dtypes import (
    BOOL,
    FLOAT32,
    INT64,
    broadcast_dims,
    get_accumulator_dtype,
    promote_dtypes,
)
from nntrain.tracing.errors import UnsupportedOperationError, check_arguments, normalize_axis
from nntrain.tracing.primitives import (
    apply_arithmetic,
    concatenate_values,
    contains_symbolic,
    get_static_dims,
    insert_axis,
    restore_dtype,
    to_integer_scalar,
    to_shape_value,
)
from nntrain.tracing.symbolic_array import SymbolicArray, as_symbolic, emit_node

F = TypeVar("F", bound=Callable[..., Any])

SYMBOLIC_FUNCTIONS: dict[str, Callable[..., Any]] = {}


def _register_function(*names: str) -> Callable[[F], F]:
    def add_to_registry(function: F) -> F:
        for name in names:
            SYMBOLIC_FUNCTIONS[name] = check_arguments(function, name)
        return function

    return add_to_registry


def _require_ndim(item: Any, ndim: int, operation: str) -> SymbolicArray:
    array = as_symbolic(item)
    if array.ndim != ndim:
        raise UnsupportedOperationError(
            f"{operation} can be traced only for {ndim}-D arrays, got shape {array.dims}"
        )
    return array


def _require_index_vector(item: Any, operation: str) -> SymbolicArray:
    indices = _require_ndim(item, 1, operation)
    if indices.dtype == FLOAT32:
        raise UnsupportedOperationError(f"{operation}: indices must be integers, got floats")
    return indices.astype(INT64)


# Array creation


@_register_function("np.array", "np.asarray")
def _create_array(item: Any, /, dtype: Any = None) -> SymbolicArray:
    array = as_symbolic(item)
    return array if dtype is None else array.astype(dtype)


@_register_function("np.arange")
def _create_range(stop: Any) -> SymbolicArray:
    return emit_node("Range", [0, to_integer_scalar(stop, "np.arange: stop"), 1], INT64, (None,))


@_register_function("np.broadcast_to")
def _broadcast_array(array: Any, shape: Sequence[Any]) -> SymbolicArray:
    source = as_symbolic(array)
    shape_value = to_shape_value(shape, "np.broadcast_to")
    if source.ndim > len(shape):
        raise UnsupportedOperationError(
            f"np.broadcast_to: shape has {len(shape)} dimensions, but the array has {source.ndim}"
        )
    return emit_node("Expand", [source, shape_value], source.dtype, get_static_dims(shape))


def _fill_like(prototype: Any, fill_value: int) -> SymbolicArray:
    array = as_symbolic(prototype)
    scalar = as_symbolic(np.array(fill_value, array.dtype))
    return _broadcast_array(scalar, array.shape) if array.ndim else scalar


@_register_function("np.zeros_like")
def _create_zeros_like(array: Any, /) -> SymbolicArray:
    return _fill_like(array, 0)


@_register_function("np.ones_like")
def _create_ones_like(array: Any, /) -> SymbolicArray:
    return _fill_like(array, 1)


# Elementwise functions


def _register_unary_operator(name: str, operator: str) -> None:
    @_register_function(name)
    def apply_operator(array: Any, /) -> SymbolicArray:
        return as_symbolic(apply_arithmetic(operator, array))


_register_unary_operator("np.abs", "Abs")
_register_unary_operator("np.log", "Log")
_register_unary_operator("np.rint", "Round")
_register_unary_operator("np.sqrt", "Sqrt")


@_register_function("np.square")
def _compute_square(array: Any, /) -> SymbolicArray:
    return as_symbolic(apply_arithmetic("Mul", array, array))


@_register_function("np.maximum")
def _compute_maximum(first: Any, second: Any, /) -> SymbolicArray:
    return as_symbolic(apply_arithmetic("Max", first, second))


@_register_function("np.minimum")
def _compute_minimum(first: Any, second: Any, /) -> SymbolicArray:
    return as_symbolic(apply_arithmetic("Min", first, second))


@_register_function("np.hypot")
def _compute_hypotenuse(first: Any, second: Any, /) -> SymbolicArray:
    return (_compute_square(first) + _compute_square(second)) ** 0.5


@_register_function("np.where")
def select_where(condition: Any, if_true: Any, if_false: Any, /) -> SymbolicArray:
    """Choose elementwise between two operands."""
    mask = as_symbolic(condition).astype(BOOL)
    choices = [as_symbolic(if_true), as_symbolic(if_false)]
    dtype = promote_dtypes(choice.dtype for choice in choices)
    # ONNX Runtime has no Where kernel for booleans.
    compute_dtype = INT64 if dtype == BOOL else dtype
    inputs = [mask, *(choice.astype(compute_dtype) for choice in choices)]
    dims = broadcast_dims([array.dims for array in inputs])
    return emit_node("Where", inputs, compute_dtype, dims).astype(dtype)


# Joining and rearranging


@_register_function("np.concatenate")
def _concatenate_arrays(arrays: Sequence[Any], /, axis: int = 0) -> SymbolicArray:
    return as_symbolic(concatenate_values(arrays, axis))


@_register_function("np.stack")
def _stack_arrays(arrays: Sequence[Any], axis: int = 0) -> SymbolicArray:
    operands = [as_symbolic(array) for array in arrays]
    axis = normalize_axis(axis, operands[0].ndim + 1, "np.stack")
    return _concatenate_arrays([insert_axis(operand, axis) for operand in operands], axis)


@_register_function("np.column_stack")
def _stack_columns(arrays: Sequence[Any], /) -> SymbolicArray:
    blocks = []
    for array in map(as_symbolic, arrays):
        block = array[:, None] if array.ndim == 1 else array
        blocks.append(_require_ndim(block, 2, "np.column_stack"))
    return _concatenate_arrays(blocks, axis=1)


@_register_function("np.pad")
def _pad_array(array: Any, pad_width: Any, mode: str = "constant") -> SymbolicArray:
    """Pad with zeros. `pad_width` is one integer, or a `(before, after)` pair for each axis."""
    if mode != "constant":
        raise UnsupportedOperationError(f"np.pad: mode must be 'constant', got {mode!r}")
    source = as_symbolic(array)
    width_pairs = _expand_pad_width(pad_width, source.ndim)
    dims = tuple(
        None if length is None or contains_symbolic(pair) else length + int(sum(pair))
        for length, pair in zip(source.dims, width_pairs, strict=True)
    )
    pads = [before for before, _ in width_pairs] + [after for _, after in width_pairs]
    padded = emit_node(
        "Pad", [source.astype(FLOAT32), as_symbolic(pads).astype(INT64)], FLOAT32, dims
    )
    return as_symbolic(restore_dtype(padded, source.dtype))


def _expand_pad_width(pad_width: Any, ndim: int) -> Sequence[Sequence[Any]]:
    """Validate `pad_width`, and return it as a pair for each axis."""
    is_sequence = isinstance(pad_width, tuple | list)
    width_pairs = pad_width if is_sequence else [(pad_width, pad_width)] * ndim
    has_only_pairs = all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in width_pairs)
    if len(width_pairs) != ndim or not has_only_pairs:
        raise UnsupportedOperationError(
            f"np.pad: pad_width must be an integer or {ndim} pairs of integers, got {pad_width!r}"
        )
    for pair in width_pairs:
        for width in pair:
            to_integer_scalar(width, "np.pad: each width")
            # ONNX would crop the array.
            if not contains_symbolic(width) and width < 0:
                raise UnsupportedOperationError(f"np.pad: pad_width is negative: {pad_width!r}")
    return list(width_pairs)


@_register_function("np.roll")
def _roll_array(array: Any, /, shift: Any, axis: int) -> SymbolicArray:
    source = as_symbolic(array)
    axis = normalize_axis(axis, source.ndim, "np.roll")
    to_integer_scalar(shift, "np.roll: shift")
    split_index = -shift % source.shape[axis]
    leading_axes = (slice(None),) * axis
    head = source[*leading_axes, :split_index]
    tail = source[*leading_axes, split_index:]
    return _concatenate_arrays([tail, head], axis)


@_register_function("np.rot90")
def _rotate_array(array: Any, /, k: int = 1) -> SymbolicArray:
    rotated = _require_ndim(array, 2, "np.rot90")
    if not isinstance(k, int | np.integer):
        raise UnsupportedOperationError(f"np.rot90: k must be a constant integer, got {k!r}")
    for _ in range(k % 4):
        rotated = rotated.T[::-1]
    return rotated


@_register_function("np.sort")
def _sort_array(array: Any, /, axis: int = -1) -> SymbolicArray:
    source = as_symbolic(array)
    axis = normalize_axis(axis, source.ndim, "np.sort")
    if source.dtype == BOOL:
        raise UnsupportedOperationError("np.sort cannot be traced for bool; use astype(int)")
    inputs = [source, [source.shape[axis]]]
    return emit_node("TopK", inputs, source.dtype, source.dims, axis=axis, largest=0)


# Reductions, counting and linear algebra


@_register_function("np.ptp")
def _compute_peak_to_peak(array: Any, /, axis: Any = None) -> SymbolicArray:
    source = as_symbolic(array)
    return source.max(axis) - source.min(axis)


@_register_function("np.flatnonzero")
def _find_nonzero_indices(array: Any, /) -> SymbolicArray:
    return as_symbolic(array).ravel().nonzero()[0]


@_register_function("np.bincount")
def _count_bins(bins: Any, /, weights: Any = None) -> SymbolicArray:
    indices = _require_index_vector(bins, "np.bincount")
    zeros = _broadcast_array(0.0, [indices.max() + 1])
    if weights is None:
        increments = _broadcast_array(1.0, indices.shape)
    else:
        increments = _require_ndim(weights, 1, "np.bincount").astype(FLOAT32)
    inputs = [zeros, indices, increments]
    totals = emit_node("ScatterElements", inputs, FLOAT32, (None,), reduction="add")
    return totals.astype(INT64) if weights is None else totals


@_register_function("np.add.reduceat")
def _sum_segments(array: Any, /, indices: Any, *, dtype: Any = None) -> SymbolicArray:
    """Sum from each index to the next. The indices must be strictly increasing."""
    summands = _require_ndim(array, 1, "np.add.reduceat")
    starts = _require_index_vector(indices, "np.add.reduceat")
    sum_dtype = get_accumulator_dtype(summands.dtype, dtype, "np.add.reduceat")
    prefix_sums = _concatenate_arrays([[0], summands.cumsum(dtype=sum_dtype)])
    boundary_sums = prefix_sums[_concatenate_arrays([starts, [-1]])]
    return boundary_sums[1:] - boundary_sums[:-1]


@_register_function("np.gradient")
def _compute_gradient(array: Any, /) -> tuple[SymbolicArray, SymbolicArray]:
    image = _require_ndim(array, 2, "np.gradient").astype(FLOAT32)
    return _compute_row_differences(image), _compute_row_differences(image.T).T


def _compute_row_differences(image: SymbolicArray) -> SymbolicArray:
    """Return central differences along axis 0, with one-sided ones at both ends."""
    first = image[1:2] - image[:1]
    interior = (image[2:] - image[:-2]) / 2
    last = image[-1:] - image[-2:-1]
    return _concatenate_arrays([first, interior, last])


@_register_function("np.linalg.solve")
def _solve_linear_system(coefficients: Any, right_hand_side: Any, /) -> SymbolicArray:
    """Solve for three unknowns by Cramer's rule, since ONNX has no linear solver."""
    matrix = as_symbolic(coefficients)
    vector = as_symbolic(right_hand_side)
    if matrix.dims != (3, 3) or vector.ndim != 1:
        raise UnsupportedOperationError(
            "np.linalg.solve can be traced only for a 3×3 matrix and a vector, "
            f"got shapes {matrix.dims} and {vector.dims}"
        )
    next_indices = [1, 2, 0]
    previous_indices = [2, 0, 1]
    next_rows = matrix[next_indices]
    previous_rows = matrix[previous_indices]
    cofactors = (
        next_rows[:, next_indices] * previous_rows[:, previous_indices]
        - next_rows[:, previous_indices] * previous_rows[:, next_indices]
    )
    determinant = matrix[0] @ cofactors[0]
    return vector @ cofactors / determinant


# Function forms of methods, which check their own arguments


def _register_method(method_name: str) -> None:
    @_register_function(f"np.{method_name}")
    def call_method(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(as_symbolic(array), method_name)(*args, **kwargs)


for _name in ("all", "any", "argmax", "argmin", "clip", "cumsum", "max", "mean", "min", "sum"):
    _register_method(_name)
