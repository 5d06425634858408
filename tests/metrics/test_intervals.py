"""Confidence intervals and the paired significance test."""

import numpy as np
import pytest
from scipy.stats import binomtest

from nntrain.metrics.intervals import (
    compute_grouped_interval,
    compute_mcnemar_p_value,
    compute_wilson_interval,
)


@pytest.mark.parametrize(("fixed_count", "broken_count"), [(0, 5), (7, 7), (12, 3), (2100, 2000)])
def test_mcnemar_p_value_matches_exact_binomial_test(fixed_count, broken_count):
    expected = binomtest(fixed_count, fixed_count + broken_count).pvalue
    assert compute_mcnemar_p_value(fixed_count, broken_count) == pytest.approx(expected)


def test_mcnemar_p_value_is_one_without_discordant_samples():
    assert compute_mcnemar_p_value(0, 0) == 1


def test_correlated_errors_reduce_effective_sample_size_to_group_count():
    groups = np.arange(1000) // 100
    expected = compute_wilson_interval(0.8 * 9, 9)
    assert compute_grouped_interval(groups > 1, groups) == pytest.approx(expected)
