"""A classifier's metrics as console text."""

from nntrain.metrics.classification import ClassificationMetrics
from nntrain.tasks.classification.evaluation import ClassifierMetrics
from nntrain.tasks.review import format_acceptance_table, format_review_summary
from nntrain.utils.formatting import (
    MAX_LISTED_CLASSES,
    format_list,
    format_percent,
    format_table,
    format_with_interval,
)

MAX_LISTED_CONFUSIONS = 5


def format_overview(metrics: ClassifierMetrics) -> list[str]:
    """Return the lines that both `fit` and `eval` print."""
    classification = metrics.classification
    lines = []
    if classification.imbalanced:
        lines.append(
            f"  balanced accuracy {format_percent(classification.balanced_accuracy)}; "
            f"the majority class is {format_percent(classification.majority_rate)} of the samples"
        )
    accuracy = format_with_interval(classification.accuracy, classification.accuracy_interval)
    lines.append(f"  accuracy {accuracy}, loss {metrics.loss:.4f}")
    untested_classes = classification.untested_classes
    if untested_classes:
        lines.append(
            f"  {len(untested_classes):,} of {len(classification.classes):,} classes have no "
            f"sample here: {format_list(untested_classes, MAX_LISTED_CLASSES)}"
        )
    return lines + format_review_summary(metrics.confidence)


def format_details(metrics: ClassifierMetrics) -> list[str]:
    """Return the additional lines that `eval` prints."""
    classification = metrics.classification
    return [
        f"  macro F1 {classification.macro_f1:.4f}, cost with the L2 penalty {metrics.cost:.6f}",
        "",
        *_format_class_table(classification),
        *_format_confusions(classification),
        *format_acceptance_table(metrics.confidence),
    ]


def _format_class_table(metrics: ClassificationMetrics) -> list[str]:
    lines = []
    per_class = metrics.per_class
    names = list(per_class)
    if len(names) > MAX_LISTED_CLASSES:
        tested_names = [name for name in names if per_class[name].sample_count]
        tested_names.sort(key=lambda name: per_class[name].recall or 0)
        names = tested_names[: MAX_LISTED_CLASSES // 2]
        lines.append(f"the {len(names)} classes with the lowest recall (--json lists all):")
    rows = [
        (
            name,
            per_class[name].sample_count,
            format_percent(per_class[name].precision),
            format_percent(per_class[name].recall),
        )
        for name in names
    ]
    lines.append(format_table([("class", "samples", "precision", "recall"), *rows], "<>>>"))
    return lines


def _format_confusions(metrics: ClassificationMetrics) -> list[str]:
    rows = [
        (confusion.target, "predicted as", confusion.prediction, f"×{confusion.count}")
        for confusion in metrics.top_confusions[:MAX_LISTED_CONFUSIONS]
    ]
    return ["", "most frequent confusions:", format_table(rows, "<<<>")] if rows else []
