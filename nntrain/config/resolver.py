"""The resolution of a config's defaults.

There are three levels, each of which overrides the one before it, key by key:

1. the generic defaults in this module;
2. the task's defaults, which depend on the data;
3. the user's values.

In two cases, the user's section replaces the default section instead of being merged into it:

- A section with a `name` uses that component's own defaults. Loss options that are None still come
  from the task's defaults.
- An `augment` mapping in the config sets every omitted key to 0. Dotted overrides without such a
  mapping (`PartialAugmentation`) are merged.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from nntrain.config.schema import (
    Config,
    EmbeddingSection,
    PartialAugmentation,
    PartialSection,
    ResolvedConfig,
    TrainSection,
)
from nntrain.data.augmentation import Augmentation
from nntrain.data.data_section import ResolvedDataSection
from nntrain.data.pair_samplers import PairSampling
from nntrain.nn.losses.loss import Loss
from nntrain.optim.optimizers import FullBatchOptimizer
from nntrain.utils.settings import NamedSettings, Settings

DEFAULT_OPTIMIZER: Mapping[str, Any] = {"name": "adam", "lr": 3e-3, "weight_decay": 0.02}
DEFAULT_SCHEDULE: Mapping[str, Any] = {"name": "cosine", "warmup": 0.1}
# A full-batch optimizer finds its own step size, and each of its steps is an epoch.
FULL_BATCH_SCHEDULE: Mapping[str, Any] = {"name": "constant"}
FULL_BATCH_STEPS = 200

SettingsT = TypeVar("SettingsT", bound=Settings)


@dataclass(frozen=True, kw_only=True)
class TaskDefaults:
    """The defaults that a task chooses for a dataset. They do not include the user's values.

    Attributes:
        layers: `model.layers`, as config entries.
        batch_size: `train.batch_size`.
        steps: `train.steps`.
        augment: The `augment` section.
        loss: The `loss` section as a mapping with a `name`. It also supplies the options that are
            None in a loss that the user named.
        optimizer: The options that differ from `DEFAULT_OPTIMIZER`.
        schedule: The options that differ from `DEFAULT_SCHEDULE`.
        pairs: The `pairs` section.
        embedding: The `embedding` section.
        average: `train.average`.
    """

    layers: Sequence[Any]
    batch_size: int
    steps: int
    augment: Augmentation
    loss: Mapping[str, Any]
    optimizer: Mapping[str, Any] = field(default_factory=dict)
    schedule: Mapping[str, Any] = field(default_factory=dict)
    pairs: PairSampling | None = None
    embedding: EmbeddingSection | None = None
    average: float | None = None


def resolve_config(
    config: Config,
    defaults: TaskDefaults,
    data_section: ResolvedDataSection,
    *,
    epoch_size: int,
    core_count: int,
    is_resumed: bool = False,
) -> ResolvedConfig:
    """Fill in every default of `config`. This function reads no data and has no side effects.

    Args:
        config: The user's config.
        defaults: The task's defaults for the data.
        data_section: The `data` section as it was resolved when the data was loaded.
        epoch_size: The number of network inputs per epoch, which bounds the batch size.
        core_count: The default of `train.threads`.
        is_resumed: Whether `config` continues a saved run.
    """
    default_optimizer = {**DEFAULT_OPTIMIZER, **defaults.optimizer}
    default_schedule = {**DEFAULT_SCHEDULE, **defaults.schedule}
    batch_size = min(epoch_size, config.train.batch_size or defaults.batch_size)
    if isinstance(config.optimizer, FullBatchOptimizer):
        # It needs the same objective at every step: all samples, and no augmentation.
        defaults = replace(defaults, steps=FULL_BATCH_STEPS, augment=Augmentation(), average=None)
        batch_size = epoch_size
        if config.schedule is None:
            default_schedule = dict(FULL_BATCH_SCHEDULE)
    if is_resumed:
        # A run that began without weight averaging has no average to continue.
        defaults = replace(defaults, average=None)

    pairs = config.pairs or defaults.pairs
    if pairs is not None:
        multiple = pairs.batch_size_multiple
        batch_size = max(multiple, batch_size - batch_size % multiple)
    layers = list(defaults.layers) if config.model.layers is None else config.model.layers
    resolved_sections = {
        "data": data_section,
        "model": dict(config.model) | {"layers": layers},
        "loss": _resolve_loss(config.loss, defaults.loss),
        "pairs": pairs,
        "optimizer": _resolve_section(config.optimizer, default_optimizer),
        "schedule": _resolve_section(config.schedule, default_schedule),
        "augment": resolve_augmentation(config.augment, defaults.augment),
        "train": _resolve_train_section(config.train, defaults, batch_size, core_count),
        "embedding": merge_embedding(config.embedding, defaults.embedding),
        "sweep": None,
    }
    return ResolvedConfig.model_validate(dict(config) | resolved_sections)


def resolve_augmentation(section: Augmentation | None, default: Augmentation) -> Augmentation:
    """Return the augmentation that results from the user's `augment` section and a default."""
    if section is None:
        return default
    if isinstance(section, PartialAugmentation):
        return _merge_explicit_fields(section, default)
    return section


