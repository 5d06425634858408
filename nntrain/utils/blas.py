"""BLAS, NumPy and allocator settings for training and inference.

BLAS is limited to one thread because the worker pool distributes the work over the cores.
"""

import contextlib
import functools
import itertools
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

# After glibc has freed a block of this size, it stops returning smaller blocks to the operating
# system. Otherwise every temporary array would have to fault its pages in again.
HEAP_PRIMING_BYTES = 2**23
# With a larger buffer, ufuncs copy strided operands that they could iterate over in place.
UFUNC_BUFFER_ELEMENTS = 256


@contextlib.contextmanager
def configure_numerics() -> Iterator[None]:
    """Apply the settings for numerical work. Each thread that computes must enter this context.

    Floating-point warnings are disabled: an overflow appears in the loss, where it is diagnosed.
    """
    with _single_thread_limit, np.errstate(all="ignore"):
        np.setbufsize(UFUNC_BUFFER_ELEMENTS)  # `errstate` restores the buffer size on exit.
        np.empty(HEAP_PRIMING_BYTES, np.uint8)
        yield


@functools.cache
def get_blas_kernel() -> str:
    """Return the kernel that OpenBLAS chose for this CPU, such as "haswell"; "" for other BLAS."""
    libraries = _get_blas_controller().info()
    if not libraries:
        return ""
    return str(libraries[0].get("architecture") or "").lower()


@functools.cache
def _get_blas_controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _set_blas_threads(thread_counts: Iterable[int]) -> None:
    """Set the thread count of each loaded BLAS library."""
    controller = _get_blas_controller()
    for library, thread_count in zip(controller.lib_controllers, thread_counts, strict=False):
        library.set_num_threads(thread_count)
    # After `set_num_threads`, threadpoolctl ignores calls from all other threads until a `limit`
    # context of this thread has exited.
    with controller.limit():
        pass


class _SingleThreadLimit:
    """A reference-counted limit of BLAS to one thread.

    The thread count is process-wide, so the first entry saves it and the last exit restores it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entry_count = 0
        self._saved_thread_counts: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            if self._entry_count == 0:
                libraries = _get_blas_controller().lib_controllers
                self._saved_thread_counts = [library.get_num_threads() for library in libraries]
            self._entry_count += 1
            _set_blas_threads(itertools.repeat(1))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if self._entry_count == 0:
                _set_blas_threads(self._saved_thread_counts)


_single_thread_limit = _SingleThreadLimit()
