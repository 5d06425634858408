"""Config checks that involve the task, or more than one section."""

from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter
from typing import Any

from pydantic import ValidationError

from nntrain.config.resolver import DEFAULT_OPTIMIZER, DEFAULT_SCHEDULE
from nntrain.config.schema import Config
from nntrain.config.task_schema import ConfigError, TaskSchema
from nntrain.nn.layer import list_nested_layers
from nntrain.nn.losses.loss import Loss
from nntrain.optim.optimizers import FullBatchOptimizer, Optimizer
from nntrain.optim.schedules import Schedule
from nntrain.utils.formatting import suggest_name
from nntrain.utils.settings import create_validation_error

# A task accepts one of these only if it lists it in `TaskSchema.config_keys`.
TASK_SPECIFIC_KEYS = ("pairs", "threshold", "embedding", "data.turned_classes")


def validate_config(tree: dict[str, Any], tasks: Mapping[str, TaskSchema]) -> Config:
    """Validate a config that consists of dicts, lists and scalars.

    Raises:
        ValidationError: With the errors of all sections. Conflicts between sections are reported
            once every section is valid.
    """
    errors = [*_find_task_errors(tree, tasks), *_find_partial_section_errors(tree)]
    try:
        config = Config.model_validate(tree)
    except ValidationError as error:
        reported_paths = {key_path for key_path, _ in errors}
        schema_errors = [item for item in list_errors(error) if item[0] not in reported_paths]
        raise create_validation_error(*errors, *schema_errors) from None
    if not errors:
        errors = [
            *_find_unsupported_keys(config, tasks),
            *_find_full_batch_conflicts(config),
            *tasks[config.task].find_config_errors(config),
        ]
    if errors:
        raise create_validation_error(*errors)
    return config


def list_errors(error: ValidationError) -> list[ConfigError]:
    """Return the key path and the message of each error in `error`."""
    return [(details["loc"], details["msg"]) for details in error.errors()]


def _has_only_options(entry: Any) -> bool:
    return isinstance(entry, dict) and "name" not in entry


def _collect_errors(key: str, parse: Callable[[Any], object], entry: Any) -> list[ConfigError]:
    """Return the errors of `parse(entry)`, with paths under the section `key`."""
    try:
        parse(entry)
    except ValidationError as error:
        return [((key, *key_path), message) for key_path, message in list_errors(error)]
    return []


def _find_task_errors(
    tree: dict[str, Any], tasks: Mapping[str, TaskSchema]
) -> Iterator[ConfigError]:
    """Check the name of the task, and that the task supports the `loss` section."""
    if "task" not in tree:
        return
    task_name = tree["task"]
    if not isinstance(task_name, str) or task_name not in tasks:
        yield ("task",), f"{task_name!r} is not valid; {suggest_name(task_name, list(tasks))}"
        return

    task = tasks[task_name]
    entry = tree.get("loss")
    if _has_only_options(entry):
        yield from _collect_errors("loss", task.loss_options.model_validate, entry)
        return
    losses = Loss.get_registry()
    loss_name = entry["name"] if isinstance(entry, dict) else getattr(entry, "name", entry)
    if isinstance(loss_name, str) and loss_name in losses:
        valid_names = [name for name, loss in losses.items() if task.accepts_loss(loss)]
        if loss_name not in valid_names:
            message = f"{loss_name} is not a loss for task: {task.name}"
            yield ("loss",), f"{message}; use {', '.join(valid_names)}"


def _find_partial_section_errors(tree: dict[str, Any]) -> Iterator[ConfigError]:
    """Check options without a `name` now, so that an error does not wait for the data to load."""
    sections = (
        ("optimizer", Optimizer, DEFAULT_OPTIMIZER),
        ("schedule", Schedule, DEFAULT_SCHEDULE),
    )
    for key, family, default in sections:
        if _has_only_options(tree.get(key)):
            yield from _collect_errors(key, family.parse, {**default, **tree[key]})


def _find_unsupported_keys(
    config: Config, tasks: Mapping[str, TaskSchema]
) -> Iterator[ConfigError]:
    for key in TASK_SPECIFIC_KEYS:
        if attrgetter(key)(config) and key not in tasks[config.task].config_keys:
            task_names = [name for name, task in tasks.items() if key in task.config_keys]
            yield tuple(key.split(".")), f"is for task: {' or '.join(task_names)} only; remove it"


def _find_full_batch_conflicts(config: Config) -> Iterator[ConfigError]:
    """Find the sources of randomness that a full-batch optimizer's line search cannot handle."""
    if not isinstance(config.optimizer, FullBatchOptimizer):
        return
    message = f"{config.optimizer.name} needs the same loss at every step; remove it, or use adam"
    if config.augment:
        yield ("augment",), message
    if config.train.average:
        yield ("train", "average"), "is for adam and sgd; remove it"
    for index, layer in enumerate(config.model.layers or ()):
        if any(sublayer.name == "dropout" for sublayer in list_nested_layers([layer])):
            yield ("model", "layers", index), message
