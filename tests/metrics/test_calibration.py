import numpy as np
import pytest

from nntrain.metrics.calibration import ThresholdCalibration, calibrate_threshold
from nntrain.metrics.verification import PairDistances


def draw_impostor_distances(rng, shape):
    return np.sqrt(rng.chisquare(12, shape))


def draw_pair_distances(rng, impostor_count):
    genuine = rng.random(300) * 2.5
    impostor = draw_impostor_distances(rng, impostor_count)
    return PairDistances(np.sort(genuine.astype(np.float32)), np.sort(impostor.astype(np.float32)))


# The target is 5%. With few impostors the threshold is extrapolated, which errs toward rejection.
@pytest.mark.parametrize(("impostor_count", "min_far"), [(600, 0), (200_000, 0.025)])
@pytest.mark.parametrize("gallery_size", [10, 100, 1000])
def test_gallery_threshold_accounts_for_gallery_size(gallery_size, impostor_count, min_far):
    rng = np.random.default_rng(0)
    calibration = calibrate_threshold(draw_pair_distances(rng, impostor_count), far=None)
    nearest_distances = draw_impostor_distances(rng, (2000, gallery_size)).min(axis=1)
    assert (nearest_distances <= calibration.threshold).mean() > 0.25

    gallery_threshold = calibration.compute_gallery_threshold([1] * gallery_size)
    gallery_far = (nearest_distances <= gallery_threshold).mean()
    assert min_far < gallery_far < 0.1


def test_round_trips_through_checkpoint_keys():
    distances = draw_pair_distances(np.random.default_rng(0), impostor_count=600)
    calibration = calibrate_threshold(distances, far=0.01, identity_pair_count=45)
    record = calibration.to_dict()
    assert list(record) == ["threshold", "far", "shares", "within", "comparisons", "spread"]
    assert ThresholdCalibration.model_validate(record) == calibration
