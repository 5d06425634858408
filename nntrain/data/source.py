"""`Source`: the location of samples, and the options for reading them."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator
from typing_extensions import override

from nntrain.data.images.in_memory import collect_images, is_image_list
from nntrain.data.labels import normalize_label
from nntrain.data.samples import ImageFiles
from nntrain.utils.arrays import Array, as_read_only
from nntrain.utils.settings import CustomParser, JsonSchema, NonNegativeInt, PositiveInt, Settings

# The values of `Source.path` for data that has no file.
IN_MEMORY_PATH = "<arrays>"
DATAFRAME_PATH = "<DataFrame>"

# The words by which the name of a file, a directory or an array identifies a part.
PART_ALIASES = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing", "t10k"),
}

ImageShape = Annotated[tuple[PositiveInt, ...], Field(min_length=2, max_length=3)]
# A column's name or index. None leaves it to autodetection, and False means that there is none.
ColumnKey = int | str | None

_COLUMN_SCHEMA = {"type": ["integer", "string", "boolean"]}
_LABEL_SCHEMA = {"anyOf": [_COLUMN_SCHEMA, {"type": "array", "items": _COLUMN_SCHEMA}]}


def _parse_column(value: Any) -> Any:
    if value is None or value is False or type(value) in (int, str):
        return value
    raise ValueError(f"should be a column's name, or its index from 0 or -1; not {value!r}")


def _parse_label(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) > 1:
        return tuple(_parse_column(column) for column in value)
    return _parse_column(value)


def _parse_array(value: Any) -> Any:
    """Return a read-only view of the caller's array. Names, images and DataFrames pass through."""
    if value is None or isinstance(value, str | ImageFiles) or hasattr(value, "columns"):
        return value
    array = np.asarray(value)
    return as_read_only(array) if array.flags.writeable else array


def _parse_samples(value: Any) -> Any:
    return collect_images(value) if is_image_list(value) else _parse_array(value)


_Column = Annotated[ColumnKey, CustomParser(_parse_column, lambda: _COLUMN_SCHEMA)]
_Label = Annotated[
    ColumnKey | tuple[int | str, ...], CustomParser(_parse_label, lambda: _LABEL_SCHEMA)
]
_Samples = Annotated[str | Array | None, CustomParser(_parse_samples, lambda: {"type": "string"})]
_Targets = Annotated[str | Array | None, CustomParser(_parse_array, lambda: {"type": "string"})]


