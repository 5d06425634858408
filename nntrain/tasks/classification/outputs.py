"""A classifier's outputs: each sample's logits and its out-of-distribution (OOD) score.

The OOD score increases with the Mahalanobis distance from a sample's features (see
`extract_ood_features`) to the training mean of its predicted class; `metrics.ood` defines its
scale. An outputs array is `[samples, units + 1]`, with the OOD score in the last column.
"""

import functools
import math
from collections.abc import Mapping

import numpy as np

from nntrain.metrics.ood import ClassGaussians, compute_ood_scores
from nntrain.models.network_outputs import InputGetter, compute_network_outputs
from nntrain.models.state import ModelState
from nntrain.nn.execution_plan import ExecutionPlan
from nntrain.nn.inference import InferenceEngine
from nntrain.nn.kernels.matmul import as_matrix
from nntrain.nn.losses.classification import OutputActivation
from nntrain.tasks.classification.head import ClassificationHead
from nntrain.utils.arrays import Array, select_evenly_spaced

# The OOD score costs feature_count**2 multiply-adds per sample. The feature count is chosen so
# that this is the given fraction of the network's own cost, within the two bounds.
OOD_COST_FRACTION = 0.08
MIN_OOD_FEATURES = 64
MAX_OOD_FEATURES = 640
# The first hidden layer is pooled over a grid, because its edge features need a coarse position.
# Later layers are pooled globally.
FIRST_LAYER_GRID_SIZE = 2
# Avoids a division by zero when all of a layer's activations are zero.
_NORM_EPSILON = 1e-12

_select_feature_indices = functools.cache(select_evenly_spaced)


def compute_classifier_outputs(
    model: ModelState[ClassificationHead],
    engine: InferenceEngine,
    sample_count: int,
    get_inputs: InputGetter,
) -> Array:
    """Run a classifier on preprocessed samples, and return `[samples, units + 1]` outputs."""
    read_outputs = functools.partial(_read_outputs, model.head.activation, model.statistics)
    return compute_network_outputs(model, engine, sample_count, get_inputs, read_outputs)


def get_logits(outputs: Array) -> Array:
    """Return the `[samples, units]` logits of an outputs array."""
    return outputs[:, :-1]


def get_ood_scores(outputs: Array) -> Array:
    """Return the `[samples]` OOD scores of an outputs array."""
    return outputs[:, -1]


def _read_outputs(
    activation: OutputActivation, statistics: Mapping[str, Array], plan: ExecutionPlan
) -> Array:
    logits = plan.output
    ood_scores = np.zeros(len(logits), logits.dtype)
    if statistics:  # They exist only after training has finished.
        gaussians = ClassGaussians.from_arrays(statistics)
        predictions = activation.predict_classes(logits)
        ood_scores[:] = compute_ood_scores(gaussians, extract_ood_features(plan), predictions)
    return np.column_stack([logits, ood_scores])


def extract_ood_features(plan: ExecutionPlan) -> Array:
    """Return the `[samples, features]` OOD features.

    They are the pooled, L2-normalized inputs of each top-level weighted layer after the first. The
    network input is appended if it is flat or there is no hidden layer. At most
    `MAX_OOD_FEATURES` evenly spaced features are kept.

    Args:
        plan: A plan whose forward pass has just run.
    """
    network_input, *hidden_activations = plan.weighted_layer_inputs
    feature_blocks = []
    for layer_index, activations in enumerate(hidden_activations):
        pooled = _pool_regions(activations, FIRST_LAYER_GRID_SIZE if layer_index == 0 else 1)
        norms = np.sqrt(np.einsum("fn,fn->n", pooled, pooled))
        feature_blocks.append(pooled / (norms + _NORM_EPSILON))
    if network_input.ndim == 2 or not feature_blocks:
        # Tabular features can be anomalous by magnitude alone, so they are not L2-normalized.
        # The divisor gives standardized inputs a norm of about 1, like the other blocks.
        flat_input = network_input.reshape(-1, network_input.shape[-1])
        feature_blocks.append(flat_input / math.sqrt(len(flat_input)))
    features = np.concatenate(feature_blocks)

    affordable_count = math.sqrt(OOD_COST_FRACTION * plan.network.multiply_add_count)
    max_count = int(min(max(affordable_count, MIN_OOD_FEATURES), MAX_OOD_FEATURES))
    return features[_select_feature_indices(len(features), max_count)].T


def _pool_regions(activations: Array, grid_size: int) -> Array:
    """Sum `[height, channels, width, batch]` over a square grid, giving `[features, batch]`."""
    if activations.ndim == 2:
        return activations
    height, _, width, _ = activations.shape
    row_sums = _create_pooling_matrix(height, grid_size) @ as_matrix(activations)
    row_sums = row_sums.reshape(grid_size, *activations.shape[1:])
    region_sums = _create_pooling_matrix(width, grid_size) @ row_sums
    region_sums = region_sums.swapaxes(1, 2).copy()  # [grid_size, grid_size, channels, batch]
    return as_matrix(region_sums, row_axis_count=3)


@functools.cache
def _create_pooling_matrix(length: int, region_count: int) -> Array:
    """Return a `[region_count, length]` matrix of ones and zeros that sums each region."""
    matrix = np.zeros((region_count, length), np.float32)
    for region_index, positions in enumerate(np.array_split(np.arange(length), region_count)):
        matrix[region_index, positions] = 1
    return matrix
