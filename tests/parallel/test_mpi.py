"""Training and sweeps under a real mpiexec."""

import importlib.util
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import nntrain
from nntrain.utils.system import count_available_cores
from tests.support.configs import create_tiny_config, write_config
from tests.support.printed_lines import create_line_config, save_lines
from tests.support.process_output import read_stderr_until
from tests.support.processes import NNTRAIN_COMMAND, spawn_process, wait_until
from tests.support.training import assert_same_run, load_weights

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
pytestmark = pytest.mark.skipif(
    not MPIEXEC or not importlib.util.find_spec("mpi4py"), reason="requires mpiexec and mpi4py"
)


def spawn_mpi_job(*arguments, rank_count=2):
    program = [MPIEXEC, "-n", str(rank_count), *NNTRAIN_COMMAND]
    return spawn_process(*arguments, "--mpi", program=program)


def run_mpi_job(*arguments, rank_count=2):
    """Assert that the job succeeds, and return its stdout and stderr."""
    process = spawn_mpi_job(*arguments, rank_count=rank_count)
    stdout, stderr = process.communicate(timeout=120)
    assert process.returncode == 0, stderr
    return stdout, stderr


def list_rank_processes(launcher):
    descendants = psutil.Process(launcher.pid).children(recursive=True)
    return [process for process in descendants if "python" in process.name()]


@pytest.mark.parametrize("rank_count", [2, 3])
@pytest.mark.parametrize("task", ["classify", "siamese"])
def test_weights_match_single_process(task, rank_count):
    layers = [{"conv": {"filters": 4, "kernel": 5}}, "elu", {"max_pool": 2}, {"dense": 6}]
    train_section = {"steps": 20, "batch_size": 31, "dtype": "float64"}
    config = create_tiny_config(task, train_section, model={"layers": layers}, loss={"l2": 0.5})
    config_path = write_config(config)

    stdout, stderr = run_mpi_job("fit", config_path, "--json", rank_count=rank_count)

    run_directory = json.loads(stdout)["run"]
    assert stderr.count("gradients verified") == 1
    assert len(list(Path("runs").iterdir())) == 1
    thread_count = nntrain.load(run_directory).metadata.config["train"]["threads"]
    assert thread_count == max(1, count_available_cores() // rank_count)
    expected = load_weights(nntrain.fit(config_path))
    np.testing.assert_allclose(load_weights(run_directory), expected, atol=1e-9, rtol=0)


def test_recognizer_weights_match_single_process():
    config = create_line_config(save_lines("set", 30), steps=6)
    config["model"]["layers"] = [
        entry for entry in config["model"]["layers"] if entry != "batch_norm"
    ]
    config["train"]["dtype"] = "float64"

    stdout, _ = run_mpi_job("fit", write_config(config), "--json")

    expected = load_weights(nntrain.fit(config))
    np.testing.assert_allclose(load_weights(json.loads(stdout)["run"]), expected, atol=1e-9, rtol=0)


def test_killed_rank_ends_job_and_run_resumes():
    config = create_tiny_config(train={"steps": 10**7, "batch_size": 32}, schedule="constant")
    command = ("fit", write_config(config), "--output", "run")
    launcher = spawn_mpi_job(*command)
    wait_until(Path("run/best.h5").exists, launcher)
    rank_processes = list_rank_processes(launcher)
    rank_processes[-1].kill()
    launcher.communicate(timeout=30)
    assert launcher.returncode != 0
    _, running_processes = psutil.wait_procs(rank_processes, timeout=10)
    assert not running_processes

    saved_step = nntrain.load("run/last.h5").metadata.step
    launcher = spawn_mpi_job(*command, "--resume")
    assert read_stderr_until(launcher, lambda line: f"resuming after step {saved_step:,}" in line)
    read_stderr_until(launcher, lambda line: "epoch" in line)
    list_rank_processes(launcher)[-1].terminate()
    _, stderr = launcher.communicate(timeout=30)
    assert "--resume" in stderr
    assert nntrain.load("run/last.h5").metadata.step > saved_step


def test_resuming_is_bit_identical():
    layers = [{"dense": 8}, "batch_norm"]
    config = create_tiny_config(train={"epochs": 4}, schedule="constant", model={"layers": layers})
    config_path = write_config(config)
    run_mpi_job("fit", config_path, "--output", "reference")
    run_mpi_job("fit", config_path, "--output", "resumed", "--set", "train.epochs=2")
    run_mpi_job("fit", config_path, "--output", "resumed", "--resume")
    assert_same_run("reference", "resumed")


@pytest.mark.parametrize(
    "options", [("--set", "sed=1"), ("--output", "config.yaml/run")], ids=["all_ranks", "one_rank"]
)
def test_failure_prints_one_error_message(options):
    launcher = spawn_mpi_job("fit", write_config(create_tiny_config()), *options)
    _, stderr = launcher.communicate(timeout=60)
    assert launcher.returncode == 2
    assert stderr.count("error: ") == 1
    assert "Traceback" not in stderr


def test_sweep_distributes_trials_over_ranks():
    pytest.importorskip("optuna")
    seeds = [1, 2, 3, 4, 5]
    config_path = write_config(create_tiny_config(sweep={"space": {"seed": seeds}}))
    stdout, _ = run_mpi_job("sweep", config_path, "--json")
    trials = json.loads(stdout)["trials"]
    scored_seeds = [trial["params"]["seed"] for trial in trials if trial["score"] is not None]
    assert sorted(scored_seeds) == seeds
