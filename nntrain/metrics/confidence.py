"""Calibration of confidence scores, and the trade-off between manual review and errors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nntrain.utils.arrays import Array

# Number of equal-width bins of the expected calibration error, as in Guo et al. (2017).
CALIBRATION_BIN_COUNT = 15
# The thresholds of the acceptance curve; denser near 1, where most scores lie.
ACCEPTANCE_MIN_SCORES = (0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
# Search grids of `fit_temperature`. The first noise rate must be zero.
LOG_TEMPERATURE_GRID = np.linspace(-2, 2, 17)
LABEL_NOISE_GRID = np.r_[0, np.geomspace(0.02, 0.45, 30)]
# The log-likelihood gain needed to assume label noise; a smaller one can arise by chance.
MIN_LABEL_NOISE_EVIDENCE = 6
# A prediction needs review if its error probability is this many times the mean.
REVIEW_RISK_RATIO = 28
# Bounds of the review threshold, for models that are rarely or almost always confident.
MIN_SCORE_RANGE = (0.5, 0.95)
# Keeps logarithms and quotients finite.
EPSILON = 1e-9


class TemperatureFit(NamedTuple):
    """The result of temperature scaling.

    Attributes:
        temperature: The temperature that calibrates the scores.
        label_noise: Estimated fraction of wrong labels.
    """

    temperature: float
    label_noise: float


@dataclass(frozen=True)
class AcceptancePoint:
    """The effect of one review threshold.

    Attributes:
        min_score: Predictions with a lower score are sent to review.
        accepted_fraction: Fraction of the predictions that are not sent to review.
        error_rate: Error rate of the accepted predictions, or None if there are none.
    """

    min_score: float
    accepted_fraction: float
    error_rate: float | None

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON representation."""
        return {
            "min_score": self.min_score,
            "accepted": self.accepted_fraction,
            "errors": self.error_rate,
        }


@dataclass(frozen=True)
class ConfidenceMetrics:
    """The quality of a model's confidence scores on one dataset.

    Attributes:
        min_score: The model's review threshold.
        reviewed_fraction: Fraction of the predictions that are sent to review.
        accepted_accuracy: Accuracy of the other predictions, or None if there are none.
        calibration_error: Expected calibration error.
        acceptance: The acceptance curve, by ascending threshold. It includes `min_score`.
    """

    min_score: float
    reviewed_fraction: float
    accepted_accuracy: float | None
    calibration_error: float
    acceptance: tuple[AcceptancePoint, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON representation."""
        return {
            "min_score": self.min_score,
            "reviewed": self.reviewed_fraction,
            "accuracy_accepted": self.accepted_accuracy,
            "calibration_error": self.calibration_error,
            "acceptance": [point.to_dict() for point in self.acceptance],
        }


def apply_label_noise(scores: Array, noise_rate: float | Array, other_class_count: int) -> Array:
    """Convert class probabilities to the probabilities of observing each class as the label.

    Args:
        scores: Class probabilities.
        noise_rate: Fraction of the labels that are replaced by a uniformly drawn other class.
        other_class_count: Number of classes minus one.
    """
    return np.asarray(scores * (1 - noise_rate) + (1 - scores) * (noise_rate / other_class_count))


def fit_temperature(
    compute_scores: Callable[[float], Array], correct: Array, class_count: int = 0
) -> TemperatureFit:
    """Find the temperature at which the scores best predict which predictions are correct.

    Wrong labels appear as errors that no score anticipates. A temperature alone would explain
    them by flattening every score, so the label noise rate is fitted jointly with it.

    Args:
        compute_scores: Maps a temperature to the score of each prediction, `[samples]`.
        correct: Whether each prediction matches its label, `[samples]`.
        class_count: Number of classes, or 0 to assume that there is no label noise.
    """
    noise_rates = LABEL_NOISE_GRID if class_count else LABEL_NOISE_GRID[:1]
    other_class_count = max(1, class_count - 1)

    def compute_losses(log_temperature: float) -> Array:
        """Return the negative log posterior for each noise rate."""
        scores = compute_scores(float(np.exp(log_temperature))).astype(float)
        agreement = apply_label_noise(scores, noise_rates[:, None], other_class_count)
        agreement = agreement.clip(EPSILON, 1 - EPSILON)
        log_likelihoods = np.log(np.where(correct, agreement, 1 - agreement)).sum(axis=1)
        # The prior keeps a validation split without errors from driving every score to 1.
        return np.asarray(log_temperature**2 - log_likelihoods)

    # The shape is [temperatures, noise rates].
    losses = np.array([compute_losses(value) for value in LOG_TEMPERATURE_GRID])
    noise_index = 0
    if losses[:, 0].min() - losses.min() > MIN_LABEL_NOISE_EVIDENCE:
        noise_index = int(losses.min(axis=0).argmin())
    log_temperature = _interpolate_minimum(LOG_TEMPERATURE_GRID, losses[:, noise_index])
    return TemperatureFit(float(np.exp(log_temperature)), float(noise_rates[noise_index]))


def _interpolate_minimum(grid: Array, losses: Array) -> float:
    """Return the vertex of the parabola through the lowest grid point and its two neighbors."""
    index = int(losses.argmin().clip(1, len(grid) - 2))
    left, center, right = losses[index - 1 : index + 2]
    curvature = left - 2 * center + right
    offset = np.clip((left - right) / max(2 * curvature, EPSILON), -1, 1)
    return float(grid[index] + offset * (grid[1] - grid[0]))


def choose_min_score(scores: Array) -> float:
    """Return the score below which a prediction is much more likely wrong than the average one."""
    mean_error_probability = (1 - scores).mean()
    min_score = np.clip(1 - REVIEW_RISK_RATIO * mean_error_probability, *MIN_SCORE_RANGE)
    return round(float(min_score), 2)


def compute_calibration_error(scores: Array, correct: Array) -> float:
    """Return the expected calibration error over bins of equal width."""
    bins = (scores * CALIBRATION_BIN_COUNT).astype(int).clip(0, CALIBRATION_BIN_COUNT - 1)
    overconfidence_by_bin = np.bincount(bins, weights=scores - correct)
    return float(np.abs(overconfidence_by_bin).sum() / len(scores))


def compute_confidence_metrics(
    scores: Array, correct: Array, flagged: Array, min_score: float
) -> ConfidenceMetrics:
    """Compute the calibration error and the acceptance curve.

    Args:
        scores: Confidence of each prediction, `[samples]`.
        correct: Whether each prediction is correct, `[samples]`.
        flagged: Whether each sample is sent to review regardless of its score, `[samples]`.
        min_score: The model's review threshold.
    """

    def evaluate_threshold(threshold: float) -> AcceptancePoint:
        accepted = ~flagged & (scores >= threshold)
        error_rate = float(1 - correct[accepted].mean()) if accepted.any() else None
        return AcceptancePoint(threshold, float(accepted.mean()), error_rate)

    accepted_error_rate = evaluate_threshold(min_score).error_rate
    thresholds = sorted({*ACCEPTANCE_MIN_SCORES, min_score})
    return ConfidenceMetrics(
        min_score=min_score,
        reviewed_fraction=float((flagged | (scores < min_score)).mean()),
        accepted_accuracy=None if accepted_error_rate is None else 1 - accepted_error_rate,
        calibration_error=compute_calibration_error(scores, correct),
        acceptance=tuple(evaluate_threshold(threshold) for threshold in thresholds),
    )
