"""Pretrained ResNet backbones, built from nntrain's layers and loaded from timm's tensor names."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nntrain.config.backbone import BACKBONE_BLOCKS, BackboneSection
from nntrain.models.backbone_download import fetch_backbone
from nntrain.nn.layer import Layer
from nntrain.nn.layers.conv import create_padded_conv_entry
from nntrain.preprocessing.normalization import IMAGENET_MEAN, IMAGENET_STD
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError

STEM_FILTERS = 64
# Twice the longest stage of ResNet-34. It bounds the network that a weights file can describe.
MAX_BLOCKS_PER_STAGE = 12
# For each layer inside a residual block, its relative path and its module name in timm.
_BLOCK_MODULE_NAMES = {
    "/0": "conv1",
    "/1": "bn1",
    "/3": "conv2",
    "/4": "bn2",
    "/shortcut/0": "downsample.0",
    "/shortcut/1": "downsample.1",
}


class _BackboneLayer(NamedTuple):
    """A top-level layer's config entry, and timm's module name for each relative path in it."""

    entry: Any
    module_names: dict[str, str]


def create_backbone_layers(backbone: BackboneSection) -> list[Layer]:
    """Create the layers of a backbone, up to its last requested stage."""
    return [Layer.parse(layer.entry) for layer in _describe_resnet(_count_blocks(backbone))]


def list_frozen_paths(backbone: BackboneSection, layers: Sequence[Layer]) -> list[str]:
    """Return the paths of those of the backbone's `layers` that `backbone.frozen` selects."""
    if isinstance(backbone.frozen, bool):
        return ["backbone"] if backbone.frozen else []
    # Every stage except the first begins with a block that has a projection shortcut.
    stage_indices = np.cumsum([bool(layer.branches().get("shortcut")) for layer in layers])
    return [f"backbone/{index}" for index in np.flatnonzero(stage_indices < backbone.frozen)]


def load_backbone_tensors(
    backbone: BackboneSection, state_dict: Mapping[str, Array], note: Callable[[str], None]
) -> dict[str, Array]:
    """Read the pretrained values of a network's backbone tensors.

    Args:
        backbone: The config section.
        state_dict: All of the network's tensors by path, which give the expected shapes.
        note: Receives a message when a download starts.

    Returns:
        The backbone's tensors by path.

    Raises:
        InputError: If the file lacks a tensor, or has one of the wrong shape or not finite.
    """
    is_named = backbone.name in BACKBONE_BLOCKS
    path = fetch_backbone(backbone.name, note) if is_named else Path(backbone.name)
    with _open_safetensors(path) as file:
        tensor_names = file.keys()
        pretrained = {name: file.get_tensor(name) for name in tensor_names}
    tensors = _select_tensors(pretrained, _count_blocks(backbone), state_dict)

    stem_weight = tensors["backbone/0/weight"]
    if state_dict["backbone/0/weight"].shape[1] == 1 and stem_weight.shape[1:2] == (3,):
        tensors["backbone/0/weight"], tensors["backbone/0/bias"] = _convert_to_gray(stem_weight)
    for tensor_path, tensor in tensors.items():
        expected_shape = state_dict[tensor_path].shape
        if tensor.shape != expected_shape or not np.isfinite(tensor).all():
            raise InputError(
                f"{path}: has no finite tensor of shape {list(expected_shape)} for {tensor_path}; "
                "use the weights of a ResNet-18 or ResNet-34"
            )
    return tensors


def _select_tensors(
    pretrained: Mapping[str, Array], block_counts: Sequence[int], state_dict: Mapping[str, Array]
) -> dict[str, Array]:
    """Map timm's tensors to the paths of `state_dict`. A missing tensor becomes an empty array."""
    module_names = {
        f"backbone/{index}{relative_path}": module_name
        for index, layer in enumerate(_describe_resnet(block_counts))
        for relative_path, module_name in layer.module_names.items()
    }
    tensors = {}
    for tensor_path, initial_tensor in state_dict.items():
        layer_path, _, tensor_name = tensor_path.rpartition("/")
        if layer_path not in module_names:
            continue
        # A ResNet's convolutions have no bias, whereas nntrain's always do.
        is_conv_bias = tensor_name == "bias" and state_dict[f"{layer_path}/weight"].ndim == 4
        default = np.zeros_like(initial_tensor) if is_conv_bias else np.empty(0)
        tensors[tensor_path] = pretrained.get(f"{module_names[layer_path]}.{tensor_name}", default)
    return tensors