def merge_embedding(
    section: EmbeddingSection | None, default: EmbeddingSection | None
) -> EmbeddingSection | None:
    """Return `default`, changed by the keys that the user's `embedding` section sets."""
    if section is None or default is None:
        return section or default
    return _merge_explicit_fields(section, default)


def inherit_partial_sections(config: Config, base: Config) -> Config:
    """Complete the partial sections of `config` from `base` instead of from the defaults.

    A resumed run uses this to keep its saved values, even if the defaults have changed since.
    """
    sections: dict[str, Any] = {}
    for key in ("loss", "optimizer", "schedule"):
        section = getattr(config, key)
        base_section = getattr(base, key)
        if not isinstance(section, PartialSection) or not isinstance(base_section, NamedSettings):
            continue
        # If `base_section` lacks one of the options, the section stays partial. It then resolves
        # to a different component, which the caller reports as a conflict.
        if section.options.keys() <= type(base_section).model_fields.keys():
            sections[key] = base_section.replace(**_drop_none_values(section.options))
    if config.augment is not None and base.augment is not None:
        sections["augment"] = resolve_augmentation(config.augment, base.augment)
    if config.embedding is not None:
        sections["embedding"] = merge_embedding(config.embedding, base.embedding)
    return config.replace(**sections)


def _merge_explicit_fields(section: Settings, default: SettingsT) -> SettingsT:
    return default.replace(**{name: getattr(section, name) for name in section.model_fields_set})


def _drop_none_values(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _resolve_section(section: Settings | None, default: Mapping[str, Any]) -> Any:
    """Return the config entry for a section that selects a component by name."""
    if section is None:
        return dict(default)
    if isinstance(section, PartialSection):
        return {**default, **section.options}
    return section


def _resolve_loss(section: Loss | PartialSection | None, default: Mapping[str, Any]) -> Any:
    if isinstance(section, Loss):
        # None marks an option, such as `balanced`, whose default depends on the data.
        unset_keys = [key for key, value in section if value is None and key in default]
        return section.replace(**{key: default[key] for key in unset_keys})
    entry = dict(default)
    if section is not None:
        # The default loss depends on the data, so it may lack an option that the user set. Such an
        # option is dropped if it is 0 (disabled). Otherwise it stays, and validation rejects it.
        valid_keys = Loss.lookup_class(default["name"]).model_fields
        for key, value in _drop_none_values(section.options).items():
            if key in valid_keys or value != 0:
                entry[key] = value
    return entry


def _resolve_train_section(
    section: TrainSection, defaults: TaskDefaults, batch_size: int, core_count: int
) -> dict[str, Any]:
    values = dict(section)
    values["batch_size"] = batch_size
    if section.steps is None and section.epochs is None:
        values["steps"] = defaults.steps
    if section.average is None:
        values["average"] = defaults.average
    if section.threads is None:
        values["threads"] = core_count
    return values
