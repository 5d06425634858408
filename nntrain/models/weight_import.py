"""Initializing a model from `model.weights`: a checkpoint, or a `.mat` file of Theta matrices."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nntrain.data.readers.array_file import open_array_file
from nntrain.data.samples import validate_numeric_array
from nntrain.models.state import ModelState
from nntrain.nn.layers.dense import Dense
from nntrain.nn.network import Parameter
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError


def import_parent_weights(
    model: ModelState[Any], parent: ModelState[Any], path: Path, note: Callable[[str], None]
) -> None:
    """Copy the weights of `parent`, the model in the checkpoint at `path`, into `model.weights`.

    The model's head decides what happens to the output layers if the classes differ.

    Raises:
        InputError: If the parent lacks a tensor of the required shape.
    """
    network = model.network
    tensors = parent.network.to_state_dict(parent.weights)
    initial_tensors = network.to_state_dict(model.weights)
    head_start = len(network.backbone) + len(model.body_layers)
    head_paths = {node.path for node in network.stack[head_start:]}

    parameters = []
    for parameter in _list_importable_parameters(model):
        if parameter.node.path in head_paths:
            parent_tensor = tensors.get(parameter.path, np.empty(0))
            tensor = model.head.transfer_tensor(
                parent.head, parent_tensor, initial_tensors[parameter.path]
            )
            if tensor is None:
                continue
            tensors[parameter.path] = tensor
        parameters.append(parameter)
    if head_paths - {parameter.node.path for parameter in parameters}:
        note(f"{path}: was trained on different classes, so the output layer is reinitialized")
    _copy_tensors(model, parameters, tensors, path)


def import_matlab_weights(model: ModelState[Any], path: Path) -> None:
    """Copy the matrices `Theta1`, `Theta2`, ... of a `.mat` file into the model's dense layers.

    Each matrix is `[outputs, 1 + inputs]` with the bias first, as in Andrew Ng's course.

    Raises:
        InputError: If the matrices do not match the dense layers in number or shape.
    """
    layer_paths = [node.path for node in model.network.stack if isinstance(node.layer, Dense)]
    expected_names = [f"Theta{number}" for number in range(1, len(layer_paths) + 1)]
    tensors = {}
    with open_array_file(path) as loaders:
        names = sorted(name for name in loaders if name.startswith("Theta"))
        if names != sorted(expected_names):
            raise InputError(
                f"{path}: contains {names or 'no Theta matrix'}, but the network needs "
                f"{expected_names}; change model.layers to match the file"
            )
        for layer_path, name in zip(layer_paths, expected_names, strict=True):
            theta = validate_numeric_array(loaders[name](), f"{path}: {name}")
            weight = theta[:, 1:]
            if layer_path == layer_paths[0]:
                weight = _reorder_pixel_columns(weight, model)
            tensors[f"{layer_path}/weight"] = weight
            tensors[f"{layer_path}/bias"] = theta[:, 0]
    _copy_tensors(model, _list_importable_parameters(model), tensors, path)


def _reorder_pixel_columns(weight: Array, model: ModelState[Any]) -> Array:
    """Convert a first layer's inputs from the source's pixel order to channel, row, column."""
    shape = model.preprocessor.shape
    if len(shape) != 3 or weight.shape[1] != math.prod(shape):
        return weight
    images = weight.reshape(len(weight), *shape, order=model.source.order or "F")
    return images.transpose(0, 3, 1, 2).reshape(len(weight), -1)


def _list_importable_parameters(model: ModelState[Any]) -> list[Parameter]:
    """Return all parameters except those of the loss, which belong to one run."""
    parameters = model.network.parameters
    return [parameter for parameter in parameters if not parameter.path.startswith("loss/")]


def _copy_tensors(
    model: ModelState[Any],
    parameters: Sequence[Parameter],
    tensors: Mapping[str, Array],
    path: Path,
) -> None:
    for parameter in parameters:
        tensor = tensors.get(parameter.path)
        if tensor is None or tensor.shape != parameter.stored_shape:
            actual = "no such tensor" if tensor is None else f"the shape {list(tensor.shape)}"
            raise InputError(
                f"{path}: layer {parameter.node.path} needs a {parameter.name} of shape "
                f"{list(parameter.stored_shape)}, but the file has {actual}; "
                "change model.layers to match the file"
            )
    state_dict = {parameter.path: tensors[parameter.path] for parameter in parameters}
    model.network.load_state_dict(state_dict, model.weights)
