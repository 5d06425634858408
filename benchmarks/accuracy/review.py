"""Review flags, calibration and label error detection, with the default `mnist-5k` classifier."""

import csv
from functools import partial

import numpy as np
from PIL import Image

import nntrain
from benchmarks.accuracy.scoring import format_fractions
from benchmarks.datasets import DATA_DIRECTORY, LETTER_SPLITS, OMNIGLOT_RUNS, load_digits
from benchmarks.markdown_table import print_header, print_row
from benchmarks.timing import measure_median_seconds
from tests.support import forms

SEED_COUNT = 2
CLASS_COUNT = 10

BLANK_COUNT = 300
DIGIT_ROW_LENGTHS = [2, 2, 3, 5] * 150
NOISE_IMAGE_SIDES = [28, 64, 200] * 100
PHOTO_COUNT = 1_000
PARTIAL_BOX_SIDES = ("b", "lb", "lrb", "tb", "lr", "rtb", "l")

NOISY_LABEL_FRACTION = 0.1
CORRUPTED_LABEL_COUNT = 100
INSPECTED_SUSPECT_COUNT = 120
FOLD_COUNT = 5


def fit_default_classifier(data, seed=0, **fit_options):
    return nntrain.fit({"task": "classify", "seed": seed, "data": data}, **fit_options)


def create_invalid_inputs(digits, rng):
    """Return inputs that should be flagged for review, by title."""
    blanks = (forms.draw_blank(rng) for _ in range(BLANK_COUNT))
    digit_rows = (
        forms.draw_digit_row(digits[rng.integers(len(digits), size=length)], rng)
        for length in DIGIT_ROW_LENGTHS
    )
    noise_images = (
        Image.fromarray(rng.integers(256, size=(side, side), dtype=np.uint8))
        for side in NOISE_IMAGE_SIDES
    )
    omniglot_sources = []
    for name in OMNIGLOT_RUNS:
        omniglot_sources += [f"{name}-test", f"{name}-gallery"]
    return {
        "blank images": forms.save_numbered_images("blanks", blanks),
        "rows of several digits": forms.save_numbered_images("digit-rows", digit_rows),
        "noise images": forms.save_numbered_images("noise", noise_images),
        "faces": DATA_DIRECTORY / "att-faces",
        "Omniglot characters": omniglot_sources,
    }


def create_digit_photos(digits, rng):
    """Return the paths of photos of `digits`, which should be classified correctly, by title."""
    unboxed = (forms.draw_boxed_digit(digit, rng, sides="") for digit in digits)
    boxed = (forms.draw_boxed_digit(digit, rng) for digit in digits)
    partly_boxed = (
        forms.draw_boxed_digit(digit, rng, sides=rng.choice(PARTIAL_BOX_SIDES)) for digit in digits
    )
    return {
        "without a box": forms.save_numbered_images("unboxed", unboxed),
        "in a complete box": forms.save_numbered_images("boxed", boxed),
        "in a partial box": forms.save_numbered_images("partly-boxed", partly_boxed),
    }


def get_flag_mask(predictions):
    return np.array([prediction.review is not None for prediction in predictions])


def get_correct_mask(predictions, labels):
    predicted_labels = np.array([prediction.label for prediction in predictions])
    return predicted_labels == labels.astype(str)


def measure_review_flags(model, test_set, invalid_inputs, photos):
    images, labels = test_set
    predictions = model.predict(images)
    is_flagged = get_flag_mask(predictions)
    is_error = ~get_correct_mask(predictions, labels)
    results = {
        "Test digits flagged for review": is_flagged.mean(),
        "Fraction of the errors that are flagged": is_flagged[is_error].mean(),
    }
    for title, inputs in invalid_inputs.items():
        results[f"Flagged: {title}"] = get_flag_mask(model.predict(inputs)).mean()
    for title, paths in photos.items():
        is_correct = get_correct_mask(model.predict(paths), labels[: len(paths)])
        results[f"Accuracy {title}"] = is_correct.mean()
    results["Calibration error"] = model.evaluate(test_set)["calibration_error"]
    return results


