"""Detection of a launcher that does not match the MPI library."""

import os

import pytest

from tests.support.configs import create_tiny_config, write_config
from tests.support.processes import spawn_process


def test_rejects_several_tasks_in_mpi_world_of_size_one():
    pytest.importorskip("mpi4py")
    environment = os.environ | {"SLURM_NTASKS": "4"}
    process = spawn_process("fit", write_config(create_tiny_config()), "--mpi", env=environment)
    _, stderr = process.communicate(timeout=60)
    assert "4 tasks were started (SLURM_NTASKS), but the MPI world has size 1" in stderr
    assert process.returncode == 2
