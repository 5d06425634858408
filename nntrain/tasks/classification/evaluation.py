"""Measuring a classifier on labeled data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from typing_extensions import override

from nntrain.data.datasets import Dataset
from nntrain.metrics.classification import ClassificationMetrics, compute_classification_metrics
from nntrain.metrics.confidence import ConfidenceMetrics, compute_confidence_metrics
from nntrain.models.comparison import SampleResults
from nntrain.models.evaluation_result import TaskMetrics
from nntrain.models.evaluator import Evaluator
from nntrain.nn.inference import InferenceEngine
from nntrain.nn.losses.classification import is_balanced
from nntrain.tasks.classification.head import ClassificationHead
from nntrain.tasks.classification.outputs import compute_classifier_outputs, get_logits
from nntrain.tasks.classification.review_flags import compute_review_flags
from nntrain.utils.arrays import Array

# Keeps a ratio of probabilities defined when both underflow to zero.
_MIN_PROBABILITY = 1e-300


@dataclass(frozen=True, kw_only=True)
class ClassifierMetrics(TaskMetrics):
    """A classifier's metrics on one dataset.

    Attributes:
        loss: The mean loss.
        cost: The loss plus the L2 penalty, which Andrew Ng's course calls the cost.
        classification: Accuracy and the per-class metrics.
        confidence: Calibration, and the effect of review.
    """

    loss: float
    cost: float
    classification: ClassificationMetrics
    confidence: ConfidenceMetrics

    @override
    def to_dict(self) -> dict[str, Any]:
        return {
            "cost": self.cost,
            "loss": self.loss,
            **self.classification.to_dict(),
            **self.confidence.to_dict(),
        }


class ClassificationEvaluator(Evaluator[ClassificationHead]):
    """The evaluator of a classifier. `outputs.py` describes its outputs."""

    @override
    def compute_outputs(self, dataset: Dataset, engine: InferenceEngine) -> Array:
        get_inputs = dataset.create_input_getter()
        return compute_classifier_outputs(self.model, engine, len(dataset), get_inputs)

    @override
    def compute_metrics(self, dataset: Dataset, outputs: Array) -> ClassifierMetrics:
        head = self.model.head
        logits = get_logits(outputs)
        predictions = head.activation.predict_classes(logits)
        loss = head.loss.score(logits.astype(float), dataset.labels).value
        classification = compute_classification_metrics(
            dataset.labels, predictions, dataset.classes
        )
        if is_balanced(head.loss):
            # The training data was imbalanced, even if this dataset is not.
            classification = replace(classification, imbalanced=True)

        review = compute_review_flags(self.model, dataset.get_inputs, dataset.outlines, outputs)
        confidence = compute_confidence_metrics(
            head.compute_probabilities(logits).max(axis=1),
            predictions == dataset.labels,
            ~np.isin(review.flags, ["", "unsure"]),
            head.min_score,
        )
        return ClassifierMetrics(
            loss=loss,
            cost=loss + self._compute_penalty(),
            classification=classification,
            confidence=confidence,
        )

    @override
    def compute_sample_results(self, dataset: Dataset, outputs: Array) -> SampleResults:
        head = self.model.head
        class_indices = {name: index for index, name in enumerate(head.classes)}
        # A class that the model lacks gets the index -1 and the probability 0.
        targets = np.array([class_indices.get(name, -1) for name in dataset.classes])[
            dataset.labels
        ]
        logits = get_logits(outputs).astype(float) / head.temperature
        predictions = head.activation.predict_classes(logits)
        probabilities = head.activation.compute_probabilities(logits)
        sample_indices = np.arange(len(dataset))
        prediction_scores = probabilities[sample_indices, predictions] + _MIN_PROBABILITY
        target_scores = np.where(targets >= 0, probabilities[sample_indices, targets], 0)
        return SampleResults(
            indices=sample_indices,
            names=[str(name) for name in dataset.names.tolist()],
            targets=[dataset.classes[label] for label in dataset.labels],
            predictions=[head.classes[label] for label in predictions],
            disagreement=prediction_scores / (prediction_scores + target_scores),
            metrics={"accuracy": float((predictions == targets).mean())},
            unknown_classes=[name for name in dataset.count_classes() if name not in class_indices],
        )

    @override
    def check_dataset(self, dataset: Dataset, origin: str) -> Dataset:
        return dataset.with_classes(self.model.classes, origin)

    @override
    def select_comparable(self, dataset: Dataset, other_classes: Sequence[str]) -> Dataset:
        other_only_classes = list(set(other_classes) - set(self.model.classes))
        is_excluded = np.isin(dataset.classes, other_only_classes)[dataset.labels]
        if is_excluded.all():
            return dataset  # `check_dataset` then reports the unknown classes.
        return dataset.select(np.flatnonzero(~is_excluded))

    def _compute_penalty(self) -> float:
        """Return the L2 penalty of all weight tensors, frozen ones included."""
        model = self.model
        return sum(
            model.head.loss.compute_penalty(
                model.weights[parameter.span].astype(float), model.metadata.sample_count
            )
            for parameter in model.network.parameters
            if parameter.spec.role == "weight"
        )
