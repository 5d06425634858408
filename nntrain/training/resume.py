"""Reconciliation of a config with the saved run that it resumes."""

from collections.abc import Collection, Iterator
from operator import attrgetter
from typing import Any

from nntrain.config.backbone import BACKBONE_BLOCKS
from nntrain.config.resolver import inherit_partial_sections
from nntrain.config.schema import Config, ModelSection, TrainSection
from nntrain.data.data_section import DataSection
from nntrain.data.source import Source
from nntrain.models.state import ModelState
from nntrain.nn.losses.loss import Loss

# Keys whose defaults may change between releases, so a resumed run keeps the values that it had.
DEFAULTABLE_KEYS = (
    "loss",
    "pairs",
    "embedding",
    "optimizer",
    "schedule",
    "augment",
    "model.layers",
    "train.batch_size",
)
# Stands for `train.steps` and `train.epochs` together in a checkpoint's list of defaulted keys.
LENGTH_KEY = "train.length"
# Keys that may differ on resume. The length has a separate check, and files may move, because
# their contents are compared instead of their paths.
CHANGEABLE_KEYS = ("train.steps", "train.epochs", "model.weights", "pairs.path")
SOURCE_KEYS = ("data.train", "data.validation", "data.test")


def list_defaulted_keys(config: Config) -> tuple[str, ...]:
    """Return the dotted keys that an unresolved config leaves to the task's defaults."""
    keys = [key for key in DEFAULTABLE_KEYS if attrgetter(key)(config) is None]
    if config.train.steps is None and config.train.epochs is None:
        keys.append(LENGTH_KEY)
    return tuple(keys)


def inherit_saved_config(config: Config, saved_model: ModelState[Any]) -> Config:
    """Return `config` with the saved run's values for the keys that it leaves unset.

    A key that the user had set and has since removed is not inherited. It gets its default, and
    `find_resume_conflicts` reports the difference.
    """
    saved = Config.model_validate(saved_model.metadata.config)
    inherited_keys = set(list_defaulted_keys(config)) & set(saved_model.metadata.defaulted_keys)
    sections: dict[str, Any] = {
        "data": _inherit_data_section(config, saved.data),
        "train": _inherit_train_section(config.train, saved.train, inherited_keys),
        "model": _inherit_model_section(config.model, saved.model, inherited_keys),
    }
    for key in inherited_keys:
        if "." not in key:
            sections[key] = getattr(saved, key)
    if isinstance(config.loss, Loss) and type(config.loss) is type(saved.loss):
        unset_options = [name for name, value in config.loss if value is None]
        sections["loss"] = config.loss.replace(
            **{name: getattr(saved.loss, name) for name in unset_options}
        )
    return inherit_partial_sections(config.replace(**sections), saved)


def _inherit_data_section(config: Config, saved: DataSection) -> DataSection:
    data = config.data
    fields = {name: getattr(saved, name) if value is None else value for name, value in data}
    for split_name, saved_source in saved.get_sources().items():
        source = fields[split_name]
        if not isinstance(source, Source):
            continue
        if getattr(data, split_name) is None and saved_source.path == saved.train.path:
            # The split is another part of the training source, which may have moved.
            source = source.replace(path=data.train.path)
        fields[split_name] = source.inherit_options(saved_source, Source.model_fields)
    if data.shape and saved.shape and data.shape == saved.shape[:2]:
        # A shape of `[height, width]` leaves the channel count unset.
        fields["shape"] = saved.shape
    if fields["folds"] and not config.train.patience and isinstance(fields["validation"], float):
        # Cross-validation replaced the validation split.
        fields["validation"] = 0.0
    return data.replace(**fields)


def _inherit_train_section(
    train: TrainSection, saved: TrainSection, inherited_keys: Collection[str]
) -> TrainSection:
    # The thread count determines the order of the floating-point sums.
    changes: dict[str, Any] = {"threads": train.threads or saved.threads}
    if train.average is None:
        changes["average"] = saved.average
    if "train.batch_size" in inherited_keys:
        changes["batch_size"] = saved.batch_size
    if LENGTH_KEY in inherited_keys:
        changes["steps"] = saved.steps
        changes["epochs"] = saved.epochs
    return train.replace(**changes)


def _inherit_model_section(
    model: ModelSection, saved: ModelSection, inherited_keys: Collection[str]
) -> ModelSection:
    changes: dict[str, Any] = {}
    if "model.layers" in inherited_keys:
        changes["layers"] = saved.layers
    if model.weights and not model.backbone:
        # The saved run took its backbone from the checkpoint in `model.weights`.
        changes["backbone"] = saved.backbone
    return model.replace(**changes)


def find_resume_conflicts(
    saved_model: ModelState[Any], config: Config, steps_per_epoch: int
) -> list[str]:
    """Describe each change that prevents the resolved `config` from continuing the saved run."""
    saved = Config.model_validate(saved_model.metadata.config)
    conflicts = list(_iter_differences(saved.to_dict(), config.to_dict(), key=""))
    saved_steps = saved.train.count_steps(steps_per_epoch)
    new_steps = config.train.count_steps(steps_per_epoch)
    if new_steps < saved_steps and not conflicts:
        key = "train.steps" if config.train.epochs is None else "train.epochs"
        conflicts.append(
            f"{key} gives {new_steps:,} steps, and the saved run has {saved_steps:,}; "
            "it may only increase"
        )
    return conflicts


def _iter_differences(saved: Any, new: Any, key: str) -> Iterator[str]:
    """Yield a message for each difference between two config values at the dotted `key`."""
    if _is_change_allowed(key, saved, new):
        return
    if key in SOURCE_KEYS:
        saved = _expand_source(saved)
        new = _expand_source(new)
    if _has_comparable_options(key, saved, new):
        for name in saved | new:
            child_key = f"{key}.{name}" if key else name
            yield from _iter_differences(saved.get(name), new.get(name), child_key)
    elif saved != new:
        yield f"{key} was {saved}, and is now {new}"


def _is_change_allowed(key: str, saved: Any, new: Any) -> bool:
    if key == "model.backbone.name":
        # A name that is not a built-in backbone is the path of a file, which may move.
        return saved not in BACKBONE_BLOCKS and new not in BACKBONE_BLOCKS
    is_source_path = key.startswith("data.") and key.endswith(".path")
    return is_source_path or key in CHANGEABLE_KEYS


def _expand_source(source: Any) -> Any:
    """Convert the short form of a source, which is its path, to a mapping."""
    return {"path": source} if isinstance(source, str) else source


def _has_comparable_options(key: str, saved: Any, new: Any) -> bool:
    """Return whether both values are mappings of the same kind, such as two `adam` sections."""
    if not isinstance(saved, dict) or not isinstance(new, dict):
        return False
    return key == "model.backbone" or saved.get("name") == new.get("name")
