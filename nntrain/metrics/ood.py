"""Out-of-distribution (OOD) detection by the Mahalanobis distance to the predicted class.

The method follows Lee et al. (2018). Callers normalize each layer's activations to unit length
before they pass them as features.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nntrain.utils.arrays import Array

# Weight of the diagonal that is added to the covariance to keep it well conditioned.
COVARIANCE_SHRINKAGE = 0.2
# Fraction of the mean variance that is added to each feature's, so constant ones cannot dominate.
VARIANCE_FLOOR_FRACTION = 0.1
# Approximate cap on the training samples that are scored to estimate `score_std`.
MAX_SCORED_SAMPLES = 2000
# Lower bound of `score_std`, which is a divisor.
MIN_SCORE_STD = 0.05
# Bounds that keep the float32 distance and its logarithm finite.
MAX_RESIDUAL = 1e6
MIN_SQUARED_DISTANCE = 1e-6
# Expected standard deviation of the scores of unseen samples; that of training samples is 1.
UNSEEN_SCORE_STD = 1.1
# The threshold's margin widens by this number over the sample count, for small validation splits.
SMALL_SAMPLE_CORRECTION = 10
# The threshold flags at most this fraction of the validation samples.
MAX_FLAGGED_FRACTION = 0.025


@dataclass(frozen=True)
class ClassGaussians:
    """One Gaussian per class, with a shared covariance.

    Attributes:
        centers: Class means, `[classes, features]`.
        precision: Inverse covariance divided by the feature count, `[features, features]`.
        score_std: Standard deviation of the training samples' log squared distances, a scalar.
    """

    centers: Array
    precision: Array
    score_std: Array

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """Create an instance from the output of `to_arrays`."""
        return cls(arrays["centres"], arrays["precision"], arrays["spread"])

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays under their names in a checkpoint."""
        return {"centres": self.centers, "precision": self.precision, "spread": self.score_std}


def fit_class_gaussians(features: Array, labels: Array, class_count: int) -> ClassGaussians:
    """Fit the Gaussians to training samples.

    Args:
        features: `[samples, features]`.
        labels: Class indices, `[samples]`.
        class_count: Number of classes. A class without samples gets the overall mean.
    """
    centers = _compute_class_means(features, labels, class_count)
    precision = _estimate_precision(features - centers[labels])
    unscaled = ClassGaussians(centers.astype(np.float32), precision.astype(np.float32), np.ones(()))
    subset = slice(None, None, 1 + len(labels) // MAX_SCORED_SAMPLES)
    training_scores = compute_ood_scores(unscaled, features[subset], labels[subset])
    score_std = max(MIN_SCORE_STD, float(training_scores.std()))
    return replace(unscaled, score_std=np.array(score_std, np.float32))


def _compute_class_means(features: Array, labels: Array, class_count: int) -> Array:
    order = np.argsort(labels, kind="stable")
    class_sizes = np.bincount(labels, minlength=class_count)
    class_starts = np.cumsum(class_sizes) - class_sizes
    is_present = class_sizes > 0
    means = np.tile(features.mean(axis=0), (class_count, 1))
    sums = np.add.reduceat(features[order], class_starts[is_present])
    means[is_present] = sums / class_sizes[is_present, None]
    return means


def _estimate_precision(residuals: Array) -> Array:
    sample_count, feature_count = residuals.shape
    covariance = (residuals.T @ residuals).astype(float) / sample_count
    variances = np.diag(covariance)
    floored_variances = variances + VARIANCE_FLOOR_FRACTION * variances.mean() + 1e-12
    # Correlations are unreliable with few samples per feature, so shrinkage grows.
    shrinkage = COVARIANCE_SHRINKAGE + feature_count / sample_count / 2
    covariance += np.diag(shrinkage * floored_variances)
    return np.asarray(np.linalg.inv(covariance) / feature_count)


def compute_ood_scores(gaussians: ClassGaussians, features: Array, labels: Array) -> Array:
    """Return each sample's log squared Mahalanobis distance, in units of `score_std`.

    Args:
        gaussians: Statistics of the training samples.
        features: `[samples, features]`.
        labels: Index of the class to which each distance is measured, `[samples]`.
    """
    residuals = (features - gaussians.centers[labels]).astype(np.float32)
    residuals = residuals.clip(-MAX_RESIDUAL, MAX_RESIDUAL)
    squared_distances = np.vecdot(residuals @ gaussians.precision, residuals)
    return np.asarray(np.log(squared_distances.clip(MIN_SQUARED_DISTANCE)) / gaussians.score_std)


def choose_ood_threshold(ood_scores: Array, std_count: float) -> float:
    """Return the highest score that counts as in distribution.

    An extreme quantile of a few hundred scores is noisy, so the threshold is set a number of
    standard deviations above the mean. The standard deviation is `UNSEEN_SCORE_STD`, clipped to
    within two standard errors of the observed one.

    Args:
        ood_scores: Scores of the validation samples, `[samples]`.
        std_count: Distance of the threshold from the mean, in standard deviations.
    """
    sample_count = len(ood_scores)
    observed_std = ood_scores.std()
    tolerance = 2 / math.sqrt(2 * sample_count)
    std = np.clip(UNSEEN_SCORE_STD, observed_std * (1 - tolerance), observed_std * (1 + tolerance))
    margin = std * std_count * (1 + SMALL_SAMPLE_CORRECTION / sample_count)
    max_flagged_count = int(MAX_FLAGGED_FRACTION * sample_count)
    min_threshold = np.sort(ood_scores)[-1 - max_flagged_count]
    return float(max(ood_scores.mean() + margin, min_threshold))
