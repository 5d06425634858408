"""The CPU cores and the memory that this process may use.

This module does not import NumPy, so it can be used before BLAS is loaded.
"""

import contextlib
import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
PROCESS_CGROUPS_FILE = Path("/proc/self/cgroup")
CPU_DEVICES_ROOT = Path("/sys/devices/system/cpu")

# These take effect only if they are set before BLAS is loaded. They are the only way to limit
# Apple's Accelerate.
SINGLE_THREAD_BLAS_ENV = {
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
}


def count_available_cores(respect_omp: bool = True) -> int:
    """Count the physical cores that the CPU affinity and any cgroup quota allow.

    Args:
        respect_omp: Also limit the result to `OMP_NUM_THREADS`, if that is a positive integer.
    """
    core_limits = [count_physical_cores()]
    for values in _read_cgroup_limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
        if len(values) >= 2:
            quota, period = values[:2]
            core_limits.append(math.ceil(quota / period))
    # The variable may list one thread count per nesting level, as in "4,2".
    omp_threads = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if respect_omp and omp_threads.isdecimal() and int(omp_threads) > 0:
        core_limits.append(int(omp_threads))
    return max(1, min(core_limits))


def count_physical_cores() -> int:
    """Count the cores in the CPU affinity. Hyperthreads share arithmetic units and count once."""
    if sys.platform == "darwin" and _count_performance_cores() > 0:
        return _count_performance_cores()
    if not hasattr(os, "sched_getaffinity"):
        import psutil

        return psutil.cpu_count(logical=False) or os.cpu_count() or 1
    core_ids = set()
    for cpu in os.sched_getaffinity(0):
        siblings = _read_words(CPU_DEVICES_ROOT / f"cpu{cpu}/topology/thread_siblings_list")
        core_ids.add(siblings[0] if siblings else str(cpu))
    return len(core_ids)


def get_usable_memory() -> int:
    """Return the machine's memory in bytes, or less if a cgroup or `ulimit -v` limits it."""
    import psutil

    byte_limits = [psutil.virtual_memory().total]
    for values in _read_cgroup_limits("memory", "memory.max", "memory.limit_in_bytes"):
        byte_limits.append(min(values))
    with contextlib.suppress(AttributeError):  # psutil has `rlimit` only on some platforms.
        process = psutil.Process()
        address_space_limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space_limit > 0:
            byte_limits.append(address_space_limit - process.memory_info().vms)
    return min(byte_limits)


@functools.cache
def _count_performance_cores() -> int:
    """Count a Mac's performance cores, or return 0 if the system does not report them.

    Efficiency cores are a third as fast, and every training step would wait for them.
    """
    import subprocess  # Only macOS pays for this import.

    command = ["/usr/sbin/sysctl", "-n", "hw.perflevel0.physicalcpu"]
    output = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return int(output) if output.isdecimal() else 0


def _read_cgroup_limits(controller: str, *file_names: str) -> Iterator[list[int]]:
    """Yield the integers in the named files, for each cgroup of this process that sets a limit."""
    for directory in _iter_cgroup_directories(controller):
        words = [word for name in file_names for word in _read_words(directory / name)]
        if words and all(word.isdecimal() for word in words):  # "max" and "-1" mean unlimited.
            yield [int(word) for word in words]


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the process's cgroups and all ancestors, where Slurm or systemd may set limits."""
    # cgroup v1 has a hierarchy for each controller; v2 has a single one, whose name is empty.
    cgroup_by_hierarchy = {"": Path("/"), controller: Path("/")}
    for line in _read_words(PROCESS_CGROUPS_FILE):
        # The format is "ID:CONTROLLER,CONTROLLER:PATH".
        hierarchies, _, path = line.partition(":")[2].partition(":")
        for hierarchy in hierarchies.split(","):
            if hierarchy in cgroup_by_hierarchy:
                cgroup_by_hierarchy[hierarchy] = Path(path)
    for hierarchy, cgroup in cgroup_by_hierarchy.items():
        for ancestor in (cgroup, *cgroup.parents):
            yield CGROUP_ROOT / hierarchy / str(ancestor).lstrip("/")


def _read_words(path: Path) -> list[str]:
    """Return the whitespace-separated words of a file, or an empty list if it is unreadable."""
    try:
        return path.read_text().split()
    except OSError:
        return []
