"""Verification thresholds, which are chosen on validation data and stored with the model."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from nntrain.metrics.verification import PairDistances
from nntrain.utils.settings import NonNegativeFloat, PositiveInt, Settings

# Target rate at which a gallery matches an unknown identity, if the config sets no FAR.
DEFAULT_GALLERY_FAR = 0.05
# Further references of an identity resemble the first ones and add little false accept risk.
MAX_INDEPENDENT_REFERENCES = 4
# Pseudocount of falsely accepted identity pairs. At this expected count, the target FAR is halved.
UNOBSERVED_SIMILAR_PAIRS = 1.5
# Maximum number of impostor quantiles in a checkpoint. They are spaced geometrically by rank.
QUANTILE_COUNT = 60
# Quantiles below this impostor rank are too noisy to use, so they are extrapolated.
MIN_RELIABLE_RANK = 3
# The extrapolation is fitted to the quantiles up to this impostor rank.
MAX_TAIL_FIT_RANK = 30
# Keeps the logarithm of a zero distance finite.
MIN_DISTANCE = 1e-30


class ThresholdCalibration(Settings):
    """A verification threshold, and the impostor distribution from which others are derived.

    Attributes:
        threshold: A pair is accepted if its distance is at most this value.
        far: The configured false accept rate, or None for the equal error threshold.
        tail_fractions: Quantile levels `rank / impostor_count`, in ascending order. The first has
            rank 1, which is the smallest impostor distance.
        tail_distances: The impostor distance quantile for each of `tail_fractions`.
        identity_pair_count: Number of identity pairs behind the impostor distances. None if the
            classes are a closed set, in which case the samples are the independent units.
        genuine_variance: Typical squared distance of a genuine sample from its identity's mean.
            It is set for models that are calibrated against forgeries.
    """

    threshold: NonNegativeFloat
    far: float | None
    tail_fractions: Annotated[tuple[float, ...], Field(alias="shares")]
    tail_distances: Annotated[tuple[float, ...], Field(alias="within")]
    identity_pair_count: Annotated[PositiveInt | None, Field(alias="comparisons")] = None
    genuine_variance: Annotated[NonNegativeFloat | None, Field(alias="spread")] = None

    def adjust_target_rate(self, rate: float) -> float:
        """Lower a target false accept rate to allow for a small number of identities.

        False accepts come from a few pairs of similar identities, which a small validation split
        may not contain.
        """
        if self.identity_pair_count is None:
            return rate
        expected_false_accepts = rate * self.identity_pair_count
        return rate * expected_false_accepts / (expected_false_accepts + UNOBSERVED_SIMILAR_PAIRS)

    def estimate_impostor_quantile(self, fraction: float) -> float:
        """Return the distance within which a fraction of the impostor pairs lies.

        The stored quantiles are interpolated on a log-log scale. Below `MIN_RELIABLE_RANK`, the
        tail is extrapolated as a power law.
        """
        log_fractions = np.log(self.tail_fractions)
        log_distances = np.log(np.maximum(self.tail_distances, MIN_DISTANCE))
        single_pair_fraction = self.tail_fractions[0]
        in_tail = np.array(self.tail_fractions) <= MAX_TAIL_FIT_RANK * single_pair_fraction
        if fraction < MIN_RELIABLE_RANK * single_pair_fraction and in_tail.sum() > 1:
            # The standard error of a log quantile is proportional to 1 / sqrt(rank).
            weights = np.exp(log_fractions[in_tail] / 2)
            slope, intercept = np.polyfit(
                log_fractions[in_tail], log_distances[in_tail], deg=1, w=weights
            )
            return float(np.exp(slope * np.log(fraction) + intercept))
        return float(np.exp(np.interp(np.log(fraction), log_fractions, log_distances)))

    def compute_gallery_threshold(self, class_sizes: Sequence[int]) -> float:
        """Return the threshold for a search in a gallery.

        It is at most `threshold`, because an impostor can match any of the references.

        Args:
            class_sizes: Number of references of each identity in the gallery.
        """
        comparison_count = sum(min(size, MAX_INDEPENDENT_REFERENCES) for size in class_sizes)
        gallery_far = self.adjust_target_rate(self.far or DEFAULT_GALLERY_FAR)
        pair_far = 1 - (1 - gallery_far) ** (1 / comparison_count)
        return min(self.threshold, self.estimate_impostor_quantile(pair_far))


def calibrate_threshold(
    distances: PairDistances, far: float | None, identity_pair_count: int | None = None
) -> ThresholdCalibration:
    """Choose a threshold and summarize the impostor distribution.

    Args:
        distances: Distances of validation pairs.
        far: Target false accept rate, or None for the equal error threshold.
        identity_pair_count: Number of identity pairs behind the impostor distances, if the model
            will be applied to unseen identities.
    """
    impostor_count = len(distances.impostor)
    ranks = np.unique(np.geomspace(1, impostor_count, QUANTILE_COUNT).round().astype(int))
    calibration = ThresholdCalibration(
        threshold=distances.choose_threshold(far),
        far=far,
        tail_fractions=tuple((ranks / impostor_count).tolist()),
        tail_distances=tuple(distances.impostor[ranks - 1].tolist()),
        identity_pair_count=identity_pair_count,
    )
    if far is None or identity_pair_count is None:
        return calibration
    adjusted_threshold = calibration.estimate_impostor_quantile(calibration.adjust_target_rate(far))
    return calibration.replace(threshold=min(calibration.threshold, adjusted_threshold))
