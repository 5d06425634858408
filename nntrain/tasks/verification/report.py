"""The presenter of a verification model, and the content of its report.html."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from typing_extensions import override

from nntrain.data.datasets import Dataset, PairDataset
from nntrain.metrics.distances import compute_paired_distances, iter_distance_blocks
from nntrain.models.model import AnyModel
from nntrain.nn.losses.embedding import DistanceMetric
from nntrain.tasks.calibrator import EvaluationOutputs
from nntrain.tasks.presenter import MetricsSummary, Presenter, create_dataset_card
from nntrain.tasks.verification import charts, summary
from nntrain.tasks.verification.distances import PAIRS_ONLY_BUDGET, measure_distances
from nntrain.tasks.verification.head import VerificationHead
from nntrain.tasks.verification.results import VerifierMetrics
from nntrain.utils.arrays import Array, select_evenly_spaced
from nntrain.visualization.charts import OTHER_COLOR, PALETTE
from nntrain.visualization.sample_cards import SampleCard

# More points would only overlap in the scatter plot.
MAX_PLOTTED_SAMPLES = 4_000
# The search for the hardest pairs is quadratic in this.
MAX_SEARCHED_SAMPLES = 3_000
SHOWN_PAIR_COUNT = 6


class HardPair(NamedTuple):
    """Two samples and their distance."""

    first: SampleCard
    second: SampleCard
    distance: float


class ScatterPlot(NamedTuple):
    """A plot of the embeddings, with the name and the color of each legend entry."""

    url: str
    legend: list[tuple[str, str]]
    point_count: int
    dimension_count: int


@dataclass(frozen=True, kw_only=True)
class VerificationReport:
    """The variables of report.html.

    Attributes:
        scatter: The embeddings in two dimensions.
        histogram_url: The chart of the genuine and the impostor distances.
        det_url: The DET curve.
        searched_count: Number of samples among which the hardest pairs were searched.
        hardest_pairs: The hardest genuine pairs and the hardest impostor pairs, by heading.
    """

    scatter: ScatterPlot
    histogram_url: str
    det_url: str
    searched_count: int
    hardest_pairs: dict[str, list[HardPair]]


class VerificationPresenter(Presenter):
    """Shows a verification model's results."""

    metric_titles: ClassVar[Mapping[str, str]] = {
        "eer": "equal error rate",
        "auc": "AUC",
        "precision_at_1": "precision@1",
        "map_at_r": "MAP@R",
    }
    plotted_metrics = ("map_at_r", "eer")
    predict_example = "--gallery REFERENCES IMAGE"
    report_template = "tasks/verification/report.html"

    @override
    def format_metrics(self, metrics: VerifierMetrics, *, detailed: bool) -> MetricsSummary:
        details = summary.format_details(metrics) if detailed else []
        lines = summary.format_overview(metrics) + details
        return MetricsSummary(title_suffix=summary.format_class_counts(metrics), lines=lines)

    @override
    def build_report_content(
        self, model: AnyModel, held_out: EvaluationOutputs | None
    ) -> VerificationReport | None:
        if held_out is None:
            return None
        head: VerificationHead = model.head
        _, dataset, embeddings = held_out
        metric = head.loss.metric
        distances = measure_distances(embeddings, dataset, metric, PAIRS_ONLY_BUDGET)
        pair_distances = distances.get_primary_distances()
        if isinstance(dataset, PairDataset):
            searched_count = len(dataset)
            candidates = dataset.pairs
        else:
            searched_count = min(len(dataset), MAX_SEARCHED_SAMPLES)
            candidates = _find_candidate_pairs(dataset, embeddings, metric)
        return VerificationReport(
            scatter=_create_scatter_plot(dataset, embeddings),
            histogram_url=charts.plot_distance_histograms(pair_distances, head.threshold),
            det_url=charts.plot_det_curve(pair_distances, head.threshold),
            searched_count=searched_count,
            hardest_pairs={
                "Farthest genuine pairs": _select_hardest(held_out, candidates, genuine=True),
                "Nearest impostor pairs": _select_hardest(held_out, candidates, genuine=False),
            },
        )


