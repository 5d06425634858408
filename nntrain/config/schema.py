"""The config as the user writes it (`Config`), and with its defaults filled in (`ResolvedConfig`).

These classes check each section on its own. Checks that involve the task or several sections are
in `nntrain.config.validation`. `docs/config.md` documents every key.
"""

from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator
from typing_extensions import override

from nntrain.config.backbone import BackboneSection
from nntrain.data.augmentation import Augmentation
from nntrain.data.data_section import DataSection, ResolvedDataSection
from nntrain.data.pair_samplers import BatchPairs, FilePairs, PairSampling
from nntrain.nn.initializers import Initializer
from nntrain.nn.layer import Layer, list_nested_layers
from nntrain.nn.losses.loss import Loss
from nntrain.optim.optimizers import Optimizer
from nntrain.optim.schedules import Schedule
from nntrain.utils.limits import MAX_LAYERS
from nntrain.utils.settings import (
    CustomParser,
    Fraction,
    JsonSchema,
    NamedSettings,
    NonNegativeInt,
    PositiveInt,
    Settings,
    create_validation_error,
    parse_by_name,
)

# A larger value is a typing error, and would exhaust the operating system's threads.
MAX_THREADS = 1024

LayerList = Annotated[list[Annotated[Layer, parse_by_name(Layer)]], Field(max_length=MAX_LAYERS)]


class PartialSection(Settings):
    """A section with options and no `name`. The resolver merges them into the default section."""

    options: dict[Any, Any]

    @override
    def to_config(self) -> Any:
        return dict(self.options)


class AugmentationOverrides(dict[str, Any]):
    """Marks an `augment` mapping that dotted overrides created, as opposed to the config file."""


class PartialAugmentation(Augmentation):
    """Changes to the default augmentation: a key that is not set keeps its default value."""

    @override
    def to_config(self) -> Any:
        return self.model_dump(exclude_unset=True)


def _parse_named_or_partial(family: type[NamedSettings], entry: Any) -> Settings:
    if isinstance(entry, PartialSection):
        return entry
    if isinstance(entry, dict) and "name" not in entry:
        return PartialSection(options=entry)
    return family.parse(entry)


def _create_section_parser(family: type[NamedSettings]) -> CustomParser:
    return CustomParser(partial(_parse_named_or_partial, family), family.get_entry_schema)


def _parse_pairs(entry: Any) -> PairSampling:
    # This section's default does not depend on the data, so it is completed at once.
    if isinstance(entry, dict) and "name" not in entry:
        return BatchPairs.model_validate(entry)
    return PairSampling.parse(entry)


def _parse_augmentation(entry: Any) -> Augmentation | None:
    if entry is None or entry is True:
        return None
    if isinstance(entry, AugmentationOverrides):
        return PartialAugmentation.model_validate(entry)
    if entry in (False, "no", "off", "none"):
        return Augmentation()
    return Augmentation.model_validate(entry)


def _get_augmentation_schema() -> JsonSchema:
    return {"anyOf": [{"type": "boolean"}, Augmentation.model_json_schema()]}


def _get_backbone_schema() -> JsonSchema:
    return {"anyOf": [{"type": "string"}, BackboneSection.model_json_schema()]}


_AUGMENTATION_PARSER = CustomParser(_parse_augmentation, _get_augmentation_schema)
_BACKBONE_PARSER = CustomParser(BackboneSection.model_validate, _get_backbone_schema)
_PAIRS_PARSER = CustomParser(_parse_pairs, PairSampling.get_entry_schema)


class ModelSection(Settings):
    """The `model` section.

    Attributes:
        backbone: A pretrained network that precedes `layers`.
        layers: The layers, without the task's output layer.
        init: The weight initialization.
        weights: The path of a checkpoint or a `.mat` file to start from.
        frozen: The paths of the layers that are not trained.
    """

    backbone: Annotated[BackboneSection, _BACKBONE_PARSER] | None = None
    layers: LayerList | None = None
    init: Initializer = "auto"
    weights: str | None = None
    frozen: tuple[str | int, ...] = ()

    @property
    def has_matlab_weights(self) -> bool:
        """Whether `weights` is a file of matrices `Theta1`, `Theta2`, ..., not a checkpoint."""
        return (self.weights or "").lower().endswith(".mat")

    @field_validator("layers")
    @classmethod
    def _check_layer_count(cls, layers: list[Layer] | None) -> list[Layer] | None:
        layer_count = len(list_nested_layers(layers or ()))
        if layer_count > MAX_LAYERS:
            raise ValueError(
                f"should have at most {MAX_LAYERS} layers, nested ones included, not {layer_count}"
            )
        return layers


