"""The view that a job has of the pool worker that runs it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nntrain.parallel.control_block import BARRIER, BarrierAbortedError, ControlBlock
from nntrain.utils.arrays import Array

# The barrier count is the job ID followed by this many bits, which count the barriers in the job.
BARRIER_COUNT_BITS = 24


class PoolJob(NamedTuple):
    """A call of `function(worker, *args)` on each of several workers. Job IDs count from 1."""

    job_id: int
    function: Callable[..., Any]
    args: Sequence[Any]


class WorkerContext:
    """The first argument of every function that `WorkerPool.run` calls.

    Attributes:
        index: Index of this worker in the pool. The main worker has index 0.
        state: Storage that belongs to this worker and persists from one job to the next.
        uses_processes: Whether the pool's workers are processes. If so, an array that workers
            exchange data through must be in shared memory.
        control_block: This worker's access to the pool's counters.
    """

    def __init__(self, index: int, control_memory: Array, *, uses_processes: bool) -> None:
        self.index = index
        self.state: dict[Any, Any] = {}
        self.uses_processes = uses_processes
        self.control_block = ControlBlock(control_memory, can_spin=uses_processes)
        self._barrier_count = 0

    def wait_at_barrier(self, workers: range) -> None:
        """Wait until `workers` have reached this barrier and their earlier writes are visible.

        Barriers are matched by their position in the job, so all workers that wait for each other
        must call this method equally often.

        Raises:
            BarrierAbortedError: If another worker has failed. Jobs must let this propagate.
        """
        self._barrier_count += 1
        self.control_block.write_counter(self.index, BARRIER, self._barrier_count)
        for worker_index in workers:
            if worker_index != self.index:
                self.control_block.wait_for_counter(worker_index, BARRIER, self._barrier_count)

    def run_job(self, job: PoolJob) -> Any:
        """Run this worker's part of a job.

        Returns:
            The function's result, or the exception that it raised. None if it was aborted because
            another worker failed.
        """
        self._barrier_count = job.job_id << BARRIER_COUNT_BITS
        try:
            return job.function(self, *job.args)
        except BarrierAbortedError:
            return None
        except BaseException as error:
            self.control_block.abort_barriers()
            return error
