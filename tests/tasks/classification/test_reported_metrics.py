"""The metrics of a classifier expose class imbalance, untested classes and failed training."""

import numpy as np

import nntrain
from tests.support.configs import create_tiny_config, write_config
from tests.support.data import load_digits


def generate_imbalanced_samples(sample_count, seed):
    x = np.random.default_rng(seed).normal(size=(sample_count, 4))
    is_rare = np.arange(sample_count) % 100 == 0
    return x + np.outer(is_rare, [2, 0, 0, 0]), np.where(is_rare, "rare", "common")


def test_rare_class_is_learned_and_balanced_accuracy_is_reported(cli):
    x, y = generate_imbalanced_samples(5000, seed=0)
    np.savez("data.npz", x=x, y=y)
    output = cli.run_ok("fit", write_config({"task": "classify", "data": {"train": "data.npz"}}))
    assert "balanced accuracy" in output
    assert "majority class is 99.00%" in output
    metrics = nntrain.load("runs/config").evaluate(generate_imbalanced_samples(20_000, seed=1))
    assert metrics["per_class"]["rare"]["recall"] > 0.6
    assert metrics["balanced_accuracy"] > 0.72


def test_classes_without_test_samples_are_listed(cli):
    x, y = load_digits(200)
    data = {"train": (x, np.where(np.arange(200) == 0, "singleton", y))}
    output = cli.run_ok("fit", write_config(create_tiny_config(data=data)))
    assert "1 of 11 classes have no sample here: singleton" in output


def test_accuracy_below_chance_fails_the_run(cli):
    x = load_digits(400)[0][:80]
    y = np.arange(80) // 40
    np.savez("inverted.npz", x=x[1::2], y=1 - y[1::2])
    data = {"train": (x[::2], y[::2]), "validation": 0, "test": "inverted.npz"}
    config_path = write_config(create_tiny_config(train={"steps": 50}, data=data))
    assert "worse than chance" in cli.run_error("fit", config_path, status=1)


def test_metrics_size_is_not_quadratic_in_class_count():
    x = np.random.default_rng(0).normal(size=(15_000, 4))
    np.savez("data.npz", x=x, y=np.arange(15_000) % 1500)
    run = nntrain.fit(create_tiny_config(data={"train": "data.npz"}))
    assert (run.folder / "metrics.json").stat().st_size < 1e6
    metrics = run.metrics["test"]
    error_count = sum(confusion["count"] for confusion in metrics["commonest_confusions"])
    assert error_count == round(1500 * (1 - metrics["accuracy"]))
