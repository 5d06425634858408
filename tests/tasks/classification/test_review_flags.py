"""The inputs that a classifier flags for review, or gives no label."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import nntrain
from nntrain.preprocessing.foreground import segment_foreground
from tests.support.configs import fit_with_defaults
from tests.support.data import load_digits, save_images
from tests.support.forms import (
    draw_blank,
    draw_boxed_digit,
    draw_digit_row,
    save_numbered_images,
    underline_digits,
)
from tests.support.paths import FIXTURES_DIRECTORY

# Each stroke is (x0, y0, x1, y1), in percent of the image height.
STROKES_BY_LABEL = {
    "i": [(50, 40, 50, 85), (50, 18, 50, 24)],
    "=": [(20, 40, 80, 40), (20, 62, 80, 62)],
    "%": [(70, 15, 30, 85), (25, 20, 30, 35), (70, 65, 75, 80)],
    "川": [(22, 15, 18, 85), (50, 20, 50, 75), (80, 12, 80, 88)],
    "旦": [
        (35, 20, 65, 20),
        (35, 60, 65, 60),
        (35, 20, 35, 60),
        (65, 20, 65, 60),
        (12, 82, 88, 82),
    ],
    "口": [(35, 20, 65, 20), (35, 60, 65, 60), (35, 20, 35, 60), (65, 20, 65, 60)],
    "empty": [],
}


@pytest.fixture(scope="module")
def model(classifier_run):
    return nntrain.load(classifier_run)


def draw_strokes(strokes, rng, stroke_width_percent=3):
    height = int(rng.integers(80, 200))
    image = Image.new("L", (height + int(rng.integers(60)), height), 255)
    for stroke in strokes:
        coordinates = (stroke + rng.normal(0, 0.6, 4)) * height / 100
        ImageDraw.Draw(image).line(tuple(coordinates), 0, stroke_width_percent * height // 100)
    return image


def compute_accuracy(predictions, labels):
    return np.mean([prediction.label for prediction in predictions] == labels.astype(str))


def test_blank_image_gets_no_label(model):
    rng = np.random.default_rng(0)
    images = [Image.new("L", (side, side), level) for side in (28, 90) for level in (0, 230, 255)]
    images += [draw_blank(rng) for _ in range(40)]

    predictions = model.predict(save_numbered_images("blanks", images))

    for prediction in predictions[:6]:
        assert prediction.label is None
        assert prediction.score == 0
        assert prediction.review == "blank"
    flags = [prediction.review for prediction in predictions]
    assert all(flags)
    assert flags.count("blank") > 42


def test_image_of_several_digits_gets_no_label(model):
    rng = np.random.default_rng(0)
    digits, labels = load_digits(200)
    rows = [digits[rng.integers(200, size=digit_count)] for digit_count in (2, 3, 5) * 10]
    rows.append(digits[labels == 1][:2])
    images = [draw_digit_row(row, rng) for row in rows]

    predictions = model.predict(save_numbered_images("rows", images))

    assert {prediction.label for prediction in predictions} == {None}
    assert {prediction.review for prediction in predictions} == {"several"}


def test_blank_array_row_gets_label(model):
    [prediction] = model.predict(np.zeros((1, 28, 28), np.uint8))
    assert prediction.review == "blank"
    assert prediction.label in model.classes


def test_noise_is_flagged_as_out_of_distribution_and_most_digits_are_accepted(model):
    noise = np.random.default_rng(0).integers(256, size=(50, 28, 28), dtype=np.uint8)
    predictions = model.predict(noise)
    assert {prediction.review for prediction in predictions} == {"unfamiliar"}
    assert all(prediction.label is not None for prediction in predictions)

    metrics = model.evaluate()
    assert 0 < metrics["reviewed"] < 0.08
    assert metrics["accuracy_accepted"] > metrics["accuracy"]


@pytest.mark.parametrize("min_score", [None, 0.99])
def test_evaluate_and_predict_flag_same_fraction(model, image_directory, min_score):
    predictions = model.predict(image_directory, min_score=min_score)
    flagged_fraction = np.mean([prediction.review is not None for prediction in predictions])
    metrics = model.evaluate(image_directory, min_score=min_score)
    assert metrics["reviewed"] == pytest.approx(flagged_fraction)


def test_scores_below_min_score_are_flagged_as_unsure(model, image_directory):
    for prediction in model.predict(image_directory, min_score=0.99):
        if prediction.review in (None, "unsure"):
            assert (prediction.review == "unsure") == (prediction.score < 0.99)


@pytest.mark.parametrize("sides", ["lrtb", "l", "b", "lb", "lr", "lrb"])
def test_box_around_digit_is_ignored(model, sides):
    digits, labels = load_digits(100)
    rng = np.random.default_rng(0)
    images = [draw_boxed_digit(digit, rng, sides) for digit in digits]
    predictions = model.predict(save_numbered_images("boxed", images))
    assert compute_accuracy(predictions, labels) >= 0.95


@pytest.mark.parametrize("inverted", [False, True])
def test_border_in_image_of_training_size_is_ignored(model, inverted):
    digits, labels = load_digits(100)
    images = digits.copy()
    images[:, [0, -1]] = 255
    images[:, :, [0, -1]] = 255
    predictions = model.predict(255 - images if inverted else images)
    assert compute_accuracy(predictions, labels) >= 0.95


def test_multi_stroke_characters_and_blank_class_are_classified():
    rng = np.random.default_rng(0)
    labels = list(STROKES_BY_LABEL) * 30
    images = [np.asarray(draw_strokes(STROKES_BY_LABEL[label], rng)) for label in labels]
    directory = save_images("strokes", images, labels)
    model = nntrain.load(fit_with_defaults(str(directory), steps=100))
    expected_labels = list(STROKES_BY_LABEL) * 4
    new_images = [draw_strokes(STROKES_BY_LABEL[label], rng) for label in expected_labels]

    predictions = model.predict(save_numbered_images("new", new_images))

    assert [prediction.label for prediction in predictions] == expected_labels
    flags = {prediction.review for prediction in predictions if prediction.label != "empty"}
    assert flags <= {None, "unfamiliar", "unsure"}


@pytest.mark.parametrize(
    "strokes",
    [
        [(50, 15, 50, 85)],
        [(25, 20, 75, 20), (50, 20, 50, 85)],
        [(35, 20, 35, 80), (35, 80, 65, 80)],
        [(30, 20, 30, 80), (30, 20, 70, 20), (30, 50, 62, 50), (30, 80, 70, 80)],
        [(65, 15, 65, 85), (65, 15, 38, 20), (38, 20, 40, 42), (40, 42, 65, 40)],
        STROKES_BY_LABEL["i"],
        STROKES_BY_LABEL["="],
    ],
    ids=list("1TLE9i="),
)
def test_thin_straight_stroke_is_not_ruling_line(strokes):
    image = draw_strokes(strokes, np.random.default_rng(0), stroke_width_percent=2)
    foreground = segment_foreground(np.asarray(image, np.float32), ruled=True)
    assert not foreground.had_ruling_lines


def test_ruling_line_is_removed_without_modifying_input_array(model):
    images = underline_digits(load_digits(20)[0])
    original_images = images.copy()
    preprocessed = np.array([image for _, image in model.as_seen(images)])
    assert (preprocessed[:, -2].mean(axis=1) < 100).mean() > 0.8
    np.testing.assert_array_equal(images, original_images)


def test_unreadable_file_does_not_prevent_other_predictions(cli, classifier_run):
    digits, _ = load_digits(30)
    paths = save_numbered_images("scans", [Image.fromarray(digit) for digit in digits])
    truncated_path = Path(paths[1])
    truncated_path.write_bytes(truncated_path.read_bytes()[:60])

    message = cli.run_error(
        "predict", "--checkpoint", classifier_run, "scans", "--top", 2, "--output", "out.csv"
    )

    assert "0001.png: cannot be read" in message
    assert "1 of 30" in message
    header, *rows = csv.reader(Path("out.csv").read_text().splitlines())
    assert header[-1] == "review"
    assert {len(row) for row in [header, *rows]} == {6}
    assert len(rows) == 30
    assert rows[1][1] == ""
    assert rows[1][-1] == "unreadable"
    assert rows[2][1] == "0"
    with pytest.raises(nntrain.InputError, match="cannot be read"):
        nntrain.load(classifier_run).probabilities("scans")


def test_format_1_model_sets_flags_that_need_no_statistics():
    model = nntrain.load(FIXTURES_DIRECTORY / "format-1" / "classify.h5")
    rng = np.random.default_rng(0)
    images = [
        Image.new("L", (70, 50), 255),
        draw_digit_row(load_digits(30)[0][::10], rng),
        draw_boxed_digit(load_digits(10)[0][3], rng),
    ]
    predictions = model.predict(save_numbered_images("inputs", images))
    assert [prediction.review for prediction in predictions] == ["blank", "several", None]