def _count_blocks(backbone: BackboneSection) -> Sequence[int]:
    """Return the number of residual blocks in each requested stage."""
    if backbone.name in BACKBONE_BLOCKS:
        return BACKBONE_BLOCKS[backbone.name][: backbone.stages]
    with _open_safetensors(Path(backbone.name)) as file:
        tensor_names = set(file.keys())
    block_counts = [
        sum(
            f"layer{stage}.{block}.conv1.weight" in tensor_names
            for block in range(MAX_BLOCKS_PER_STAGE)
        )
        for stage in range(1, backbone.stages + 1)
    ]
    has_bottleneck_blocks = "layer1.0.conv3.weight" in tensor_names
    if not all(block_counts) or has_bottleneck_blocks:
        raise InputError(
            f"{backbone.name}: is not a ResNet with {backbone.stages} stages of basic blocks; use "
            "a ResNet-18 or ResNet-34 with the tensor names of timm or torchvision"
        )
    return block_counts


def _describe_resnet(block_counts: Sequence[int]) -> Iterator[_BackboneLayer]:
    yield _BackboneLayer(create_padded_conv_entry(STEM_FILTERS, 7, 2), {"": "conv1"})
    yield _BackboneLayer("batch_norm", {"": "bn1"})
    yield _BackboneLayer("relu", {})
    yield _BackboneLayer({"max_pool": {"size": 3, "stride": 2, "padding": 1}}, {})
    for stage_index, block_count in enumerate(block_counts):
        for block_index in range(block_count):
            yield _describe_block(stage_index, block_index)
            yield _BackboneLayer("relu", {})


def _describe_block(stage_index: int, block_index: int) -> _BackboneLayer:
    filters = STEM_FILTERS * 2**stage_index
    downsamples = stage_index > 0 and block_index == 0
    stride = 2 if downsamples else 1
    layers = [
        create_padded_conv_entry(filters, 3, stride),
        "batch_norm",
        "relu",
        create_padded_conv_entry(filters, 3, 1),
        "batch_norm",
    ]
    shortcut = [create_padded_conv_entry(filters, 1, stride), "batch_norm"] if downsamples else []
    module_names = {
        relative_path: f"layer{stage_index + 1}.{block_index}.{name}"
        for relative_path, name in _BLOCK_MODULE_NAMES.items()
    }
    return _BackboneLayer({"residual": {"layers": layers, "shortcut": shortcut}}, module_names)


def _convert_to_gray(weight: Array) -> tuple[Array, Array]:
    """Fold the stem's three input channels into one, which stands for three equal channels.

    A gray input is normalized with the mean of ImageNet's channel statistics, so the differences
    between the channels move into the returned weight and bias.

    Args:
        weight: `[filters, 3, height, width]`.

    Returns:
        The weight, `[filters, 1, height, width]`, and the bias, `[filters]`.
    """
    mean = np.array(IMAGENET_MEAN)
    std = np.array(IMAGENET_STD)
    gray_weight = np.einsum("fchw,c->fhw", weight, std.mean() / std)[:, None]
    bias = weight.sum(axis=(2, 3)) @ ((mean.mean() - mean) / std)
    return gray_weight, bias


@contextlib.contextmanager
def _open_safetensors(path: Path) -> Iterator[Any]:
    from safetensors import SafetensorError, safe_open  # Only runs with a backbone need it.

    try:
        with safe_open(path, "numpy") as file:
            yield file
    except (OSError, SafetensorError, TypeError) as error:
        raise InputError(
            f"{path}: cannot be read as a safetensors file ({error}); correct model.backbone"
        ) from None
