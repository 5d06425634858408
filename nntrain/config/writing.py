"""Formatting of configs as YAML: a run's `config.yaml`, and the file that `nntrain init` writes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nntrain.config.schema import ResolvedConfig
from nntrain.config.task_schema import TaskSchema
from nntrain.config.yaml_io import dump_yaml
from nntrain.data.readers.catalog import NAMED_DATASETS
from nntrain.data.source import Source
from nntrain.nn.layer import Layer
from nntrain.utils.settings import to_config_value

INDENT = "  "
# Shorter lines are padded to this width, which aligns their comments.
COMMENT_COLUMN = 26
# The keys of the `data` section that `init` writes, in order, with their comments.
DATA_COMMENTS = {
    "validation": "selects the best model: a fraction of train, a source, or 0",
    "test": "evaluated once, after training",
    "split": "the unit that is never divided between splits: rows | classes | groups",
    "shape": "the network's input: height, width, channels",
    "scale": "none | unit | standard | robust | local",
    "content": "glyph: cropped and centered if needed | photo: only resized | signature",
    "ink": "light | dark: images of the other polarity are inverted",
}
BACKBONE_DEPENDENT_DATA_KEYS = ("shape", "scale")
AUGMENT_COMMENT = "false for none"
BACKBONE_COMMENT = "pretrained, and downloaded once; remove it to train from scratch"
EMBEDDING_COMMENT = "post-processing of the network's outputs"
TRAIN_COMMENT = "more steps usually help"


def format_config(config_dict: dict[str, Any]) -> str:
    """Format the result of `Config.to_dict` as YAML, without the sections that are None."""
    return dump_yaml({key: value for key, value in config_dict.items() if value is not None})


def format_initial_config(
    config: ResolvedConfig,
    tasks: Mapping[str, TaskSchema],
    *,
    sample_count: int,
    directory: Path,
    backbone: dict[str, Any] | None,
) -> str:
    """Format the commented config that `init` writes, with the keys that users change most.

    Args:
        config: The config as resolved for the data.
        tasks: The available tasks, by name.
        sample_count: The size of the dataset.
        directory: Where the file will be written. Source paths are made relative to it.
        backbone: The `model.backbone` entry to write. The keys whose defaults depend on it are
            then omitted, so that deleting its line gives a valid config without a backbone.
    """
    lines = [
        f"# Chosen for {sample_count:,} samples. Only task and data.train are required.",
        _format_entry("task", config.task, " | ".join(tasks)),
        "data:",
        INDENT + _format_entry("train", _make_relative(config.data.train, directory)),
    ]
    for key, comment in DATA_COMMENTS.items():
        value = getattr(config.data, key)
        if value is None or (backbone and key in BACKBONE_DEPENDENT_DATA_KEYS):
            continue
        if isinstance(value, Source):
            value = _make_relative(value, directory)
        lines.append(_format_entry(INDENT + key, value, comment))
    if backbone:
        lines += ["model:", _format_entry(f"{INDENT}backbone", backbone, BACKBONE_COMMENT)]
    else:
        lines += _format_training_sections(config, tasks[config.task])
    return "\n".join(lines) + "\n"


def _format_training_sections(config: ResolvedConfig, task: TaskSchema) -> list[str]:
    lines = []
    if config.augment:
        active_transforms = {key: value for key, value in config.augment if value}
        lines.append(_format_entry("augment", active_transforms, AUGMENT_COMMENT))
    lines += ["model:", _append_comment(f"{INDENT}layers:", task.layers_comment)]
    lines += [f"{INDENT * 2}- {_format_layer(layer)}" for layer in config.model.layers]
    if config.embedding:
        lines.append(_format_entry("embedding", config.embedding, EMBEDDING_COMMENT))
    train_section = {"steps": config.train.steps, "batch_size": config.train.batch_size}
    lines.append(_format_entry("train", train_section, TRAIN_COMMENT))
    return lines


def _format_entry(key: str, value: Any, comment: str = "") -> str:
    line = f"{key}: {dump_yaml(to_config_value(value), inline=True)}"
    return _append_comment(line, comment) if comment else line


def _append_comment(line: str, comment: str) -> str:
    return f"{line:<{COMMENT_COLUMN}}  # {comment}"


def _format_layer(layer: Layer) -> str:
    """Format a layer as a list item: `relu`, or `dense: 10` without the outer braces."""
    entry = layer.to_config()
    if isinstance(entry, str):
        return entry
    return dump_yaml(entry, inline=True).removeprefix("{").removesuffix("}")


def _make_relative(source: Source, directory: Path) -> Source:
    """Use a relative path for data near `directory`, so that config and data can move together."""
    if source.path in NAMED_DATASETS or Path(source.path).anchor != directory.anchor:
        return source
    path = Path(os.path.relpath(source.path, directory)).as_posix()
    if path.startswith("../../"):
        return source
    return source.replace(path=path if path.startswith(".") else f"./{path}")