def measure_letter_calibration():
    run = fit_default_classifier(LETTER_SPLITS)
    return {"Calibration error on `letter`": run.metrics["test"]["calibration_error"]}


def corrupt_labels(labels, corrupted_count, rng):
    """Return a copy in which random labels have another class, and the indices of those."""
    indices = rng.choice(len(labels), corrupted_count, replace=False)
    offsets = rng.integers(1, CLASS_COUNT, corrupted_count)
    corrupted = labels.astype(int)
    corrupted[indices] = (corrupted[indices] + offsets) % CLASS_COUNT
    return corrupted, indices


def add_label_noise(dataset, rng):
    images, labels = dataset
    noisy_labels, _ = corrupt_labels(labels, round(NOISY_LABEL_FRACTION * len(labels)), rng)
    return images, noisy_labels


def measure_label_noise(test_set):
    rng = np.random.default_rng(0)
    images, labels = load_digits("mnist-5k")
    noisy_train_set = add_label_noise((images, labels), rng)
    corrupted_labels, corrupted_indices = corrupt_labels(labels, CORRUPTED_LABEL_COUNT, rng)
    noisy_test_set = add_label_noise(test_set, rng)

    model = fit_default_classifier({"train": noisy_train_set}).model
    noisy_error = model.evaluate(noisy_test_set)["calibration_error"]
    clean_error = model.evaluate(test_set)["calibration_error"]

    run = fit_default_classifier({"train": (images, corrupted_labels)}, folds=FOLD_COUNT)
    with (run.folder / "suspects.csv").open() as file:
        # The name of an in-memory sample is its row number, from 1.
        suspect_indices = [int(row["name"]) - 1 for row in csv.DictReader(file)]
    recall = np.isin(corrupted_indices, suspect_indices[:INSPECTED_SUSPECT_COUNT]).mean()
    recall_title = (
        f"Corrupted labels, out of {CORRUPTED_LABEL_COUNT}, in the first "
        f"{INSPECTED_SUSPECT_COUNT} rows of `suspects.csv`"
    )
    return {
        f"Calibration error with {NOISY_LABEL_FRACTION:.0%} of all labels corrupted": noisy_error,
        "Calibration error of that model against the correct labels": clean_error,
        recall_title: recall,
    }


def measure_prediction_overhead(model, inputs_by_title):
    """Compare `predict` with `probabilities`, which computes no flags and no `Prediction`."""
    results = {}
    for title, inputs in inputs_by_title.items():
        functions = {
            "predict": partial(model.predict, inputs),
            "probabilities": partial(model.probabilities, inputs),
        }
        seconds = measure_median_seconds(functions)
        overhead = seconds["predict"] / seconds["probabilities"] - 1
        results[f"Additional time of `predict` over `probabilities`, on {title}"] = overhead
    return results


def print_results(*seed_results):
    """Print a row for each measurement. Each argument holds one seed's fractions by title."""
    for title in seed_results[0]:
        print_row(title, *format_fractions([results[title] for results in seed_results]))


def benchmark_review_flags():
    images, labels = load_digits(part="test")
    test_set = (images, labels)
    rng = np.random.default_rng(0)
    invalid_inputs = create_invalid_inputs(images, rng)
    photos = create_digit_photos(images[:PHOTO_COUNT], rng)

    print_header("Measurement", "Mean", "Per seed")
    data = {"train": "mnist-5k"}
    models = [fit_default_classifier(data, seed).model for seed in range(SEED_COUNT)]
    flag_results = [
        measure_review_flags(model, test_set, invalid_inputs, photos) for model in models
    ]
    print_results(*flag_results)
    print_results(measure_letter_calibration())
    print_results(measure_label_noise(test_set))
    timed_inputs = {"test digits": images, "photos": photos["without a box"]}
    print_results(measure_prediction_overhead(models[0], timed_inputs))
