"""Lock-free synchronization of a pool's workers through counters in common memory.

A training step takes as little as a fraction of a millisecond and passes several barriers. Waking a
sleeping core through the operating system takes longer than most of those waits, so the workers
instead watch counters in an int64 array, the control block. It is ordinary memory for threads and
shared memory for processes.

Layout
    Each row is 128 bytes long, so that no two workers write to the same pair of cache lines::

        row 0 .. N-1   one per worker: BARRIER, JOB_ASSIGNED, JOB_FINISHED, JOB_REPLIED, READY
        row N, N+1     the inline job: a length byte, then a pickle of that length
        row N+2        the abort flag

Counters
    A counter only increases and has a single writer, so it needs no atomic operation and no reset.
    A worker writes its own row, except that the main worker writes every JOB_ASSIGNED.

Barrier
    A worker increments its BARRIER counter and then waits until the counter of every other worker
    in the group is at least as large. A worker that has run ahead to the next barrier still
    satisfies that test. At the start of a job, the count jumps to `job_id << 24`, which realigns
    workers that did not take part in earlier jobs.

Jobs (processes only; threads use queues)
    The main worker stores a small job in the inline area, or else stores length 0 and sends the job
    through a pipe. It then sets JOB_ASSIGNED to the job's ID. The worker runs the job, sets
    JOB_REPLIED if a result will follow through its pipe, and sets JOB_FINISHED.

Waiting
    A process first spins on the counter. After a few milliseconds it sleeps between reads instead,
    for a fixed fraction of the time that it has already waited. A gap between two clock readings
    shows that it was preempted, so the cores are oversubscribed and spinning only delays the worker
    that it waits for; it then does not spin for a while. A thread never spins, because it would
    hold the GIL that the other threads need.

Memory order
    A writer executes a fence before it updates a counter, and a waiter executes one after it has
    seen the update. Everything written before a barrier is therefore visible after it.

Abort
    A worker whose job fails sets the abort flag. Workers that wait at a barrier then raise
    `BarrierAbortedError` instead of waiting forever. The flag is never cleared: the pool starts
    again with a new control block.
"""

import math
import threading
import time
from collections.abc import Callable

import numpy as np

from nntrain.parallel.shared_memory import ALIGNMENT_BYTES, allocate_shared
from nntrain.utils.arrays import Array, allocate_aligned

# The columns of a worker's row. They are plain integers because enum lookups are slower.
BARRIER = 0
JOB_ASSIGNED = 1
JOB_FINISHED = 2
JOB_REPLIED = 3
READY = 4  # 1 once a worker process has finished its imports.

ROW_LENGTH = ALIGNMENT_BYTES // np.dtype(np.int64).itemsize
INLINE_JOB_ROWS = 2
MAX_INLINE_JOB_BYTES = 255  # The largest value of the length byte.

# A longer wait is not a barrier within a step, and spinning through it would waste a core.
MAX_SPIN_SECONDS = 3e-3
# A longer gap between two clock readings of a spinning worker means that it was preempted.
PREEMPTION_SECONDS = 1e-3
# How long a preempted worker assumes that the cores are oversubscribed, and does not spin.
SPIN_BACKOFF_SECONDS = 0.1
# Sleeping for this fraction of the elapsed wait prolongs the wait by at most the same fraction.
SLEEP_FRACTION = 1 / 200
# This bounds the latency after a long idle period, and the time to notice a dead worker.
MAX_SLEEP_SECONDS = 0.02


class BarrierAbortedError(Exception):
    """A barrier cannot complete because another worker failed. That worker reports the cause."""


def allocate_control_memory(worker_count: int, *, uses_processes: bool) -> Array:
    """Allocate the zero-filled rows of a control block, `[worker_count + 3, ROW_LENGTH]`."""
    allocate = allocate_shared if uses_processes else allocate_aligned
    return allocate((worker_count + INLINE_JOB_ROWS + 1, ROW_LENGTH), np.int64)


