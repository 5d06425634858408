"""Detection of the usable cores and memory, on simulated /sys and /proc files."""

import subprocess
import sys

import pytest

import nntrain
from nntrain.utils import system
from tests.support.configs import create_tiny_config

CORE_LIMIT_CASES = [
    pytest.param({"cgroup/cpu.max": "100000 100000"}, 1, id="v2 quota"),
    pytest.param({"cgroup/cpu.max": "max 100000"}, 8, id="v2 unlimited"),
    pytest.param(
        {"cgroup/cpu/cpu.cfs_quota_us": "50000", "cgroup/cpu/cpu.cfs_period_us": "100000"},
        1,
        id="v1 fractional quota",
    ),
    pytest.param(
        {
            "process_cgroups": "0::/job/step",
            "cgroup/job/cpu.max": "300000 100000",
            "cgroup/job/step/cpu.max": "max 100000",
        },
        3,
        id="v2 quota of ancestor",
    ),
    pytest.param(
        {
            "process_cgroups": "4:cpu,cpuacct:/job",
            "cgroup/cpu/job/cpu.cfs_quota_us": "2",
            "cgroup/cpu/job/cpu.cfs_period_us": "1",
        },
        2,
        id="v1 combined controllers",
    ),
    pytest.param(
        {
            f"cpus/cpu{cpu}/topology/thread_siblings_list": f"{cpu % 4},{cpu % 4 + 4}"
            for cpu in range(8)
        },
        4,
        id="hyperthreads",
    ),
]


@pytest.fixture
def simulate_system(tmp_path, monkeypatch):
    """Simulate eight CPUs, and return a function that writes files of /sys and /proc."""
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(system, "CGROUP_ROOT", tmp_path / "cgroup")
    monkeypatch.setattr(system, "PROCESS_CGROUPS_FILE", tmp_path / "process_cgroups")
    monkeypatch.setattr(system, "CPU_DEVICES_ROOT", tmp_path / "cpus")

    def write_files(contents):
        for name, text in contents.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    return write_files


@pytest.mark.parametrize(("contents", "core_count"), CORE_LIMIT_CASES)
def test_default_thread_count_equals_available_cores(simulate_system, contents, core_count):
    simulate_system(contents)
    assert system.count_available_cores() == core_count
    run = nntrain.fit(create_tiny_config(train={"steps": 0}))
    assert nntrain.load(run).metadata.config["train"]["threads"] == core_count


def test_omp_num_threads_limits_core_count(simulate_system, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3,1")
    assert system.count_available_cores() == 3
    assert system.count_available_cores(respect_omp=False) == 8


def test_cgroup_of_ancestor_limits_usable_memory(simulate_system):
    simulate_system({"process_cgroups": "0::/job/step", "cgroup/job/memory.max": "12345678"})
    assert system.get_usable_memory() == 12345678


def test_macos_counts_only_performance_cores(monkeypatch):
    sysctl_result = subprocess.CompletedProcess([], 0, "6\n")
    uncached_function = system._count_performance_cores.__wrapped__
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: sysctl_result)
    monkeypatch.setattr(system, "_count_performance_cores", uncached_function)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert system.count_physical_cores() == 6
