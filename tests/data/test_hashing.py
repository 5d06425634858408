"""Sample hashes depend on values, and not on how they are stored."""

import numpy as np

from nntrain.data.hashing import hash_samples
from tests.support.data import load_digits


def test_image_hash_is_independent_of_dtype_and_scale():
    images = load_digits(20)[0][..., None]
    variants = [
        images.astype(np.float32),
        images.astype(np.int64),
        images / 255,
        images / np.float32(255),
    ]
    for variant in variants:
        assert (hash_samples(variant) == hash_samples(images)).all()


def test_grayscale_hash_is_independent_of_channel_count():
    images = load_digits(20)[0][..., None]
    assert (hash_samples(images.repeat(3, axis=3)) == hash_samples(images)).all()


def test_feature_hash_uses_float32_precision_for_small_values_only():
    decimals = np.random.default_rng(0).normal(size=(20, 5)).round(3)
    assert (hash_samples(decimals) == hash_samples(decimals.astype(np.float32))).all()
    assert len(set(hash_samples(np.array([[0.0], [-0.0]])))) == 1
    assert len(set(hash_samples(1e9 + np.arange(9.0)[:, None]))) == 9
