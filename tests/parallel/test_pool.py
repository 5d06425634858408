"""Job dispatch, barriers and failure handling in the worker pool."""

import os
import sys
import threading
import time

import numpy as np
import pytest

from nntrain.parallel import pool as pool_module
from nntrain.parallel.pool import WorkerPool
from nntrain.parallel.process_worker import WorkerDiedError
from nntrain.parallel.shared_memory import allocate_shared
from tests.support.workers import create_pool, record_worker_processes, wait_until

with_threads_and_processes = pytest.mark.parametrize(
    "processes", [False, True], ids=["threads", "processes"]
)


def get_pid(worker):
    return os.getpid()


def forbid_payloads(monkeypatch):
    monkeypatch.setattr(pool_module, "serialize_payload", lambda _: pytest.fail("used a payload"))


@with_threads_and_processes
def test_barrier_makes_writes_visible_in_groups_of_changing_size(processes):
    values = allocate_shared((3,), np.int64)

    def exchange_values(worker, worker_count):
        totals = []
        for step in range(20):
            values[worker.index] = step
            worker.wait_at_barrier(range(worker_count))
            totals.append(int(values[:worker_count].sum()))
            worker.wait_at_barrier(range(worker_count))
        return totals

    with create_pool(3, processes) as pool:
        for worker_count in (3, 2, 1, 3):
            expected = [step * worker_count for step in range(20)]
            totals = pool.run(worker_count, exchange_values, worker_count)
            assert totals == [expected] * worker_count


@with_threads_and_processes
def test_worker_state_persists_until_cleared(processes):
    with create_pool(2, processes) as pool:
        pool.run(2, lambda worker: worker.state.update(index=worker.index))
        assert pool.run(2, lambda worker: worker.state["index"]) == [0, 1]
        pool.clear_worker_state(collect_garbage=True)
        assert pool.run(2, lambda worker: len(worker.state)) == [0, 0]


@with_threads_and_processes
@pytest.mark.parametrize("failing_index", [0, 1])
def test_failure_releases_barrier_and_leaves_pool_usable(processes, failing_index):
    def fail_before_barrier(worker):
        if worker.index == failing_index:
            raise ValueError("injected")
        worker.wait_at_barrier(range(2))

    thread_count = threading.active_count()
    with create_pool(2, processes) as pool:
        with pytest.raises(ValueError, match="injected"):
            pool.run(2, fail_before_barrier)
        assert threading.active_count() == thread_count
        assert not pool.has_processes
        assert pool.run(2, lambda worker: worker.wait_at_barrier(range(2))) == [None, None]


def test_module_level_function_with_scalar_arguments_needs_no_payload(monkeypatch):
    with create_pool(2) as pool:
        forbid_payloads(monkeypatch)
        # `getattr(worker, "index")` is a module-level function call with a string argument.
        assert pool.run(2, getattr, "index") == [0, 1]
        assert pool.run(2, getattr, "missing", 7) == [7, 7]


def test_job_and_result_may_exceed_pipe_buffer():
    text = "x" * 2**20
    with create_pool(2) as pool:
        assert pool.run(2, getattr, "missing", text) == [text, text]


def test_dead_worker_raises_error_with_exit_status():
    def exit_in_background(worker):
        if worker.index > 0:
            os._exit(3)
        worker.wait_at_barrier(range(2))

    with (
        create_pool(2) as pool,
        pytest.raises(WorkerDiedError, match="worker 1 exited with status 3"),
    ):
        pool.run(2, exit_in_background)


def test_processes_start_once_accumulated_contention_exceeds_start_time(monkeypatch):
    processes = record_worker_processes(monkeypatch)
    # With two workers, half of this time is lost to contention.
    cpu_seconds = 1.5 * pool_module.PROCESS_START_SECONDS
    with WorkerPool(2) as pool:
        pool.reserve_workers(2, cpu_seconds, gil_fraction=1, preload_module="numpy")
        assert not pool.has_processes
        pool.reserve_workers(2, cpu_seconds, gil_fraction=1, preload_module="numpy")
        assert pool.has_processes
        wait_until(lambda: not pool.is_starting)
    [process] = processes
    assert process.poll() is not None


def test_threads_with_state_are_not_replaced():
    with WorkerPool(2) as pool:
        pool.has_worker_state = True
        pool.reserve_workers(2, cpu_seconds=1e9, gil_fraction=1, preload_module="numpy")
        assert not pool.has_processes


def test_processes_prestart_only_during_long_setup(monkeypatch):
    with WorkerPool(2) as pool:
        monkeypatch.setattr(pool_module, "PROCESS_START_SECONDS", 1e6)
        with pool.prestart_workers("numpy"):
            pass
        assert not pool.has_processes

        monkeypatch.setattr(pool_module, "PROCESS_START_SECONDS", 0)
        with pool.prestart_workers("numpy"):
            wait_until(lambda: pool.has_processes)
        assert len(set(pool.run(2, lambda worker: os.getpid()))) == 2


def test_worker_sleeps_during_long_wait():
    def measure_cpu_time_at_barrier(worker):
        start_time = time.process_time()
        if worker.index == 0:
            time.sleep(1)
        worker.wait_at_barrier(range(2))
        return time.process_time() - start_time

    with create_pool(2) as pool:
        pool.run(2, lambda worker: None)
        cpu_seconds = pool.run(2, measure_cpu_time_at_barrier)
    assert cpu_seconds[1] < 0.3


def test_embedded_python_starts_no_process(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    with create_pool(2) as pool:
        assert pool.run(2, get_pid) == [os.getpid()] * 2
