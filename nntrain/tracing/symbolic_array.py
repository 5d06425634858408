"""The symbolic stand-in for a NumPy array or scalar."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from nntrain.tracing.dtypes import (
    BOOL,
    FLOAT32,
    INT64,
    UINT8,
    Dims,
    DType,
    get_accumulator_dtype,
    normalize_dtype,
)
from nntrain.tracing.errors import UnsupportedOperationError, check_arguments, normalize_axis
from nntrain.tracing.indexing import index_value
from nntrain.tracing.primitives import (
    GraphValue,
    apply_arithmetic,
    apply_logical,
    cast_value,
    compute_floor_quotient,
    compute_remainder,
    emit_value,
    flatten_value,
    get_shape,
    multiply_matrices,
    reduce_axes,
    reshape_value,
    restore_dtype,
    to_graph_value,
    transpose_value,
)
from nntrain.tracing.recording import active_recording

_BinaryMethod = Callable[["SymbolicArray", Any], "SymbolicArray"]
_Axes = int | tuple[int, ...] | None


class UndecidedCondition(Exception):  # noqa: N818 (a control flow signal, not an error)
    """Traced code needs the truth value of `condition`, so both outcomes must be explored."""

    def __init__(self, condition: GraphValue) -> None:
        super().__init__(condition.name)
        self.condition = condition


def _define_operator(
    operation: Callable[[Any, Any], GraphValue],
) -> tuple[_BinaryMethod, _BinaryMethod]:
    """Return the special method for a binary operation, and the reflected one."""

    def apply_forward(self: "SymbolicArray", other: Any) -> "SymbolicArray":
        return as_symbolic(operation(self, other))

    def apply_reflected(self: "SymbolicArray", other: Any) -> "SymbolicArray":
        return as_symbolic(operation(other, self))

    return apply_forward, apply_reflected


def _define_arithmetic(operator: str) -> tuple[_BinaryMethod, _BinaryMethod]:
    return _define_operator(functools.partial(apply_arithmetic, operator))


class SymbolicArray(GraphValue):
    """A graph value with a subset of the `numpy.ndarray` interface.

    Each method declares exactly the NumPy parameters that it supports, and rejects the others.
    """

    # Makes `ndarray + SymbolicArray` call the reflected operator of this class.
    __array_ufunc__ = None

    __add__, __radd__ = _define_arithmetic("Add")
    __sub__, __rsub__ = _define_arithmetic("Sub")
    __mul__, __rmul__ = _define_arithmetic("Mul")
    __truediv__, __rtruediv__ = _define_arithmetic("Div")
    __pow__, __rpow__ = _define_arithmetic("Pow")
    __lt__, __gt__ = _define_arithmetic("Less")
    __le__, __ge__ = _define_arithmetic("LessOrEqual")
    __mod__, __rmod__ = _define_operator(compute_remainder)
    __floordiv__, __rfloordiv__ = _define_operator(compute_floor_quotient)
    __matmul__, __rmatmul__ = _define_operator(multiply_matrices)
    __and__, __rand__ = _define_operator(functools.partial(apply_logical, "And"))
    __or__, __ror__ = _define_operator(functools.partial(apply_logical, "Or"))

    def __eq__(self, other: object) -> Any:
        return as_symbolic(apply_arithmetic("Equal", self, other))

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def __invert__(self) -> "SymbolicArray":
        return as_symbolic(apply_logical("Not", self))

    def __neg__(self) -> "SymbolicArray":
        return as_symbolic(apply_arithmetic("Neg", self))

    def __abs__(self) -> "SymbolicArray":
        return as_symbolic(apply_arithmetic("Abs", self))

    @check_arguments
    def __round__(self) -> "SymbolicArray":
        return self._round_to_integer("Round")

    def __ceil__(self) -> "SymbolicArray":
        return self._round_to_integer("Ceil")

    def __floor__(self) -> "SymbolicArray":
        return self._round_to_integer("Floor")

    def __bool__(self) -> bool:
        if any(length != 1 for length in self.dims):
            raise UnsupportedOperationError(
                f"the truth value of an array of shape {self.dims} is ambiguous; use any() or all()"
            )
        assumptions = active_recording.get().assumptions
        if self.name not in assumptions:
            raise UndecidedCondition(self)
        return assumptions[self.name]

    def __iter__(self) -> Iterator["SymbolicArray"]:
        length = self.dims[0] if self.dims else None
        if length is None:
            raise UnsupportedOperationError(
                f"iteration needs a static first dimension, got shape {self.dims}; use trace_loop"
            )
        return (self[index] for index in range(length))

    def __getitem__(self, key: Any) -> "SymbolicArray":
        return as_symbolic(index_value(self, key))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise UnsupportedOperationError(
            "item assignment cannot be traced; use np.where, or register an override"
        )

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedOperationError(
            "a symbolic value was passed to code that needs its data; "
            "decorate that function with @traceable, or register an override"
        )

    # Conversions to Python numbers need the data too, as in range(x) or math.log(x).
    __index__ = __float__ = __array__

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise UnsupportedOperationError(f"ndarray.{name} cannot be traced")
        raise AttributeError(name)

    @property
    def shape(self) -> tuple[Any, ...]:
        """An int for each static dimension, and a symbolic scalar for each of the others."""
        return tuple(
            as_symbolic(length) if isinstance(length, GraphValue) else length
            for length in get_shape(self)
        )

    @property
    def size(self) -> Any:
        """The number of elements, which is symbolic unless the shape is static."""
        if None in self.dims:
            return emit_node("Size", [self], INT64, ())
        return math.prod(self.shape)

    @property
    def T(self) -> "SymbolicArray":  # noqa: N802 (NumPy's name)
        """The array with its dimensions reversed."""
        return self.transpose()

    @check_arguments
    def transpose(self, *axes: Any) -> "SymbolicArray":
        """Permute the dimensions, by default by reversing them."""
        permutation = _unpack_sequence(axes) or range(self.ndim)[::-1]
        return as_symbolic(transpose_value(self, permutation))

    @check_arguments
    def reshape(self, *shape: Any) -> "SymbolicArray":
        """Reshape in row-major order."""
        return as_symbolic(reshape_value(self, _unpack_sequence(shape)))

    @check_arguments
    def ravel(self) -> "SymbolicArray":
        """Flatten in row-major order."""
        return as_symbolic(flatten_value(self))

    @check_arguments
    def astype(self, dtype: Any) -> "SymbolicArray":
        """Convert to the symbolic dtype that represents `dtype`."""
        return as_symbolic(cast_value(self, normalize_dtype(dtype)))

    @check_arguments
    def view(self, dtype: Any) -> "SymbolicArray":
        """Reinterpret booleans as uint8."""
        if self.dtype != BOOL or np.dtype(dtype) != UINT8:
            raise UnsupportedOperationError(
                f"view: only bool as uint8 can be traced, got {self.dtype} as {np.dtype(dtype)}"
            )
        return self.astype(UINT8)

    @check_arguments
    def copy(self) -> "SymbolicArray":
        """Return the array itself, since it is immutable."""
        return self

    @check_arguments
    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> "SymbolicArray":
        """Limit the values to a range.

        `out` may be the array itself, which saves an allocation in NumPy. Only the returned array
        may be used afterward.
        """
        if out is not None and out is not self:
            raise UnsupportedOperationError("clip: out must be None or the clipped array itself")
        result: GraphValue = self
        if min is not None:
            result = apply_arithmetic("Max", result, min)
        if max is not None:
            result = apply_arithmetic("Min", result, max)
        if out is not None and result is not self:
            active_recording.get().tape.overwritten_names.add(self.name)
        return as_symbolic(result)

    @check_arguments
    def sum(self, axis: _Axes = None, dtype: Any = None) -> "SymbolicArray":
        """Sum over axes."""
        summands = cast_value(self, get_accumulator_dtype(self.dtype, dtype, "sum"))
        return as_symbolic(reduce_axes("ReduceSum", summands, axis, "sum"))

    @check_arguments
    def mean(self, axis: _Axes = None, dtype: Any = None) -> "SymbolicArray":
        """Average over axes."""
        if dtype is not None and normalize_dtype(dtype) != FLOAT32:
            raise UnsupportedOperationError(f"mean: dtype must be a float, got {np.dtype(dtype)}")
        return as_symbolic(reduce_axes("ReduceMean", self.astype(FLOAT32), axis, "mean"))

    @check_arguments
    def max(self, axis: _Axes = None) -> "SymbolicArray":
        """Take the maximum over axes."""
        maximum = reduce_axes("ReduceMax", self.astype(FLOAT32), axis, "max")
        return as_symbolic(restore_dtype(maximum, self.dtype))

    @check_arguments
    def min(self, axis: _Axes = None) -> "SymbolicArray":
        """Take the minimum over axes."""
        minimum = reduce_axes("ReduceMin", self.astype(FLOAT32), axis, "min")
        return as_symbolic(restore_dtype(minimum, self.dtype))

    @check_arguments
    def any(self, axis: _Axes = None) -> "SymbolicArray":
        """Test whether any element along the axes is nonzero."""
        indicators = self.astype(BOOL).astype(FLOAT32)
        return as_symbolic(reduce_axes("ReduceSum", indicators, axis, "any")).astype(BOOL)

    @check_arguments
    def all(self, axis: _Axes = None) -> "SymbolicArray":
        """Test whether every element along the axes is nonzero."""
        is_zero = ~self.astype(BOOL)
        return ~is_zero.any(axis)

    @check_arguments
    def argmax(self, axis: int | None = None) -> "SymbolicArray":
        """Return the index of the first maximum along an axis, or in the flattened array."""
        return self._find_extremum("ArgMax", axis)

    @check_arguments
    def argmin(self, axis: int | None = None) -> "SymbolicArray":
        """Return the index of the first minimum along an axis, or in the flattened array."""
        return self._find_extremum("ArgMin", axis)

    @check_arguments
    def cumsum(self, axis: int | None = None, dtype: Any = None) -> "SymbolicArray":
        """Return the cumulative sum along an axis, or of the flattened array."""
        array, axis = self._resolve_axis(axis, "cumsum")
        summands = cast_value(array, get_accumulator_dtype(self.dtype, dtype, "cumsum"))
        return emit_node("CumSum", [summands, axis], summands.dtype, summands.dims)

    @check_arguments
    def nonzero(self) -> tuple["SymbolicArray", ...]:
        """Return the indices of the nonzero elements, one array per dimension."""
        return tuple(emit_node("NonZero", [self], INT64, (self.ndim, None)))

    def _round_to_integer(self, operator: str) -> "SymbolicArray":
        return as_symbolic(cast_value(apply_arithmetic(operator, self), INT64))

    def _find_extremum(self, operator: str, axis: int | None) -> "SymbolicArray":
        array, axis = self._resolve_axis(axis, operator.lower())
        dims = array.dims[:axis] + array.dims[axis + 1 :]
        return emit_node(operator, [cast_value(array, FLOAT32)], INT64, dims, axis=axis, keepdims=0)

    def _resolve_axis(self, axis: int | None, operation: str) -> tuple[GraphValue, int]:
        """Return the operand and the axis of an operation that flattens if `axis` is None."""
        if axis is None:
            return flatten_value(self), 0
        return self, normalize_axis(axis, self.ndim, operation)


def _unpack_sequence(args: tuple[Any, ...]) -> Sequence[Any]:
    """Accept both `method(1, 2)` and `method((1, 2))`, as NumPy does."""
    if len(args) == 1 and isinstance(args[0], tuple | list):
        return args[0]
    return args


def as_symbolic(item: Any) -> SymbolicArray:
    """Convert a number, an array, a graph value, or a nested list or tuple of them."""
    value = to_graph_value(item)
    if isinstance(value, SymbolicArray):
        return value
    return SymbolicArray(value.name, value.dtype, value.dims)


def emit_node(
    operator: str, inputs: Sequence[Any], dtype: DType, dims: Dims, **attributes: Any
) -> SymbolicArray:
    """Append any ONNX node to the graph, and return its first output.

    Args:
        operator: The ONNX operator name.
        inputs: Anything that `as_symbolic` accepts.
        dtype: The output's symbolic dtype. It is not verified.
        dims: The output's static shape. It is not verified.
        **attributes: The node's attributes.
    """
    return as_symbolic(emit_value(operator, inputs, dtype, dims, **attributes))
