"""Resuming and extending a run."""

from pathlib import Path

import numpy as np
import pytest

import nntrain
from tests.experiments.stateful_config import create_stateful_config
from tests.support.configs import create_tiny_config, write_config
from tests.support.data import load_digits
from tests.support.training import assert_same_run


class StoppingWatcher(nntrain.Watcher):
    """Records notes, and interrupts training after `stop_step` unless that is None."""

    def __init__(self, stop_step):
        self.stop_step = stop_step
        self.step = 0
        self.notes = []

    def stepped(self, step, loss):
        self.step = step

    def note(self, text):
        self.notes.append(text)

    def should_stop(self):
        return self.step == self.stop_step


@pytest.mark.parametrize("task", ["classify", "siamese"])
def test_resuming_mid_epoch_is_bit_identical(task):
    config = create_stateful_config(task)
    reference_run = nntrain.fit(config, output="reference")
    for step in (3, 7, 17):
        with pytest.raises(nntrain.Interrupted):
            nntrain.fit(config, output="resumed", resume=True, watcher=StoppingWatcher(step))
    for _ in range(2):  # The second call resumes a finished run, which must change nothing.
        assert nntrain.fit(config, output="resumed", resume=True).metrics == reference_run.metrics
        assert_same_run("reference", "resumed")


@pytest.mark.parametrize(
    ("key", "initial_length", "final_length"), [("train.epochs", 2, 4), ("train.steps", 77, 130)]
)
def test_extended_run_equals_longer_run(key, initial_length, final_length):
    config = create_stateful_config("classify") | {"schedule": "constant"}
    nntrain.fit(config, {key: final_length}, output="reference")
    nntrain.fit(config, {key: initial_length}, output="extended")
    nntrain.fit(config, {key: final_length}, output="extended", resume=True)
    assert_same_run("reference", "extended")


def test_extending_run_rescales_schedule():
    config = create_tiny_config()
    initial_loss = nntrain.fit(config, output="run").metrics["validation"]["loss"]
    extended_run = nntrain.fit(config, {"train.steps": 100}, output="run", resume=True)
    assert extended_run.steps == 100
    assert extended_run.metrics["validation"]["loss"] < 0.7 * initial_loss


def test_weight_averaging_is_moving_mean_and_resumes_exactly():
    config = create_tiny_config(
        "siamese", loss="cosface", schedule="constant", data={"validation": 0}
    )
    weights_by_step = {
        steps: nntrain.load(nntrain.fit(config, {"train.steps": steps})).weights
        for steps in (2, 3, 4)
    }
    mean_after_step_3 = weights_by_step[2] + (weights_by_step[3] - weights_by_step[2]) / 1.5
    expected = (mean_after_step_3 + weights_by_step[4]) / 2
    config["train"] |= {"average": 0.5, "steps": 4}

    reference_run = nntrain.fit(config, output="reference")

    np.testing.assert_allclose(nntrain.load(reference_run).weights, expected, atol=1e-6)
    nntrain.fit(config, {"train.steps": 3}, output="extended")
    assert_same_run(reference_run, nntrain.fit(config, output="extended", resume=True))


def test_lbfgs_continues_from_saved_weights_with_note():
    config = create_tiny_config(optimizer="lbfgs")
    with pytest.raises(nntrain.Interrupted):
        nntrain.fit(config, output="run", watcher=StoppingWatcher(stop_step=4))
    watcher = StoppingWatcher(stop_step=None)

    run = nntrain.fit(config, output="run", resume=True, watcher=watcher)

    history = nntrain.load(run).metadata.history
    assert [row["step"] for row in history] == list(range(1, 11))
    assert history[4]["loss"] < history[3]["loss"]
    assert any("continues from the saved weights" in note for note in watcher.notes)


def test_rejects_changed_config_or_data_and_keeps_checkpoint(cli):
    cli.run_ok("fit", write_config(create_tiny_config()))
    checkpoint_path = Path("runs/config/last.h5")
    original_bytes = checkpoint_path.read_bytes()
    command = ("fit", "config.yaml", "--resume")

    message = cli.run_error(*command, "--set", "optimizer.lr=0.1")
    assert "optimizer.lr was 0.003, and is now 0.1" in message
    assert "may only increase" in cli.run_error(*command, "--set", "train.steps=5")

    images, labels = load_digits(200)
    np.savez("config.npz", x=np.concatenate([images[1:], images[:1] // 2]), y=np.roll(labels, -1))
    assert "data has changed" in cli.run_error(*command)
    assert checkpoint_path.read_bytes() == original_bytes


def test_saved_config_resumes_its_run_directory(cli):
    cli.run_ok("fit", write_config(create_tiny_config()))
    command = ("fit", "runs/config/config.yaml")
    result = cli.run_json(*command, "--resume", "--set", "train.steps=20")
    assert result["run"] == str(Path("runs/config"))
    assert cli.run_json(*command)["steps"] == 20
