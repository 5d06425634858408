"""Detection of the label, ID and group columns of a table."""

import numpy as np
import pandas as pd
import pytest
import yaml

import nntrain
from nntrain.utils.errors import InputError
from tests.data.reading import read_csv_text
from tests.support.configs import fit_with_defaults
from tests.support.data import load_digits, write_table

FEATURES = np.random.default_rng(0).normal(size=(400, 3)).round(3)
LABELS = np.arange(400) // 200


def test_ambiguous_label_lists_the_candidates():
    text = "a,b,c\n" + "0,5.5,1\n1,2.5,0\n" * 6
    with pytest.raises(InputError, match="candidates are a, c"):
        read_csv_text(text)
    assert read_csv_text(text, label=-1).labels[0] == "1"
    assert read_csv_text(text, label="C").labels[0] == "1"


@pytest.mark.parametrize(
    ("header", "create_row", "candidates"),
    [
        (
            ["subject", "a", "b", "activity"],
            lambda row: [row // 9, row / 7, row / 3, row % 4],
            "subject, activity",
        ),
        (
            ["sex", "age", "fare", "survived"],
            lambda row: ["fm"[row % 2], row / 7, row / 3, row % 3],
            "sex, survived",
        ),
        (
            ["u", "v", "quality", "sex_f", "sex_m"],
            lambda row: [row / 7, row / 3, row % 5, row % 2, 1 - row % 2],
            "quality",
        ),
    ],
)
def test_competing_label_columns_are_an_error(header, create_row, candidates):
    path = write_table("table.csv", header, map(create_row, range(200)))
    with pytest.raises(InputError, match=f"which column is the label.*{candidates}"):
        fit_with_defaults(path, steps=0)


def test_label_title_outranks_a_text_column():
    text = "writer,digit,a\n" + "w1,0,1.5\nw2,1,2.5\n" * 3
    samples = read_csv_text(text)
    assert samples.labels[0] == "0"
    assert samples.x.shape == (6, 1)
    assert read_csv_text(text, group="writer").labels[0] == "0"


def test_text_in_a_middle_column_is_not_assumed_to_be_the_label():
    rows = [
        f"{row},{row % 2},name {row},{'f' if row % 3 else 'm'},{row > 4},{row / 3}\n"
        for row in range(12)
    ]
    text = "PassengerId,Survived,Name,Sex,Adult,Fare\n" + "".join(rows)
    with pytest.raises(InputError, match="candidates are Survived, Sex"):
        read_csv_text(text)
    with pytest.raises(InputError, match=r"ignore: \[Name, Sex\]"):
        read_csv_text(text, label="Survived")
    assert read_csv_text(text, label="Survived", ignore=["Name", "Sex"]).x[6].tolist() == [1, 2]


@pytest.mark.parametrize("is_label_first", [False, True])
def test_detects_one_hot_label(cli, is_label_first):
    images, labels = load_digits(300)
    pixels = (images[:, 6:22, 6:22].reshape(300, -1) > 90).astype(float)
    one_hot = np.eye(10)[labels]
    columns = [one_hot, pixels] if is_label_first else [pixels, one_hot]
    np.savetxt("train.data", np.hstack(columns), "%.1f")
    summary = cli.run_json("inspect", "train.data")
    assert summary["shape"] == [16, 16]
    assert summary["classes"] == {str(digit): 30 for digit in range(10)}

    model = nntrain.load(fit_with_defaults("train.data", steps=0))
    np.savetxt("new.data", pixels, "%.1f")
    assert (model.probabilities("new.data") == model.probabilities("train.data")).all()


def test_one_hot_titles_name_the_classes():
    rows = [[row * 37 % 23 / 7, row % 3 == 0, row % 3 == 1, row % 3 == 2] for row in range(30)]
    path = write_table("table.csv", ["size", "is_cat", "is_dog", "is_eel"], rows)
    assert nntrain.load(fit_with_defaults(path, steps=0)).classes == ("cat", "dog", "eel")


@pytest.mark.parametrize(
    "counter",
    [[1, *range(1, 400)], 1.7e9 + np.arange(400) * 3.25],
    ids=["repeated number", "fractional timestamp"],
)
def test_irregular_counter_is_not_a_feature(counter):
    rows = zip(counter, *FEATURES.T, LABELS, strict=True)
    run = fit_with_defaults(write_table("table.csv", ["No", "a", "b", "c", "label"], rows), steps=0)
    assert nntrain.load(run).preprocessor.columns == ("a", "b", "c")


def test_dataframe_loses_its_ids_and_counters():
    frame = pd.DataFrame(FEATURES, columns=["a", "b", "c"]).assign(id=range(400), n=range(5, 405))
    model = nntrain.load(fit_with_defaults((frame, LABELS), steps=5))
    assert model.preprocessor.columns == ("a", "b", "c")
    expected_score = model.predict(frame)[0].score
    assert model.predict(frame.iloc[0])[0].score == pytest.approx(expected_score)
    assert model.predict(frame.astype(object))[0].score == pytest.approx(expected_score)
    with pytest.raises(InputError, match="same units"):
        model.predict(frame * 1000 + 5000)


@pytest.mark.parametrize("title", ["participant", "Subject#", "writer no."])
def test_detects_group_by_title(title):
    groups = np.arange(400) // 8
    rows = zip(groups, *FEATURES.T, groups % 2, strict=True)
    path = write_table("table.csv", [title, "a", "b", "c", "label"], rows)
    run = fit_with_defaults(path, steps=0)
    config = yaml.safe_load((run.folder / "config.yaml").read_text("utf-8"))
    assert config["data"]["split"] == "groups"
