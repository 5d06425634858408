"""Confidence intervals and significance tests for proportions."""

import math
from typing import NamedTuple

import numpy as np

from nntrain.utils.arrays import Array

# The standard normal quantile that bounds a two-sided 95% interval.
Z_95 = 1.959964


class Interval(NamedTuple):
    """A 95% confidence interval."""

    low: float
    high: float


def compute_wilson_interval(success_count: float, trial_count: float) -> Interval:
    """Return the 95% Wilson score interval of a proportion.

    The counts may be fractional, so that an effective sample size can be passed.
    """
    center = success_count + Z_95**2 / 2
    denominator = trial_count + Z_95**2
    failure_count = trial_count - success_count
    radius = Z_95 * math.sqrt(success_count * failure_count / trial_count + Z_95**2 / 4)
    return Interval(
        low=max(0.0, (center - radius) / denominator),
        high=min(1.0, (center + radius) / denominator),
    )


def compute_clustered_interval(rate: float, variance: float, trial_count: int) -> Interval:
    """Return the Wilson interval of a rate whose trials are correlated within clusters.

    The interval uses the effective sample size: the number of independent trials that would
    give the same variance, capped at `trial_count`.

    Args:
        rate: Observed proportion.
        variance: Cluster-robust estimate of the variance of `rate`.
        trial_count: Actual number of trials.
    """
    effective_size: float = trial_count
    if variance:
        effective_size = min(trial_count, rate * (1 - rate) / variance)
    return compute_wilson_interval(rate * effective_size, effective_size)


def compute_grouped_interval(correct: Array, groups: Array) -> Interval:
    """Return the 95% interval of an accuracy whose errors are correlated within groups.

    Args:
        correct: Whether each prediction is correct, `[samples]`.
        groups: Group of each sample, `[samples]`.
    """
    group_indices = np.unique(groups, return_inverse=True)[1]
    group_count = int(group_indices.max()) + 1
    accuracy = float(correct.mean())
    group_residuals = np.bincount(group_indices, weights=correct - accuracy)
    variance = np.square(group_residuals).sum() / len(correct) ** 2
    variance *= group_count / max(1, group_count - 1)
    return compute_clustered_interval(accuracy, variance, len(correct))


def compute_mcnemar_p_value(fixed_count: int, broken_count: int) -> float:
    """Return the p-value of McNemar's exact test that two models are equally accurate.

    Args:
        fixed_count: Number of samples that only the second model predicts correctly.
        broken_count: Number of samples that only the first model predicts correctly.
    """
    discordant_count = fixed_count + broken_count
    if discordant_count == 0:
        return 1.0

    from scipy.stats import binomtest

    return float(binomtest(fixed_count, discordant_count).pvalue)
