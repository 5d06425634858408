"""The presenter of a classifier, and the content of its report.html."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
from typing_extensions import override

from nntrain.data.datasets import Dataset
from nntrain.models.model import AnyModel
from nntrain.tasks.calibrator import EvaluationOutputs
from nntrain.tasks.classification.evaluation import ClassifierMetrics
from nntrain.tasks.classification.head import ClassificationHead
from nntrain.tasks.classification.outputs import get_logits
from nntrain.tasks.classification.summary import format_details, format_overview
from nntrain.tasks.presenter import MetricsSummary, Presenter, create_dataset_card
from nntrain.utils.arrays import Array
from nntrain.visualization.images import render_first_layer
from nntrain.visualization.png import to_thumbnail_url
from nntrain.visualization.sample_cards import SampleCard

# A confusion matrix with more classes does not fit the page; confused pairs are listed instead.
MAX_MATRIX_CLASSES = 30
# These limits keep each section to about one screen.
MAX_SHOWN_ERRORS = 24
MAX_CONFUSED_PAIRS = 15
MAX_EXAMPLES_PER_CONFUSION = 3


class Misclassification(NamedTuple):
    """A misclassified sample, the predicted class and that class's probability."""

    card: SampleCard
    prediction: str
    score: float


@dataclass(frozen=True, kw_only=True)
class ConfusionRow:
    """The samples of one class that are predicted as one other class.

    Attributes:
        target: The true class.
        prediction: The predicted class.
        error_count: Number of such samples.
        class_size: Number of samples of the true class.
        examples: The most confident of these errors.
    """

    target: str
    prediction: str
    error_count: int
    class_size: int
    examples: list[SampleCard]


@dataclass(frozen=True, kw_only=True)
class ClassificationReport:
    """The variables of report.html.

    Attributes:
        weight_urls: An image of each unit's weights in the first layer.
        shows_matrix: Whether the classes are few enough for a confusion matrix.
        error_count: Number of misclassified held-out samples.
        errors: The most confident of them.
        confused_pairs: Without a matrix: both directions of each most confused pair of classes.
    """

    weight_urls: list[str]
    shows_matrix: bool
    error_count: int = 0
    errors: list[Misclassification] = field(default_factory=list)
    confused_pairs: list[list[ConfusionRow]] = field(default_factory=list)


class ClassificationPresenter(Presenter):
    """Shows a classifier's results."""

    metric_titles: ClassVar[Mapping[str, str]] = {
        "accuracy": "accuracy",
        "balanced_accuracy": "balanced accuracy",
        "macro_f1": "macro F1",
    }
    plotted_metrics = ("accuracy", "balanced_accuracy")
    predict_example = "IMAGE_OR_TABLE"
    report_template = "tasks/classification/report.html"

    @override
    def format_metrics(self, metrics: ClassifierMetrics, *, detailed: bool) -> MetricsSummary:
        details = format_details(metrics) if detailed else []
        return MetricsSummary(title_suffix="", lines=format_overview(metrics) + details)

    @override
    def build_report_content(
        self, model: AnyModel, held_out: EvaluationOutputs | None
    ) -> ClassificationReport:
        weight_images = render_first_layer(model.network, model.weights)
        weight_urls = [to_thumbnail_url(image) for image in weight_images]
        shows_matrix = len(model.classes) <= MAX_MATRIX_CLASSES
        if held_out is None:
            return ClassificationReport(weight_urls=weight_urls, shows_matrix=shows_matrix)

        head: ClassificationHead = model.head
        dataset = held_out.dataset
        logits = get_logits(held_out.outputs)
        predictions = head.activation.predict_classes(logits)
        scores = head.compute_probabilities(logits).max(axis=1)
        error_indices = np.flatnonzero(predictions != dataset.labels)
        error_indices = error_indices[np.argsort(-scores[error_indices], kind="stable")]
        errors = [
            Misclassification(
                card=create_dataset_card(model, dataset, index),
                prediction=dataset.classes[predictions[index]],
                score=scores[index],
            )
            for index in error_indices[:MAX_SHOWN_ERRORS]
        ]
        confused_pairs = []
        if not shows_matrix:
            confused_pairs = _find_confused_pairs(model, dataset, predictions, error_indices)
        return ClassificationReport(
            weight_urls=weight_urls,
            shows_matrix=shows_matrix,
            error_count=len(error_indices),
            errors=errors,
            confused_pairs=confused_pairs,
        )


def _find_confused_pairs(
    model: AnyModel, dataset: Dataset, predictions: Array, error_indices: Array
) -> list[list[ConfusionRow]]:
    """Return the unordered class pairs with the most errors, each as its nonempty directions."""
    error_pairs = np.sort(np.column_stack([dataset.labels, predictions])[error_indices], axis=1)
    class_pairs, error_counts = np.unique(error_pairs, axis=0, return_counts=True)
    class_sizes = np.bincount(dataset.labels, minlength=len(dataset.classes))

    def create_row(target: int, prediction: int) -> ConfusionRow:
        has_target = dataset.labels[error_indices] == target
        indices = error_indices[has_target & (predictions[error_indices] == prediction)]
        return ConfusionRow(
            target=dataset.classes[target],
            prediction=dataset.classes[prediction],
            error_count=len(indices),
            class_size=int(class_sizes[target]),
            examples=[
                create_dataset_card(model, dataset, index)
                for index in indices[:MAX_EXAMPLES_PER_CONFUSION]
            ],
        )

    confused_pairs = []
    for first, second in class_pairs[np.argsort(-error_counts, kind="stable")[:MAX_CONFUSED_PAIRS]]:
        rows = [create_row(first, second), create_row(second, first)]
        rows.sort(key=lambda row: -row.error_count)
        confused_pairs.append([row for row in rows if row.error_count])
    return confused_pairs
