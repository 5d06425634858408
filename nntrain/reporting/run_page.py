"""The variables of the report page of a single run."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nntrain.metrics.confidence import AcceptancePoint
from nntrain.models.labeled_data import load_held_out_split, load_labeled_source
from nntrain.models.model import AnyModel
from nntrain.reporting.run_records import (
    RecordedMetrics,
    get_run_name,
    plot_learning_curves,
    read_recorded_metrics,
)
from nntrain.tasks.calibrator import EvaluationOutputs
from nntrain.tasks.definition import get_task
from nntrain.tasks.presenter import create_dataset_card
from nntrain.utils.errors import InputError
from nntrain.visualization.charts import plot_acceptance
from nntrain.visualization.sample_cards import SampleCard


class SuspectSample(NamedTuple):
    """A sample whose label is probably wrong, and the label that was predicted for it."""

    card: SampleCard
    prediction: str


@dataclass(frozen=True, kw_only=True)
class RunPage:
    """The variables of templates/run.html and of the task's template, which extends it.

    The metrics are in their JSON form, because they come from metrics.json if the data is gone.

    Attributes:
        title: The run's name.
        model: The model.
        metric_titles: The task's main metrics.
        metrics: The metrics on a held-out split, if there are any.
        recorded: The metrics that the fit recorded, by split.
        has_held_out_split: Whether the run has a validation or a test split.
        is_data_available: Whether that split could be loaded again.
        curve_urls: The learning curves.
        acceptance_url: The chart of errors against the accepted fraction, if the task has one.
        suspects: The samples whose labels cross-validation disputes.
        content: The task's own record.
    """

    title: str
    model: AnyModel
    metric_titles: Mapping[str, str]
    metrics: dict[str, Any] | None
    recorded: RecordedMetrics
    has_held_out_split: bool
    is_data_available: bool
    curve_urls: list[str]
    acceptance_url: str | None
    suspects: list[SuspectSample]
    content: object


def build_run_page(model: AnyModel) -> RunPage:
    """Evaluate a model on its held-out split if that still exists, and gather its report."""
    presenter = get_task(model.head.task_name).presenter
    recorded = read_recorded_metrics(model)
    evaluator = model.create_evaluator()
    held_out = None
    try:
        split_name, _, dataset = load_held_out_split(model)
        dataset = evaluator.prepare_dataset(evaluator.check_dataset(dataset, split_name))
    except InputError:
        metrics = recorded.get("test") or recorded.get("validation") or recorded.get("folds")
    else:
        held_out = EvaluationOutputs(model, dataset, evaluator.run_model(dataset))
        metrics = evaluator.score_outputs(split_name, dataset, held_out.outputs).to_dict()
    return RunPage(
        title=get_run_name(model),
        model=model,
        metric_titles=presenter.metric_titles,
        metrics=metrics,
        recorded=recorded,
        has_held_out_split=len(model.manifest.sources) > 1,
        is_data_available=held_out is not None,
        curve_urls=plot_learning_curves([model]),
        acceptance_url=_plot_acceptance_curve(metrics),
        suspects=_find_suspect_samples(model),
        content=presenter.build_report_content(model, held_out),
    )


def _plot_acceptance_curve(metrics: dict[str, Any] | None) -> str | None:
    if not metrics or "acceptance" not in metrics:
        return None
    points = [
        AcceptancePoint(
            min_score=row["min_score"], accepted_fraction=row["accepted"], error_rate=row["errors"]
        )
        for row in metrics["acceptance"]
    ]
    return plot_acceptance(points, metrics["min_score"])


def _find_suspect_samples(model: AnyModel) -> list[SuspectSample]:
    """Return the stored suspects that are still in the data, and have not been relabeled since."""
    suspects = model.metadata.suspects
    if not suspects:
        return []
    suspect_hashes = np.array([suspect.sample_hash for suspect in suspects], np.uint64)
    distinct_sources = {str(source): source for source in model.manifest.sources.values()}
    cards = {}
    for source in distinct_sources.values():
        with contextlib.suppress(InputError):  # The source may have been moved.
            dataset = load_labeled_source(model, source).dataset
            for index in np.flatnonzero(np.isin(dataset.hashes, suspect_hashes)).tolist():
                cards[int(dataset.hashes[index])] = create_dataset_card(model, dataset, index)
    return [
        SuspectSample(cards[suspect.sample_hash], suspect.predicted)
        for suspect in suspects
        if suspect.sample_hash in cards and cards[suspect.sample_hash].label != suspect.predicted
    ]
