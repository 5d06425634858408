"""Confidence intervals for verification error rates.

Trials that involve the same identity fail together, so the independent units are identities,
not trials. A leave-one-identity-out jackknife estimates the variance of an error rate. The
variance gives an effective sample size, from which a Wilson interval is computed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nntrain.metrics.intervals import Z_95, Interval, compute_wilson_interval
from nntrain.metrics.verification import ErrorRates, PairDistances
from nntrain.utils.arrays import Array

# Cap on the effective sample size: a few identities can have equal error rates by chance.
MAX_EFFECTIVE_TRIALS_PER_IDENTITY_PAIR = 10
# A smaller jackknife variance is rounding error.
MIN_VARIANCE = 1e-18


class Trials(NamedTuple):
    """Verification trials and the identities that they involve.

    Attributes:
        distances: `[trials]`.
        is_genuine: Boolean, `[trials]`.
        identities: The claimed and the actual identity, `[trials, 2]`. A forgery has the
            imitated identity in both columns.
    """

    distances: Array
    is_genuine: Array
    identities: Array

    @property
    def is_forgery(self) -> Array:
        """Whether each trial is a forgery, `[trials]`."""
        return np.asarray(~self.is_genuine & (self.identities[:, 0] == self.identities[:, 1]))

    def select(self, mask: Array) -> "Trials":
        """Return the trials that a boolean mask or an index array selects."""
        return Trials(self.distances[mask], self.is_genuine[mask], self.identities[mask])

    def to_pair_distances(self) -> PairDistances:
        """Return the sorted genuine and impostor distances."""
        return PairDistances.from_pairs(self.distances, self.is_genuine)

    def compute_eer_interval(self, eer: float) -> Interval:
        """Return the 95% interval of an EER measured on these trials or on a superset of them."""
        threshold = self.to_pair_distances().choose_threshold(far=None)
        return _compute_rate_interval(eer, self._find_errors(threshold))

    def compute_rate_intervals(
        self, threshold: float, rates: ErrorRates
    ) -> tuple[Interval, Interval]:
        """Return the 95% intervals of the FAR and of the FRR.

        Args:
            threshold: The decision threshold.
            rates: The rates at `threshold`, measured on these trials or on a superset of them.
        """
        false_accepts, false_rejects = self._find_errors(threshold)
        return (
            _compute_rate_interval(rates.far, [false_accepts]),
            _compute_rate_interval(rates.frr, [false_rejects]),
        )

    def _find_errors(self, threshold: float) -> tuple["_Outcomes", "_Outcomes"]:
        """Return the outcomes of the impostor trials and of the genuine trials."""
        impostor = self.select(~self.is_genuine)
        genuine = self.select(self.is_genuine)
        return (
            _Outcomes(impostor.identities, is_error=impostor.distances <= threshold),
            _Outcomes(genuine.identities, is_error=genuine.distances > threshold),
        )


class _Outcomes(NamedTuple):
    """The decisions on either the genuine or the impostor trials."""

    identities: Array
    is_error: Array


def concatenate_trials(trial_sets: Sequence[Trials]) -> Trials:
    """Join sets of trials whose identities share one numbering."""
    return Trials(
        distances=np.concatenate([trials.distances for trials in trial_sets]),
        is_genuine=np.concatenate([trials.is_genuine for trials in trial_sets]),
        identities=np.concatenate([trials.identities for trials in trial_sets]),
    )


def _compute_rate_interval(rate: float, outcome_sets: Sequence[_Outcomes]) -> Interval:
    effective_size = _estimate_effective_size(outcome_sets)
    return compute_wilson_interval(rate * effective_size, effective_size)


def _estimate_effective_size(outcome_sets: Sequence[_Outcomes]) -> float:
    """Return the effective sample size of the mean of the sets' error rates."""
    occurrences = np.concatenate([outcomes.identities.ravel() for outcomes in outcome_sets])
    identities = np.flatnonzero(np.bincount(occurrences))
    identity_count = len(identities)
    jackknife_rates = []
    identity_pair_count = 0
    for outcomes in outcome_sets:
        pairs = np.sort(identities.searchsorted(outcomes.identities), axis=1)
        jackknife_rates.append(_compute_jackknife_rates(pairs, outcomes.is_error, identity_count))
        identity_pair_count += len(np.unique(pairs[:, 0] * identity_count + pairs[:, 1]))

    degrees_of_freedom = max(1, identity_count - 1)
    # A series approximation of Student's t quantile widens the interval for few identities.
    t_quantile = Z_95 + 2.4 / degrees_of_freedom + 3 / degrees_of_freedom**2
    jackknife_variance = degrees_of_freedom * np.mean(jackknife_rates, axis=0).var()
    variance = jackknife_variance * (t_quantile / Z_95) ** 2

    if variance > MIN_VARIANCE:
        rate = float(np.mean([outcomes.is_error.mean() for outcomes in outcome_sets]))
        effective_size = rate * (1 - rate) / variance
    else:
        # Without errors to estimate the correlation from, each identity pair counts as one trial.
        effective_size = identity_pair_count
    trial_count = sum(len(outcomes.is_error) for outcomes in outcome_sets)
    max_size = min(MAX_EFFECTIVE_TRIALS_PER_IDENTITY_PAIR * identity_pair_count, trial_count)
    return float(min(effective_size, max_size))


def _compute_jackknife_rates(pairs: Array, is_error: Array, identity_count: int) -> Array:
    """Return the error rate without each identity's trials, `[identities]`.

    Args:
        pairs: Identity indices, `[trials, 2]`.
        is_error: `[trials]`.
        identity_count: Upper bound of the indices.
    """
    has_two_identities = pairs[:, 0] != pairs[:, 1]

    def sum_by_identity(values: Array) -> Array:
        as_first = np.bincount(pairs[:, 0], values, minlength=identity_count)
        as_second = np.bincount(pairs[:, 1], values * has_two_identities, minlength=identity_count)
        return as_first + as_second

    remaining_trials = len(is_error) - sum_by_identity(np.ones(len(is_error)))
    remaining_errors = is_error.sum() - sum_by_identity(is_error.astype(float))
    return np.asarray(remaining_errors / np.maximum(remaining_trials, 1))
