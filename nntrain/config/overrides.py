"""Dotted overrides, such as `--set optimizer.lr=1e-3`, applied to a config before validation."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from nntrain.config.schema import AugmentationOverrides
from nntrain.config.yaml_io import LITERAL_KEYS, parse_yaml
from nntrain.utils.errors import InputError
from nntrain.utils.settings import KeyPath

Overrides = Mapping[str, Any]  # From a dotted key to its new value.

# Setting a key on the left removes the key on the right from the same section.
EXCLUSIVE_KEYS: dict[KeyPath, str] = {("train", "steps"): "epochs", ("train", "epochs"): "steps"}


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse `KEY=VALUE` strings, whose values are YAML.

    Raises:
        InputError: An assignment has no key, no `=`, or an invalid value.
    """
    overrides = {}
    for assignment in assignments:
        key, separator, text = assignment.partition("=")
        if not separator or not key.strip():
            raise InputError(f"--set {assignment}: should be KEY=VALUE, as in optimizer.lr=1e-3")
        is_literal = key.rpartition(".")[2] in LITERAL_KEYS and text != "null"
        overrides[key.strip()] = parse_yaml(text, f"--set {key}", literal_scalars=is_literal).value
    return overrides


def parse_key_path(key: str) -> KeyPath:
    """Split a key such as `model.layers.0.dense` or `model.layers[0].dense` into its segments."""
    segments = re.sub(r"\[(\d+)\]", r".\1", key).split(".")
    if "rename" in segments:  # Its keys are class names, even if they are numeric.
        return tuple(segments)
    return tuple(int(segment) if segment.isdecimal() else segment for segment in segments)


def apply_overrides(tree: dict[str, Any], overrides: Mapping[KeyPath, Any]) -> None:
    """Set values in an unvalidated config, in place.

    Raises:
        InputError: A key indexes a list with a name, or beyond its end.
    """
    # Setting a name clears its section, so names are set before the options.
    for key_path in sorted(overrides, key=lambda key_path: key_path[-1] != "name"):
        _set_value(tree, key_path, overrides[key_path])


def _set_value(tree: dict[str, Any], key_path: KeyPath, value: Any) -> None:
    node: Any = tree
    for depth, segment in enumerate(key_path[:-1]):
        _check_list_index(node, segment, key_path)
        child = node.get(segment) if isinstance(node, dict) else node[segment]
        node[segment] = _to_container(child, key_path, depth)
        node = node[segment]
    _check_list_index(node, key_path[-1], key_path)
    if key_path in EXCLUSIVE_KEYS and value is not None:
        node.pop(EXCLUSIVE_KEYS[key_path], None)
    node[key_path[-1]] = value


def _check_list_index(node: Any, segment: int | str, key_path: KeyPath) -> None:
    if isinstance(node, list) and not (isinstance(segment, int) and segment < len(node)):
        key = ".".join(map(str, key_path))
        raise InputError(f"--set {key}: the list has {len(node)} entries, numbered from 0")


def _to_container(value: Any, key_path: KeyPath, depth: int) -> Any:
    """Return the dict or list that replaces `value`, which is at `key_path[: depth + 1]`."""
    # Another name has other options. All backbones have the same options, so those are kept.
    if key_path[depth + 1 :] == ("name",) and key_path[depth] != "backbone":
        return {}
    if isinstance(value, dict | list):
        return value
    if isinstance(value, str):  # The short form of a mapping.
        return {"path" if key_path[0] == "data" else "name": value}
    if key_path[: depth + 1] == ("augment",) and (value is None or value is True):
        return AugmentationOverrides()
    return {}
