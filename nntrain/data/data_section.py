"""The `data` section of a config, as the user writes it and with its defaults resolved."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from nntrain.data.source import ImageShape, Source, SourceField, parse_source
from nntrain.data.splits.splitting import SplitBy
from nntrain.preprocessing.fit_inputs import Content
from nntrain.preprocessing.normalization import Scale
from nntrain.utils.settings import CustomParser, JsonSchema, PositiveInt, Settings

HELD_OUT_SPLITS = ("validation", "test")
SPLIT_NAMES = ("train", *HELD_OUT_SPLITS)
# Each fold is a full training run.
MAX_FOLDS = 100


def _parse_held_out(value: Any) -> float | Source | None:
    if value is None:
        return None
    if not isinstance(value, int | float):
        return parse_source(value)
    if not 0 <= value < 1:
        raise ValueError(f"should be a fraction such as 0.1, 0 for none, or a source; not {value}")
    return float(value)


def _get_held_out_schema() -> JsonSchema:
    fraction = {"type": "number", "minimum": 0, "exclusiveMaximum": 1}
    return {"anyOf": [fraction, {"type": ["string", "null"]}, Source.model_json_schema()]}


_HELD_OUT_PARSER = CustomParser(_parse_held_out, _get_held_out_schema)


class DataSection(Settings):
    """The `data` section. A key that is None is inferred from the data.

    Attributes:
        train: The source of the training data.
        validation: A fraction of `train`, a source, or 0 for no validation split.
        test: A fraction of `train`, a source, or 0 for no test split.
        split: The unit that is never divided between two splits.
        folds: The number of cross-validation folds.
        fold: In the run of one fold, that fold's number, counted from 1.
        shape: The image shape that the network receives.
        scale: How values are normalized.
        content: What the images show, which selects the preprocessor.
        ink: The foreground polarity of glyphs.
        turned_classes: Whether each 90-degree rotation of a training class is a new class.
    """

    train: SourceField
    validation: Annotated[float | Source | None, _HELD_OUT_PARSER] = None
    test: Annotated[float | Source | None, _HELD_OUT_PARSER] = None
    split: SplitBy | None = None
    folds: Annotated[PositiveInt, Field(ge=2, le=MAX_FOLDS)] | None = None
    fold: PositiveInt | None = None
    shape: ImageShape | None = None
    scale: Scale | None = None
    content: Content | None = None
    ink: Literal["light", "dark"] | None = None
    turned_classes: bool = False

    @model_validator(mode="after")
    def _check_split_sizes(self) -> Self:
        held_out_fraction = sum(self.get_fractions().values())
        if held_out_fraction >= 1:
            raise ValueError(
                f"validation and test add up to {held_out_fraction:g}, which leaves nothing to "
                "train on; lower these fractions"
            )
        if self.fold and self.fold > (self.folds or 0):
            raise ValueError(
                f"fold is {self.fold}, but should be between 1 and data.folds; "
                "remove it to run all folds"
            )
        return self

    @property
    def is_cross_validated(self) -> bool:
        """Whether this is the main run of a cross-validation, and not one of its folds."""
        return bool(self.folds) and not self.fold

    def get_fractions(self) -> dict[str, float]:
        """Return the held-out splits that are a nonzero fraction of `train`, by name."""
        values = {name: getattr(self, name) for name in HELD_OUT_SPLITS}
        return {name: value for name, value in values.items() if isinstance(value, float) and value}

    def get_sources(self) -> dict[str, Source]:
        """Return the splits that have a source of their own, by name."""
        values = {name: getattr(self, name) for name in SPLIT_NAMES}
        return {name: value for name, value in values.items() if isinstance(value, Source)}


class ResolvedDataSection(DataSection):
    """The `data` section once the data is loaded. A key is None only if it does not apply."""

    validation: Annotated[float | Source, _HELD_OUT_PARSER]
    test: Annotated[float | Source, _HELD_OUT_PARSER]
    split: SplitBy
    scale: Scale
