"""Concurrent execution of long, independent jobs, such as cross-validation folds or sweep trials.

A `concurrent.futures` executor runs one future per job, and each future supervises a
`ChildProcess`. The library process pools are not used: `ProcessPoolExecutor` imports the caller's
script again, and both it and loky create named semaphores and resource tracker processes, which
outlive the call and print warnings when the parent is killed.

Stopping is cooperative, so that a job can finish its step and save a checkpoint. Each job polls a
flag in shared memory, which is set on a stop request or a failure. A job whose parent has died also
stops.
"""

import pickle
from collections.abc import Callable

from nntrain.parallel.child_process import (
    ChildProcess,
    ConnectionClosedError,
    ParentConnection,
    describe_exit_status,
)
from nntrain.parallel.payload import serialize_payload
from nntrain.parallel.shared_memory import allocate_shared
from nntrain.utils.arrays import Array
from nntrain.utils.errors import CheckError, NntrainError

NoteCallback = Callable[[str], None]
StopCallback = Callable[[], bool]
Job = Callable[[int, NoteCallback, StopCallback], object]

# This bounds the delay of a stop request that arrives while only child processes are working.
STOP_POLL_SECONDS = 0.02
# A child passes these to the parent. Any other exception is a bug, and prints its traceback.
FORWARDED_ERRORS = (NntrainError, MemoryError, OSError)


def run_jobs(job: Job, indices: range, note: NoteCallback, should_stop: StopCallback) -> None:
    """Call `job(index, note, should_stop)` concurrently for all indices, and wait for the calls.

    The calling thread runs the first index, and a child process runs each of the others. If a call
    fails, the others are asked to stop, and its exception is raised once they have returned.

    Args:
        job: The function to call. Child processes get a copy through cloudpickle. It must poll its
            `should_stop` argument and return soon after that is true. Its result is discarded.
        indices: At least one job index.
        note: Receives the progress messages of all calls, possibly from other threads.
        should_stop: Polled in the calling thread. A true result asks all calls to stop.

    Raises:
        CheckError: If a child process dies.
    """
    if len(indices) == 1:
        job(indices[0], note, should_stop)
        return

    from concurrent.futures import Future, ThreadPoolExecutor, wait

    import cloudpickle

    # Pickled separately from the payload, so that each child gets writable copies of its arrays.
    pickled_job = cloudpickle.dumps(job)
    stop_flag = allocate_shared((1,), bool)
    failures: list[BaseException] = []

    def record_failure(future: Future[None]) -> None:
        error = future.exception()
        if error is not None:
            failures.append(error)

    def should_stop_all() -> bool:
        return should_stop() or bool(failures)

    with ThreadPoolExecutor(max_workers=len(indices) - 1) as executor:
        try:
            futures = []
            for index in indices[1:]:
                future = executor.submit(_supervise_child, pickled_job, index, stop_flag, note)
                future.add_done_callback(record_failure)
                futures.append(future)
            job(indices[0], note, should_stop_all)
            while wait(futures, timeout=STOP_POLL_SECONDS).not_done:
                if should_stop_all():
                    break
        finally:
            stop_flag[0] = True
    if failures:
        raise failures[0]


def _supervise_child(pickled_job: bytes, index: int, stop_flag: Array, note: NoteCallback) -> None:
    """Run one job in a child process, forward its notes, and raise its failure."""
    child = ChildProcess(_run_child_job)
    try:
        child.send(serialize_payload((pickled_job, index, stop_flag)))
        error = _forward_notes(child, note)
    except BaseException:
        stop_flag[0] = True  # If `note` failed, the child is still working and `close` would block.
        raise
    finally:
        status = child.close()
    if error is not None:
        raise error
    if status != 0:
        raise CheckError(
            f"the process of job {index} {describe_exit_status(status)}; "
            "run the same command again to continue"
        )


def _forward_notes(child: ChildProcess, note: NoteCallback) -> BaseException | None:
    """Pass a child's notes to `note` until its job ends, and return its exception, if any."""
    while True:
        try:
            message = child.receive()
        except ConnectionClosedError:
            return None
        if isinstance(message, BaseException):
            return message
        note(message)


def _run_child_job(parent: ParentConnection) -> None:
    """Receive one job and run it. This is the main function of a child process."""
    pickled_job, index, stop_flag = parent.receive()

    def should_stop() -> bool:
        return bool(stop_flag[0]) or not parent.is_parent_alive()

    job = pickle.loads(pickled_job)
    try:
        job(index, parent.send, should_stop)
    except FORWARDED_ERRORS as error:
        parent.send(error)
