"""The speedup of a training step on several cores: measured for two, estimated for sixteen."""

import contextlib
import queue
import threading
import time
from unittest import mock

import nntrain
from benchmarks.datasets import DATA_DIRECTORY
from benchmarks.markdown_table import format_ratio, print_header, print_row
from benchmarks.speed import workloads
from benchmarks.speed.step_timer import StepTimer, fit_until_stopped
from nntrain.parallel.pool import WorkerPool
from nntrain.parallel.worker_context import WorkerContext

MANY_CORE_COUNT = 16
TIMED_JOB_COUNT = 5_000
TIMED_BARRIER_COUNT = 50_000


class StepController(nntrain.Watcher):
    """Pauses a fit that runs in another thread, and resumes it for a given number of steps."""

    def __init__(self):
        self._requests = queue.Queue()
        self._pause_notifications = queue.Queue()
        self._remaining_steps = 1

    def stepped(self, step, loss):
        self._remaining_steps -= 1
        if self._remaining_steps == 0:
            self._pause_notifications.put(None)
            self._remaining_steps = self._requests.get()

    def should_stop(self):
        return self._remaining_steps == 0

    def run_fit(self, config):
        """Train with one worker. An error is passed to the waiting thread, so it does not hang."""
        try:
            fit_until_stopped(config, self, worker_count=1)
        except Exception as error:
            self._pause_notifications.put(error)

    def wait_until_paused(self):
        error = self._pause_notifications.get()
        if error is not None:
            raise error

    def run_steps(self, step_count):
        self._requests.put(step_count)
        self.wait_until_paused()

    def stop_fit(self):
        self._requests.put(0)


class FirstShardTimer(StepTimer):
    """Times the main worker alone: once training starts, jobs and barriers skip other workers.

    Args:
        baselines: See `StepTimer`.
        patches: An `ExitStack` that restores the worker pool when it is closed.

    Attributes:
        worker_count: The largest number of workers that a job requested.
        barrier_wait_count: The skipped waits, one for each other worker at each barrier.
        step_count: The number of steps taken.
    """

    def __init__(self, baselines, patches):
        super().__init__(baselines)
        self._patches = patches
        self.worker_count = 1
        self.barrier_wait_count = 0
        self.step_count = 0

    def started(self, step, steps):
        def run_on_main_worker(pool, worker_count, function, *args):
            self.worker_count = max(self.worker_count, worker_count)
            return [function(pool.main_worker, *args)]

        def count_barrier_waits(worker, workers):
            self.barrier_wait_count += len(workers) - 1

        self._patches.enter_context(mock.patch.object(WorkerPool, "run", run_on_main_worker))
        self._patches.enter_context(
            mock.patch.object(WorkerContext, "wait_at_barrier", count_barrier_waits)
        )

    def stepped(self, step, loss):
        self.step_count = step
        super().stepped(step, loss)


@contextlib.contextmanager
def start_single_core_fit(config):
    """Start a paused fit with one worker, and yield a function that runs steps of it."""
    controller = StepController()
    thread = threading.Thread(target=controller.run_fit, args=(config,), daemon=True)
    thread.start()
    controller.wait_until_paused()
    yield controller.run_steps
    controller.stop_fit()
    thread.join()


def create_configs(workloads_by_title):
    return {title: workload.create_config() for title, workload in workloads_by_title.items()}


def create_default_configs():
    """Return the configs of the LeNet and of the default networks, by title."""
    configs = {"Siamese LeNet": workloads.create_lenet_workload().create_config()}
    configs |= create_configs(workloads.create_default_workloads())
    if (DATA_DIRECTORY / "fraktur").exists():
        title = "Default text recognizer, `fraktur`"
        configs[title] = workloads.create_recognition_config("fraktur")
    return configs


def benchmark_two_cores():
    print_header("Step time (ms)", "Two cores", "One core", "Speedup")
    largest_dense_workloads = list(workloads.create_dense_workloads().items())[-2:]
    configs = create_default_configs()
    configs |= create_configs(dict(largest_dense_workloads))
    configs |= create_configs(workloads.create_convnet_workloads())
    for title, config in configs.items():
        with start_single_core_fit(config) as run_single_core_steps:
            timer = StepTimer({"one core": run_single_core_steps})
            fit_until_stopped(config, timer, worker_count=2)
        two_core_time, one_core_time = timer.get_median_milliseconds().values()
        print_row(title, two_core_time, one_core_time, format_ratio(one_core_time / two_core_time))


def run_barriers(worker, barrier_count):
    for _ in range(barrier_count):
        worker.wait_at_barrier(range(2))


def measure_synchronization():
    """Return the seconds of an empty job, and of a barrier, between two processes."""
    with WorkerPool(2) as pool:
        pool.reserve_workers(2, cpu_seconds=1e9, gil_fraction=1, preload_module=__name__)
        pool.run(2, run_barriers, 1)  # Waits for the process to start.
        start_time = time.perf_counter()
        for _ in range(TIMED_JOB_COUNT):
            pool.run(2, run_barriers, 0)
        jobs_end_time = time.perf_counter()
        pool.run(2, run_barriers, TIMED_BARRIER_COUNT)
        barriers_end_time = time.perf_counter()
    job_seconds = (jobs_end_time - start_time) / TIMED_JOB_COUNT
    barrier_seconds = (barriers_end_time - jobs_end_time) / TIMED_BARRIER_COUNT
    return job_seconds, barrier_seconds


def estimate_many_core_speedup():
    """Time one shard, and add the full cost of synchronizing with each other worker.

    The estimate ignores memory traffic between cores.
    """
    print_header(
        f"Step time on {MANY_CORE_COUNT} cores (ms)",
        "Workers",
        "One shard and serial part",
        "Synchronization",
        "Step on one core",
        "Estimated speedup",
    )
    job_seconds, barrier_seconds = measure_synchronization()
    for title, config in create_default_configs().items():
        with (
            start_single_core_fit(config) as run_single_core_steps,
            contextlib.ExitStack() as patches,
        ):
            # A long start-up time keeps the pool from starting processes that would stay idle.
            patches.enter_context(mock.patch("nntrain.parallel.pool.PROCESS_START_SECONDS", 1e6))
            timer = FirstShardTimer({"one core": run_single_core_steps}, patches)
            fit_until_stopped(config, timer, worker_count=MANY_CORE_COUNT)
        shard_time, one_core_time = timer.get_median_milliseconds().values()
        waits_per_step = timer.barrier_wait_count / timer.step_count
        dispatch_seconds = job_seconds * (timer.worker_count - 1)
        synchronization_time = 1e3 * (dispatch_seconds + barrier_seconds * waits_per_step)
        speedup = f"{one_core_time / (shard_time + synchronization_time):.1f}×"
        print_row(
            title, timer.worker_count, shard_time, synchronization_time, one_core_time, speedup
        )
