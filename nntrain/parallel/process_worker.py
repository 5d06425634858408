"""A pool worker that runs in a process of its own, and so does not compete for the GIL."""

import importlib
import os
import pickle
import threading
import time
import traceback
from typing import Any

from nntrain.parallel.child_process import (
    ChildProcess,
    ConnectionClosedError,
    ParentConnection,
    describe_exit_status,
)
from nntrain.parallel.control_block import (
    JOB_ASSIGNED,
    JOB_FINISHED,
    JOB_REPLIED,
    READY,
    ControlBlock,
)
from nntrain.parallel.payload import Payload, serialize_payload
from nntrain.parallel.worker_context import PoolJob, WorkerContext
from nntrain.utils.blas import configure_numerics
from nntrain.utils.errors import CheckError
from nntrain.utils.system import SINGLE_THREAD_BLAS_ENV

# This bounds how long a worker outlives a parent that was killed.
PARENT_POLL_SECONDS = 0.2


class WorkerDiedError(CheckError):
    """A worker process exited or was killed while the pool needed it."""


class ProcessWorker:
    """The main worker's handle on a worker process. The constructor starts the process.

    Args:
        index: Index of the worker in the pool.
        control_block: The main worker's access to the pool's counters.
        preload_module: Module that the process imports while it waits for its first job.

    Attributes:
        index: Index of the worker in the pool.
        process: The `subprocess.Popen` object.
    """

    def __init__(self, index: int, control_block: ControlBlock, preload_module: str) -> None:
        self.index = index
        self._control_block = control_block
        self._child = ChildProcess(_run_worker, SINGLE_THREAD_BLAS_ENV)
        self.process = self._child.process
        self._child.send(serialize_payload((index, control_block.memory, preload_module)))

    @property
    def is_ready(self) -> bool:
        """Whether the process has finished its imports."""
        return self._control_block.read_counter(self.index, READY) > 0

    def send_job(self, payload: Payload) -> None:
        """Send an assigned job that is too large or too complex for the control block."""
        self._child.send(payload)

    def wait_for_result(self, job_id: int) -> Any:
        """Return what `WorkerContext.run_job` returned for the assigned job.

        Raises:
            WorkerDiedError: If a worker process has died.
        """
        self._control_block.wait_for_counter(self.index, JOB_FINISHED, job_id)
        if self._control_block.read_counter(self.index, JOB_REPLIED) < job_id:
            return None
        try:
            return self._child.receive()
        except ConnectionClosedError:
            raise self._create_exit_error(self.process.wait()) from None

    def require_alive(self) -> None:
        """Raise `WorkerDiedError` if the process has exited."""
        status = self.process.poll()
        if status is not None:
            raise self._create_exit_error(status)

    def close(self) -> None:
        """Kill the process, which holds nothing that needs to be saved."""
        self.process.kill()
        self._child.close()

    def _create_exit_error(self, status: int) -> WorkerDiedError:
        return WorkerDiedError(f"worker {self.index} {describe_exit_status(status)}")


def _run_worker(parent: ParentConnection) -> None:
    """Run jobs until the process is killed. This is the main function of a worker process."""
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    with configure_numerics():
        index, control_memory, preload_module = parent.receive()
        worker = WorkerContext(index, control_memory, uses_processes=True)
        importlib.import_module(preload_module)
        worker.control_block.write_counter(index, READY, 1)
        while True:
            _run_next_job(worker, parent)


def _run_next_job(worker: WorkerContext, parent: ParentConnection) -> None:
    """Wait for a job, run it and reply. Returning releases the job's shared memory."""
    control_block = worker.control_block
    previous_job_id = control_block.read_counter(worker.index, JOB_FINISHED)
    control_block.wait_for_counter(worker.index, JOB_ASSIGNED, previous_job_id + 1)
    inline_job = control_block.read_inline_job()
    job = PoolJob(*pickle.loads(inline_job)) if inline_job else parent.receive()

    result = worker.run_job(job)
    if result is None:
        control_block.write_counter(worker.index, JOB_FINISHED, job.job_id)
        return
    if isinstance(result, BaseException):
        result.add_note("".join(traceback.format_exception(result)))  # Pickling drops tracebacks.
    # The counters come first: a large reply blocks until the main worker starts to read it.
    control_block.write_counter(worker.index, JOB_REPLIED, job.job_id)
    control_block.write_counter(worker.index, JOB_FINISHED, job.job_id)
    parent.send(result)


def _exit_with_parent(parent: ParentConnection) -> None:
    """End this process when the parent dies, even during a long job or a wait."""
    while parent.is_parent_alive():
        time.sleep(PARENT_POLL_SECONDS)
    os._exit(1)
