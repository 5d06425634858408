"""Arrays in memory that worker processes can map.

The memory is anonymous: it is released when the last process unmaps it, so a killed run leaks
nothing. Named segments, such as those of `multiprocessing.shared_memory`, would outlive it.
"""

import math
import mmap
import os
import sys
import tempfile
import weakref
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nntrain.utils.arrays import CACHE_LINE_BYTES, Array, Shape

# Cores fetch cache lines in pairs, so data less than two lines apart causes false sharing.
ALIGNMENT_BYTES = 2 * CACHE_LINE_BYTES
# Large segments save file descriptors, and their untouched pages use no memory.
ARENA_SEGMENT_BYTES = 2**26
# Above this size, copying an array to shared memory later would noticeably raise peak memory.
MAX_PRIVATE_ARRAY_BYTES = 2**24
# Windows identifies a segment by its key alone.
NO_DESCRIPTOR = -1


class SharedSegment(mmap.mmap):
    """A mapping of shared memory.

    Attributes:
        key: Identifier of the memory, which is the same in every process.
        descriptor: File descriptor through which another process can map the memory.
        address: Address of the first byte in this process.
    """

    key: str
    descriptor: int
    address: int

    @classmethod
    def create(cls, byte_count: int) -> "SharedSegment":
        """Allocate a zero-filled segment."""
        key = f"nntrain-{os.urandom(12).hex()}"
        return cls.attach(key, byte_count, _create_anonymous_file(key, byte_count))

    @classmethod
    def attach(cls, key: str, byte_count: int, descriptor: int) -> "SharedSegment":
        """Map a segment, or return its existing mapping. This takes ownership of `descriptor`."""
        if sys.platform == "win32":
            segment = cls(NO_DESCRIPTOR, byte_count, tagname=key)
        else:
            existing_segment = _mapped_segments.get(key)
            if existing_segment is not None:
                os.close(descriptor)
                return existing_segment
            segment = cls(descriptor, byte_count)
            weakref.finalize(segment, os.close, descriptor)
        segment.key = key
        segment.descriptor = descriptor
        segment.address = np.frombuffer(segment, np.uint8).ctypes.data
        _mapped_segments[key] = segment
        return segment


_mapped_segments = weakref.WeakValueDictionary[str, SharedSegment]()


def _create_anonymous_file(key: str, byte_count: int) -> int:
    """Return the descriptor of a zero-filled file that has no directory entry."""
    if sys.platform == "win32":
        return NO_DESCRIPTOR
    if hasattr(os, "memfd_create"):  # Unlike /dev/shm, this is not kept small by containers.
        descriptor = os.memfd_create(key)
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, byte_count)
    return descriptor


class SharedArena:
    """A bump allocator that packs many arrays into few shared segments.

    Args:
        min_segment_bytes: Minimum size of each segment that the arena creates.
    """

    def __init__(self, min_segment_bytes: int = ARENA_SEGMENT_BYTES) -> None:
        self._min_segment_bytes = min_segment_bytes
        self._free_bytes: Array = np.empty(0, np.uint8)

    def allocate(self, shape: Shape, dtype: DTypeLike) -> Array:
        """Allocate a zero-filled array that is aligned to `ALIGNMENT_BYTES`."""
        byte_count = math.prod(shape) * np.dtype(dtype).itemsize
        if byte_count >= len(self._free_bytes):
            segment = SharedSegment.create(max(byte_count, self._min_segment_bytes))
            self._free_bytes = np.ndarray(len(segment), np.uint8, buffer=segment)
        array = self._free_bytes[:byte_count].view(dtype).reshape(shape)
        padding = -byte_count % ALIGNMENT_BYTES
        self._free_bytes = self._free_bytes[byte_count + padding :]
        return array

    def copy(self, array: Array) -> Array:
        """Return a C-contiguous copy of `array` in the arena."""
        shared_array = self.allocate(array.shape, array.dtype)
        shared_array[...] = array
        return shared_array


def allocate_shared(shape: Shape, dtype: DTypeLike) -> Array:
    """Allocate a zero-filled array in a shared segment of its own."""
    return SharedArena(min_segment_bytes=1).allocate(shape, dtype)


def allocate_shared_if_large(shape: Shape, dtype: DTypeLike) -> Array:
    """Allocate zeros, in shared memory if they are large, so that workers never need a copy."""
    if math.prod(shape) * np.dtype(dtype).itemsize > MAX_PRIVATE_ARRAY_BYTES:
        return allocate_shared(shape, dtype)
    return np.zeros(shape, dtype)


def to_shared(array: Array) -> Array:
    """Return `array` itself if it is in shared memory, and otherwise a copy that is."""
    return array if is_shared(array) else SharedArena(min_segment_bytes=1).copy(array)


def is_shared(array: Any) -> bool:
    """Return whether `array` is a view of shared memory."""
    return find_segment(array) is not None


def find_segment(array: Any) -> SharedSegment | None:
    """Return the segment that holds the data of `array`, or None if the data is private."""
    owner = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, SharedSegment) else None


def get_mapped_segment(key: str) -> SharedSegment:
    """Return the segment with this key, which this process must have mapped."""
    return _mapped_segments[key]
