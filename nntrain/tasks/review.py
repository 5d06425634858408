"""Flagging predictions for human review, shared by the tasks that predict with a probability."""

from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field
from typing_extensions import override

from nntrain.metrics.confidence import ConfidenceMetrics, choose_min_score
from nntrain.metrics.ood import choose_ood_threshold
from nntrain.models.head import TaskHead
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import format_percent, format_table
from nntrain.utils.settings import PositiveFloat

# With fewer validation samples, the spread of the OOD scores cannot be estimated.
MIN_OOD_CALIBRATION_SAMPLES = 5


class ProbabilisticHead(TaskHead):
    """A head with calibrated scores, and thresholds for the flags `unsure` and `unfamiliar`.

    Attributes:
        ood_std_count: How many standard deviations above the validation data's OOD
            (out-of-distribution) scores the OOD threshold lies.
        temperature: The calibration parameter of the scores; 1 leaves them unchanged.
        min_score: A prediction with a lower score is `unsure`.
        ood_threshold: A sample with a higher OOD score is `unfamiliar`. None flags no sample.
    """

    ood_std_count: ClassVar[float]

    temperature: PositiveFloat = 1
    min_score: Annotated[float, Field(ge=0, le=1)] = 0
    ood_threshold: Annotated[float | None, Field(alias="strangest")] = None

    @override
    def without_calibration(self) -> Self:
        return self.replace(temperature=1, min_score=0, ood_threshold=None)

    def with_min_score(self, min_score: float | None) -> Self:
        """Return a copy with the user's `min_score`, or this head if that is None."""
        if min_score is None:
            return self
        if not 0 <= min_score <= 1:
            raise InputError(f"min_score must be a probability from 0 to 1, not {min_score}")
        return self.replace(min_score=min_score)

    def with_review_thresholds(self, scores: Array, ood_scores: Array) -> Self:
        """Return a copy with thresholds chosen from the validation samples' calibrated scores."""
        finite_ood_scores = ood_scores[np.isfinite(ood_scores)]
        ood_threshold = None
        if len(finite_ood_scores) >= MIN_OOD_CALIBRATION_SAMPLES:
            ood_threshold = choose_ood_threshold(finite_ood_scores, self.ood_std_count)
        return self.replace(min_score=choose_min_score(scores), ood_threshold=ood_threshold)

    def is_unfamiliar(self, ood_scores: Array) -> Array:
        """Return a mask of the OOD scores that exceed the threshold."""
        return ood_scores > (np.inf if self.ood_threshold is None else self.ood_threshold)

    def compute_review_flags(self, scores: Array, ood_scores: Array) -> Array:
        """Return `unfamiliar`, `unsure` or an empty string for each sample."""
        unsure_flags = np.where(scores < self.min_score, "unsure", "")
        return np.where(self.is_unfamiliar(ood_scores), "unfamiliar", unsure_flags)


def format_review_summary(metrics: ConfidenceMetrics) -> list[str]:
    """Return the line with the fraction flagged for review, or no line if nothing is flagged."""
    if not metrics.reviewed_fraction:
        return []
    line = f"  {format_percent(metrics.reviewed_fraction)} are flagged for review"
    if metrics.reviewed_fraction < 1:
        line += f"; accuracy on the rest {format_percent(metrics.accepted_accuracy)}"
    return [line]


def format_acceptance_table(metrics: ConfidenceMetrics) -> list[str]:
    """Return the lines that show the effect of each value of `--min-score`."""
    rows = [("min-score", "accepted", "errors among accepted", "")]
    for point in metrics.acceptance:
        rows.append(
            (
                f"{point.min_score:g}",
                format_percent(point.accepted_fraction),
                format_percent(point.error_rate),
                "← in use" if point.min_score == metrics.min_score else "",
            )
        )
    title = f"calibration error {metrics.calibration_error:.4f}; effect of --min-score:"
    return ["", title, format_table(rows, ">>><")]
