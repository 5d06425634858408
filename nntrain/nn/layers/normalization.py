"""Layers that normalize: each channel over the batch, or each sample's length."""

from collections.abc import Mapping

import numpy as np
from typing_extensions import override

from nntrain.nn.kernels.matmul import as_matrix
from nntrain.nn.layer import Layer, LayerContext, TensorSpec
from nntrain.nn.onnx_graph import OnnxGraph
from nntrain.nn.window import Window
from nntrain.utils.arrays import Array, Shape

# These are PyTorch's defaults, so that checkpoints are interchangeable with it.
BATCH_NORM_EPS = 1e-5
BATCH_NORM_MOMENTUM = 0.1
MIN_NORM = 1e-12


class BatchNorm(Layer):
    """Batch normalization with a learned scale and shift for each channel or feature."""

    name = "batch_norm"

    @override
    def tensors(self, shape: Shape) -> dict[str, TensorSpec]:
        channel_shape = (shape[1] if len(shape) == 3 else shape[0],)
        return {
            # The scale has the role of a bias: it starts as a constant and is not penalized.
            "weight": TensorSpec(channel_shape, "bias", initial_value=1),
            "bias": TensorSpec(channel_shape, "bias"),
            "running_mean": TensorSpec(channel_shape, "statistic"),
            "running_var": TensorSpec(channel_shape, "statistic", initial_value=1),
        }

    @override
    def get_horizontal_window(self, shape: Shape) -> Window:
        return Window(input_size=shape[2])

    @override
    def bind(self, context: LayerContext) -> None:
        if context.gradients:
            batch_pass = _BatchStatisticsPass(context)
            context.record([batch_pass.forward], [batch_pass.backward])
            return
        x = _view_by_channel(context.x)
        y = _view_by_channel(context.y)
        tensors = context.tensors

        def apply_running_statistics() -> None:
            gain = compute_inference_gain(tensors)
            np.multiply(x, gain[:, None], out=y)
            np.add(y, (tensors["bias"] - gain * tensors["running_mean"])[:, None], out=y)

        def scale_gradient() -> None:
            np.multiply(y, compute_inference_gain(tensors)[:, None], out=x)

        context.record([apply_running_statistics], [scale_gradient])

    @override
    def export(self, graph: OnnxGraph, shape: Shape, inputs: list[str]) -> None:
        graph.apply("BatchNormalization", *inputs, epsilon=BATCH_NORM_EPS)


def compute_inference_gain(tensors: Mapping[str, Array]) -> Array:
    """Return the factor by which a batch norm multiplies each channel at inference."""
    return np.asarray(tensors["weight"] / np.sqrt(tensors["running_var"] + BATCH_NORM_EPS))


def _view_by_channel(activations: Array) -> Array:
    """View images or feature vectors as `[rows, channels, values]`."""
    if activations.ndim == 2:
        return activations[None]
    return activations.reshape(*activations.shape[:2], -1)


