"""Accuracy, per-class precision and recall, and the confusion matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nntrain.metrics.intervals import Interval, compute_wilson_interval
from nntrain.nn.losses.classification import MIN_CLASS_SIZE
from nntrain.utils.arrays import Array

# Classes are imbalanced if the largest is at least this many times the size of the smallest.
IMBALANCE_RATIO = 4
# The confusion matrix grows quadratically; with more classes, all confusions are listed instead.
MAX_CONFUSION_MATRIX_CLASSES = 200
# Number of confusions that are listed in addition to a confusion matrix.
TOP_CONFUSION_COUNT = 10


@dataclass(frozen=True)
class Confusion:
    """The number of times that `prediction` was output where `target` was correct."""

    target: str
    prediction: str
    count: int

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON representation."""
        return {"true": self.target, "predicted": self.prediction, "count": self.count}


@dataclass(frozen=True)
class ClassMetrics:
    """The metrics of one class.

    Attributes:
        sample_count: Number of samples whose target is the class.
        precision: None if the class was never predicted.
        recall: None if the class has no samples.
    """

    sample_count: int
    precision: float | None
    recall: float | None

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON representation."""
        return {"samples": self.sample_count, "precision": self.precision, "recall": self.recall}


@dataclass(frozen=True)
class ClassificationMetrics:
    """The metrics of a classifier on one dataset.

    Attributes:
        majority_rate: Accuracy of always predicting the largest class.
        imbalanced: Whether the class sizes differ by `IMBALANCE_RATIO` or more.
        macro_f1: Mean F1 score of the classes that occur as a target or as a prediction.
        untested_classes: Classes without samples.
        confusion_matrix: Counts by `[target][prediction]`, or None if there are more than
            `MAX_CONFUSION_MATRIX_CLASSES` classes.
        top_confusions: The most frequent confusions first. It holds all of them if there is no
            confusion matrix.
    """

    accuracy: float
    accuracy_interval: Interval
    balanced_accuracy: float
    majority_rate: float
    imbalanced: bool
    macro_f1: float
    classes: tuple[str, ...]
    untested_classes: tuple[str, ...]
    per_class: dict[str, ClassMetrics]
    confusion_matrix: list[list[int]] | None
    top_confusions: tuple[Confusion, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON representation."""
        return {
            "accuracy": self.accuracy,
            "accuracy_interval": list(self.accuracy_interval),
            "balanced_accuracy": self.balanced_accuracy,
            "majority_rate": self.majority_rate,
            "uneven": self.imbalanced,
            "macro_f1": self.macro_f1,
            "classes": list(self.classes),
            "untested_classes": list(self.untested_classes),
            "per_class": {name: metrics.to_dict() for name, metrics in self.per_class.items()},
            "confusion": self.confusion_matrix,
            "commonest_confusions": [confusion.to_dict() for confusion in self.top_confusions],
        }


def is_imbalanced(class_sizes: Array) -> bool:
    """Return whether class sizes are imbalanced, ignoring classes below `MIN_CLASS_SIZE`."""
    sizes = class_sizes[class_sizes >= MIN_CLASS_SIZE]
    if len(sizes) == 0:
        return False
    return bool(sizes.max() >= IMBALANCE_RATIO * sizes.min())


def compute_balanced_accuracy(targets: Array, predictions: Array) -> float:
    """Return the mean recall of the classes that occur in `targets`."""
    target_counts = np.bincount(targets)
    correct_counts = np.bincount(targets, weights=targets == predictions)
    is_present = target_counts > 0
    return float(np.mean(correct_counts[is_present] / target_counts[is_present]))


def compute_classification_metrics(
    targets: Array, predictions: Array, classes: Sequence[str]
) -> ClassificationMetrics:
    """Compute all classification metrics.

    Args:
        targets: True class indices, `[samples]`.
        predictions: Predicted class indices, `[samples]`.
        classes: Class names by index.
    """
    sample_count = len(targets)
    class_count = len(classes)
    correct_counts = np.bincount(targets[targets == predictions], minlength=class_count)
    target_counts = np.bincount(targets, minlength=class_count)
    prediction_counts = np.bincount(predictions, minlength=class_count)

    occurrence_counts = target_counts + prediction_counts
    occurs = occurrence_counts > 0
    f1_scores = 2 * correct_counts[occurs] / occurrence_counts[occurs]
    per_class = {
        name: ClassMetrics(
            sample_count=int(target_counts[index]),
            precision=_divide_counts(correct_counts[index], prediction_counts[index]),
            recall=_divide_counts(correct_counts[index], target_counts[index]),
        )
        for index, name in enumerate(classes)
    }

    untested_indices = np.flatnonzero(target_counts == 0).tolist()

    confusions = _list_confusions(targets, predictions, classes)
    confusion_matrix = None
    if class_count <= MAX_CONFUSION_MATRIX_CLASSES:
        cell_counts = np.bincount(targets * class_count + predictions, minlength=class_count**2)
        confusion_matrix = cell_counts.reshape(class_count, class_count).tolist()
        confusions = confusions[:TOP_CONFUSION_COUNT]

    return ClassificationMetrics(
        accuracy=float(correct_counts.sum() / sample_count),
        accuracy_interval=compute_wilson_interval(int(correct_counts.sum()), sample_count),
        balanced_accuracy=compute_balanced_accuracy(targets, predictions),
        majority_rate=float(target_counts.max() / sample_count),
        imbalanced=is_imbalanced(target_counts),
        macro_f1=float(np.mean(f1_scores)),
        classes=tuple(classes),
        untested_classes=tuple(classes[index] for index in untested_indices),
        per_class=per_class,
        confusion_matrix=confusion_matrix,
        top_confusions=tuple(confusions),
    )


def _divide_counts(numerator: int, denominator: int) -> float | None:
    return float(numerator / denominator) if denominator else None


def _list_confusions(targets: Array, predictions: Array, classes: Sequence[str]) -> list[Confusion]:
    """Return the nonzero off-diagonal cells of the confusion matrix, the largest first."""
    flat_indices = targets * len(classes) + predictions
    cells, cell_counts = np.unique(flat_indices[targets != predictions], return_counts=True)
    confusions = []
    for index in np.argsort(-cell_counts, kind="stable"):
        target, prediction = divmod(cells[index], len(classes))
        confusions.append(Confusion(classes[target], classes[prediction], int(cell_counts[index])))
    return confusions
