"""Serialization for child processes that passes shared and large arrays by reference."""

import io
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nntrain.parallel.shared_memory import (
    SharedSegment,
    find_segment,
    get_mapped_segment,
    is_shared,
    to_shared,
)
from nntrain.utils.arrays import Array, Shape

# A larger array is copied to shared memory once, instead of through each worker's pipe.
MAX_PICKLED_ARRAY_BYTES = 2**18


class Payload(NamedTuple):
    """A serialized value.

    Attributes:
        data: The pickle.
        segments: The shared memory that the pickle refers to, which this record keeps mapped.
    """

    data: bytes
    segments: Sequence[SharedSegment]

    def deserialize(self) -> Any:
        """Return the value."""
        return pickle.loads(self.data)


def serialize_payload(value: Any) -> Payload:
    """Serialize a value with cloudpickle, which also handles closures and a script's classes.

    The receiver gets a writable view of each array that is in shared memory. For any other large
    array it gets a read-only view of a shared copy, since the sender would not see writes to it.
    """
    import cloudpickle

    segments: dict[str, SharedSegment] = {}

    class SharedArrayPickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> Any:
            if _is_passed_by_reference(item):
                return _reduce_array(item, segments)
            return super().reducer_override(item)

    buffer = io.BytesIO()
    SharedArrayPickler(buffer).dump(value)
    payload = Payload(buffer.getvalue(), list(segments.values()))
    segments.clear()  # The class would keep the segments mapped until the next garbage collection.
    return payload


def _is_passed_by_reference(item: Any) -> bool:
    if type(item) is not np.ndarray or item.dtype.hasobject or item.size == 0:
        return False
    return item.nbytes > MAX_PICKLED_ARRAY_BYTES or is_shared(item)


def _reduce_array(array: Array, segments: dict[str, SharedSegment]) -> tuple[Any, ...]:
    """Return the pickle reduction of `array` to a view, and add its segment to `segments`."""
    view = to_shared(array)
    segment = find_segment(view)
    assert segment is not None
    segments[segment.key] = segment
    offset = view.ctypes.data - segment.address
    is_writable = view is array
    return _rebuild_array, (segment.key, view.shape, view.dtype, offset, view.strides, is_writable)


def _rebuild_array(
    key: str, shape: Shape, dtype: np.dtype[Any], offset: int, strides: Shape, is_writable: bool
) -> Array:
    array: Array = np.ndarray(shape, dtype, get_mapped_segment(key), offset, strides)
    array.flags.writeable = is_writable
    return array
