"""A pool of workers that run the same function at the same time, each on its own shard of data.

The calling thread is worker 0, the main worker. The others start as threads, which are cheap to
create but compete for the GIL, and are replaced by processes once enough work is announced to repay
starting them. Both kinds perform the same operations, so the results are bit-identical.

Within a job, workers exchange data through common arrays and synchronize with
`WorkerContext.wait_at_barrier`. `nntrain.parallel.control_block` explains the barrier protocol.

Example:
    >>> def sum_shard(worker, values, shards):
    ...     return values[shards[worker.index]].sum()
    >>> with WorkerPool(2) as pool:
    ...     partial_sums = pool.run(2, sum_shard, np.arange(10), [slice(0, 5), slice(5, 10)])
"""

import contextlib
import gc
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar

from nntrain.parallel.child_process import can_start_processes
from nntrain.parallel.control_block import MAX_INLINE_JOB_BYTES, allocate_control_memory
from nntrain.parallel.payload import Payload, serialize_payload
from nntrain.parallel.process_worker import ProcessWorker
from nntrain.parallel.thread_worker import ThreadWorker
from nntrain.parallel.worker_context import PoolJob, WorkerContext
from nntrain.utils.blas import configure_numerics

R = TypeVar("R")

# The approximate start-up time of a worker process, which threads must lose to justify processes.
PROCESS_START_SECONDS = 0.25
# Setup that ends within this fraction of the start-up time indicates a run too small for processes.
PRESTART_DELAY_FRACTION = 0.3
# This bounds the processes that are wasted if the run turns out to need few workers.
MAX_PRESTARTED_WORKERS = 4

_INLINE_ARGUMENT_TYPES = frozenset({int, str})


