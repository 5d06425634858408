"""Conversion of nntrain's networks and images to their fastest form in PyTorch."""

import torch

from benchmarks.baselines.shared_math import get_execution_order
from tests.nn.torch_reference import create_torch_model, to_channels_first


def convert_network(network, state_dict=None):
    """Return a channels-last module with in-place activations, by default with random weights."""
    layers = network.backbone + network.layers
    module = create_torch_model(layers, network.sample_shape, state_dict or {}).float()
    for submodule in module.modules():
        if hasattr(submodule, "inplace") and not isinstance(submodule, torch.nn.Dropout):
            submodule.inplace = True
    reordered = torch.nn.Sequential(*(module[index] for index in get_execution_order(layers)))
    return reordered.to(memory_format=torch.channels_last)


def convert_model(model):
    """Return the module for a model's network, with the model's weights."""
    return convert_network(model.network, model.network.to_state_dict(model.weights))


def convert_images(images, *, flatten=False):
    """Convert `[samples, height, width, channels]` from 0-255 to a tensor from 0 to 1."""
    tensor = to_channels_first(images).float() / 255
    if flatten:
        return tensor.flatten(1)
    return tensor.clone(memory_format=torch.channels_last)


def compile_module(module):
    torch.compiler.reset()  # Earlier modules would count toward the recompilation limit.
    return torch.compile(module, dynamic=False)


def freeze_module(module, example_input):
    """Return a frozen trace for inference, in which batch normalization is fused where possible."""
    return torch.jit.freeze(torch.jit.trace(module.eval(), example_input, check_trace=False))
