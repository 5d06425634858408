"""Shapes and splits that are inferred from the samples, where a simple rule would be wrong."""

import numpy as np
import pytest

import nntrain
from tests.support.configs import create_tiny_config, fit_with_defaults
from tests.support.data import load_digits, save_images, write_table
from tests.support.images import draw_digit


def test_64_correlated_features_are_not_an_image():
    x = np.random.default_rng(0).normal(size=(200, 64)).cumsum(axis=1)
    run = nntrain.fit(create_tiny_config(data={"train": (x, np.arange(200) % 2)}))
    assert nntrain.load(run).preprocessor.shape == (64,)


def test_color_images_of_mixed_sizes_are_photos(cli):
    rng = np.random.default_rng(0)
    for index in range(40):
        channel = index % 2
        pixels = rng.integers(128, size=(60 + index, 80, 3)) + np.eye(3)[channel] * 120
        save_images("set", [pixels.astype(np.uint8)], ["rg"[channel]], f"{index}.png")
    summary = cli.run_json("inspect", "set")
    assert summary["content"] == "photo"
    assert summary["network_shape"][2] == 3


def test_images_of_equal_height_keep_their_glyph_size():
    labels = np.resize(["small", "big"], 260)
    widths = np.random.default_rng(0).integers(44, 90, 260).tolist()
    digits = load_digits(2600)[0][:260]
    images = [
        draw_digit(digit, (width, 64), 56 if label == "big" else 34)
        for digit, label, width in zip(digits, labels, widths, strict=True)
    ]
    run = fit_with_defaults(save_images("train", images[:200], labels[:200]), steps=200)
    test_directory = save_images("test", images[200:], labels[200:])
    assert nntrain.load(run).evaluate(test_directory)["accuracy"] > 0.95


def test_rare_class_has_a_test_sample():
    features = np.random.default_rng(0).normal(size=(600, 3)).round(3)
    rows = zip(*features.T, ["rare"] * 5 + ["frequent"] * 595, strict=True)
    run = fit_with_defaults(write_table("table.csv", ["a", "b", "c", "label"], rows), steps=0)
    assert nntrain.load(run).evaluate()["per_class"]["rare"]["samples"] == 1


def test_glyphs_of_one_typeface_are_not_near_duplicates():
    images, labels = load_digits(20)
    noise = np.random.default_rng(0).integers(3, size=(500, 28, 28), dtype=np.uint8)
    source = (np.repeat(images, 25, axis=0) // 2 + noise, np.repeat(labels, 25))
    assert fit_with_defaults(source, steps=0).metrics["test"]["untested_classes"] == []


@pytest.mark.parametrize("seed", range(6))
def test_short_pair_file_is_accepted_for_any_seed(seed):
    images, labels = load_digits(200)
    save_images("set", images, labels)
    paths = [f"set/{label}/{index}.png" for index, label in enumerate(labels)]
    first_indices, random_indices = np.random.default_rng(seed).integers(200, size=(2, 500))
    same_class_indices = first_indices // 20 * 20 + random_indices % 20
    second_indices = np.where(np.arange(500) % 2, random_indices, same_class_indices)
    rows = [
        (paths[first], paths[second], int(labels[first] == labels[second]))
        for first, second in zip(first_indices, second_indices, strict=True)
        if first != second
    ]
    pairs = {"name": "file", "path": write_table("pairs.csv", ["a", "b", "same"], rows)}
    run = fit_with_defaults("set", "siamese", steps=0, pairs=pairs)
    assert run.metrics["test"]["eer"] is not None
