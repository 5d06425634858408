"""Direct and Winograd convolution compared with the definition of convolution."""

import numpy as np
import pytest

from nntrain.nn import plan_builder
from nntrain.nn.execution_plan import ExecutionPlan
from nntrain.nn.initializers import create_initial_weights
from nntrain.nn.kernels import conv_direct, conv_winograd, matmul
from nntrain.nn.kernels.costs import ConvWorkload
from nntrain.nn.kernels.winograd_transforms import TileSize, choose_tile_size
from nntrain.nn.layers import conv
from nntrain.nn.network import LayerShapeError
from tests.support.networks import create_network, create_random_conv


class ReferenceConvolution:
    """A convolution of `[batch, channels, height, width]` arrays, one output pixel at a time."""

    def __init__(self, layer, weight, bias):
        self.weight = weight
        self.bias = bias
        self.kernel_shape = weight.shape[2:]
        self.stride = np.broadcast_to(layer.stride, 2)
        if layer.padding == "same":
            self.padding = [((size - 1) // 2, size // 2) for size in self.kernel_shape]
        else:
            self.padding = [(size, size) for size in np.broadcast_to(layer.padding, 2)]
        self.padded_input = None

    def forward(self, x):
        self.padded_input = np.pad(x, [(0, 0), (0, 0), *self.padding])
        padded_shape = self.padded_input.shape[2:]
        output_shape = np.subtract(padded_shape, self.kernel_shape) // self.stride + 1
        y = np.empty((len(x), len(self.weight), *output_shape))
        for row, column in np.ndindex(y.shape[2:]):
            patch = self.padded_input[self._get_window(row, column)]
            y[..., row, column] = np.einsum("ncij,fcij->nf", patch, self.weight) + self.bias
        return y

    def backward(self, output_gradient):
        """Return the input gradient, and the parameter gradients by name."""
        padded_gradient = np.zeros_like(self.padded_input)
        weight_gradient = np.zeros_like(self.weight)
        for row, column in np.ndindex(output_gradient.shape[2:]):
            window = self._get_window(row, column)
            pixel_gradient = output_gradient[..., row, column]
            weight_gradient += np.einsum("nf,ncij->fcij", pixel_gradient, self.padded_input[window])
            padded_gradient[window] += np.einsum("nf,fcij->ncij", pixel_gradient, self.weight)
        (top, bottom), (left, right) = self.padding
        height, width = padded_gradient.shape[2:]
        input_gradient = padded_gradient[..., top : height - bottom, left : width - right]
        bias_gradient = output_gradient.sum(axis=(0, 2, 3))
        return input_gradient, {"weight": weight_gradient, "bias": bias_gradient}

    def _get_window(self, row, column):
        top, left = self.stride * (row, column)
        kernel_height, kernel_width = self.kernel_shape
        return np.s_[..., top : top + kernel_height, left : left + kernel_width]


def select_kernel_variant(monkeypatch, seed, rng):
    """Select the algorithm and its code paths by `seed` instead of by estimated cost."""

    def choose_random_tile(vertical, horizontal, *_):
        use_winograd = seed % 3 != 0 and vertical.stride == horizontal.stride == 1
        tile_height = int(rng.integers(2, 10 - vertical.kernel_size))
        tile_width = int(rng.integers(2, 10 - horizontal.kernel_size))
        covered_height = vertical.output_size * vertical.kernel_size
        if vertical.input_size == vertical.padded_size == covered_height:
            tile_height = 1
        cost = 0 if use_winograd else np.inf
        return cost, TileSize(tile_height, tile_width)

    monkeypatch.setattr(conv, "choose_tile_size", choose_random_tile)
    monkeypatch.setattr(conv_winograd, "LONG_RUN_LENGTH", 1 if seed % 2 else 192)
    monkeypatch.setattr(matmul, "get_blas_kernel", lambda: "skylakex" if seed % 5 else "haswell")
    if seed % 4 == 1:
        monkeypatch.setattr(plan_builder, "VALUES_PER_STRIP", 1)
        monkeypatch.setattr(conv_winograd, "MIN_TILES_PER_PRODUCT", 1)


def create_random_two_conv_network(rng):
    while True:
        entries = [create_random_conv(rng), create_random_conv(rng)]
        height, width = rng.integers(1, 16, 2).tolist()
        try:
            return create_network(entries, (height, width, 2))
        except LayerShapeError:
            continue


def run_inference(network, batch_size, dtype):
    weights = create_initial_weights(network, "he", 0, dtype)
    plan = ExecutionPlan(network, weights, batch_size, training=False)
    plan.input[...] = np.random.default_rng(0).random(plan.input.shape, np.float32)
    plan.forward()
    return plan.output


@pytest.mark.parametrize("seed", range(120))
def test_direct_and_winograd_convolution_match_reference(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    select_kernel_variant(monkeypatch, seed, rng)
    network = create_random_two_conv_network(rng)
    weights = rng.normal(size=network.size)
    samples = rng.normal(size=(5, *network.sample_shape))
    state_dict = network.to_state_dict(weights)
    references = [
        ReferenceConvolution(layer, state_dict[f"{index}/weight"], state_dict[f"{index}/bias"])
        for index, layer in enumerate(network.layers)
    ]
    expected_output = np.moveaxis(samples, 3, 1)
    for reference in references:
        expected_output = reference.forward(expected_output)

    plan = ExecutionPlan(network, weights, len(samples), training=True)
    plan.input[...] = samples
    plan.forward()
    np.testing.assert_allclose(plan.output, expected_output, rtol=1e-8, atol=1e-8)

    output_gradient = rng.normal(size=expected_output.shape)
    plan.output[...] = output_gradient
    plan.backward()
    gradients = network.to_state_dict(plan.gradient)
    for index in (1, 0):
        output_gradient, expected_gradients = references[index].backward(output_gradient)
        for name, expected in expected_gradients.items():
            np.testing.assert_allclose(gradients[f"{index}/{name}"], expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("kernel", [3, 5, 7])
def test_winograd_keeps_float32_precision(kernel):
    network = create_network([{"conv": {"filters": 64, "kernel": kernel}}], (18, 18, 64))
    windows = network.layers[0].get_windows(network.stack[0].input_shape)
    workload = ConvWorkload(
        channel_count=64,
        filter_count=64,
        batch_size=32,
        needs_weight_gradient=False,
        needs_input_gradient=False,
    )
    winograd_cost, _ = choose_tile_size(*windows, workload)
    assert winograd_cost < conv_direct.estimate_cost(*windows, workload)

    float32_output = run_inference(network, batch_size=32, dtype=np.float32)
    float64_output = run_inference(network, batch_size=32, dtype=np.float64)
    assert float32_output.dtype == np.float32
    assert np.linalg.norm(float32_output - float64_output) < 1e-5 * np.linalg.norm(float64_output)