class WorkerPool:
    """A data-parallel pool whose workers start on demand.

    As a context manager, the pool applies `configure_numerics` to the calling thread and stops its
    workers on exit.

    Args:
        size: Maximum number of workers, including the main worker.

    Attributes:
        size: Maximum number of workers, including the main worker.
        main_worker: Context of worker 0. It is replaced whenever the workers are restarted, so a
            change of its identity shows that all `WorkerContext.state` has been lost.
        has_worker_state: Set by a caller that depends on `WorkerContext.state`, to prevent
            `reserve_workers` from replacing the threads with processes.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.main_worker = self._create_main_worker(uses_processes=False)
        self.has_worker_state = False
        self._threads: list[ThreadWorker] = []
        self._processes: list[ProcessWorker] = []
        self._job_count = 0
        self._gil_contention_seconds = 0.0
        # On Windows, a payload's memory must stay mapped here until the workers have mapped it.
        self._payload_in_transit: Payload | None = None
        self._exit_stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(configure_numerics())
        return self

    def __exit__(self, *_: object) -> None:
        with self._exit_stack:
            self.close()

    @property
    def has_processes(self) -> bool:
        """Whether the workers are processes, which see only shared memory."""
        return bool(self._processes)

    @property
    def is_starting(self) -> bool:
        """Whether any worker process is still importing modules."""
        return not all(worker.is_ready for worker in self._processes)

    def run(self, worker_count: int, function: Callable[..., R], *args: object) -> list[R]:
        """Call `function(worker, *args)` concurrently on the first `worker_count` workers.

        A process gets copies of the function and its arguments, except for arrays in shared memory.
        A module-level function with only `int` and `str` arguments is dispatched fastest, through
        the control block, and a result of None is the fastest to return.

        If a worker raises an exception, all workers are stopped and the exception is raised here.

        Returns:
            The results, in the order of the workers.

        Raises:
            WorkerDiedError: If a worker process has died.
        """
        if worker_count == 1:
            return [function(self.main_worker, *args)]
        self._job_count += 1
        job = PoolJob(self._job_count, function, args)
        try:
            workers = self._dispatch_job(job, worker_count - 1)
            results = [_unwrap_result(self.main_worker.run_job(job))]
            for worker in workers:
                results.append(_unwrap_result(worker.wait_for_result(job.job_id)))
        except BaseException:
            self.close()
            raise
        self._payload_in_transit = None
        return results

    def reserve_workers(
        self, worker_count: int, cpu_seconds: float, gil_fraction: float, preload_module: str
    ) -> None:
        """Start worker processes if GIL contention would cost more than process start-up.

        The contention accumulates over all calls. Processes do not inherit the threads' state.

        Args:
            worker_count: Number of workers that the coming work uses, including the main worker.
            cpu_seconds: Estimated single-core time of the work.
            gil_fraction: Fraction of that time for which the GIL is held.
            preload_module: Module of the work, which new processes import in the background.
        """
        self._gil_contention_seconds += cpu_seconds * gil_fraction * (1 - 1 / worker_count)
        is_worth_starting = self._gil_contention_seconds > PROCESS_START_SECONDS
        if self._processes or (is_worth_starting and not self.has_worker_state):
            self._switch_to_processes(worker_count, preload_module)

    @contextlib.contextmanager
    def prestart_workers(self, preload_module: str) -> Iterator[None]:
        """Start worker processes in the background if the `with` block takes long.

        Use this around serial setup, such as loading data. The block must not run jobs on the pool.

        Args:
            preload_module: Module that the processes import.
        """
        timer = threading.Timer(
            PROCESS_START_SECONDS * PRESTART_DELAY_FRACTION,
            self._switch_to_processes,
            args=(min(MAX_PRESTARTED_WORKERS, self.size), preload_module),
        )
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()

    def clear_worker_state(self, *, collect_garbage: bool) -> None:
        """Empty `WorkerContext.state` in all workers.

        Args:
            collect_garbage: Also run the garbage collector. Execution plans contain reference
                cycles, so their buffers are otherwise not freed immediately.
        """
        self.has_worker_state = False
        worker_count = 1 + len(self._threads) + len(self._processes)
        self.run(worker_count, _clear_state, int(collect_garbage))

    def close(self) -> None:
        """Stop all workers and discard their state. The pool remains usable."""
        self.main_worker.control_block.abort_barriers()
        while self._threads:
            self._threads.pop().close()
        while self._processes:
            self._processes.pop().close()
        self.main_worker = self._create_main_worker(uses_processes=False)
        self._payload_in_transit = None

    def _create_main_worker(self, *, uses_processes: bool) -> WorkerContext:
        control_memory = allocate_control_memory(self.size, uses_processes=uses_processes)
        return WorkerContext(0, control_memory, uses_processes=uses_processes)

    def _switch_to_processes(self, worker_count: int, preload_module: str) -> None:
        if worker_count == 1 or not can_start_processes():
            return
        if not self._processes:
            self.close()
            self.main_worker = self._create_main_worker(uses_processes=True)
            self.main_worker.control_block.check_workers = self._require_processes_alive
        self._start_processes(worker_count - 1, preload_module)

    def _start_processes(self, process_count: int, preload_module: str) -> None:
        while len(self._processes) < process_count:
            index = len(self._processes) + 1
            worker = ProcessWorker(index, self.main_worker.control_block, preload_module)
            self._processes.append(worker)

    def _require_processes_alive(self) -> None:
        for worker in self._processes:
            worker.require_alive()

    def _dispatch_job(
        self, job: PoolJob, background_count: int
    ) -> Sequence[ThreadWorker | ProcessWorker]:
        """Start a job on workers 1 to `background_count`, and return those workers."""
        if self._processes:
            return self._dispatch_to_processes(job, background_count)
        while len(self._threads) < background_count:
            index = len(self._threads) + 1
            self._threads.append(ThreadWorker(index, self.main_worker.control_block))
        threads = self._threads[:background_count]
        for worker in threads:
            worker.submit_job(job)
        return threads

    def _dispatch_to_processes(self, job: PoolJob, process_count: int) -> list[ProcessWorker]:
        self._start_processes(process_count, preload_module=__name__)
        processes = self._processes[:process_count]
        inline_job = _serialize_inline_job(job)
        payload = None if inline_job else serialize_payload(job)
        self._payload_in_transit = payload
        # The assignment comes first: sending a large payload blocks until the worker reads it.
        worker_indices = range(1, 1 + process_count)
        self.main_worker.control_block.assign_job(worker_indices, job.job_id, inline_job)
        if payload is not None:
            for worker in processes:
                worker.send_job(payload)
        return processes


def _serialize_inline_job(job: PoolJob) -> bytes:
    """Pickle a job for the control block, or return empty bytes if it needs a `Payload`."""
    # The qualified name of a method, a closure or a lambda is not an identifier.
    is_module_level = getattr(job.function, "__qualname__", "").isidentifier()
    if not is_module_level or job.function.__module__ == "__main__":
        return b""
    if not _INLINE_ARGUMENT_TYPES.issuperset(map(type, job.args)):
        return b""
    data = pickle.dumps(tuple(job))  # A plain tuple saves the class name and its lookup.
    return data if len(data) <= MAX_INLINE_JOB_BYTES else b""


def _unwrap_result(result: Any) -> Any:
    """Return the result of `WorkerContext.run_job`, or raise it if it is an exception."""
    if isinstance(result, BaseException):
        raise result
    return result


def _clear_state(worker: WorkerContext, collect_garbage: int) -> None:
    worker.state.clear()
    if collect_garbage:
        gc.collect()
