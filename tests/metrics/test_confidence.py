"""Temperature scaling and confidence metrics."""

import numpy as np
import pytest

from nntrain.metrics.confidence import compute_confidence_metrics, fit_temperature


@pytest.mark.parametrize(("temperature", "noise_rate"), [(0.5, 0), (2, 0), (0.5, 0.1)])
def test_fit_recovers_temperature_and_label_noise(temperature, noise_rate):
    rng = np.random.default_rng(0)
    logits = temperature * (rng.normal(0, 2, (4000, 10)) + 8 * np.eye(10)[np.arange(4000) % 10])
    # The argmax with Gumbel noise is a sample from the softmax distribution.
    labels = (logits / temperature + rng.gumbel(size=logits.shape)).argmax(axis=1)
    is_mislabeled = rng.random(4000) < noise_rate
    labels = np.where(is_mislabeled, (labels + rng.integers(1, 10, 4000)) % 10, labels)
    shifted_logits = logits - logits.max(axis=1, keepdims=True)

    def compute_scores(candidate_temperature):
        return 1 / np.exp(shifted_logits / candidate_temperature).sum(axis=1)

    result = fit_temperature(compute_scores, logits.argmax(axis=1) == labels, class_count=10)

    assert result.temperature == pytest.approx(temperature, rel=0.15)
    assert result.label_noise == pytest.approx(noise_rate, abs=0.02)


def test_confidence_metrics_match_worked_example():
    metrics = compute_confidence_metrics(
        scores=np.array([0.55, 0.7, 0.99, 0.99]),
        correct=np.array([False, True, True, False]),
        flagged=np.array([False, False, False, True]),
        min_score=0.6,
    ).to_dict()
    assert metrics["reviewed"] == 0.5
    assert metrics["accuracy_accepted"] == 1
    expected_point = {"min_score": 0, "accepted": 0.75, "errors": pytest.approx(1 / 3)}
    assert metrics["acceptance"][0] == expected_point
    assert metrics["calibration_error"] == pytest.approx((0.55 + 0.3 + 0.98) / 4)
