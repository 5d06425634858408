"""Detection of classes, groups and forgeries in the paths of images."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import nntrain
from nntrain.models.labeled_data import load_held_out_split
from nntrain.utils.errors import InputError
from tests.support.configs import create_tiny_config, fit_with_defaults, write_config
from tests.support.data import load_digits, save_images
from tests.support.images import encode_image


def save_nested_images(directory, images, outer_names, inner_names):
    """Save images in `directory/OUTER/INNER`, cycling through `outer_names`."""
    names = zip(np.resize(outer_names, len(images)), inner_names, strict=True)
    return save_images(directory, images, [f"{outer}/{inner}" for outer, inner in names])


def test_writer_directories_are_groups():
    images, labels = load_digits(300)
    save_nested_images("writers", images, [f"w{writer}" for writer in range(12)], labels)
    model = nntrain.load(fit_with_defaults("writers", steps=0))
    assert model.classes == tuple("0123456789")
    test_names = load_held_out_split(model).dataset.names
    assert len({Path(name).parts[-3] for name in test_names}) == 1
    assert model.evaluate(save_images("flat", images[::9], labels[::9]))["samples"] == 34


def test_alphabet_directories_are_part_of_the_class(cli):
    images, labels = load_digits(300)
    save_images("alphabets", images, [f"a{label // 5}/c{label % 5}" for label in labels])
    assert len(cli.run_json("inspect", "alphabets")["classes"]) == 10


@pytest.mark.parametrize(
    ("outer_names", "expected_split"),
    [
        (["trainingSet", "testSet"], "rows"),
        (["ann", "bob"], "rows"),
        (["a/w", "a/x", "a/y", "b/w", "b/x", "b/y"], "groups"),
    ],
)
def test_outer_directories_do_not_multiply_the_classes(outer_names, expected_split):
    images, labels = load_digits(300)
    run = fit_with_defaults(save_nested_images("set", images, outer_names, labels), steps=0)
    config = yaml.safe_load((run.folder / "config.yaml").read_text("utf-8"))
    assert len(nntrain.load(run).classes) == 10
    assert config["data"]["split"] == expected_split


def test_forgeries_are_a_separate_class_from_their_writer():
    images, labels = load_digits(240)
    save_nested_images("set", images, ["genuine", "Forged"], [f"w{label}" for label in labels])
    assert {"w3", "w3_forg"} < set(nntrain.load(fit_with_defaults("set", steps=0)).classes)


def test_genuine_and_forged_directories_are_not_identities():
    images, labels = load_digits(240)
    for index, image in enumerate(images):
        directory = Path("set", ("full_org", "full_forg")[index % 2])
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / f"sign_{labels[index]}_{index}.png")
    with pytest.raises(InputError, match=r"are not identities.*pattern"):
        fit_with_defaults("set", "siamese", steps=0)


@pytest.mark.parametrize(
    "name_template",
    [
        "{label}_meter{index}.jpg",
        "Ann_{label}_{index:04}.jpg",
        "subject{label}.shot{index}x",
        "img{index}-{label}.png",
    ],
)
def test_labels_in_file_names_get_a_pattern(cli, name_template):
    Path("set").mkdir()
    images, labels = load_digits(100)
    for index, image in enumerate(images):
        name = name_template.format(label=labels[index], index=index)
        Path("set", name).write_bytes(encode_image(image, "GIF"))
    config_path = write_config(create_tiny_config(data={"train": "set"}), "no_pattern.yaml")
    assert "pattern: " in cli.run_error("fit", config_path)
    assert "pattern: " in cli("init", "set").stderr
    assert list(cli.run_json("inspect", "config.yaml")["classes"])[3].endswith("3")
    assert cli.run_json("fit", "--set", "train.steps=1")["metrics"]["test"]["samples"] == 10
