"""Local contrast normalization, which removes uneven illumination from photos."""

import functools

import numpy as np

from nntrain.utils.arrays import Array
from nntrain.utils.traceable import traceable

# Added before the logarithm, which would otherwise amplify the noise in shadows.
LOG_OFFSET = 0.02
# Added to the local variance, so that flat regions are not amplified.
VARIANCE_OFFSET = 0.003
# The standard deviation of the Gaussian window, as a fraction of the image's shorter side.
SIGMA_FRACTION = 0.045
# Keeps the weights of distant pixels from underflowing to denormal numbers.
MAX_EXPONENT = 30


@functools.lru_cache(16)
def _get_blur_matrices(height: int, width: int) -> tuple[Array, Array]:
    """Return the matrices for which `vertical @ image @ horizontal` is a Gaussian blur."""
    sigma = SIGMA_FRACTION * min(height, width)

    def create_matrix(length: int) -> Array:
        distances = (np.arange(length)[:, None] - np.arange(length)) / sigma
        weights = np.exp(-np.minimum(distances**2 / 2, MAX_EXPONENT))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)

    return create_matrix(height), create_matrix(width).T.copy()


@traceable
def normalize_local_contrast(images: Array) -> Array:
    """Standardize the log intensity of each pixel by its neighborhood's mean and variance.

    Illumination is a smooth factor, so after the logarithm it is part of the local mean.

    Args:
        images: Values from 0 to 1, `[..., height, width]`.
    """
    vertical_blur, horizontal_blur = _get_blur_matrices(*images.shape[-2:])
    detail = np.log(images.clip(0, None) + LOG_OFFSET)
    detail -= vertical_blur @ (detail @ horizontal_blur)
    variance = vertical_blur @ (np.square(detail) @ horizontal_blur)
    return np.asarray(detail / np.sqrt(variance + VARIANCE_OFFSET))
