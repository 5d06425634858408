"""No information leaks from the training split into held-out metrics."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nntrain
from tests.support.configs import create_tiny_config, fit_with_defaults, write_config
from tests.support.data import load_digits, save_images, write_table
from tests.support.datasets import read_split_rows


def generate_identities(identity_numbers):
    """Return 6 samples for each identity. They depend only on the identity's number."""
    samples = []
    for number in identity_numbers:
        center = np.random.default_rng(number).normal(size=10)
        samples.append(center + 0.2 * np.random.default_rng(number + 99).normal(size=(6, 10)))
    return np.concatenate(samples), np.repeat([f"p{number}" for number in identity_numbers], 6)


def fit_identities(identity_numbers, parent_run=None, seed=0):
    config = create_tiny_config("siamese", data={"train": generate_identities(identity_numbers)})
    weights = None if parent_run is None else parent_run.checkpoint
    return nntrain.fit(config, {"model.weights": weights, "seed": seed})


def get_split_names(run, split_name):
    return {name for name, _ in read_split_rows(run.folder, split_name)}


def get_split_labels(run, split_name):
    return {label for _, label in read_split_rows(run.folder, split_name)}


def test_adding_float_row_keeps_integer_rows_in_their_splits():
    header = [*"abcdef", "label"]
    features = np.random.default_rng(0).integers(16, size=(600, 6))
    rows = np.column_stack([features, np.arange(600) % 3]).tolist()
    write_table("integers.csv", header, rows)
    write_table("extended.csv", header, [*rows, [2.5, 1, 1, 1, 1, 1, 0]])
    first_run = fit_with_defaults("integers.csv", steps=0)
    assert nntrain.load(first_run).evaluate("extended.csv")["seen_in_training"] == 480
    second_run = fit_with_defaults("extended.csv", steps=0)
    assert len(get_split_names(first_run, "test") - get_split_names(second_run, "test")) <= 1


def test_held_out_identities_are_stable_when_data_grows():
    first_run = fit_identities(range(1, 41))
    second_run = fit_identities(range(41))
    for split_name in ("validation", "test"):
        first_identities = get_split_labels(first_run, split_name)
        assert len(first_identities) == 4
        assert len(first_identities - get_split_labels(second_run, split_name)) <= 1


def test_model_records_classes_of_its_ancestors():
    first_run = fit_identities(range(30))
    second_run = fit_identities(range(50, 80), parent_run=first_run, seed=1)
    third_run = fit_identities(range(31), parent_run=second_run, seed=2)
    trained_classes = set(nntrain.load(first_run).classes)
    assert get_split_labels(third_run, "test").isdisjoint(trained_classes)
    x, labels = generate_identities(range(30))
    metrics = nntrain.load("runs/run-2").evaluate((x + 0.01, labels))
    assert metrics["classes_seen_in_training"] == len(trained_classes)