def _create_scatter_plot(dataset: Dataset, embeddings: Array) -> ScatterPlot:
    indices = select_evenly_spaced(len(dataset), MAX_PLOTTED_SAMPLES)
    points = embeddings[indices].astype(float)
    labels = dataset.labels[indices]
    dimension_count = embeddings.shape[1]
    axis_labels = ("first dimension", "second dimension")
    if dimension_count > 2:
        points -= points.mean(axis=0)
        points = points @ np.linalg.svd(points, full_matrices=False).Vh[:2].T
        axis_labels = ("first principal component", "second principal component")
    elif dimension_count == 1:
        points = np.column_stack([points, labels])
        axis_labels = ("embedding", "class index")

    # The largest classes get a color each, and the rest share one.
    class_sizes = np.bincount(labels)
    class_count = int(np.count_nonzero(class_sizes))
    largest_first = np.argsort(-class_sizes, kind="stable")[:class_count]
    colored_labels = np.sort(largest_first[: len(PALETTE)])
    class_colors = np.full(len(class_sizes), OTHER_COLOR)
    class_colors[colored_labels] = PALETTE[: len(colored_labels)]
    legend = [(dataset.classes[label], class_colors[label]) for label in colored_labels]
    if class_count > len(colored_labels):
        legend.append((f"{class_count - len(colored_labels):,} other classes", OTHER_COLOR))
    url = charts.plot_embeddings(points, class_colors[labels], axis_labels)
    return ScatterPlot(url, legend, len(indices), dimension_count)


def _find_candidate_pairs(dataset: Dataset, embeddings: Array, metric: DistanceMetric) -> Array:
    """Pair each sample with its farthest genuine partner and with its nearest impostor.

    Returns:
        `[pairs, 3]`: two sample indices, and 1 for a genuine pair.
    """
    indices = select_evenly_spaced(len(dataset), MAX_SEARCHED_SAMPLES)
    labels = dataset.labels[indices]
    pair_blocks = []
    for rows, distances in iter_distance_blocks(embeddings[indices], embeddings[indices], metric):
        is_same_class = labels[rows, None] == labels
        farthest_genuine = np.where(is_same_class, distances, -1).argmax(axis=1)
        nearest_impostors = np.where(is_same_class, np.inf, distances).argmin(axis=1)
        for partners in (farthest_genuine, nearest_impostors):
            is_genuine = labels[rows] == labels[partners]
            pair_blocks.append(np.column_stack([indices[rows], indices[partners], is_genuine]))
    return np.concatenate(pair_blocks)


def _select_hardest(
    held_out: EvaluationOutputs, candidates: Array, *, genuine: bool
) -> list[HardPair]:
    """Select the farthest genuine or the nearest impostor pairs, using no sample twice."""
    model, dataset, embeddings = held_out
    first, second, is_genuine = candidates.T
    distances = compute_paired_distances(
        embeddings[first], embeddings[second], model.head.loss.metric
    )
    are_both_forgeries = dataset.is_forgery[first] & dataset.is_forgery[second]
    is_eligible = (is_genuine == genuine) & (first != second) & ~are_both_forgeries
    hardest_first = np.argsort(-distances if genuine else distances, kind="stable")

    pairs: list[HardPair] = []
    used_samples: set[int] = set()
    for index in hardest_first[is_eligible[hardest_first]]:
        samples = (int(first[index]), int(second[index]))
        if not used_samples.isdisjoint(samples):
            continue
        used_samples.update(samples)
        first_card, second_card = (
            create_dataset_card(model, dataset, sample) for sample in samples
        )
        pairs.append(HardPair(first_card, second_card, float(distances[index])))
        if len(pairs) == SHOWN_PAIR_COUNT:
            break
    return pairs
