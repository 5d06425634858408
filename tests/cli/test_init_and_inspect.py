"""The init and inspect commands."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.data import load_digits, save_images
from tests.support.paths import CONFIGS_DIRECTORY

MIN_CONTACT_SHEET_WIDTH = 300


@pytest.mark.parametrize("task", ["classify", "siamese"])
def test_init_fit_and_predict_with_defaults(cli, image_directory, task):
    cli.run_ok("init", image_directory, "--task", task)
    assert "already exists" in cli.run_error("init", image_directory)
    run_directory = cli.run_json("fit", "--set", "train.steps=60")["run"]
    image_path = image_directory / "1/30.png"
    gallery_options = ["--gallery", image_directory] if task == "siamese" else []
    result = cli.run_json("predict", "--checkpoint", run_directory, image_path, *gallery_options)
    [prediction] = result["predictions"]
    assert prediction["name"] == str(image_path)
    assert prediction["label"] == "1"


def test_init_writes_paths_relative_to_config(cli):
    save_images("project/mnist", *load_digits(100))
    cli.run_ok("init", "project/mnist", "--output", "project/config.yaml")
    Path("project").rename("moved")
    description = cli.run_json("inspect", "moved/config.yaml")
    assert description["samples"] == {"train": 80, "validation": 10, "test": 10}


def test_inspect_describes_data(cli):
    images, labels = load_digits(100)
    np.savez("digits.npz", x=np.concatenate([images, images[:3]]), y=[*labels, 0, 0, 5])
    description = cli.run_json("inspect", "digits.npz", "--output", "data.png")
    assert description["samples"] == 103
    assert description["shape"] == [28, 28]
    assert description["range"] == [0, 255]
    assert description["classes"]["0"] == 12
    assert description["duplicates"] == 3
    assert description["duplicates_with_another_label"] == 1
    assert Image.open("data.png").width > MIN_CONTACT_SHEET_WIDTH


def test_inspect_describes_config(cli):
    output = cli.run_ok("inspect", CONFIGS_DIRECTORY / "digits.yaml", "--output", "config.png")
    assert "24×24×16" in output
    assert Image.open("config.png").width > MIN_CONTACT_SHEET_WIDTH


def test_inspect_describes_checkpoint(cli, classifier_run):
    description = cli.run_json("inspect", classifier_run, "--output", "model.png")
    assert description["format_version"] == 2
    assert Image.open("model.png").width > MIN_CONTACT_SHEET_WIDTH