class TrainSection(Settings):
    """The `train` section.

    Attributes:
        steps: The length of the run in steps. It excludes `epochs`.
        epochs: The length of the run in epochs.
        batch_size: Samples per step.
        average: The fraction of the steps so far over which the weights are averaged.
        patience: The number of evaluations without improvement after which training stops.
        threads: The maximum number of workers.
        dtype: The floating-point type of the weights and activations.
    """

    steps: NonNegativeInt | None = None
    epochs: NonNegativeInt | None = None
    batch_size: PositiveInt | None = None
    average: Fraction | None = None
    patience: PositiveInt | None = None
    threads: Annotated[PositiveInt, Field(le=MAX_THREADS)] | None = None
    dtype: Literal["float32", "float64"] = "float32"

    @model_validator(mode="after")
    def _check_single_length(self) -> Self:
        if self.steps is not None and self.epochs is not None:
            message = "train.steps is given too; keep one of them"
            raise create_validation_error((("epochs",), message))
        return self

    def count_steps(self, steps_per_epoch: int) -> int:
        """Return the length of the run in steps."""
        return self.steps or (self.epochs or 0) * steps_per_epoch


class EmbeddingSection(Settings):
    """The `embedding` section: post-processing of a network's embeddings.

    Attributes:
        mirror: Whether the embedding of the mirrored image is added.
        whiten: Whether the directions in which a class varies are scaled down.
    """

    mirror: bool = False
    whiten: bool = False


class ThresholdSection(Settings):
    """The `threshold` section.

    Attributes:
        far: The target false-accept rate. If None, the threshold is at the equal error rate.
    """

    far: Annotated[float, Field(strict=True, gt=0, lt=1)] | None = None


class SweepSection(Settings):
    """The `sweep` section.

    Attributes:
        trials: The number of trials.
        space: The values or the range to search, by dotted key.
    """

    trials: PositiveInt | None = None
    space: dict[str, Any] = Field(min_length=1)


class Config(Settings):
    """A config as the user wrote it. A key that is None takes its default."""

    task: str
    seed: NonNegativeInt = 0
    data: DataSection
    model: ModelSection = Field(default_factory=ModelSection)
    loss: Annotated[Loss | PartialSection, _create_section_parser(Loss)] | None = None
    pairs: Annotated[PairSampling, _PAIRS_PARSER] | None = None
    optimizer: Annotated[Optimizer | PartialSection, _create_section_parser(Optimizer)] | None = (
        None
    )
    schedule: Annotated[Schedule | PartialSection, _create_section_parser(Schedule)] | None = None
    augment: Annotated[Augmentation | None, _AUGMENTATION_PARSER] = None
    train: TrainSection = Field(default_factory=TrainSection)
    embedding: EmbeddingSection | None = None
    threshold: ThresholdSection | None = None
    sweep: SweepSection | None = None

    @field_validator("model", "train", mode="before")
    @classmethod
    def _accept_empty_section(cls, section: Any) -> Any:
        return {} if section is None else section

    @property
    def pair_file(self) -> FilePairs | None:
        """The `pairs` section, if it names a file of pairs."""
        return self.pairs if isinstance(self.pairs, FilePairs) else None


class ResolvedModelSection(ModelSection):
    """The `model` section with its defaults filled in."""

    layers: LayerList


class ResolvedTrainSection(TrainSection):
    """The `train` section with its defaults filled in."""

    batch_size: PositiveInt
    threads: PositiveInt


class ResolvedConfig(Config):
    """A config with every default filled in, as `resolve_config` returns it."""

    data: ResolvedDataSection
    model: ResolvedModelSection
    loss: Annotated[Loss, parse_by_name(Loss)]
    optimizer: Annotated[Optimizer, parse_by_name(Optimizer)]
    schedule: Annotated[Schedule, parse_by_name(Schedule)]
    augment: Annotated[Augmentation, _AUGMENTATION_PARSER]
    train: ResolvedTrainSection

    def to_user_config(self) -> Config:
        """Return the same values as a `Config`, in which `replace` can set a key to None again."""
        sections = {name: dict(getattr(self, name)) for name in ("data", "model", "train")}
        return Config.model_validate(dict(self) | sections)
