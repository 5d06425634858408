"""Compatibility with the checkpoints and run directories of format 2."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import nntrain
from nntrain.models.labeled_data import load_held_out_split
from tests.models.format_2_data import DATA_WRITERS
from tests.models.stored_runs import StoredRun, assert_same_losses, get_held_out_losses
from tests.support.paths import FIXTURES_DIRECTORY

FORMAT_2_DIRECTORY = FIXTURES_DIRECTORY / "format-2"
FINISHED_CHECKPOINT = Path("stored/finished.h5")
GALLERY_PATH = Path("stored/gallery.npz")
# The samples whose predictions expected.json lists.
RECORDED_SAMPLES = slice(3, None, 17)


@pytest.fixture(params=DATA_WRITERS)
def stored_run(request):
    """Copy a fixture directory to stored/, and write its training data."""
    shutil.copytree(FORMAT_2_DIRECTORY / request.param, "stored")
    source = DATA_WRITERS[request.param]()
    return StoredRun(source, json.loads(Path("stored/expected.json").read_text(encoding="utf-8")))


def assert_json_close(actual, expected, location="metrics"):
    """Assert that two JSON values are equal, except for rounding errors in floats."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), location
        for key, expected_value in expected.items():
            assert_json_close(actual[key], expected_value, f"{location}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), location
        for index, expected_value in enumerate(expected):
            assert_json_close(actual[index], expected_value, f"{location}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-4, abs=1e-6), location
    else:
        assert actual == expected, location


def read_model_document(checkpoint_path):
    """Return /model with each object as a list of pairs, so that key order is compared too."""
    with h5py.File(checkpoint_path) as file:
        return json.loads(file["model"][()], object_pairs_hook=list)


def load_training_losses(location):
    return {row["step"]: row["loss"] for row in nntrain.load(location).metadata.history}


def test_predictions_are_unchanged(stored_run):
    source, expected = stored_run
    gallery = GALLERY_PATH if expected["config"]["task"] == "siamese" else None
    predictions = nntrain.load(FINISHED_CHECKPOINT).predict(source, gallery)[RECORDED_SAMPLES]
    for prediction, expected_fields in zip(predictions, expected["predictions"], strict=True):
        name, label, score, review = expected_fields
        assert Path(prediction.name) == Path(name)
        assert prediction.label == label
        assert prediction.score == pytest.approx(score, abs=1e-4)
        assert prediction.review == review


@pytest.mark.parametrize("stored_run", ["siamese-photos", "siamese-signatures"], indirect=True)
def test_embeddings_match_stored_gallery(stored_run):
    embeddings = nntrain.load(FINISHED_CHECKPOINT).embed(stored_run.source)
    with np.load(GALLERY_PATH) as gallery:
        np.testing.assert_allclose(embeddings, gallery["embeddings"], atol=1e-4)


def test_evaluation_uses_same_samples_and_gives_same_metrics(stored_run):
    source, expected = stored_run
    model = nntrain.load(FINISHED_CHECKPOINT)
    assert list(map(str, load_held_out_split(model).dataset.names)) == expected["test_samples"]
    assert_json_close(model.evaluate(), expected["evaluation"])
    assert model.evaluate(source)["seen_in_training"] == expected["seen_in_training"]


@pytest.mark.parametrize("use_saved_config", [False, True])
def test_resuming_gives_same_losses(stored_run, use_saved_config):
    expected = stored_run.expected
    run_directory = Path("stored/interrupted")
    # The fixture's config has relative paths, so it must be in the directory of the data.
    config = (
        shutil.copy(run_directory / "config.yaml", ".") if use_saved_config else expected["config"]
    )
    assert nntrain.load(run_directory / "last.h5").metadata.step == 12

    run = nntrain.fit(config, output=run_directory, resume=True)

    assert run.steps == 20
    assert_same_losses(get_held_out_losses(run), expected["resumed_losses"])
    # CosFace has no loss on held-out identities, so the training losses are compared too.
    assert_same_losses(load_training_losses(run), load_training_losses(FINISHED_CHECKPOINT))


@pytest.mark.parametrize("fixture_name", DATA_WRITERS)
def test_save_writes_same_model_document(fixture_name):
    checkpoint_path = FORMAT_2_DIRECTORY / fixture_name / "finished.h5"
    model = nntrain.load(checkpoint_path)
    model.save("copy.h5")
    assert read_model_document("copy.h5") == read_model_document(checkpoint_path)
    assert nntrain.load("copy.h5").digest == model.digest
