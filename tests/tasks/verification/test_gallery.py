"""Identification against a gallery of reference samples."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import nntrain
from tests.support.configs import create_tiny_config
from tests.support.data import load_digits, save_images


@pytest.mark.parametrize(
    ("path", "open_file"), [("gallery.npz", np.load), ("gallery.h5", h5py.File)]
)
def test_embedding_file_is_equivalent_to_image_directory(
    cli, verifier_run, image_directory, path, open_file
):
    cli.run_ok("embed", "--checkpoint", verifier_run, image_directory, "--output", path)
    with open_file(path) as file:
        assert file["embeddings"].shape == (300, 12)
        assert len(file["names"]) == 300
        assert len(file["labels"]) == 300

    command = ("predict", image_directory / "3", "--top", 2)
    expected = cli.run_json(*command, "--gallery", image_directory, "--checkpoint", verifier_run)
    assert cli.run_json(*command, "--gallery", path, "--checkpoint", verifier_run) == expected

    other_run = nntrain.fit(create_tiny_config("siamese"))
    message = cli.run_error(*command, "--gallery", path, "--checkpoint", other_run.folder)
    assert "another model" in message


def test_identity_is_unknown_until_enrolled(cli, verifier_run, image_directory):
    for digit in "0123":
        shutil.copytree(image_directory / digit, f"gallery/{digit}")
    options = ("--checkpoint", verifier_run, "--gallery", "gallery")
    command = ("predict", *options, image_directory / "6")

    def predict_labels():
        return [prediction["label"] for prediction in cli.run_json(*command)["predictions"]]

    assert predict_labels().count(None) >= 27
    assert "unknown" in cli.run_ok(*command)

    metrics = cli.run_json("eval", *options)
    assert metrics["not_enrolled"] == 200
    assert "strangers" not in metrics
    assert metrics["strangers_named"] < 0.1
    assert metrics["accuracy"] > 0.9
    assert metrics["gallery_threshold"] <= metrics["threshold"]

    shutil.copy(image_directory / "6/180.png", "gallery/six.png")
    assert predict_labels().count("six") > 15


def test_one_shot_evaluation(cli, verifier_run):
    images, labels = load_digits(20)
    save_images("references", images[:16:2], labels[:16:2])
    save_images("queries", images[1:16:2], labels[1:16:2])
    command = ("eval", "--checkpoint", verifier_run, "--data", "queries")
    assert cli.run_json(*command, "--gallery", "references")["accuracy"] > 0.8
    assert "identification accuracy" in cli.run_ok(*command, "--gallery", "references")
    assert "no pair" in cli.run_error(*command)


def test_gallery_labels_come_from_directory_names_for_any_input_form(verifier_run):
    images, _ = load_digits(10)
    directory = Path("identities")
    for name, image in zip(["ann/1.png", "bo/1.png", "cy.png"], images[:3], strict=True):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / name)
    model = nntrain.load(verifier_run)

    for gallery in ("identities", sorted(directory.iterdir()), sorted(directory.rglob("*.png"))):
        predictions = model.predict(images[:3], gallery)
        assert [prediction.label for prediction in predictions] == ["ann", "bo", "cy"]
