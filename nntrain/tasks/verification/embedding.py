"""From the network's outputs to embeddings: mirror averaging and within-class whitening.

A view is the network's `[samples, dimensions]` output for one orientation of the samples. A model
has one view, or two if it also embeds each sample's mirror image.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from nntrain.models.network_outputs import InputGetter, compute_network_outputs
from nntrain.models.state import ModelState
from nntrain.nn.inference import InferenceEngine
from nntrain.nn.layers.normalization import MIN_NORM
from nntrain.tasks.verification.head import VerificationHead
from nntrain.utils.arrays import Array

# This fraction of the mean within-class variance is added to the variance of every direction,
# because the small variances are poorly estimated and would amplify noise.
WHITENING_SHRINKAGE = 0.7
# The whitening matrix is square, and its eigendecomposition takes cubic time.
MAX_WHITENED_DIMENSIONS = 4096
# This fraction of the overall standard deviation keeps nearly constant dimensions from dominating.
IMPRINTING_STD_FLOOR = 0.1
_EPSILON = 1e-30


def compute_embeddings(
    model: ModelState[VerificationHead],
    engine: InferenceEngine,
    sample_count: int,
    get_inputs: InputGetter,
) -> Array:
    """Return the `[samples, dimensions]` embeddings of preprocessed samples."""
    return combine_views(compute_views(model, engine, sample_count, get_inputs), model.statistics)


def compute_views(
    model: ModelState[VerificationHead],
    engine: InferenceEngine,
    sample_count: int,
    get_inputs: InputGetter,
) -> list[Array]:
    """Run the network on preprocessed samples and, if the model mirrors, on their mirror images."""
    views = [compute_network_outputs(model, engine, sample_count, get_inputs)]
    if model.head.mirror:
        get_mirrored_inputs = partial(_get_mirrored_inputs, get_inputs)
        views.append(compute_network_outputs(model, engine, sample_count, get_mirrored_inputs))
    return views


def _get_mirrored_inputs(get_inputs: InputGetter, indices: slice | Array) -> Array:
    return get_inputs(indices)[:, :, ::-1]


def combine_views(views: list[Array], statistics: Mapping[str, Array]) -> Array:
    """Sum the views, and apply the whitening if `statistics` has one."""
    embeddings = _normalize_rows(views[0] + views[1]) if len(views) > 1 else views[0]
    if "whitening" not in statistics:
        return embeddings
    return _normalize_rows((embeddings - statistics["mean"]) @ statistics["whitening"])


def fit_whitening(views: list[Array], labels: Array) -> dict[str, Array]:
    """Fit a transform that shrinks the directions of within-class variation, such as lighting.

    Returns:
        The statistics `mean`, `[dimensions]`, and `whitening`, `[dimensions, dimensions]`.
    """
    outputs = np.concatenate(views).astype(float)
    labels = np.tile(labels, len(views))
    class_sums = _sum_by_class(outputs, labels, labels.max() + 1)
    class_means = class_sums / np.bincount(labels).clip(1)[:, None]
    residuals = outputs - class_means[labels]
    variances, directions = np.linalg.eigh(residuals.T @ residuals / len(outputs))
    relative_variances = variances.clip(0) / (variances.mean() + _EPSILON)
    matrix = directions / np.sqrt(relative_variances + WHITENING_SHRINKAGE)
    dtype = views[0].dtype
    return {"mean": outputs.mean(axis=0).astype(dtype), "whitening": matrix.astype(dtype)}


def imprint_class_centers(centers: Array, views: list[Array], labels: Array) -> None:
    """Point each class center at the mean of its samples, in place and keeping its length.

    Args:
        centers: `[classes, dimensions]`, the weights of the CosFace loss.
        views: The outputs for some samples of each class.
        labels: `[samples]`.
    """
    outputs = np.concatenate(views)
    labels = np.tile(labels, len(views))
    # Batch normalization will standardize the outputs once training starts.
    std = outputs.std(axis=0) + IMPRINTING_STD_FLOOR * outputs.std() + _EPSILON
    standardized = _normalize_rows((outputs - outputs.mean(axis=0)) / std)
    class_sums = _sum_by_class(standardized, labels, len(centers))
    has_samples = class_sums.any(axis=1)
    lengths = np.linalg.norm(centers[has_samples], axis=1, keepdims=True)
    centers[has_samples] = _normalize_rows(class_sums[has_samples]) * lengths


def _sum_by_class(rows: Array, labels: Array, class_count: int) -> Array:
    sums = np.zeros((class_count, rows.shape[1]), rows.dtype)
    np.add.at(sums, labels, rows)
    return sums


def _normalize_rows(rows: Array) -> Array:
    norms = np.sqrt(np.vecdot(rows, rows)).clip(MIN_NORM)
    return np.asarray(rows / norms[:, None])
