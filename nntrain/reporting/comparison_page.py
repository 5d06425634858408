"""The variables of the report page that compares several runs, or the trials of a sweep."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from nntrain.config.yaml_io import dump_yaml
from nntrain.models.comparison import ModelComparison, compare_results
from nntrain.models.evaluator import compute_paired_results
from nntrain.models.labeled_data import load_held_out_split
from nntrain.models.model import AnyModel
from nntrain.reporting.run_records import (
    RecordedMetrics,
    get_run_name,
    list_completed_trials,
    plot_learning_curves,
    read_json_object,
    read_recorded_metrics,
)
from nntrain.tasks.definition import get_task
from nntrain.training.run_directory import METRICS_FILE, SWEEP_SEARCH_FILE
from nntrain.utils.errors import InputError
from nntrain.visualization.charts import PALETTE, plot_sweep_errors


class RunRow(NamedTuple):
    """One run: its legend entry, its recorded metrics, and its config by dotted key, as YAML."""

    name: str
    color: str
    model: AnyModel
    metrics: RecordedMetrics
    settings: dict[str, str]


class PairedTable(NamedTuple):
    """Each run compared with the first, on held-out samples of the run named `reference_name`."""

    split_name: str
    reference_name: str
    comparisons: list[ModelComparison]


class SweepCurve(NamedTuple):
    """The errors of a sweep over a single config key.

    Attributes:
        key: The swept key.
        error_description: What the error is, in terms of the monitored metric.
        chart_url: The chart of the errors.
        is_numbered: Whether the values are not numbers, so that the chart shows their positions.
        rows: For each trial, its value as YAML, its training error and its validation error.
    """

    key: str
    error_description: str
    chart_url: str
    is_numbered: bool
    rows: list[tuple[str, float, float]]


@dataclass(frozen=True, kw_only=True)
class ComparisonPage:
    """The variables of templates/comparison.html.

    Attributes:
        title: The page's title.
        runs: The runs.
        metric_titles: The main metrics of the runs' tasks.
        columns: The split and the metric key of each column of recorded metrics.
        differing_keys: The config keys whose values are not the same in all runs.
        has_same_splits: Whether all runs have identical splits.
        curve_urls: The learning curves.
        paired: The comparison on common samples, if it is possible.
        sweep: The errors against the swept key, for a sweep over one key.
    """

    title: str
    runs: list[RunRow]
    metric_titles: Mapping[str, str]
    columns: list[tuple[str, str]]
    differing_keys: list[str]
    has_same_splits: bool
    curve_urls: list[str]
    paired: PairedTable | None
    sweep: SweepCurve | None


def build_comparison_page(
    models: Sequence[AnyModel], sweep_directory: Path | None
) -> ComparisonPage:
    """Gather the report of several models, which may be the best trials in `sweep_directory`."""
    runs = [
        RunRow(
            name=get_run_name(model),
            color=PALETTE[index % len(PALETTE)],
            model=model,
            metrics=read_recorded_metrics(model),
            settings=dict(_flatten_config(model.metadata.config)),
        )
        for index, model in enumerate(models)
    ]
    config_keys = dict.fromkeys(key for run in runs for key in run.settings)
    metric_titles: dict[str, str] = {}
    for model in models:
        metric_titles |= get_task(model.head.task_name).presenter.metric_titles
    columns = [
        (split_name, key)
        for split_name in ("folds", "validation", "test")
        for key in metric_titles
        if any(run.metrics.get(split_name, {}).get(key) is not None for run in runs)
    ]
    return ComparisonPage(
        title=f"{len(runs)} runs compared",
        runs=runs,
        metric_titles=metric_titles,
        columns=columns,
        differing_keys=[
            key for key in config_keys if len({run.settings.get(key) for run in runs}) > 1
        ],
        has_same_splits=len({model.manifest.compute_digest() for model in models}) == 1,
        curve_urls=plot_learning_curves(models),
        paired=_compare_on_common_samples(runs),
        sweep=_build_sweep_curve(sweep_directory, metric_titles) if sweep_directory else None,
    )


def _flatten_config(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each dotted key with its value as YAML. Each layer is a key; other lists are values."""
    if key == "model.layers" and value:
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flatten_config(item, f"{key}.{name}" if key else str(name))
    elif value is not None:
        yield key, dump_yaml(value, inline=True)


def _compare_on_common_samples(runs: Sequence[RunRow]) -> PairedTable | None:
    """Compare the runs on a held-out split of the run with the most training data."""
    # The losing trials of a sweep must never be evaluated on the test split.
    has_untested_run = any(
        "test" in run.model.manifest.sources and "test" not in run.metrics for run in runs
    )
    models = [run.model for run in runs]
    for reference in sorted(models, key=lambda model: -model.metadata.sample_count):
        # If a run's samples have been changed or relabeled, the next run's are tried.
        with contextlib.suppress(InputError):
            data = load_held_out_split(reference, "validation" if has_untested_run else None)
            ordered_models = [reference, *(model for model in models if model is not reference)]
            evaluators = [model.create_evaluator() for model in ordered_models]
            results = dict(
                zip(ordered_models, compute_paired_results(evaluators, data), strict=True)
            )
            comparisons = [compare_results(results[model], results[models[0]]) for model in models]
            return PairedTable(data.name, get_run_name(reference), comparisons)
    return None


def _build_sweep_curve(directory: Path, metric_titles: Mapping[str, str]) -> SweepCurve | None:
    trials = list_completed_trials(directory)
    if not trials or len(trials[0].overrides) != 1:
        return None
    [key] = trials[0].overrides
    metric_name, sign = read_json_object(directory / SWEEP_SEARCH_FILE)["metric"]
    higher_is_better = sign > 0
    is_numeric = all(type(trial.overrides[key]) in (int, float) for trial in trials)
    trials.sort(key=lambda trial: trial.overrides[key] if is_numeric else trial.directory)

    values = []
    errors: dict[str, list[float]] = {"training": [], "validation": []}
    for trial in trials:
        metrics = read_json_object(trial.directory / METRICS_FILE).get("metrics", {})
        scores = [metrics.get(split, {}).get(metric_name) for split in ("train", "validation")]
        if None in scores:
            continue
        values.append(trial.overrides[key])
        for split_errors, score in zip(errors.values(), scores, strict=True):
            split_errors.append(1 - score if higher_is_better else score)
    if not values:
        return None

    positions = values if is_numeric else list(range(1, len(values) + 1))
    labels = [dump_yaml(value, inline=True) for value in values]
    title = metric_titles[metric_name]
    return SweepCurve(
        key=key,
        error_description=f"one minus the {title}" if higher_is_better else f"the {title}",
        chart_url=plot_sweep_errors(positions, errors, numbered=not is_numeric),
        is_numbered=not is_numeric,
        rows=list(zip(labels, errors["training"], errors["validation"], strict=True)),
    )
