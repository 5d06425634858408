"""The runs whose reports are tested. Each function trains in the working directory."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import nntrain
from tests.support.configs import create_tiny_config, write_config
from tests.support.data import load_digits, save_images

# Names that HTML, a chart's font, a spreadsheet or matplotlib's mathtext could misinterpret.
SPECIAL_CLASS_NAMES = np.array(
    ["<script>alert(1)</script>", "ひらがな", "漢字の長い名前のクラスです", "=1+1", "$x^$"]
)
NUMERIC_SEARCH_SPACE = {"loss.l2": [3, 0, 0.01]}
CATEGORICAL_SEARCH_SPACE = {"model.init": ["he", "glorot"]}


def fit_with_special_class_names(task):
    images, labels = load_digits(400)
    np.savez("data.npz", x=images, y=SPECIAL_CLASS_NAMES[labels % 5])
    return nntrain.fit(create_tiny_config(task, data={"train": "data.npz"}))


def fit_with_class_count(task, class_count):
    features = np.random.default_rng(0).normal(size=(10_000, 5))
    np.savez("data.npz", x=features, y=np.arange(10_000) % class_count)
    return nntrain.fit(create_tiny_config(task, data={"train": "data.npz"}))


def fit_on_image_directory():
    directory = save_images("images", *load_digits(200))
    return nntrain.fit(create_tiny_config(data={"train": directory}))


def fit_and_move_data():
    run = fit_on_image_directory()
    Path("images").rename("moved")
    return run


def create_standalone_checkpoint():
    """Return the path of a checkpoint that has neither its run directory nor its data."""
    return shutil.copy(fit_and_move_data().checkpoint, "standalone.h5")


def fit_with_two_learning_rates():
    return [nntrain.fit(create_tiny_config(), {"optimizer.lr": lr}) for lr in (0.01, 0.02)]


def fit_without_held_out_data():
    return nntrain.fit(create_tiny_config(train={"steps": 0}, data={"validation": 0, "test": 0}))


def fit_folds_with_40_classes():
    images, digits = load_digits(1000)
    labels = [
        f"{SPECIAL_CLASS_NAMES[digit % 5]} {digit} {index % 4}"
        for index, digit in enumerate(digits)
    ]
    np.savez("data.npz", x=images, y=labels)
    return nntrain.fit(create_tiny_config(data={"train": "data.npz", "test": 0.3}), folds=2)


def run_sweep(cli, search_space, output_directory):
    """Return the sweep's JSON result."""
    pytest.importorskip("optuna")
    config_path = write_config(create_tiny_config(sweep={"space": search_space}))
    return cli.run_json("sweep", config_path, "--output", output_directory)
