"""The presenter of a text recognizer, and the content of its report.html."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from typing_extensions import override

from nntrain.metrics.recognition import AlignedSegment, align_texts, compute_error_rate
from nntrain.models.model import AnyModel
from nntrain.tasks.calibrator import EvaluationOutputs
from nntrain.tasks.presenter import MetricsSummary, Presenter, create_dataset_card
from nntrain.tasks.recognition.evaluation import RecognizerMetrics, list_targets
from nntrain.tasks.review import format_acceptance_table, format_review_summary
from nntrain.utils.formatting import format_percent, format_table, format_with_interval
from nntrain.visualization.sample_cards import SampleCard

# These limits keep each section to about one screen.
MAX_SHOWN_LINES = 20
MAX_LISTED_CONFUSIONS = 10
MAX_LISTED_CHARACTERS = 60


class MisreadSample(NamedTuple):
    """A sample, and the alignment of its transcription with the predicted text."""

    card: SampleCard
    segments: list[AlignedSegment]


@dataclass(frozen=True)
class RecognitionReport:
    """The variables of report.html.

    Attributes:
        error_count: Number of held-out samples with at least one error.
        worst_samples: The worst of them.
    """

    error_count: int
    worst_samples: list[MisreadSample]


class RecognitionPresenter(Presenter):
    """Shows a text recognizer's results."""

    metric_titles: ClassVar[Mapping[str, str]] = {
        "cer": "character error rate",
        "wer": "word error rate",
        "accuracy": "exact match rate",
    }
    plotted_metrics = ("cer",)
    predict_example = "IMAGE"
    report_template = "tasks/recognition/report.html"

    @override
    def format_metrics(self, metrics: RecognizerMetrics, *, detailed: bool) -> MetricsSummary:
        rates = metrics.recognition
        lines = [
            f"  character error rate {format_with_interval(rates.cer, rates.cer_interval)}, "
            f"word error rate {format_percent(rates.wer)}",
            f"  exact match rate {format_with_interval(rates.accuracy, rates.accuracy_interval)}",
            *format_review_summary(metrics.confidence),
        ]
        if metrics.unknown_characters:
            characters = " ".join(metrics.unknown_characters[:MAX_LISTED_CHARACTERS])
            lines.append(f"  characters absent from the training data: {characters}")
        if detailed:
            lines += _format_confusions(metrics) + format_acceptance_table(metrics.confidence)
        return MetricsSummary(title_suffix=f" of {rates.character_count:,} characters", lines=lines)

    @override
    def build_report_content(
        self, model: AnyModel, held_out: EvaluationOutputs | None
    ) -> RecognitionReport | None:
        if held_out is None:
            return None
        targets = list_targets(held_out.dataset)
        predictions = [sample.text for sample in held_out.outputs]
        # The square root of the length keeps very short texts from filling the list.
        severities = [
            compute_error_rate([target], [prediction]) * (len(target) or 1) ** 0.5
            for target, prediction in zip(targets, predictions, strict=True)
        ]
        error_indices = [index for index, severity in enumerate(severities) if severity]
        error_indices.sort(key=lambda index: -severities[index])
        worst_samples = [
            MisreadSample(
                create_dataset_card(model, held_out.dataset, index),
                align_texts(targets[index], predictions[index]),
            )
            for index in error_indices[:MAX_SHOWN_LINES]
        ]
        return RecognitionReport(len(error_indices), worst_samples)


def _format_confusions(metrics: RecognizerMetrics) -> list[str]:
    rows = [
        (repr(confusion.target), "read as", repr(confusion.prediction), f"×{confusion.count}")
        for confusion in metrics.recognition.confusions[:MAX_LISTED_CONFUSIONS]
    ]
    return ["", "most frequent confusions:", format_table(rows, "<<<>")] if rows else []