class ControlBlock:
    """One worker's access to the control block.

    Args:
        memory: The result of `allocate_control_memory`, common to all workers.
        can_spin: Whether the worker may busy-wait, which requires a process of its own.

    Attributes:
        memory: The rows of the control block.
        check_workers: Called before each sleep. It raises an exception to end the wait.
    """

    def __init__(self, memory: Array, *, can_spin: bool) -> None:
        self.memory = memory
        self.check_workers: Callable[[], None] | None = None
        # Indexing a memoryview is faster than indexing an array.
        self._counters = memory.ravel().data
        self._inline_job = memory[-1 - INLINE_JOB_ROWS : -1].ravel().view(np.uint8).data
        self._abort_flag = memory[-1, :1].data
        self._fence_lock = threading.Lock()
        self._no_spin_until = 0.0 if can_spin else math.inf

    def read_counter(self, worker_index: int, counter: int) -> int:
        """Return the current value of a worker's counter."""
        return self._counters[worker_index * ROW_LENGTH + counter]

    def write_counter(self, worker_index: int, counter: int, value: int) -> None:
        """Set a worker's counter, after making all earlier writes visible."""
        self._execute_fence()
        self._counters[worker_index * ROW_LENGTH + counter] = value

    def wait_for_counter(self, worker_index: int, counter: int, min_value: int) -> None:
        """Wait until a worker's counter reaches `min_value` and its earlier writes are visible.

        Raises:
            BarrierAbortedError: If `counter` is BARRIER and a worker has failed.
        """
        offset = worker_index * ROW_LENGTH + counter
        if self._counters[offset] < min_value and not self._spin_until(offset, min_value):
            self._sleep_until(offset, min_value, can_abort=counter == BARRIER)
        self._execute_fence()

    def assign_job(self, worker_indices: range, job_id: int, inline_job: bytes) -> None:
        """Start a job on worker processes. An empty `inline_job` tells them to read their pipe."""
        self._inline_job[0] = len(inline_job)
        self._inline_job[1 : 1 + len(inline_job)] = inline_job
        self._execute_fence()
        for worker_index in worker_indices:
            self._counters[worker_index * ROW_LENGTH + JOB_ASSIGNED] = job_id

    def read_inline_job(self) -> memoryview:
        """Return the `inline_job` of the latest `assign_job` call."""
        return self._inline_job[1 : 1 + self._inline_job[0]]

    def abort_barriers(self) -> None:
        """Release all workers that wait at a barrier, now or later."""
        self._abort_flag[0] = 1

    def _spin_until(self, offset: int, min_value: int) -> bool:
        """Busy-wait for a counter, and return whether it reached `min_value` in time."""
        counters = self._counters
        previous_time = time.perf_counter()
        deadline = previous_time + MAX_SPIN_SECONDS
        while counters[offset] < min_value:
            if previous_time < self._no_spin_until or previous_time > deadline:
                return False
            current_time = time.perf_counter()
            if current_time > previous_time + PREEMPTION_SECONDS:
                self._no_spin_until = current_time + SPIN_BACKOFF_SECONDS
            previous_time = current_time
        return True

    def _sleep_until(self, offset: int, min_value: int, *, can_abort: bool) -> None:
        start_time = time.perf_counter()
        while self._counters[offset] < min_value:
            if can_abort and self._abort_flag[0]:
                raise BarrierAbortedError
            if self.check_workers is not None:
                self.check_workers()
            elapsed_seconds = time.perf_counter() - start_time
            time.sleep(min(MAX_SLEEP_SECONDS, elapsed_seconds * SLEEP_FRACTION))

    def _execute_fence(self) -> None:
        """Execute a full memory fence, for which Python has no primitive.

        Arm reorders loads and stores, but not across a lock release that is followed by an acquire.
        """
        with self._fence_lock:
            pass
        with self._fence_lock:
            pass
