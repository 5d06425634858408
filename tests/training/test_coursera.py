"""The published results of exercise 4 of Coursera's Machine Learning course."""

import pytest

from tests.support.configs import write_config
from tests.support.paths import CONFIGS_DIRECTORY


@pytest.mark.parametrize(("l2", "expected_cost"), [(0, 0.287629), (1, 0.383770), (3, 0.576051)])
def test_provided_weights_give_published_cost_and_accuracy(cli, real_data, l2, expected_cost):
    directory = real_data("coursera-ex4")
    source = {"path": str(directory / "ex4data1.mat"), "shape": [20, 20]}
    weights_path = str(directory / "ex4weights.mat")
    config = {
        "task": "classify",
        "data": {"train": source, "validation": 0, "test": 0},
        "model": {"layers": [{"dense": 25}, "sigmoid"], "weights": weights_path},
        "loss": {"name": "sigmoid", "l2": l2},
        "train": {"steps": 0},
    }
    run = cli.run_json("fit", write_config(config))["run"]
    metrics = cli.run_json("eval", "--checkpoint", run, "--data", directory / "ex4data1.mat")
    assert metrics["cost"] == pytest.approx(expected_cost, abs=1e-6)
    assert metrics["loss"] == pytest.approx(0.287629, abs=1e-6)
    assert metrics["accuracy"] == 0.9752


@pytest.mark.parametrize(("optimizer", "min_accuracy"), [("lbfgs", 0.95), ("cg", 0.9)])
def test_fifty_full_batch_iterations_fit_training_set(cli, optimizer, min_accuracy):
    overrides = [f"--set=optimizer={optimizer}", "--set=data.validation=0", "--set=data.test=0"]
    result = cli.run_json("fit", CONFIGS_DIRECTORY / "ocr-sigmoid.yaml", *overrides)
    metrics = cli.run_json("eval", "--checkpoint", result["run"], "--data", "mnist-5k")
    assert result["steps"] == 50
    assert metrics["seen_in_training"] == 5000
    assert metrics["accuracy"] >= min_accuracy