@pytest.mark.parametrize("column_name", ["No", "Zeile", None])
@pytest.mark.parametrize("kind", ["consecutive", "with gaps", "shuffled", "timestamps"])
def test_row_counter_is_not_a_feature(column_name, kind):
    rng = np.random.default_rng(0)
    counters = {
        "with gaps": rng.integers(1, 4, 400).cumsum(),
        "timestamps": 1_700_000_000 + rng.integers(1, 900, 400).cumsum(),
    }
    rows = [
        [counter, *rng.normal(size=3).round(3), "ab"[index // 200]]
        for index, counter in enumerate(counters.get(kind, np.arange(1, 401)))
    ]
    if kind == "shuffled":
        rows = [rows[index] for index in rng.permutation(400)]
    header = [column_name, *"abc", "label"] if column_name else []
    write_table("labeled.csv", header, rows)
    write_table("unlabeled.csv", header[:-1], [row[:-1] for row in rows[:3]])

    model = nntrain.load(fit_with_defaults("labeled.csv", steps=0))
    assert model.preprocessor.shape == (3,)
    np.testing.assert_allclose(
        model.probabilities("unlabeled.csv"), model.probabilities("labeled.csv")[:3], atol=1e-6
    )


@pytest.mark.parametrize("column_name", ["writer_id", "PatientID", "writer", "id"])
def test_repeating_id_column_is_the_group(column_name):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(300, 8))
    labels = rng.choice(["a", "b"], 300)
    rows = [
        [writer, *(centers[writer] + 0.1 * rng.normal(size=8)).round(3), labels[writer]]
        for writer in rng.permutation(1800) // 6
    ]
    write_table("table.csv", [column_name, *"abcdefgh", "label"], rows)
    metrics = fit_with_defaults("table.csv", steps=300).metrics["test"]
    assert metrics["samples"] == 180
    assert metrics["accuracy"] < 0.75


def test_class_id_column_is_neither_group_nor_feature():
    rows = [[index % 10, index * 37 % 23 / 7, f"c{index % 10}"] for index in range(200)]
    write_table("table.csv", ["kind_id", "a", "label"], rows)
    model = nntrain.load(fit_with_defaults("table.csv", steps=0))
    assert model.metadata.config["data"]["split"] == "rows"
    assert model.preprocessor.shape == (1,)


def test_group_split_keeps_every_class_in_training():
    rows = [
        [index // 4, index * 37 % 23 / 7, "rare" if index < 4 else "ab"[index % 2]]
        for index in range(40)
    ]
    write_table("table.csv", ["writer", "a", "label"], rows)
    for seed in range(12):
        assert "rare" in nntrain.load(fit_with_defaults("table.csv", steps=0, seed=seed)).classes


def test_near_duplicates_stay_in_one_split_and_are_counted(cli):
    rng = np.random.default_rng(0)
    for index, digit in enumerate(load_digits(200)[0]):
        directory = Path("set", rng.choice(["p", "q"]))
        directory.mkdir(parents=True, exist_ok=True)
        for quality in (95, 85, 75):
            Image.fromarray(digit).save(directory / f"{index}-{quality}.jpg", quality=quality)
        Image.fromarray((digit * 0.9).astype(np.uint8)).save(directory / f"{index}-dim.png")
    assert cli.run_json("inspect", "set")["duplicates"] >= 597

    run = fit_with_defaults("set", steps=0)
    train_originals = {Path(name).name.split("-")[0] for name in get_split_names(run, "train")}
    test_originals = {Path(name).name.split("-")[0] for name in get_split_names(run, "test")}
    assert train_originals.isdisjoint(test_originals)
    assert len(test_originals) == 20


def test_duplicates_in_separate_test_source_are_counted():
    x, y = load_digits(200)
    data = {"train": (x[::2], y[::2]), "validation": 0, "test": (x[:50], y[:50])}
    assert nntrain.fit(create_tiny_config(data=data)).metrics["test"]["seen_in_training"] == 25


def test_near_duplicates_in_separate_test_source_are_counted():
    x, y = load_digits(200)
    test_directory = save_images("test", x[:50], y[:50], ".jpg")
    data = {"train": (x[::2], y[::2]), "validation": 0, "test": test_directory}
    run = nntrain.fit(create_tiny_config(data=data))
    assert run.metrics["test"]["seen_in_training"] == 25
    assert nntrain.load(run).evaluate() == run.metrics["test"]


def test_glyphs_of_one_typeface_are_not_near_duplicates():
    noise = np.random.default_rng(0).integers(3, size=(600, 28, 28), dtype=np.uint8)
    x = np.repeat(load_digits(10)[0][:3], 200, axis=0) // 2 + noise
    run = nntrain.fit(create_tiny_config(data={"train": (x, np.arange(600) // 200)}))
    assert run.metrics["test"]["samples"] == 60


def test_overlap_of_test_and_validation_is_reported(cli):
    x, y = load_digits(200)
    save_images("set/train", x[::2], y[::2])
    shutil.copytree(save_images("set/val", x[1::4], y[1::4]), "set/test")
    output = cli.run_ok("fit", write_config(create_tiny_config(data={"train": "set"})))
    assert "50 of them are validation samples too" in output


def test_require_option_uses_only_unseen_samples(cli):
    x = load_digits(200)[0]
    y = np.random.default_rng(0).integers(2, size=200)
    data = {"train": (x, y), "validation": 0, "test": 0.2}
    config = create_tiny_config(train={"steps": 300}, data=data, augment=False)
    run_directory = cli.run_json("fit", write_config(config))["run"]
    command = ("eval", "--checkpoint", run_directory, "--data")

    metrics = cli.run_json(*command, "config.npz")
    assert metrics["accuracy"] > 0.85
    assert metrics["unseen"]["accuracy"] < 0.85
    assert metrics["unseen"]["samples"] == 40
    message = cli.run_error(*command, "config.npz", "--require", "accuracy>0.85", status=1)
    assert "not trained on" in message
    assert "40 unseen samples" in cli.run_ok(*command, "config.npz", "--require", "accuracy>0.1")

    train_rows = [int(name) - 1 for name, _ in read_split_rows("runs/config", "train")]
    np.savez("seen.npz", x=x[train_rows], y=y[train_rows])
    message = cli.run_error(*command, "seen.npz", "--require", "accuracy>0.1", status=1)
    assert "not measurable" in message
