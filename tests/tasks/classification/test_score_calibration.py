"""Calibration of a trained classifier's scores."""

import numpy as np
import pytest

import nntrain
from tests.support.configs import create_tiny_config
from tests.support.data import load_digits

TRAIN_SECTION = {"steps": 300, "batch_size": 64, "threads": 1}


def test_scores_are_calibrated_after_label_smoothing():
    config = create_tiny_config(
        train=TRAIN_SECTION, data={"train": "mnist-5k", "test": 0.3}, loss={"label_smoothing": 0.3}
    )
    run = nntrain.fit(config)
    uncalibrated_model = nntrain.load(run.folder / "last.h5")
    assert run.metrics["test"]["calibration_error"] < 0.04
    assert uncalibrated_model.evaluate()["calibration_error"] > 0.2


def test_label_noise_lowers_scores_of_model_and_of_exported_graph(cli):
    pytest.importorskip("onnxruntime")
    images, labels = load_digits(5000)
    rng = np.random.default_rng(0)
    is_mislabeled = rng.random(5000) < 0.2
    noisy_labels = np.where(is_mislabeled, (labels + rng.integers(1, 10, 5000)) % 10, labels)
    data = {"train": (images, noisy_labels), "validation": 0.3, "test": 0.3}

    run = nntrain.fit(create_tiny_config(train=TRAIN_SECTION, data=data))

    assert 0.1 < 1 - nntrain.load(run).probabilities(images).max() < 0.3
    assert run.metrics["test"]["calibration_error"] < 0.05
    export_result = cli.run_json("export", "--checkpoint", run.folder, "--output", "model.onnx")
    assert export_result["difference"] < 1e-4
