"""Measurement of the time and memory of functions and commands."""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from typing import NamedTuple

import psutil

NNTRAIN_COMMAND = [sys.executable, "-m", "nntrain"]
MEMORY_POLL_SECONDS = 0.01
PAUSE_SECONDS = 0.05  # Lets the threads of the previous implementation stop spinning.

# A child's peak RSS starts at its parent's, so the command is started from a minimal process.
_LAUNCHER_SOURCE = """
import os, subprocess, sys, time
start_time = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
bytes_per_unit = 1 if sys.platform == "darwin" else 1024
print("\\n", time.perf_counter() - start_time, usage.ru_maxrss * bytes_per_unit)
sys.exit(status > 0)
"""


class CommandResult(NamedTuple):
    """The wall-clock time, peak RSS and output of a command."""

    seconds: float
    megabytes: float
    stdout: str


def measure_command(*arguments, **environment):
    """Run a command with additional environment variables, and return its `CommandResult`."""
    command = [sys.executable, "-S", "-c", _LAUNCHER_SOURCE, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if process.returncode:
        raise RuntimeError(f"command {arguments} failed:\n{process.stderr}")
    stdout, _, launcher_output = process.stdout.rstrip().rpartition("\n")
    seconds, peak_bytes = launcher_output.split()
    return CommandResult(float(seconds), int(peak_bytes) / 1e6, stdout)


def measure_nntrain(*arguments):
    """Run `nntrain` with the arguments, and return its `CommandResult`."""
    return measure_command(*NNTRAIN_COMMAND, *arguments)


def measure_peak_memory(*arguments, **environment):
    """Return the peak megabytes of a command and its workers, with shared pages counted once.

    The accounting of shared pages is correct only on Linux.
    """
    process = psutil.Popen(
        list(map(str, arguments)),
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    peak_bytes = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):  # A process can exit during the query.
            parent_bytes = process.memory_full_info().rss
            worker_bytes = sum(child.memory_full_info().uss for child in process.children())
            peak_bytes = max(peak_bytes, parent_bytes + worker_bytes)
        time.sleep(MEMORY_POLL_SECONDS)
    if process.returncode:
        raise RuntimeError(f"command {arguments} failed with status {process.returncode}")
    return peak_bytes / 1e6


def measure_seconds(function):
    """Return the wall-clock time of `function()`."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def collect_medians(measurements, round_count=5):
    """Call functions alternately after one warm-up round; return their median results by name."""
    results = {name: [] for name in measurements}
    for _ in range(1 + round_count):
        for name, measure in measurements.items():
            time.sleep(PAUSE_SECONDS)
            results[name].append(measure())
    return {name: statistics.median(values[1:]) for name, values in results.items()}


def measure_median_seconds(functions, round_count=5):
    """Time functions alternately, and return their median times by name."""
    timers = {name: partial(measure_seconds, function) for name, function in functions.items()}
    return collect_medians(timers, round_count)


def measure_median_milliseconds(functions, round_count=5):
    times = measure_median_seconds(functions, round_count)
    return {name: 1e3 * seconds for name, seconds in times.items()}
