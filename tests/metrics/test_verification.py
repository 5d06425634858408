import numpy as np
import pytest

from nntrain.metrics.verification import PairDistances


def create_distances(genuine, impostor):
    return PairDistances(np.array(genuine, np.float32), np.array(impostor, np.float32))


def test_metrics_match_hand_computed_values():
    distances = create_distances(genuine=[1, 2, 5], impostor=[3, 4, 6, 7, 8])
    assert distances.compute_eer() == pytest.approx(1 / 3)
    assert distances.compute_auc() == pytest.approx(13 / 15)
    assert distances.compute_tar_at_far(0.35) == pytest.approx(2 / 3)
    assert distances.compute_tar_at_far(0.1) is None
    assert distances.choose_threshold(far=0.2) == 3.5


def test_separable_distances_have_zero_eer():
    distances = create_distances(genuine=[1, 2], impostor=[4, 9])
    assert distances.compute_eer() == 0
    assert distances.choose_threshold(far=None) == 3
