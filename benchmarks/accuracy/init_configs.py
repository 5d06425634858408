"""The accuracy of verification models and of a photo classifier, from the configs of `init`."""

import contextlib
import io
from pathlib import Path

import nntrain
from benchmarks.accuracy.scoring import print_scores
from benchmarks.datasets import DATA_DIRECTORY
from nntrain import cli
from nntrain.models.labeled_data import load_held_out_split


def write_initial_config(source, task="siamese"):
    """Run `nntrain init`, and return the path of the config."""
    path = Path("init.yaml")
    path.unlink(missing_ok=True)
    with contextlib.redirect_stdout(io.StringIO()):
        status = cli.run(["init", str(source), "--task", task, "--output", str(path)])
    if status:
        raise RuntimeError(f"`nntrain init {source}` failed with status {status}")
    return path


def train_seeds(config, seed_count, overrides=None):
    overrides = overrides or {}
    return [nntrain.fit(config, {"seed": seed, **overrides}) for seed in range(seed_count)]


def score_eer(run):
    return {"EER": run.metrics["test"]["eer"]}


def score_threshold(run):
    """Return the error rates at the threshold. Each test subject is an impostor for the others."""
    model = run.model
    test_paths = list(load_held_out_split(model).dataset.names)
    gallery_metrics = model.evaluate(gallery=test_paths)
    return {
        "FAR": run.metrics["test"]["far"],
        "FRR": run.metrics["test"]["frr"],
        "Impostors identified by a gallery": gallery_metrics["strangers_named"],
    }


def benchmark_faces():
    config = write_initial_config(DATA_DIRECTORY / "att-faces")
    runs = train_seeds(config, seed_count=10, overrides={"threshold.far": 0.01})
    print_scores("`att-faces`", runs[:5], score_eer)  # The threshold does not affect the EER.
    print_scores("`att-faces`, `far: 0.01`", runs, score_threshold)
    runs = train_seeds(config, seed_count=5, overrides={"model.backbone": None})
    print_scores("`att-faces`, no backbone", runs, score_eer)


def benchmark_lighting():
    config = write_initial_config(DATA_DIRECTORY / "yale-b")
    print_scores("`yale-b`", train_seeds(config, seed_count=3), score_eer)


def create_cedar_source(writer_numbers):
    """Return the source with the genuine and the forged signatures of these writers."""
    classes = []
    for number in writer_numbers:
        classes += [f"{number:02}", f"{number:02}_forg"]
    return {"path": str(DATA_DIRECTORY / "cedar"), "classes": classes}


def score_signatures(run):
    return score_eer(run) | {"EER, five references": run.model.evaluate(references=5)["eer"]}


def benchmark_signatures():
    config = write_initial_config(create_cedar_source(range(1, 46)))
    overrides = {"data.test": create_cedar_source(range(46, 56))}
    runs = train_seeds(config, seed_count=2, overrides=overrides)
    print_scores("`cedar`, writers 46-55", runs, score_signatures)


def score_accuracy(run):
    return {"Accuracy": run.metrics["test"]["accuracy"]}


def benchmark_flowers():
    config = write_initial_config(DATA_DIRECTORY / "flowers", task="classify")
    print_scores("`flowers`", [nntrain.fit(config)], score_accuracy)
