"""Synthetic photos with many identities."""

import numpy as np


def create_faces(identity_count=16, images_per_identity=5):
    """Return `(images, labels)`. Each identity is a 6x6 block pattern, as uint8 `[48, 48]`."""
    rng = np.random.default_rng(0)
    patterns = rng.uniform(40, 200, (identity_count, 1, 6, 6))
    noise = rng.normal(0, 12, (identity_count, images_per_identity, 6, 6))
    images = np.kron(patterns + noise, np.ones((8, 8))).reshape(-1, 48, 48).astype(np.uint8)
    labels = np.repeat(np.arange(identity_count), images_per_identity)
    return images, labels
