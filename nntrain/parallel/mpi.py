"""Collective operations between the ranks of a run, with or without MPI."""

import os
import time
from typing import Any, TypeVar, cast

import numpy as np
from typing_extensions import override

from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError, MissingExtraError
from nntrain.utils.system import count_available_cores

T = TypeVar("T")

# The environment variables in which launchers publish the number of tasks, most specific first.
TASK_COUNT_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")
# How long a failed rank waits for the others to reach the same failure before it aborts them.
FAILURE_TIMEOUT_SECONDS = 2.0
FAILURE_POLL_SECONDS = 0.01


class Communicator:
    """The communicator of a single process, for which every collective operation is trivial.

    Every rank must call the same collective operations in the same order.

    Args:
        core_count: Number of cores that this rank may use. By default, all available cores.

    Attributes:
        rank: Index of this process.
        size: Number of processes.
        core_count: Number of cores that this rank may use.
    """

    def __init__(self, core_count: int | None = None) -> None:
        self.rank = 0
        self.size = 1
        self.core_count = core_count or count_available_cores()

    def all_reduce_sum(self, array: Array) -> None:
        """Replace a contiguous array, in place on every rank, with its sum over the ranks."""

    def all_reduce_any(self, flag: bool) -> bool:
        """Return whether `flag` is true on any rank."""
        return flag

    def all_gather(self, value: T) -> list[T]:
        """Return the values of all ranks, in rank order."""
        return [value]

    def broadcast(self, value: T) -> T:
        """Return the value of rank 0."""
        return value


class MpiCommunicator(Communicator):
    """The communicator of all ranks that `mpiexec` or `srun` started.

    Raises:
        InputError: If mpi4py or an MPI library is missing, or does not match the launcher.
    """

    def __init__(self) -> None:
        self._mpi = _import_mpi()
        self._world = self._mpi.COMM_WORLD
        if self._world.size == 1:
            _require_single_task()
        super().__init__(self._count_cores_per_rank())
        self.rank = self._world.rank
        self.size = self._world.size
        # On a duplicate, the failure barrier cannot match a collective that another rank is in.
        self._failure_communicator = self._world.Dup()

    def _count_cores_per_rank(self) -> int:
        # The launcher may have pinned the ranks, so only those with overlapping affinity compete.
        affinity = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        node_affinities = self._world.Split_type(self._mpi.COMM_TYPE_SHARED).allgather(affinity)
        competing_rank_count = sum(not affinity.isdisjoint(cpus) for cpus in node_affinities)
        cores_per_rank = count_available_cores(respect_omp=False) // competing_rank_count
        return max(1, min(count_available_cores(), cores_per_rank))

    @override
    def all_reduce_sum(self, array: Array) -> None:
        self._world.Allreduce(self._mpi.IN_PLACE, array)

    @override
    def all_reduce_any(self, flag: bool) -> bool:
        flag_count = np.array([flag], np.int32)
        self.all_reduce_sum(flag_count)
        return bool(flag_count[0])

    @override
    def all_gather(self, value: T) -> list[T]:
        return cast(list[T], self._world.allgather(value))

    @override
    def broadcast(self, value: T) -> T:
        return cast(T, self._world.bcast(value))

    def wait_for_all_failures(self, timeout: float = FAILURE_TIMEOUT_SECONDS) -> bool:
        """After a failure, wait up to `timeout` seconds for every other rank to fail too.

        Returns:
            True if all ranks failed and can exit normally. Otherwise the caller must `abort`.
        """
        barrier = self._failure_communicator.Ibarrier()
        deadline = time.monotonic() + timeout
        while not barrier.Test():
            if time.monotonic() >= deadline:
                return False
            time.sleep(FAILURE_POLL_SECONDS)
        return True

    def abort(self, status: int) -> None:
        """Terminate all ranks, which would otherwise wait forever for this one."""
        self._world.Abort(status)
        os._exit(status)  # Some MPI libraries return from Abort.


def _import_mpi() -> Any:
    try:
        from mpi4py import MPI
    except ImportError:
        raise MissingExtraError("mpi") from None
    except RuntimeError:
        raise InputError(
            "mpi4py found no MPI library; load your cluster's MPI, or run: pip install mpich"
        ) from None
    return MPI


def _require_single_task() -> None:
    """Reject a launch of several tasks that MPI did not connect: each would train on its own."""
    variable = next((name for name in TASK_COUNT_VARIABLES if name in os.environ), None)
    if variable is None:
        return
    task_count = os.environ[variable]
    if task_count.isdecimal() and int(task_count) > 1:
        raise InputError(
            f"{task_count} tasks were started ({variable}), but the MPI world has size 1, so "
            "mpi4py and the launcher use different MPI libraries; load the cluster's MPI, or use "
            "srun --mpi=pmix"
        )
