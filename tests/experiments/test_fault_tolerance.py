"""Checkpoints under kills, signals, concurrent access and file system errors."""

import errno
import itertools
import os
import random
import signal
import sys
import time
from pathlib import Path

import filelock
import h5py
import numpy as np
import pytest

import nntrain
from tests.experiments.stateful_config import create_stateful_config
from tests.support.configs import create_tiny_config, write_config
from tests.support.process_output import read_stderr_until
from tests.support.processes import spawn_process, wait_until
from tests.support.training import assert_same_run

# The total over both tasks.
KILL_COUNT = int(os.environ.get("NNTRAIN_TEST_KILLS", "6"))
# Saves after every step, so that most kills happen while a checkpoint is being written.
SAVE_EVERY_STEP_SCRIPT = """
from nntrain.training import checkpointing
checkpointing.SAVE_INTERVAL_SECONDS = (0, 0)
from nntrain.cli import main
main()
"""
requires_posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals or file locks")


def run_fit_and_kill(config_path, run_directory, delay_seconds):
    """Send SIGKILL to a fit `delay_seconds` after its gradient check, and return its status."""
    arguments = ("fit", config_path, "--output", run_directory, "--resume")
    process = spawn_process(*arguments, program=[sys.executable, "-c", SAVE_EVERY_STEP_SCRIPT])
    read_stderr_until(process, lambda line: "verified" in line)
    time.sleep(delay_seconds)
    process.kill()
    process.communicate(timeout=60)
    return process.returncode


@requires_posix
@pytest.mark.parametrize("task", ["classify", "siamese"])
def test_run_killed_at_random_times_resumes_to_same_result(cli, task):
    config_path = write_config(create_stateful_config(task, epochs=12, patience=None))
    cli.run_ok("fit", config_path, "--output", "reference")
    rng = random.Random(0)
    run_numbers = itertools.count(1)
    kill_count = 0
    # A run can finish before its kill, in which case another run takes the remaining kills.
    while kill_count < KILL_COUNT / 2:
        run_directory = Path(f"killed-{next(run_numbers)}")
        while kill_count < KILL_COUNT / 2:
            status = run_fit_and_kill(config_path, run_directory, rng.uniform(0, 0.3))
            if status == 0:
                break
            assert status == -signal.SIGKILL
            kill_count += 1
            for checkpoint_path in run_directory.glob("*.h5"):
                assert np.isfinite(nntrain.load(checkpoint_path).weights).all()
        cli.run_ok("fit", config_path, "--output", run_directory, "--resume")
        assert_same_run("reference", run_directory)
        assert not list(run_directory.glob("*.partial"))


@requires_posix
@pytest.mark.parametrize(
    ("signal_number", "expected_status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
def test_running_fit_locks_directory_and_saves_on_signal(cli, signal_number, expected_status):
    config_path = write_config(create_tiny_config(train={"epochs": 10**6}))
    process = spawn_process("fit", config_path, "--output", "run")
    try:
        read_stderr_until(process, lambda line: "epoch" in line)
        message = cli.run_error("fit", config_path, "--output", "run", "--resume")
        assert "is in use by another nntrain process" in message
        process.send_signal(signal_number)
        _, stderr = process.communicate(timeout=30)
    finally:
        process.kill()

    assert process.returncode == expected_status
    last_line = stderr.splitlines()[-1]
    saved_step = nntrain.load("run/last.h5").metadata.step
    assert f"after step {saved_step:,}," in last_line
    assert "--resume" in last_line


def test_checkpoints_are_saved_at_time_intervals():
    config_path = write_config(create_tiny_config(train={"steps": 10**9}))
    process = spawn_process("fit", config_path, "--output", "run")
    try:
        wait_until(Path("run/best.h5").exists, process)
        assert nntrain.load("run/last.h5").metadata.step > 0
    finally:
        process.kill()
        process.communicate(timeout=60)


def test_full_disk_leaves_last_checkpoint_intact(cli, monkeypatch):
    cli.run_ok("fit", write_config(create_tiny_config()), "--output", "run")
    original_bytes = Path("run/last.h5").read_bytes()

    def raise_if_file_is_large(descriptor):
        if os.fstat(descriptor).st_size > 10_000:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_if_file_is_large)
    command = ("fit", "config.yaml", "--set", "train.steps=20")
    message = cli.run_error(*command, "--output", "run", "--resume")
    assert "last.h5: cannot be written: No space" in message
    assert Path("run/last.h5").read_bytes() == original_bytes
    assert not list(Path("run").glob("*.partial"))
    assert "epoch" not in cli.run_error(*command)  # A new run fails before it trains.


def test_unwritable_directory_is_reported_before_data_is_read(cli):
    Path("file").touch()
    config_path = write_config(create_tiny_config(data={"train": "missing"}))
    assert "cannot be written" in cli.run_error("fit", config_path, "--output", "file/run")


@requires_posix
def test_open_reader_does_not_block_checkpoint_replacement():
    config = create_tiny_config()
    run = nntrain.fit(config, output="run")
    with h5py.File("run/last.h5") as open_file, h5py.File(run.checkpoint):
        original_bias = open_file["params/0/bias"][...]
        assert nntrain.fit(config, {"train.steps": 20}, output="run", resume=True).steps == 20
        assert (open_file["params/0/bias"][...] == original_bias).all()


@requires_posix
def test_fit_rejects_file_system_without_locks(monkeypatch):
    def raise_unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", raise_unsupported)
    assert filelock.FileLock is filelock.UnixFileLock
    with pytest.raises(nntrain.InputError, match=r"cannot be locked: .*flock"):
        nntrain.fit(create_tiny_config())
