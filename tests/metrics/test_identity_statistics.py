"""Thresholds and intervals from few identities, and distances to several references."""

import numpy as np
import pytest

from nntrain.metrics.calibration import calibrate_threshold
from nntrain.metrics.distances import compute_reference_distances
from nntrain.metrics.trials import Trials


def simulate_trials(rng, identity_count, trials_per_pair=6):
    """Return trials in which all impostor distances of one identity pair share a random offset."""
    first, second = np.repeat(np.triu_indices(identity_count, 1), trials_per_pair, axis=1)
    pair_offsets = rng.normal(0, 0.1, len(first) // trials_per_pair)
    noise = rng.normal(0, 0.04, len(first))
    impostor_distances = 1 + np.repeat(pair_offsets, trials_per_pair) + noise
    genuine_identities = np.tile(np.arange(identity_count), trials_per_pair)
    genuine_distances = rng.normal(0.6, 0.1, len(genuine_identities))
    impostor_pairs = np.column_stack([first, second])
    genuine_pairs = np.column_stack([genuine_identities, genuine_identities])
    identities = np.concatenate([impostor_pairs, genuine_pairs])
    return Trials(
        distances=np.concatenate([impostor_distances, genuine_distances]),
        is_genuine=identities[:, 0] == identities[:, 1],
        identities=identities,
    )


def test_threshold_from_few_identities_meets_target_far_on_average():
    rng = np.random.default_rng(0)
    population = simulate_trials(rng, 300).to_pair_distances()
    validation_sets = [simulate_trials(rng, 12).to_pair_distances() for _ in range(200)]

    def compute_mean_far(identity_pair_count):
        thresholds = [
            calibrate_threshold(distances, 0.01, identity_pair_count).threshold
            for distances in validation_sets
        ]
        return np.mean([population.compute_error_rates(threshold).far for threshold in thresholds])

    adjusted_far = compute_mean_far(identity_pair_count=66)
    unadjusted_far = compute_mean_far(identity_pair_count=None)
    assert 0.002 < adjusted_far < 0.01
    assert unadjusted_far > 0.01


def test_far_interval_over_identities_covers_population_rate():
    rng = np.random.default_rng(0)
    threshold = 0.85
    population_far = (
        simulate_trials(rng, 300).to_pair_distances().compute_error_rates(threshold).far
    )
    is_covered = []
    for _ in range(200):
        trials = simulate_trials(rng, 10, trials_per_pair=20)
        rates = trials.to_pair_distances().compute_error_rates(threshold)
        far_interval, _ = trials.compute_rate_intervals(threshold, rates)
        is_covered.append(far_interval.low <= population_far <= far_interval.high)
    assert 0.92 < np.mean(is_covered) < 1


@pytest.mark.parametrize("reference_count", [1, 2, 10])
def test_distance_to_references_has_scale_of_pair_distance(reference_count):
    embeddings = np.random.default_rng(0).normal(size=(400, 200))
    distances = compute_reference_distances(
        embeddings[10:], embeddings[:reference_count], "euclidean", typical_variance=200
    )
    assert distances.mean() == pytest.approx(400**0.5, rel=0.04)
