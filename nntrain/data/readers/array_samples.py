"""Conversion of arrays to samples, for all readers of array formats."""

from typing import Any

import numpy as np

from nntrain.data.labels import format_label, to_string_array
from nntrain.data.samples import Samples, validate_numeric_array
from nntrain.parallel.shared_memory import allocate_shared_if_large
from nntrain.utils.arrays import Array, split_into_blocks
from nntrain.utils.errors import InputError

# A decompressing stream makes a temporary copy of all the bytes that one call requests.
READ_CHUNK_BYTES = 2**18


def read_into_shared_memory(stream: Any, byte_count: int) -> Array:
    """Read bytes directly into memory that workers can map, so that no second copy is needed.

    Raises:
        ValueError: The stream has fewer than `byte_count` bytes.
    """
    buffer = allocate_shared_if_large((byte_count,), np.uint8)
    chunks = split_into_blocks(byte_count, READ_CHUNK_BYTES)
    read_count = sum(stream.readinto(buffer[chunk].data) for chunk in chunks)
    if read_count < byte_count:
        raise ValueError(f"it is truncated, with {read_count:,} of {byte_count:,} bytes")
    return buffer


def create_samples(x: Array, y: Array | None, groups: Array | None, origin: object) -> Samples:
    """Validate arrays of values, labels and groups. Error messages name `origin`."""
    x = validate_numeric_array(np.asarray(x), origin)
    labels = None if y is None else to_labels(y, len(x), origin)
    group_names = None if groups is None else to_labels(groups, len(x), origin)
    return Samples(x, labels, groups=group_names)


def to_labels(values: Array, sample_count: int, origin: object) -> Array:
    """Convert text, numbers or one-hot vectors to one class name per sample.

    Raises:
        InputError: A label is missing, or their number is wrong. The message names `origin`.
    """
    values = _flatten_labels(values, sample_count, origin)
    if values.dtype == object:
        values = np.array([_format_optional_label(value) for value in values])
    is_missing = ~np.isfinite(values) if values.dtype.kind == "f" else values.astype(object) == ""
    if np.any(is_missing):
        raise InputError(f"{origin}: row {np.argmax(is_missing) + 1} has no label")
    distinct_values, indices = np.unique(values, return_inverse=True)
    labels: Array = to_string_array([format_label(value) for value in distinct_values])[indices]
    return labels


def _flatten_labels(values: Array, sample_count: int, origin: object) -> Array:
    is_one_string = values.dtype.kind == "U" and values.size == 1
    if is_one_string and sample_count > 1 and len(values.item()) == sample_count:
        # MATLAB stores a vector of characters as one string.
        values = np.array(list(values.item()))
    if values.ndim == 2 and len(values) != sample_count:
        values = values.T
    if values.ndim == 2 and len(values) == sample_count and _is_one_hot(values):
        values = values.argmax(axis=1)
    if values.size != sample_count:
        raise InputError(
            f"{origin}: there are {sample_count:,} samples, but the labels have the shape "
            f"{list(values.shape)}; samples go along the first axis, with one label each"
        )
    return values.ravel()


def _is_one_hot(rows: Array) -> bool:
    if rows.shape[1] <= 1 or not np.isin(rows, (0, 1)).all():
        return False
    return bool((rows.sum(axis=1) == 1).all())


def _format_optional_label(value: Any) -> str:
    is_missing = value is None or value != value  # NaN, of any type, differs from itself.
    return "" if is_missing else format_label(value)
