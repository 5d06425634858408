"""Compatibility with the checkpoints and run directories of format 1."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import nntrain
from nntrain.data.hashing import hash_samples
from nntrain.models.labeled_data import load_held_out_split
from tests.models.format_1_data import DATA_WRITERS
from tests.models.stored_runs import StoredRun, assert_same_losses, get_held_out_losses
from tests.support.data import load_digits
from tests.support.forms import underline_digits
from tests.support.paths import FIXTURES_DIRECTORY

FORMAT_1_DIRECTORY = FIXTURES_DIRECTORY / "format-1"


@pytest.fixture(params=DATA_WRITERS)
def stored_run(request):
    """Copy a run directory to run/, and write its training data."""
    shutil.copytree(FORMAT_1_DIRECTORY / request.param, "run")
    source = DATA_WRITERS[request.param]()
    return StoredRun(source, json.loads(Path("run/expected.json").read_text(encoding="utf-8")))


def compute_outputs(model, inputs):
    return (
        model.probabilities(inputs) if model.head.task_name == "classify" else model.embed(inputs)
    )


@pytest.mark.parametrize("task", ["classify", "siamese"])
def test_single_checkpoint_predicts_evaluates_and_resumes(task):
    expected = json.loads((FORMAT_1_DIRECTORY / "expected.json").read_text(encoding="utf-8"))[task]
    checkpoint_path = FORMAT_1_DIRECTORY / f"{task}.h5"
    model = nntrain.load(checkpoint_path)
    images, _ = load_digits(10)
    np.testing.assert_allclose(compute_outputs(model, images), expected["outputs"], atol=1e-5)
    assert list(model.classes) == expected["classes"]
    assert getattr(model, "threshold", None) == expected["threshold"]
    gallery = load_digits(20) if task == "siamese" else None
    predictions = model.predict(255 - images, gallery)
    assert [prediction.label for prediction in predictions] == expected["inverted"]
    assert model.evaluate()["loss"] == pytest.approx(expected["test_loss"], rel=1e-4)

    Path("run").mkdir()
    shutil.copy(checkpoint_path, "run/last.h5")
    total_steps = model.metadata.step + 2
    run = nntrain.fit(
        model.metadata.config, {"train.steps": total_steps}, output="run", resume=True
    )
    assert run.steps == total_steps


def test_outputs_are_unchanged(stored_run):
    outputs = compute_outputs(nntrain.load("run"), stored_run.source)
    np.testing.assert_allclose(outputs[::25], stored_run.expected["outputs"], atol=1e-4)


def test_evaluation_uses_same_samples(cli, stored_run):
    source, expected = stored_run
    model = nntrain.load("run")
    assert list(map(str, load_held_out_split(model).dataset.names)) == expected["test"]
    assert model.evaluate()["loss"] == pytest.approx(expected["loss"], rel=1e-4)
    assert model.evaluate(source)["seen_in_training"] == expected["seen_in_training"]
    assert cli.run_json("inspect", "run")["format_version"] == 1


@pytest.mark.parametrize("use_saved_config", [False, True])
def test_resuming_gives_same_losses_and_writes_current_format(cli, stored_run, use_saved_config):
    source, expected = stored_run
    # The fixture's config has relative paths, so it must be in the directory of the data.
    config = shutil.copy("run/config.yaml", ".") if use_saved_config else expected["config"]

    run = nntrain.fit(config, output="run", resume=True)

    assert_same_losses(get_held_out_losses(run), expected["resumed"])
    assert cli.run_json("inspect", "run")["format_version"] == 2
    model = nntrain.load("run")
    assert model.evaluate() == run.metrics["test"]
    assert model.evaluate(source)["seen_in_training"] == expected["seen_in_training"]


def test_fine_tuned_model_is_not_tested_on_parent_training_samples(stored_run):
    source, expected = stored_run
    run = nntrain.fit(expected["config"], {"model.weights": "run/best.h5", "train.steps": 0})
    assert nntrain.load(run).evaluate(source)["seen_in_training"] >= expected["seen_in_training"]
    if source == "decimals.csv":
        # A new run reads the ids as groups, and the parent was trained on every group.
        assert list(run.metrics) == ["train"]
    else:
        assert run.metrics["test"]["seen_in_training"] == 0


def test_rejects_changed_data(cli):
    shutil.copytree(FORMAT_1_DIRECTORY / "decimals", "run")
    table_path = Path(DATA_WRITERS["decimals"]())
    table_path.write_text(table_path.read_text().replace(".", ".0"))
    assert "has changed" in cli.run_error("eval", "--checkpoint", "run")


def test_stored_gallery_is_accepted():
    run_directory = FORMAT_1_DIRECTORY / "classes"
    source = DATA_WRITERS["classes"]()
    predictions = nntrain.load(run_directory).predict(f"{source}/p3", run_directory / "gallery.npz")
    assert [prediction.label for prediction in predictions] == ["p3"] * 5


def test_training_sample_is_recognized_after_ruling_line_removal():
    model = nntrain.load(FORMAT_1_DIRECTORY / "rows")
    digits, labels = load_digits(20)
    images = underline_digits(digits)
    np.savez("ruled.npz", x=images, y=labels)
    manifest = replace(model.manifest, inherited_hashes=hash_samples(images))
    model = replace(model, manifest=manifest)
    assert model.preprocessor.style.removes_ruling_lines
    assert model.evaluate("ruled.npz")["seen_in_training"] == 20
