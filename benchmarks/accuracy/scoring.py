"""Training of one config with several seeds, and the table of the resulting test metrics."""

import os
import statistics
import sys

import nntrain
from benchmarks.datasets import OMNIGLOT_RUNS
from benchmarks.markdown_table import print_header, print_row

DEFAULT_SEED_COUNT = 3
METRIC_TITLES = {
    "accuracy": "Accuracy",
    "precision_at_1": "Precision@1",
    "eer": "EER",
    "cer": "CER",
}


def print_score_header():
    print_header("Config", "Median time (s)", "Test metric", "Mean", "Per seed")


def format_fractions(values):
    """Return the cells for the mean and for the value of each seed, both as percentages."""
    per_seed = ", ".join(f"{100 * value:.2f}" for value in values)
    return f"{statistics.mean(values):.2%}", per_seed


def print_scores(title, runs, score_run):
    """Print a row for each metric. `score_run(run)` returns a run's metrics by title."""
    median_seconds = statistics.median(run.seconds for run in runs)
    run_scores = [score_run(run) for run in runs]
    for metric in run_scores[0]:
        values = [scores[metric] for scores in run_scores]
        print_row(title, median_seconds, metric, *format_fractions(values))


def score_test_split(run):
    """Return the main test metrics by title. A run without a test split is scored on Omniglot."""
    metrics = run.metrics.get("test")
    if metrics:
        return {title: metrics[key] for key, title in METRIC_TITLES.items() if key in metrics}
    model = run.model
    results = [model.evaluate(f"{name}-test", gallery=f"{name}-gallery") for name in OMNIGLOT_RUNS]
    return {"One-shot accuracy": statistics.mean(result["accuracy"] for result in results)}


def train_and_report(title, config, seed_count=DEFAULT_SEED_COUNT, score_run=score_test_split):
    """Train with each seed, print the scores, and return the model of the first seed."""
    max_seed_count = int(os.environ.get("SEEDS", seed_count))
    runs = []
    for seed in range(min(seed_count, max_seed_count)):
        run = nntrain.fit(config, {"seed": seed})
        print(f"{title}, seed {seed}: {run.seconds:.1f} s", file=sys.stderr, flush=True)
        runs.append(run)
    print_scores(title, runs, score_run)
    return runs[0].model
