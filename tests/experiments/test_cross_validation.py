"""Cross-validation with `fit --folds`."""

import csv
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import nntrain
from tests.support.configs import create_tiny_config, write_config
from tests.support.data import load_digits, save_images
from tests.support.datasets import read_split_rows
from tests.support.processes import spawn_process, wait_until
from tests.support.training import load_weights


def read_split_names(run_directory, split_name):
    return {name for name, _ in read_split_rows(run_directory, split_name)}


def read_suspects(run_directory):
    with Path(run_directory, "suspects.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_each_sample_is_scored_once_and_final_model_trains_on_all(cli):
    images, true_labels = load_digits(1000)
    mislabeled_indices = np.arange(7, 1000, 50)
    labels = true_labels.copy()
    labels[mislabeled_indices] = (labels[mislabeled_indices] + 5) % 10
    config = create_tiny_config(
        train={"steps": 150, "batch_size": 32, "threads": 2},
        data={"train": (images, labels), "validation": 0.1},
    )

    metrics = cli.run_json("fit", write_config(config), "--folds", 3, "--output", "run")["metrics"]

    pooled_metrics = metrics["folds"]
    fold_directories = [f"run/fold-{fold}" for fold in (1, 2, 3)]
    test_names = [read_split_names(directory, "test") for directory in fold_directories]
    assert sum(map(len, test_names)) == 1000
    assert len(set.union(*test_names)) == 1000
    assert pooled_metrics["samples"] == 1000
    assert len(read_split_names("run", "train")) == 1000

    fold_metrics = [nntrain.load(directory).evaluate() for directory in fold_directories]
    correct_count = sum(fold["accuracy"] * fold["samples"] for fold in fold_metrics)
    assert pooled_metrics["accuracy"] == pytest.approx(correct_count / 1000)
    low, high = pooled_metrics["accuracy_interval"]
    assert low < pooled_metrics["accuracy"] < high

    model = nntrain.load("run")
    assert metrics["train"]["accuracy"] == model.evaluate((images, labels))["accuracy"]
    assert model.head.ood_threshold is not None  # The folds provide the calibration data.

    suspects = read_suspects("run")
    assert list(suspects[0]) == ["name", "label", "predicted", "score"]
    suspect_indices = {int(row["name"]) - 1 for row in suspects[:50]}
    assert len(suspect_indices & set(mislabeled_indices.tolist())) >= 15

    cli.run_ok("report", "run")
    html = Path("run/report.html").read_text(encoding="utf-8")
    assert "Over 3 folds" in html
    assert f"row {suspects[0]['name']}<" in html


def test_explicit_test_split_is_excluded_from_folds():
    run = nntrain.fit(create_tiny_config(data={"test": 0.2}), folds=2)
    assert run.metrics["folds"]["samples"] == 160
    assert run.metrics["test"]["samples"] == 40
    test_names = read_split_names(run, "test")
    for fold_directory in run.folder.glob("fold-*"):
        assert test_names.isdisjoint(read_split_names(fold_directory, "train"))
        assert test_names.isdisjoint(read_split_names(fold_directory, "test"))
    assert test_names & {row["name"] for row in read_suspects(run)}


def test_group_is_never_divided_between_folds():
    images, labels = load_digits(120)
    for writer in range(6):
        save_images(f"data/w{writer}", images[writer::6], labels[writer::6])
    source = {"path": "data", "pattern": r"(?P<group>\w+)/(?P<label>\d)/.*"}
    config = create_tiny_config(data={"train": source})

    def read_writers(run_directory, split_name):
        return {Path(name).parts[-3] for name in read_split_names(run_directory, split_name)}

    run = nntrain.fit(config, folds=3)

    for fold_directory in run.folder.glob("fold-*"):
        test_writers = read_writers(fold_directory, "test")
        assert len(test_writers) == 2
        assert test_writers.isdisjoint(read_writers(fold_directory, "train"))
    with pytest.raises(nntrain.InputError, match="7 folds need 7 groups, but the data has 6"):
        nntrain.fit(config, folds=7)


def test_siamese_folds_are_split_by_class_and_provide_threshold(cli):
    config_path = write_config(create_tiny_config("siamese", data={"split": "classes"}))
    metrics = cli.run_json("fit", config_path, "--folds", 3, "--output", "run")["metrics"]["folds"]
    assert metrics["class_count"] == 10
    assert metrics["classes_seen_in_training"] == 0
    assert metrics["eer_interval"][0] < metrics["eer"] < metrics["eer_interval"][1]
    assert nntrain.load("run").threshold == pytest.approx(metrics["threshold"])
    assert read_suspects("run")
    assert cli.run_ok("report", "run")


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_interrupted_folds_resume_to_same_result(cli):
    train_section = {"steps": 1500, "batch_size": 8, "threads": 2}
    config_path = write_config(create_tiny_config(train=train_section))
    process = spawn_process("fit", config_path, "--folds", 4, "--output", "interrupted")
    try:
        wait_until(Path("interrupted/fold-2/last.h5").exists, process)
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate(timeout=120)
    finally:
        process.kill()
    assert "--resume" in stderr
    assert process.returncode == 130

    message = cli.run_error("fit", config_path, "--folds", 3, "--output", "interrupted", "--resume")
    assert "data.folds was 4" in message

    resumed = cli.run_json("fit", "interrupted/config.yaml", "--resume")
    expected = cli.run_json("fit", config_path, "--folds", 4, "--output", "reference")
    assert resumed["metrics"] == expected["metrics"]
    assert (load_weights("interrupted/fold-2") == load_weights("reference/fold-2")).all()


def test_explicit_validation_fraction_does_not_prevent_resuming():
    config = create_tiny_config(data={"validation": 0.1})
    first_run = nntrain.fit(config, folds=2, output="run")
    resumed_run = nntrain.fit(config, folds=2, output="run", resume=True)
    assert resumed_run.metrics == first_run.metrics