class Source(Settings):
    """The location of samples, and the options for reading them.

    An option that is None or empty is unset. Autodetection fills in those that the format needs.

    Attributes:
        path: A file, a directory, or the name of a named dataset.
        part: The division to read, such as `test`, of a source that has several.
        pattern: A regular expression that extracts the label from an image's relative path.
        header: Whether a table has a header row.
        decimal: The decimal mark of a table.
        label: The label column, or several columns of a one-hot label.
        group: The column or array of group names. False for none.
        id: The column of sample names. False for none.
        ignore: The columns that are not read.
        x: The name of the array of samples, or the samples themselves.
        y: The name of the array of labels, or the labels themselves.
        shape: The image shape of a row of pixels.
        order: `F` if pixels are in column-major order.
        rename: New class names by label.
        classes: The classes to keep, after renaming.
        rows: The range `[first, end)` of samples to keep, counted from 0.
    """

    path: str = IN_MEMORY_PATH
    part: str | None = None
    pattern: str | None = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    label: _Label = None
    group: _Column = None
    id: _Column = None
    ignore: tuple[_Column, ...] = ()
    x: _Samples = None
    y: _Targets = None
    shape: ImageShape | None = None
    order: Literal["C", "F"] | None = None
    rename: dict[str, str] = Field(default_factory=dict)
    classes: tuple[str, ...] | None = None
    rows: tuple[NonNegativeInt, NonNegativeInt] | None = None

    @model_validator(mode="before")
    @classmethod
    def _add_dataframe_defaults(cls, options: Any) -> Any:
        """Treat a DataFrame with named columns as a table, in which `y` becomes a column."""
        if not isinstance(options, dict) or not hasattr(options.get("x"), "columns"):
            return options
        titles = list(options["x"].columns)
        if not titles or not all(isinstance(title, str) for title in titles):
            return options
        label = _choose_label_title(options.get("y"), titles)
        return {"path": DATAFRAME_PATH, "header": True, "decimal": ".", "label": label} | options

    @model_validator(mode="after")
    def _check_path_and_rows(self) -> Self:
        if "path" not in self.model_fields_set and not hasattr(self.x, "shape"):
            raise ValueError("needs a path")
        if self.rows and self.rows[0] >= self.rows[1]:
            raise ValueError(
                "rows should be [first, end], counted from 0 with the end excluded; "
                f"not {list(self.rows)}"
            )
        return self

    @field_validator("rename")
    @classmethod
    def _normalize_rename(cls, rename: dict[str, str]) -> dict[str, str]:
        return {normalize_label(label): new_name for label, new_name in rename.items()}

    @field_validator("classes")
    @classmethod
    def _normalize_classes(cls, classes: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return None if classes is None else tuple(map(normalize_label, classes))

    @field_validator("pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        if not pattern:
            return pattern
        try:
            group_names = set(re.compile(pattern).groupindex)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        if "label" not in group_names or group_names - {"label", "group", "forged"}:
            raise ValueError("needs a (?P<label>...); its other groups may be group and forged")
        return pattern

    @override
    def __str__(self) -> str:
        return f"{self.path}:{self.part}" if self.part else self.path

    @property
    def is_column_major(self) -> bool:
        """Whether rows of pixels are in column-major order, which is the default for MATLAB."""
        if self.order:
            return self.order == "F"
        return self.path.lower().endswith(".mat")

    @property
    def label_columns(self) -> tuple[ColumnKey, ...]:
        """`label` as a tuple, whether it is one column or several."""
        return self.label if isinstance(self.label, tuple) else (self.label,)

    def list_set_options(self) -> list[str]:
        """Return the names of the read options that have a value."""
        return [name for name in Source.model_fields if not _is_unset(getattr(self, name))]

    def inherit_options(self, other: "Source", keys: Iterable[str]) -> Self:
        """Return a copy that has the values of `other` for those `keys` that are unset here."""
        inherited = {key: getattr(other, key) for key in keys if _is_unset(getattr(self, key))}
        return self.replace(**inherited) if inherited else self

    def format_with_options(self, **options: Any) -> str:
        """Format this source with additional options, for an error message to suggest."""
        if self.path == DATAFRAME_PATH:
            entries = ", ".join(f"{key!r}: {value!r}" for key, value in options.items())
            return f"{{'x': frame, {entries}}}"
        import yaml

        entry = self.replace(**options).to_config() | {"path": Path(self.path).name}
        text = yaml.safe_dump(
            entry, default_flow_style=True, sort_keys=False, width=sys.maxsize, allow_unicode=True
        )
        return text.strip()

    @override
    def to_config(self) -> Any:
        """Return the options that are set, except in-memory data; or the path, if that is all."""
        options = {
            key: value
            for key, value in self.to_dict().items()
            if not _is_unset(value) and not hasattr(value, "shape")
        }
        return options if len(options) > 1 else self.path


class PairSource(Source):
    """The images that a pair file lists. `path` is their directory, or the pair file itself.

    Attributes:
        pairs: The path of the pair file.
        same: The value that marks a genuine pair in that file.
    """

    pairs: str
    same: int | None = None

    @classmethod
    def from_source(cls, source: Source, *, pairs: str, same: int | None = None) -> Self:
        """Return a source with the options of `source` and a pair file."""
        options = {name: getattr(source, name) for name in source.model_fields_set}
        return cls.model_validate(options | {"pairs": pairs, "same": same})


def _is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, tuple | list | dict) and not value)


def _choose_label_title(y: Any, titles: list[str]) -> str | None:
    """Return the name of the column under which `y` joins a DataFrame with these `titles`."""
    if y is None:
        return None
    series_name = getattr(y, "name", None)
    if type(series_name) is str and series_name not in titles:
        return series_name
    return "label"


def is_labeled_pair(value: Any) -> bool:
    """Return whether `value` is `(samples, labels)`."""
    if not isinstance(value, tuple | list) or len(value) != 2:
        return False
    return hasattr(value[0], "ndim") or is_image_list(value[0])


def parse_source(value: Any) -> Source:
    """Convert a name, a path, an array, `(samples, labels)` or a mapping to a `Source`.

    Raises:
        ValueError: `value` has another type, or an option is invalid.
    """
    if isinstance(value, str | os.PathLike):
        value = {"path": os.fspath(value)}
    elif hasattr(value, "ndim"):
        value = {"x": value}
    elif is_labeled_pair(value):
        value = {"x": value[0], "y": value[1]}
    elif not isinstance(value, dict | Source):
        raise ValueError(
            "should be a name, a path, a mapping with a path, or in Python a NumPy array; "
            f"not a {type(value).__name__}"
        )
    return Source.model_validate(value)


def _get_source_schema() -> JsonSchema:
    return {"anyOf": [{"type": "string"}, Source.model_json_schema()]}


SourceField = Annotated[Source, CustomParser(parse_source, _get_source_schema)]
