"""A pool worker that runs in a thread of the main process."""

import threading
from queue import SimpleQueue
from typing import Any

from nntrain.parallel.control_block import ControlBlock
from nntrain.parallel.worker_context import PoolJob, WorkerContext
from nntrain.utils.blas import configure_numerics


class ThreadWorker:
    """The main worker's handle on a worker thread. The constructor starts the thread.

    Args:
        index: Index of the worker in the pool.
        control_block: The main worker's access to the pool's counters.
    """

    def __init__(self, index: int, control_block: ControlBlock) -> None:
        self._jobs = SimpleQueue[PoolJob | None]()
        self._results = SimpleQueue[Any]()
        worker = WorkerContext(index, control_block.memory, uses_processes=False)
        self._thread = threading.Thread(target=self._run_jobs, args=(worker,), daemon=True)
        self._thread.start()

    def submit_job(self, job: PoolJob) -> None:
        """Start a job."""
        self._jobs.put(job)

    def wait_for_result(self, job_id: int) -> Any:
        """Return what `WorkerContext.run_job` returned for the submitted job."""
        return self._results.get()

    def close(self) -> None:
        """Stop the thread after its current job."""
        self._jobs.put(None)
        self._thread.join()

    def _run_jobs(self, worker: WorkerContext) -> None:
        with configure_numerics():
            for job in iter(self._jobs.get, None):
                self._results.put(worker.run_job(job))
