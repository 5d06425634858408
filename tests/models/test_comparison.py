"""Comparing two models with `eval --against` and `report`."""

from pathlib import Path

import numpy as np
import pytest

import nntrain
from nntrain.models.labeled_data import load_held_out_split
from tests.support.configs import create_tiny_config
from tests.support.data import load_digits, save_images
from tests.support.datasets import read_split_rows


def read_split_indices(run, split_name):
    """Return the zero-based row indices of a split of an array source."""
    return {int(name) - 1 for name, _ in read_split_rows(run, split_name)}


def compute_correct_mask(run, images, labels):
    predictions = nntrain.load(run).predict(images)
    return np.array([prediction.label for prediction in predictions]) == labels.astype(str)


def test_models_are_compared_on_samples_that_neither_trained_on(cli):
    images, labels = load_digits(1000)
    # The old model's data has every second sample, and lacks the digit 9.
    old_run = nntrain.fit(create_tiny_config(data={"train": (images[:900:2], labels[:900:2])}))
    np.savez("extended.npz", x=images, y=labels)
    new_config = create_tiny_config(
        train={"steps": 150, "batch_size": 32, "threads": 1},
        data={"train": "extended.npz", "test": 0.3},
    )
    new_run = nntrain.fit(new_config, {"seed": 1})
    command = ("eval", "--checkpoint", new_run.folder, "--against", old_run.folder)

    comparison = cli.run_json(*command)["against"]

    old_train_indices = {2 * index for index in read_split_indices(old_run, "train")}
    unseen_indices = sorted(read_split_indices(new_run, "test") - old_train_indices)
    new_correct = compute_correct_mask(new_run, images[unseen_indices], labels[unseen_indices])
    old_correct = compute_correct_mask(old_run, images[unseen_indices], labels[unseen_indices])
    assert comparison["samples"] == len(unseen_indices)
    assert comparison["only_new_knows"] == ["9"]
    assert comparison["accuracy"] == pytest.approx(new_correct.mean())
    assert comparison["old_accuracy"] == pytest.approx(old_correct.mean())
    assert comparison["fixed"] == (new_correct & ~old_correct).sum()
    assert comparison["broken"] == (old_correct & ~new_correct).sum()
    assert comparison["p_value"] < 0.001

    reversed_metrics = cli.run_json(
        "eval",
        "--checkpoint",
        old_run.folder,
        "--against",
        new_run.folder,
        "--data",
        "extended.npz",
    )
    assert reversed_metrics["against"]["only_old_knows"] == ["9"]
    assert reversed_metrics["samples"] == 900

    assert "this model is better" in cli.run_ok(*command, "--require", "against.p_value<0.05")
    cli.run_ok("report", old_run.folder, new_run.folder)
    html = Path("report.html").read_text(encoding="utf-8")
    assert f"The {len(unseen_indices)} samples of the test split" in html


def test_siamese_models_are_compared_by_nearest_neighbors(cli, verifier_run, classifier_run):
    weak_run = nntrain.fit(create_tiny_config("siamese"))
    command = ("eval", "--checkpoint", verifier_run, "--against")
    comparison = cli.run_json(*command, weak_run.folder)["against"]
    assert comparison["precision_at_1"] > comparison["old_precision_at_1"]
    assert comparison["eer"] < comparison["old_eer"]
    assert "cannot be compared" in cli.run_error(*command, classifier_run)


def test_near_duplicates_of_training_samples_are_excluded():
    images, labels = load_digits(400)
    near_duplicates = images[::2].copy()
    near_duplicates[:, 14, 14] ^= 1
    config = create_tiny_config(
        data={"train": (images[::2], labels[::2]), "validation": 0, "test": 0}
    )
    old_model = nntrain.load(nntrain.fit(config))
    new_model = nntrain.load(nntrain.fit(config))
    source = (np.concatenate([images, near_duplicates]), np.concatenate([labels, labels[::2]]))
    assert new_model.evaluate(source, against=old_model)["against"]["samples"] == 200


def test_comparison_uses_test_split_drawn_from_training_part():
    save_images("set/train", *load_digits(200))
    save_images("set/test", *load_digits(10))
    data = {"train": "set", "test": 0.2}
    new_model = nntrain.fit(create_tiny_config(data=data, train={"steps": 9})).model
    old_model = nntrain.fit(create_tiny_config(data=data, train={"steps": 1})).model

    metrics = new_model.evaluate(against=old_model)

    assert metrics["samples"] > 10
    assert metrics["against"]["samples"] == metrics["samples"]
    assert metrics["against"]["old_accuracy"] == old_model.evaluate()["accuracy"]


def test_report_compares_runs_before_and_after_test_label_correction(cli):
    save_images("set", *load_digits(100))
    config = create_tiny_config(data={"train": "set"})
    old_run = nntrain.fit(config)
    image_path = Path(load_held_out_split(old_run.model).dataset.names[0])
    corrected_label = (int(image_path.parent.name) + 1) % 10
    image_path.rename(f"set/{corrected_label}/relabeled.png")
    new_run = nntrain.fit(config)

    cli.run_ok("report", old_run.folder, new_run.folder)

    assert "On the same samples" in Path("report.html").read_text(encoding="utf-8")
