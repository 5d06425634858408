"""Later sources are read with the stored options of the training source."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nntrain
from nntrain.data.autodetect.source import autodetect_source
from nntrain.data.loading import read_samples
from nntrain.data.readers.reader import ReadOptions
from nntrain.data.readers.registry import inherit_source_options
from nntrain.data.source import Source
from nntrain.data.source_opening import open_later_source
from tests.support.configs import create_tiny_config, fit_with_defaults
from tests.support.data import load_digits, write_table

ROW_COUNT = 40


def create_frame(id_title):
    rng = np.random.default_rng(0)
    columns = {
        id_title: np.arange(ROW_COUNT) + 100,
        "width": rng.normal(size=ROW_COUNT).round(2),
        "height": rng.normal(size=ROW_COUNT).round(2),
        "label": np.resize(["a", "b"], ROW_COUNT),
    }
    return pd.DataFrame(columns)


def read_later_table(path, training_source, options):
    source = inherit_source_options(Source(path=path), training_source)
    return read_samples(open_later_source(source, options))


def forbid_autodetection(monkeypatch):
    """Make an import of the autodetection entry points fail."""
    monkeypatch.setitem(sys.modules, "nntrain.data.autodetect.source", None)


@pytest.mark.parametrize("has_label", [True, False])
@pytest.mark.parametrize(("id_title", "has_header"), [("No", True), ("", True), ("No", False)])
def test_training_layout_needs_no_autodetection(monkeypatch, id_title, has_header, has_label):
    frame = create_frame(id_title)
    frame.to_csv("train.csv", index=False, header=has_header)
    opened = autodetect_source(Source(path="train.csv"), ReadOptions())
    expected = read_samples(opened)
    later_frame = frame if has_label else frame.drop(columns="label")
    later_frame.to_csv("later.csv", index=False, header=has_header, sep=";", decimal=",")

    forbid_autodetection(monkeypatch)
    options = ReadOptions(labeled=False, columns=expected.columns, sample_sizes=(2,))
    samples = read_later_table("later.csv", opened.source, options)
    np.testing.assert_array_equal(samples.x, expected.x)
    assert samples.names.tolist() == [str(number) for number in range(100, 100 + ROW_COUNT)]
    assert (samples.labels is not None) == has_label


def test_headerless_image_list_needs_no_autodetection(monkeypatch):
    rows = [(index + 1, f"{index}.png", "ab"[index % 2]) for index in range(ROW_COUNT)]
    opened = autodetect_source(Source(path=write_table("list.csv", None, rows)), ReadOptions())
    forbid_autodetection(monkeypatch)
    samples = read_later_table("list.csv", opened.source, ReadOptions(sample_sizes=(784,)))
    assert samples.names[0] == "1"
    assert samples.labels[:2].tolist() == ["a", "b"]


def test_id_and_label_of_an_unknown_layout_are_detected():
    images, labels = load_digits(40)
    pixels = images.reshape(len(images), -1)
    rows = np.column_stack([np.arange(len(images)) + 1000, pixels, labels])
    write_table("pixels.csv", ["ImageId", *(f"p{index}" for index in range(784)), "digit"], rows)
    samples = read_later_table(
        "pixels.csv", Source(path="images"), ReadOptions(sample_sizes=(784,))
    )
    np.testing.assert_array_equal(samples.x, pixels)
    assert samples.names[0] == "1000"
    assert samples.labels.tolist() == [str(label) for label in labels]


def test_prediction_matches_columns_by_name_or_position(cli):
    rows = [(row, row % 2 * 5 + row / 100, row % 7, "ab"[row % 2]) for row in range(60)]
    write_table("train.csv", ["id", "size", "noise", "label"], rows)
    run = nntrain.fit(create_tiny_config(train={"steps": 100}, data={"train": "train.csv"}))

    Path("new.csv").write_text("NOISE,extra,Id,size\n5,x,first,0.1\n0,y,second,5.2\n")
    records = cli.run_json("predict", "--checkpoint", run.folder, "new.csv")["predictions"]
    named_labels = [(record["name"], record["label"]) for record in records]
    assert named_labels == [("first", "a"), ("second", "b")]

    Path("new.csv").write_text("0.1,5\n5.2,0\n")
    predictions = nntrain.load(run).predict("new.csv")
    assert [prediction[:2] for prediction in predictions] == [("1", "a"), ("2", "b")]

    Path("new.csv").write_text("noise,volume\n1,2\n")
    assert "size" in cli.run_error("predict", "--checkpoint", run.folder, "new.csv")


def test_column_indices_shift_when_the_label_is_absent():
    values = np.random.default_rng(0).normal(size=(100, 4))
    rows = np.column_stack([np.arange(100) % 2, np.arange(100) // 5, values])
    np.savetxt("train.csv", rows, delimiter=",")
    np.savetxt("unlabeled.csv", rows[:, 1:], delimiter=",")
    np.savetxt("features.csv", rows[:, 3:], delimiter=",")
    source = {"path": "train.csv", "label": 0, "group": 1, "ignore": [2]}
    model = nntrain.load(nntrain.fit(create_tiny_config(data={"train": source})))
    for path in ("train.csv", "unlabeled.csv", "features.csv"):
        assert (model.probabilities(path) == model.probabilities(rows[:, 3:])).all()
    assert model.evaluate("train.csv")["seen_in_training"] == 80


def test_columns_match_by_name_in_evaluation_prediction_and_fine_tuning():
    values = np.random.default_rng(0).normal(size=(300, 3)).round(3)
    frame = pd.DataFrame(values, columns=["a", "b", "c"])
    reversed_frame = frame[["c", "b", "a"]]
    labels = (frame["a"] > 0).astype(int)
    frame.assign(label=labels).to_csv("abc.csv", index=False)
    reversed_frame.assign(label=labels).to_csv("cba.csv", index=False)
    for source in ("abc.csv", (frame, labels)):
        parent = fit_with_defaults(source)
        child = fit_with_defaults("cba.csv", steps=0, model_weights=parent.checkpoint)
        model = nntrain.load(parent)
        expected = model.probabilities("abc.csv")
        assert model.evaluate((reversed_frame, labels))["accuracy"] > 0.95
        np.testing.assert_allclose(model.probabilities(reversed_frame.assign(note="x")), expected)
        np.testing.assert_allclose(nntrain.load(child).probabilities("abc.csv"), expected)