class _BatchStatisticsPass:
    """Batch normalization in training, with the statistics pooled over a group of shards.

    Each shard centers `x` in place on its own mean, and the shards then combine their means and
    sums of squares (Chan et al., 1979). The difference from the group's mean is carried along as
    a per-channel offset, which saves a second pass over `x`.
    """

    def __init__(self, context: LayerContext) -> None:
        shard = context.shard
        self._shard = shard
        self._group = slice(shard.group.start, shard.group.stop)
        self._tensors = context.tensors
        self._gradients = context.gradients
        x = _view_by_channel(context.x)
        self._x = x
        self._y = _view_by_channel(context.y)
        _, channel_count, row_length = x.shape
        # A product with ones sums a row faster than `np.add.reduce` does.
        self._ones = np.ones(row_length, x.dtype)

        values_per_sample = x[:, 0].size // shard.sizes[shard.index]
        self._value_counts = (shard.sizes[self._group] * values_per_sample).astype(x.dtype)
        self._total_count = float(self._value_counts.sum())
        self._inverse_std, self._mean_offset = context.allocate_buffer((2, channel_count))
        # Two sums per channel that each shard publishes to its group, in each direction.
        exchange_shape = (2, shard.count, 2, channel_count)
        self._forward_sums, self._backward_sums = shard.allocate_shared(exchange_shape, x.dtype)

    def forward(self) -> None:
        x = self._x
        shard = self._shard
        local_mean, sum_of_squares = self._forward_sums[shard.index]
        np.divide(np.add.reduce(x @ self._ones), x.shape[0] * x.shape[2], out=local_mean)
        np.subtract(x, local_mean[:, None], out=x)
        np.add.reduce(np.vecdot(x, x), out=sum_of_squares)
        shard.wait_at_barrier(shard.group)

        mean = local_mean
        counts = self._value_counts
        if len(counts) > 1:
            shard_means = self._forward_sums[self._group, 0]
            mean = counts @ shard_means / self._total_count
            np.subtract(local_mean, mean, out=self._mean_offset)
            within_shards = np.add.reduce(self._forward_sums[self._group, 1])
            sum_of_squares = within_shards + counts @ np.square(shard_means - mean)
        self._gradients["running_mean"][...] = mean
        np.divide(sum_of_squares, max(self._total_count - 1, 1), out=self._gradients["running_var"])

        np.power(sum_of_squares / self._total_count + BATCH_NORM_EPS, -0.5, out=self._inverse_std)
        gain = self._tensors["weight"] * self._inverse_std
        np.multiply(x, gain[:, None], out=self._y)
        np.add(self._y, (self._tensors["bias"] + gain * self._mean_offset)[:, None], out=self._y)

    def backward(self) -> None:
        x = self._x
        output_gradient = self._y
        shard = self._shard
        bias_gradient = np.add.reduce(output_gradient @ self._ones, out=self._gradients["bias"])
        covariance = (
            np.add.reduce(np.vecdot(x, output_gradient)) + self._mean_offset * bias_gradient
        )
        weight_gradient = np.multiply(covariance, self._inverse_std, out=self._gradients["weight"])
        self._backward_sums[shard.index] = bias_gradient, weight_gradient
        shard.wait_at_barrier(shard.group)

        # The input's gradient is the output's, minus its projections onto the constant and onto
        # the centered input, times the gain.
        intercept, projection = np.add.reduce(self._backward_sums[self._group]) / -self._total_count
        slope = projection * self._inverse_std
        np.multiply(x, slope[:, None], out=x)
        np.add(x, output_gradient, out=x)
        np.add(x, (intercept + slope * self._mean_offset)[:, None], out=x)
        np.multiply(x, (self._tensors["weight"] * self._inverse_std)[:, None], out=x)


class L2Normalize(Layer):
    """Scales each sample, taken as one vector, to a Euclidean length of 1."""

    name = "l2_normalize"
    in_place = True

    @override
    def bind(self, context: LayerContext) -> None:
        x = as_matrix(context.x, context.x.ndim - 1)
        unit_vectors = context.allocate_buffer(x.shape)
        norms = context.allocate_buffer(x.shape[1:])

        def forward() -> None:
            np.maximum(np.sqrt(np.einsum("fn,fn->n", x, x)), MIN_NORM, out=norms)
            np.divide(x, norms, out=unit_vectors)
            x[...] = unit_vectors

        def backward() -> None:
            # Only the component that is perpendicular to the vector changes its direction.
            np.subtract(x, unit_vectors * np.einsum("fn,fn->n", x, unit_vectors), out=x)
            np.divide(x, norms, out=x)

        context.record([forward], [backward])

    @override
    def export(self, graph: OnnxGraph, shape: Shape, inputs: list[str]) -> None:
        vectors = graph.current
        graph.apply("ReduceL2", axes=list(range(1, len(shape) + 1)))
        norms = graph.apply("Max", graph.add_constant(MIN_NORM))
        graph.current = vectors
        graph.apply("Div", norms)
