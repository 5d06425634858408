"""The dtypes and static shapes of symbolic values."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nntrain.tracing.errors import UnsupportedOperationError

DType = np.dtype[Any]
# A static shape. A dimension is None if it depends on the input.
Dims = tuple[int | None, ...]

BOOL: DType = np.dtype(np.bool_)
UINT8: DType = np.dtype(np.uint8)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)

# The tensor type in the graph. Runtimes implement few uint8 operators, so uint8 is held as float32.
STORAGE_TYPES: dict[DType, type] = {
    BOOL: np.bool_,
    UINT8: np.float32,
    INT64: np.int64,
    FLOAT32: np.float32,
}


def normalize_dtype(dtype_like: Any) -> DType:
    """Return the symbolic dtype that represents a NumPy dtype."""
    dtype: DType = np.dtype(dtype_like)
    if dtype in (BOOL, UINT8):
        return dtype
    if dtype.kind in "iu":
        return INT64
    if dtype in (np.float32, np.float64):
        return FLOAT32
    raise UnsupportedOperationError(
        f"dtype {dtype} cannot be traced; use bool, an integer type, float32 or float64"
    )


def promote_dtypes(dtypes: Iterable[DType]) -> DType:
    """Return the dtype that can hold values of all the dtypes."""
    distinct_dtypes = set(dtypes)
    if len(distinct_dtypes) == 1:
        return distinct_dtypes.pop()
    return FLOAT32 if distinct_dtypes & {FLOAT32, UINT8} else INT64


def get_accumulator_dtype(input_dtype: DType, requested_dtype: Any, operation: str) -> DType:
    """Return the dtype in which to compute a sum, given the caller's `dtype` argument."""
    if requested_dtype is None:
        return FLOAT32 if input_dtype == FLOAT32 else INT64
    dtype = normalize_dtype(requested_dtype)
    if dtype in (BOOL, UINT8):
        raise UnsupportedOperationError(
            f"{operation}: dtype={dtype} cannot be traced; use a wider integer or a float type"
        )
    return dtype


def broadcast_dims(shapes: Sequence[Dims]) -> Dims:
    """Return the static shape that results from broadcasting."""
    ndim = max(len(dims) for dims in shapes)
    aligned_shapes = [(1,) * (ndim - len(dims)) + dims for dims in shapes]
    result: list[int | None] = []
    for lengths in zip(*aligned_shapes, strict=True):
        static_lengths = set(lengths) - {None, 1}
        if len(static_lengths) > 1:
            raise UnsupportedOperationError(f"the shapes {list(shapes)} cannot be broadcast")
        if None in lengths:
            result.append(None)
        else:
            result.append(static_lengths.pop() if static_lengths else 1)
    return tuple(result)
