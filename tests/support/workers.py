"""Helpers for tests that start worker threads and processes."""

import contextlib
import time

import psutil

from nntrain.parallel.pool import WorkerPool
from nntrain.parallel.process_worker import ProcessWorker


@contextlib.contextmanager
def create_pool(size, processes=True):
    """Yield a pool whose workers are processes, or threads if `processes` is false."""
    with WorkerPool(size) as pool:
        cpu_seconds = 1e9 if processes else 0
        pool.reserve_workers(size, cpu_seconds, gil_fraction=1, preload_module="numpy")
        yield pool


def record_worker_processes(monkeypatch):
    """Return a list to which the `Popen` object of each new pool worker is appended."""
    processes = []
    original_init = ProcessWorker.__init__

    def init_and_record(worker, *args, **kwargs):
        original_init(worker, *args, **kwargs)
        processes.append(worker.process)

    monkeypatch.setattr(ProcessWorker, "__init__", init_and_record)
    return processes


def wait_until(condition, timeout=60):
    """Poll `condition` and return its first true result."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if result:
            return result
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(0.02)


def has_exited(process):
    """Return whether a `psutil.Process` has exited, whether or not it has been reaped."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
