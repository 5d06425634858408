"""The basic operations that emit ONNX nodes and infer their result's dtype and static shape.

An operand can be a `GraphValue`, a constant, or a list or tuple that mixes them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any

import numpy as np

from nntrain.nn import onnx_graph
from nntrain.tracing.dtypes import (
    BOOL,
    FLOAT32,
    INT64,
    STORAGE_TYPES,
    UINT8,
    Dims,
    DType,
    broadcast_dims,
    normalize_dtype,
    promote_dtypes,
)
from nntrain.tracing.errors import UnsupportedOperationError, normalize_axis
from nntrain.tracing.recording import active_recording

_ONNX_TYPES = {np.bool_: onnx_graph.BOOL, np.int64: onnx_graph.INT64, np.float32: onnx_graph.FLOAT}
_COMPARISON_OPERATORS = {"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"}
_FLOAT_OPERATORS = {"Ceil", "Div", "Floor", "Log", "Pow", "Round", "Sqrt"}
# On booleans these give integers in Python, but a boolean or an error in NumPy.
_AMBIGUOUS_BOOL_OPERATORS = {"Add", "Sub", "Neg"}


@dataclass(frozen=True, eq=False)
class GraphValue:
    """A tensor in the graph that is being recorded.

    Attributes:
        name: Its name in the graph.
        dtype: The dtype that traced code sees; `STORAGE_TYPES` gives the tensor's type.
        dims: Its static shape.
    """

    name: str
    dtype: DType
    dims: Dims

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.dims)


def contains_symbolic(item: Any) -> bool:
    """Return whether `item` is a graph value, or a nested list or tuple that contains one."""
    if isinstance(item, list | tuple):
        return any(contains_symbolic(element) for element in item)
    return isinstance(item, GraphValue)


def to_graph_value(item: Any) -> GraphValue:
    """Convert an operand to a graph value, stacking the elements of a list or tuple."""
    if isinstance(item, GraphValue):
        return item
    if contains_symbolic(item):
        return concatenate_values([insert_axis(to_graph_value(element), 0) for element in item], 0)
    array = np.asarray(item)
    dtype = normalize_dtype(array.dtype)
    name = active_recording.get().add_constant(array.astype(STORAGE_TYPES[dtype]))
    return GraphValue(name, dtype, array.shape)


def to_integer_scalar(item: Any, description: str) -> GraphValue:
    """Convert an operand that must be a single integer. `description` names it in errors."""
    value = to_graph_value(item)
    if value.ndim != 0 or value.dtype not in (INT64, UINT8):
        raise UnsupportedOperationError(
            f"{description} must be an integer scalar, got {value.dtype} of shape {value.dims}"
        )
    return cast_value(value, INT64)


def check_not_overwritten(value: GraphValue) -> None:
    """Reject a value that NumPy would have modified through an `out` argument."""
    if value.name in active_recording.get().tape.overwritten_names:
        raise UnsupportedOperationError(
            "an array cannot be read after it was passed as out; use the returned array"
        )


def emit_value(
    operator: str, inputs: Sequence[Any], dtype: DType, dims: Dims, **attributes: Any
) -> GraphValue:
    """Append a node, and return its first output with the stated dtype and static shape."""
    recording = active_recording.get()
    input_values = [to_graph_value(item) for item in inputs]
    for value in input_values:
        check_not_overwritten(value)
    input_names = [value.name for value in input_values]
    # The second output of TopK, the indices, is mandatory.
    output_count = 2 if operator == "TopK" else 1
    output_names = recording.record_or_replay(
        lambda: recording.graph.add_node(operator, input_names, output_count, **attributes)
    )
    return GraphValue(output_names[0], dtype, dims)


def cast_value(value: GraphValue, dtype: DType) -> GraphValue:
    """Convert a value to a symbolic dtype."""
    if dtype == UINT8 and value.dtype == FLOAT32:
        return emit_value("Floor", [value], UINT8, value.dims)
    return restore_dtype(value, dtype)


def restore_dtype(value: GraphValue, dtype: DType) -> GraphValue:
    """Convert a value whose elements `dtype` is known to represent exactly."""
    storage_type = STORAGE_TYPES[dtype]
    if storage_type == STORAGE_TYPES[value.dtype]:
        return GraphValue(value.name, dtype, value.dims)
    return emit_value("Cast", [value], dtype, value.dims, to=_ONNX_TYPES[storage_type])


def apply_arithmetic(operator: str, *operands: Any) -> GraphValue:
    """Apply an elementwise arithmetic or comparison operator, with broadcasting."""
    values = [to_graph_value(operand) for operand in operands]
    dtype = promote_dtypes(value.dtype for value in values)
    if dtype == BOOL and operator in _AMBIGUOUS_BOOL_OPERATORS:
        raise UnsupportedOperationError(
            f"{operator} of booleans cannot be traced; use &, | or ~, or convert with astype(int)"
        )
    if operator in _FLOAT_OPERATORS or dtype == UINT8:
        dtype = FLOAT32
    elif dtype == BOOL:
        dtype = INT64
    result_dtype = BOOL if operator in _COMPARISON_OPERATORS else dtype
    dims = broadcast_dims([value.dims for value in values])
    return emit_value(operator, [cast_value(value, dtype) for value in values], result_dtype, dims)


def apply_logical(operator: str, *operands: Any) -> GraphValue:
    """Apply And, Or or Not to boolean operands, with broadcasting."""
    values = [to_graph_value(operand) for operand in operands]
    for value in values:
        if value.dtype != BOOL:
            raise UnsupportedOperationError(f"&, | and ~ need boolean operands, got {value.dtype}")
    return emit_value(operator, values, BOOL, broadcast_dims([value.dims for value in values]))


def compute_remainder(dividend: Any, divisor: Any) -> GraphValue:
    """Return `dividend % divisor` for integers."""
    values = [to_graph_value(dividend), to_graph_value(divisor)]
    for value in values:
        # For floats, ONNX offers only C's fmod, whose sign differs from Python's.
        if STORAGE_TYPES[value.dtype] is np.float32:
            raise UnsupportedOperationError(
                f"% and // cannot be traced for {value.dtype}; convert with astype(int)"
            )
    return apply_arithmetic("Mod", *values)


def compute_floor_quotient(dividend: Any, divisor: Any) -> GraphValue:
    """Return `dividend // divisor` for integers."""
    # ONNX rounds an integer quotient toward zero, so the division is made exact first.
    multiple = apply_arithmetic("Sub", dividend, compute_remainder(dividend, divisor))
    integer_divisor = cast_value(to_graph_value(divisor), INT64)
    return emit_value("Div", [multiple, integer_divisor], INT64, multiple.dims)


def multiply_matrices(left_operand: Any, right_operand: Any) -> GraphValue:
    """Return `left_operand @ right_operand` in float32."""
    left = cast_value(to_graph_value(left_operand), FLOAT32)
    right = cast_value(to_graph_value(right_operand), FLOAT32)
    if left.ndim == 0 or right.ndim == 0:
        raise UnsupportedOperationError("@ needs operands with at least one dimension")
    batch_dims = broadcast_dims([left.dims[:-2], right.dims[:-2]])
    row_dims = left.dims[-2:-1]
    column_dims = right.dims[-1:] if right.ndim > 1 else ()
    return emit_value("MatMul", [left, right], FLOAT32, batch_dims + row_dims + column_dims)


def reduce_axes(operator: str, value: GraphValue, axis: Any, operation: str) -> GraphValue:
    """Apply an ONNX reduction over one axis, a tuple of axes, or all axes if `axis` is None."""
    if axis is None:
        axes = list(range(value.ndim))
    elif isinstance(axis, tuple):
        axes = [normalize_axis(element, value.ndim, operation) for element in axis]
    else:
        axes = [normalize_axis(axis, value.ndim, operation)]
    if not axes:
        # ONNX would interpret an empty list as all axes.
        return value
    dims = tuple(length for index, length in enumerate(value.dims) if index not in axes)
    if operator == "ReduceSum":
        # In opset 17, this is the only reduction that takes its axes as an input.
        return emit_value(operator, [value, axes], value.dtype, dims, keepdims=0)
    return emit_value(operator, [value], value.dtype, dims, axes=axes, keepdims=0)


def get_shape(value: GraphValue) -> tuple[int | GraphValue, ...]:
    """Return the shape, with a symbolic scalar for each dimension that depends on the input."""
    if None not in value.dims:
        return tuple(length for length in value.dims if length is not None)
    shape = emit_value("Shape", [value], INT64, (value.ndim,))
    return tuple(
        emit_value("Gather", [shape, axis], INT64, (), axis=0) if length is None else length
        for axis, length in enumerate(value.dims)
    )


def get_static_dims(shape: Sequence[Any]) -> Dims:
    """Return the static part of a shape argument. Symbolic lengths and -1 become None."""
    return tuple(
        None if isinstance(length, GraphValue) or length < 0 else int(length) for length in shape
    )


def to_shape_value(shape: Sequence[Any], operation: str) -> GraphValue:
    """Convert a shape argument to a vector of integers."""
    value = to_graph_value(shape)
    if value.ndim != 1 or value.dtype != INT64:
        raise UnsupportedOperationError(
            f"{operation}: shape must be a non-empty sequence of integers, got {shape!r}"
        )
    return value


def reshape_value(value: GraphValue, shape: Sequence[Any]) -> GraphValue:
    """Reshape in row-major order. One length may be -1."""
    shape_value = to_shape_value(shape, "reshape")
    dims = get_static_dims(shape)
    if 0 in dims:
        # ONNX would copy the input's length for that axis.
        raise UnsupportedOperationError(f"reshape: shape {dims} has a length of 0")
    return emit_value("Reshape", [value, shape_value], value.dtype, dims)


def flatten_value(value: GraphValue) -> GraphValue:
    """Return the value with one dimension."""
    return value if value.ndim == 1 else reshape_value(value, [-1])


def insert_axis(value: GraphValue, axis: int) -> GraphValue:
    """Insert a dimension of length 1 before a non-negative axis."""
    dims = (*value.dims[:axis], 1, *value.dims[axis:])
    return emit_value("Unsqueeze", [value, [axis]], value.dtype, dims)


def transpose_value(value: GraphValue, axes: Sequence[Any]) -> GraphValue:
    """Permute the dimensions."""
    permutation = [normalize_axis(axis, value.ndim, "transpose") for axis in axes]
    if sorted(permutation) != list(range(value.ndim)):
        raise UnsupportedOperationError(
            f"transpose: axes {tuple(axes)} are not a permutation of {value.ndim} dimensions"
        )
    if value.ndim < 2:
        return value
    # Einsum is used because ONNX Runtime's optimizer moves Transpose nodes, and in doing so
    # creates duplicate names across subgraphs.
    input_labels = ascii_lowercase[: value.ndim]
    output_labels = "".join(input_labels[axis] for axis in permutation)
    dtype = INT64 if value.dtype == INT64 else FLOAT32
    dims = tuple(value.dims[axis] for axis in permutation)
    equation = f"{input_labels}->{output_labels}"
    transposed = emit_value("Einsum", [cast_value(value, dtype)], dtype, dims, equation=equation)
    return restore_dtype(transposed, value.dtype)


def concatenate_values(operands: Sequence[Any], axis: int) -> GraphValue:
    """Join operands of equal rank along an existing axis."""
    values = [to_graph_value(operand) for operand in operands]
    shapes = [value.dims for value in values]
    if len({value.ndim for value in values}) != 1:
        raise UnsupportedOperationError(f"concatenate: the shapes {shapes} differ in rank")
    axis = normalize_axis(axis, values[0].ndim, "concatenate")
    dims: list[int | None] = []
    for index, lengths in enumerate(zip(*shapes, strict=True)):
        static_lengths = [length for length in lengths if length is not None]
        if index == axis:
            dims.append(None if None in lengths else sum(static_lengths))
        else:
            dims.append(static_lengths[0] if static_lengths else None)
    dtype = promote_dtypes(value.dtype for value in values)
    inputs = [cast_value(value, dtype) for value in values]
    return emit_value("Concat", inputs, dtype, tuple(dims), axis=axis)
