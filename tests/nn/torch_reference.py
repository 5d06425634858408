"""PyTorch equivalents of nntrain networks, as reference implementations.

Importing this module skips the importing test module if PyTorch is not installed.
"""

import numpy as np
import pytest

from nntrain.nn.execution_plan import ExecutionPlan
from nntrain.nn.initializers import create_initial_weights

torch = pytest.importorskip("torch")
nn = torch.nn

ACTIVATION_CLASSES = {"relu": nn.ReLU, "elu": nn.ELU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}
POOL_CLASSES = {"max_pool": nn.MaxPool2d, "avg_pool": nn.AvgPool2d}


class L2Normalize(nn.Module):
    def forward(self, x):
        return nn.functional.normalize(x.flatten(1)).reshape(x.shape)


class Dense(nn.Linear):
    def forward(self, x):
        return super().forward(x.flatten(1))


class Residual(nn.Sequential):
    """A residual block whose last child is the shortcut, so that keys match checkpoint paths."""

    def forward(self, x):
        *layers, shortcut = self
        hidden = x
        for layer in layers:
            hidden = layer(hidden)
        return hidden + shortcut(x)


def create_torch_model(layers, sample_shape, state_dict):
    """Return an equivalent float64 module in training mode, which takes channels-first input.

    Args:
        layers: The nntrain layers.
        sample_shape: `(height, width, channels)` or `(features,)`.
        state_dict: Arrays by checkpoint path, such as `2/0/weight`.
    """
    example_batch = to_channels_first(np.zeros((2, *sample_shape), np.float32))
    model = nn.Sequential(*_create_modules(layers, example_batch)).double().train()
    for path, array in state_dict.items():
        model.state_dict()[path.replace("/", ".")].copy_(torch.tensor(np.array(array)))
    return model


def to_channels_first(samples):
    """Convert samples to a tensor. Images become `[batch, channels, height, width]`."""
    return torch.tensor(samples.transpose(0, 3, 1, 2) if samples.ndim == 4 else samples)


def assert_matches_torch(network, rng, batch_size=5):
    """Assert that inference outputs, training outputs and gradients equal PyTorch's."""
    weights = create_initial_weights(network, "auto", 0, np.float64)
    weights += rng.uniform(0, 0.1, weights.size)
    samples = rng.normal(size=(batch_size, *network.sample_shape))
    state_dict = network.to_state_dict(weights)
    torch_model = create_torch_model(network.layers, network.sample_shape, state_dict)

    for training in (False, True):
        plan = ExecutionPlan(network, weights, batch_size, training=training)
        expected_output = torch_model.train(training)(to_channels_first(samples))
        output_gradient = rng.normal(size=expected_output.shape)
        # The second step detects state that the first step left in the buffers.
        for _ in range(2):
            plan.input[...] = samples
            plan.forward()
            np.testing.assert_allclose(plan.output, expected_output.detach(), rtol=1e-8, atol=1e-9)
            if training:
                plan.output[...] = output_gradient
                plan.backward()

    expected_output.backward(torch.tensor(output_gradient))
    gradients = network.to_state_dict(plan.gradient)
    for name, parameter in torch_model.named_parameters():
        gradient = gradients[name.replace(".", "/")]
        np.testing.assert_allclose(gradient, parameter.grad, rtol=1e-7, atol=1e-8, err_msg=name)


def _create_modules(layers, x):
    """Return one module per layer. The example batch `x` provides the input sizes."""
    modules = []
    for layer in layers:
        module = _create_module(layer, x)
        x = module.eval()(x)
        modules.append(module)
    return modules


def _create_module(layer, x):
    match layer.name:
        case "conv":
            return nn.Conv2d(x.shape[1], layer.filters, layer.kernel, layer.stride, layer.padding)
        case "dense":
            return Dense(x[0].numel(), layer.units)
        case "batch_norm":
            batch_norm_class = nn.BatchNorm2d if x.ndim == 4 else nn.BatchNorm1d
            return batch_norm_class(x.shape[1])
        case "max_pool" | "avg_pool":
            return POOL_CLASSES[layer.name](layer.size, layer.stride, layer.padding)
        case "adaptive_pool":
            return nn.AdaptiveAvgPool2d(layer.size)
        case "residual":
            block = Residual(*_create_modules(layer.layers, x))
            block.shortcut = nn.Sequential(*_create_modules(layer.shortcut, x))
            return block
        case "dropout":
            return nn.Dropout(layer.rate)
        case "l2_normalize":
            return L2Normalize()
        case _:
            return ACTIVATION_CLASSES[layer.name]()
