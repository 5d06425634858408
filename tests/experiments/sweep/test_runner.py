"""Hyperparameter sweeps."""

import json
import os
from pathlib import Path

import pytest

from tests.support.configs import create_tiny_config, write_config
from tests.support.process_output import read_stderr_until
from tests.support.processes import spawn_process, wait_until
from tests.support.training import load_weights

pytest.importorskip("optuna")

# The last learning rate diverges.
GRID_SPACE = {"optimizer.lr": [0.05, 0.005, 1e30], "model.layers.0.dense": [4, 16]}


def write_sweep_config(space, trial_count=None, steps=20):
    config = create_tiny_config(
        train={"steps": steps, "batch_size": 32},
        optimizer="sgd",
        sweep={"space": space, "trials": trial_count},
    )
    return write_config(config)


@pytest.mark.parametrize("job_count", [1, 2])
def test_grid_search_ranks_trials_and_tests_only_best(cli, job_count):
    process = spawn_process("sweep", write_sweep_config(GRID_SPACE), "--jobs", job_count, "--json")
    stdout, _ = process.communicate(timeout=120)

    result = json.loads(stdout)
    trials = result["trials"]
    assert len({json.dumps(trial["params"]) for trial in trials}) == 6
    assert [trial["state"] for trial in trials] == ["complete"] * 4 + ["diverged"] * 2

    complete_trials = trials[:4]
    best_trial = result["best"]
    assert best_trial["score"] == max(trial["score"] for trial in complete_trials)
    assert best_trial["score"] == best_trial["metrics"]["validation"]["accuracy"]
    tested_runs = [
        trial["run"]
        for trial in complete_trials
        if '"test"' in Path(trial["run"], "metrics.json").read_text()
    ]
    assert tested_runs == [best_trial["run"]]

    repeated_run = cli.run_json("fit", best_trial["config"])["run"]
    assert (load_weights(repeated_run) == load_weights(best_trial["run"])).all()

    cli.run_ok("report", result["folder"])
    assert "4 runs compared" in Path(result["folder"], "report.html").read_text(encoding="utf-8")


def test_ranges_use_tpe_and_pruning(cli):
    space = {"optimizer.lr": {"log": [1e-5, 0.3]}, "model.layers.0.dense": {"range": [2, 20]}}
    config_path = write_sweep_config(space, trial_count=16)
    trials = cli.run_json("sweep", config_path, "--set", "train.epochs=10")["trials"]
    assert len(trials) == 16
    assert {trial["state"] for trial in trials} == {"complete", "pruned"}
    assert all(type(trial["params"]["model.layers.0.dense"]) is int for trial in trials)


def test_killed_sweep_resumes_without_losing_or_repeating_trials(cli):
    seeds = [1, 2, 3, 4, 5, 6]
    config_path = write_sweep_config({"seed": seeds}, steps=600)
    process = spawn_process("sweep", config_path, "--jobs", 2)
    finished_lines = [
        read_stderr_until(process, lambda line: line.startswith("trial")) for _ in range(2)
    ]
    process.kill()
    # The pipes close once the other worker has detected that its parent is gone.
    process.communicate(timeout=120)

    result = cli("sweep", config_path, "--json")

    for line in finished_lines:
        trial_name, _, _ = line.partition(":")
        assert f"{trial_name}:" not in result.stderr
    trials = json.loads(result.stdout)["trials"]
    complete_seeds = [trial["params"]["seed"] for trial in trials if trial["state"] == "complete"]
    assert sorted(complete_seeds) == seeds
    assert Path(cli.run_json("fit", config_path, "--resume")["run"]) == Path("runs/config-2")
    assert "0 of 6 trials to run" in cli("sweep", config_path).stderr


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_sigterm_stops_every_worker():
    config_path = write_sweep_config({"seed": [1, 2, 3]}, steps=10**8)
    process = spawn_process("sweep", config_path, "--jobs", 2)
    try:
        wait_until(Path("runs/config/trial-001/last.h5").exists, process)
        process.terminate()
        _, stderr = process.communicate(timeout=60)
    finally:
        process.kill()
    assert "same command" in stderr
    assert process.returncode == 143


@pytest.mark.parametrize(
    ("space", "options", "expected_message"),
    [
        ({"optimizer.lrr": [1, 2]}, [], "did you mean 'lr'"),
        ({"optimizer.lr": {"log": [0, 1]}}, [], "above 0"),
        (GRID_SPACE, ["--set", "data.validation=0"], "ranked on it"),
    ],
)
def test_rejects_invalid_sweep_config(cli, space, options, expected_message):
    assert expected_message in cli.run_error("sweep", write_sweep_config(space), *options)


def test_rejects_directory_of_different_sweep(cli):
    cli.run_ok("sweep", write_sweep_config({"seed": [1]}), "--output", "sweep")
    message = cli.run_error("sweep", write_sweep_config({"seed": [2]}), "--output", "sweep")
    assert "different settings" in message
