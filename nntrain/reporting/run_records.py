"""Reading what finished runs and sweeps have recorded, for the report."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nntrain.models.checkpoint_file import BEST_CHECKPOINT
from nntrain.models.model import AnyModel
from nntrain.tasks.definition import get_task
from nntrain.training.run_directory import METRICS_FILE, SWEEP_RESULT_FILE
from nntrain.visualization.charts import plot_history

# The `metrics` entry of a metrics.json: for each split, the metrics by JSON key.
RecordedMetrics = dict[str, dict[str, Any]]


class CompletedTrial(NamedTuple):
    """The run directory of a sweep's trial, and its overrides by dotted config key."""

    directory: Path
    overrides: dict[str, Any]


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file, or an empty one if the file is missing or invalid."""
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        return {}


def read_recorded_metrics(model: AnyModel) -> RecordedMetrics:
    """Return the metrics that `fit` recorded next to a checkpoint, if they are of this model."""
    if model.path is None or model.path.name != BEST_CHECKPOINT:
        return {}
    run_summary = read_json_object(model.path.with_name(METRICS_FILE))
    is_same_model = run_summary.get("best_step") == model.metadata.step
    return dict(run_summary["metrics"]) if is_same_model else {}


def list_completed_trials(directory: Path) -> list[CompletedTrial]:
    """Return a sweep's completed trials, best first; none if `directory` is not a sweep."""
    trials = read_json_object(directory / SWEEP_RESULT_FILE).get("trials", [])
    return [
        # Only the trial's name is used, so that a sweep directory can be moved.
        CompletedTrial(directory / Path(trial["run"]).name, trial["params"])
        for trial in trials
        if trial["score"] is not None
    ]


def get_run_name(model: AnyModel) -> str:
    """Return the name of the run directory for a best.h5, and otherwise the file's name."""
    assert model.path is not None  # Reports are made from checkpoint files.
    if model.path.name == BEST_CHECKPOINT:
        return model.path.resolve().parent.name
    return model.path.name


def plot_learning_curves(models: Sequence[AnyModel]) -> list[str]:
    """Return the data URLs of the loss chart and of one chart per plotted validation metric."""
    histories = [model.metadata.history for model in models]
    recorded_keys = {key for history in histories for row in history for key in row}
    # With several runs, two curves each would be unreadable.
    if len(models) == 1:
        keys_by_axis_label = {"loss": ["loss", "validation_loss"]}
    else:
        keys_by_axis_label = {"training loss": ["loss"]}
    for model in models:
        presenter = get_task(model.head.task_name).presenter
        for key in presenter.plotted_metrics:
            keys_by_axis_label[f"validation {presenter.metric_titles[key]}"] = [key]

    urls = []
    for axis_label, keys in keys_by_axis_label.items():
        available_keys = [key for key in keys if key in recorded_keys]
        if available_keys:
            urls.append(plot_history(histories, available_keys, axis_label))
    return urls
