"""Per-sample results, and the paired comparison of two models' results."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from nntrain.metrics.intervals import compute_mcnemar_p_value
from nntrain.utils.arrays import Array

# Keeps the JSON output readable when thousands of predictions change.
MAX_LISTED_CHANGES = 200


@dataclass(frozen=True, kw_only=True)
class SampleResults:
    """A model's prediction for each labeled sample, or for each listed pair.

    Attributes:
        indices: `[results]`, the index of each result's sample in the dataset.
        names: The sample names.
        targets: The true labels.
        predictions: The predicted labels.
        disagreement: `[results]`, the confidence in the prediction relative to the target. It is
            between 0.5 and 1 where the two differ.
        metrics: The summary metrics by which two models are compared, by name.
        unknown_classes: The classes of the data that the model cannot predict.
    """

    indices: Array
    names: list[str]
    targets: list[str]
    predictions: list[str]
    disagreement: Array
    metrics: Mapping[str, float | None]
    unknown_classes: Sequence[str] = ()

    @property
    def correct(self) -> Array:
        """`[results]`, True where the prediction equals the target."""
        pairs = zip(self.targets, self.predictions, strict=True)
        return np.array([target == prediction for target, prediction in pairs], bool)


@dataclass(frozen=True)
class ChangedSample:
    """A sample that exactly one of two models predicts correctly.

    Attributes:
        name: The sample's name.
        label: The true label.
        new: The new model's prediction.
        old: The old model's prediction.
    """

    name: str
    label: str
    new: str
    old: str


@dataclass(frozen=True, kw_only=True)
class ModelComparison:
    """A new and an old model, compared on samples that neither was trained on.

    Attributes:
        sample_count: Number of samples compared.
        new_metrics: The new model's summary metrics, by name.
        old_metrics: The old model's summary metrics, by name.
        fixed_count: Number of samples that only the new model predicts correctly.
        broken_count: Number of samples that only the old model predicts correctly.
        p_value: McNemar's exact test of those two counts.
        new_only_classes: The classes that only the new model can predict.
        old_only_classes: The classes that only the old model can predict.
        fixed_samples: The first `MAX_LISTED_CHANGES` fixed samples.
        broken_samples: The first `MAX_LISTED_CHANGES` broken samples.
    """

    sample_count: int
    new_metrics: Mapping[str, float | None]
    old_metrics: Mapping[str, float | None]
    fixed_count: int
    broken_count: int
    p_value: float
    new_only_classes: list[str]
    old_only_classes: list[str]
    fixed_samples: list[ChangedSample]
    broken_samples: list[ChangedSample]

    def to_dict(self) -> dict[str, Any]:
        """Return the `against` object of `eval --json`."""
        return {
            "samples": self.sample_count,
            **self.new_metrics,
            **{f"old_{name}": value for name, value in self.old_metrics.items()},
            "fixed": self.fixed_count,
            "broken": self.broken_count,
            "p_value": self.p_value,
            "only_new_knows": self.new_only_classes,
            "only_old_knows": self.old_only_classes,
            "fixed_samples": [asdict(sample) for sample in self.fixed_samples],
            "broken_samples": [asdict(sample) for sample in self.broken_samples],
        }


def compare_results(new: SampleResults, old: SampleResults) -> ModelComparison:
    """Compare two models' results on the same samples, in the same order."""
    fixed_indices = np.flatnonzero(new.correct & ~old.correct)
    broken_indices = np.flatnonzero(old.correct & ~new.correct)

    def list_changes(indices: Array) -> list[ChangedSample]:
        return [
            ChangedSample(
                name=new.names[index],
                label=new.targets[index],
                new=new.predictions[index],
                old=old.predictions[index],
            )
            for index in indices[:MAX_LISTED_CHANGES]
        ]

    return ModelComparison(
        sample_count=len(new.names),
        new_metrics=new.metrics,
        old_metrics=old.metrics,
        fixed_count=len(fixed_indices),
        broken_count=len(broken_indices),
        p_value=compute_mcnemar_p_value(len(fixed_indices), len(broken_indices)),
        new_only_classes=sorted(set(old.unknown_classes) - set(new.unknown_classes)),
        old_only_classes=sorted(set(new.unknown_classes) - set(old.unknown_classes)),
        fixed_samples=list_changes(fixed_indices),
        broken_samples=list_changes(broken_indices),
    )
