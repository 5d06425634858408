"""Loading of a config from a YAML file or a mapping, with overrides and located error messages."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from nntrain.config.backbone import BACKBONE_BLOCKS
from nntrain.config.overrides import Overrides as Overrides
from nntrain.config.overrides import apply_overrides, parse_key_path
from nntrain.config.schema import Config
from nntrain.config.task_schema import ConfigError, TaskSchema
from nntrain.config.validation import list_errors, validate_config
from nntrain.config.yaml_io import YamlDocument, parse_yaml
from nntrain.data.readers.registry import locate_source
from nntrain.utils.errors import InputError
from nntrain.utils.limits import MAX_CONFIG_BYTES, MAX_CONFIG_DEPTH
from nntrain.utils.plugins import load_installed_plugins
from nntrain.utils.settings import KeyPath

ConfigLike = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class ConfigOrigin:
    """Where each value of a config came from, for error messages and relative paths.

    Attributes:
        path: The config file, or None for a mapping.
        line_numbers: The line of each key in the file.
        overridden_keys: The keys that the user's overrides set.
    """

    path: Path | None
    line_numbers: Mapping[KeyPath, int]
    overridden_keys: Sequence[KeyPath]

    def get_base_directory(self, *key_path: str) -> Path:
        """Return the directory that a relative path at `key_path` is relative to."""
        if self.path is None or self._is_overridden((*key_path, "path")):
            return Path.cwd()
        return self.path.resolve().parent

    def create_error(self, errors: Iterable[ConfigError]) -> InputError:
        """Create one exception that lists `errors` with their locations, in line order."""
        lines = []
        for key_path, message in sorted(errors, key=lambda error: self._find_line(error[0])):
            location = self._describe_location(key_path)
            if key_path:
                location += f": {_format_key_path(key_path)}"
            lines.append(f"{location}: {message}")
        return InputError("\n".join(lines))

    def _is_overridden(self, key_path: KeyPath) -> bool:
        """Return whether an override set `key_path` or a section that contains it."""
        return any(key_path[: len(key)] == key for key in self.overridden_keys)

    def _find_line(self, key_path: KeyPath) -> int:
        """Return the line of the key or else of its nearest ancestor, or 0 if there is none."""
        for length in range(len(key_path), -1, -1):
            if key_path[:length] in self.line_numbers:
                return self.line_numbers[key_path[:length]]
        return 0

    def _describe_location(self, key_path: KeyPath) -> str:
        contains_override = any(key[: len(key_path)] == key_path for key in self.overridden_keys)
        is_created_by_override = contains_override and key_path not in self.line_numbers
        if self._is_overridden(key_path) or is_created_by_override:
            return "--set"
        line = self._find_line(key_path)
        return f"{self.path}, line {line}" if line else str(self.path or "config")


def load_config(
    config: ConfigLike,
    tasks: Mapping[str, TaskSchema],
    overrides: Overrides | None = None,
    trial_overrides: Overrides | None = None,
) -> tuple[Config, ConfigOrigin]:
    """Read and validate a config, and make its paths absolute.

    Args:
        config: The path of a YAML file, or a mapping with the same content.
        tasks: The available tasks, by name.
        overrides: Values by dotted key. Their paths are relative to the working directory.
        trial_overrides: The values of a sweep's trial. They come from the config file, so their
            paths are relative to it.

    Raises:
        InputError: The config is unreadable or invalid. The message has one line per error.
    """
    load_installed_plugins()
    if isinstance(config, Mapping):
        path = None
        document = YamlDocument(_copy_as_plain_values(config), line_numbers={}, errors=[])
    else:
        path = Path(config)
        document = _read_config_file(path)
    user_values = _parse_override_keys(overrides)
    origin = ConfigOrigin(path, document.line_numbers, overridden_keys=list(user_values))
    if not isinstance(document.value, dict):
        raise origin.create_error([((), "is not a config; `nntrain init DATA` writes one")])

    apply_overrides(document.value, user_values | _parse_override_keys(trial_overrides))
    try:
        validated_config = validate_config(document.value, tasks)
    except ValidationError as error:
        raise origin.create_error([*document.errors, *list_errors(error)]) from None
    if document.errors:
        raise origin.create_error(document.errors)
    return _make_paths_absolute(validated_config, origin), origin


def _format_key_path(key_path: KeyPath) -> str:
    """Format a key path as in `model.layers[0].dense`."""
    segments = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in key_path)
    return "".join(segments).removeprefix(".")


def _parse_override_keys(overrides: Overrides | None) -> dict[KeyPath, Any]:
    items = (overrides or {}).items()
    return {parse_key_path(key): _copy_as_plain_values(value) for key, value in items}


def _copy_as_plain_values(value: Any, depth: int = 0) -> Any:
    """Return a deep copy of a caller's value, with the types that a YAML file would give."""
    if depth > MAX_CONFIG_DEPTH:
        raise InputError(f"the config is nested more than {MAX_CONFIG_DEPTH} levels deep")
    if isinstance(value, Mapping):
        return {key: _copy_as_plain_values(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_copy_as_plain_values(item, depth + 1) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


def _read_config_file(path: Path) -> YamlDocument:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CONFIG_BYTES + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text; a config is YAML, saved as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. `nntrain init DATA` writes a config") from None
    if len(text) > MAX_CONFIG_BYTES:
        raise InputError(
            f"{path}: is larger than {MAX_CONFIG_BYTES:,} bytes; check that it is a config file"
        )
    return parse_yaml(text, str(path))


def _make_paths_absolute(config: Config, origin: ConfigOrigin) -> Config:
    def resolve_path(path: str, *key_path: str) -> str:
        return str((origin.get_base_directory(*key_path) / Path(path).expanduser()).resolve())

    sources = {}
    for name, source in config.data.get_sources().items():
        try:
            sources[name] = locate_source(source, origin.get_base_directory("data", name))
        except InputError as error:
            raise origin.create_error([(("data", name), str(error))]) from None

    model = config.model
    if model.weights:
        model = model.replace(weights=resolve_path(model.weights, "model", "weights"))
    if model.backbone and model.backbone.name not in BACKBONE_BLOCKS:
        backbone_path = resolve_path(model.backbone.name, "model", "backbone", "name")
        model = model.replace(backbone=model.backbone.replace(name=backbone_path))

    pairs = config.pairs
    if config.pair_file:
        pairs = config.pair_file.replace(path=resolve_path(config.pair_file.path, "pairs"))
    return config.replace(data=config.data.replace(**sources), model=model, pairs=pairs)
