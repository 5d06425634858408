"""pandas DataFrames, which are read as tables without converting their numbers to text."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import override

from nntrain.data.images.formats import open_local_file
from nntrain.data.images.in_memory import is_in_memory_image, read_image_bytes
from nntrain.data.labels import to_string_array
from nntrain.data.readers.array_samples import to_labels
from nntrain.data.readers.in_memory_arrays import get_in_memory_data
from nntrain.data.readers.table_cells import parse_number
from nntrain.data.readers.table_view import PREVIEW_ROW_COUNT, Table, TableBlock, TextColumns
from nntrain.data.readers.tabular import TabularReader
from nntrain.data.samples import ImageFiles, validate_numeric_array
from nntrain.data.source import DATAFRAME_PATH, Source
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError

# Missing values are recognized by their text, which avoids importing pandas.
_MISSING_VALUE_TEXTS = ("None", "nan", "<NA>", "NaT")


class DataFrameReader(TabularReader):
    """Reads the DataFrame in `Source.x`, with `Source.y` as an additional column."""

    supported_options = (*TabularReader.supported_options, "x", "y")
    requires_file = False

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._table: Table | None = None

    @classmethod
    @override
    def can_read(cls, source: Source) -> bool:
        return source.path == DATAFRAME_PATH

    @override
    def open_table(self, source: Source) -> Table:
        # Built once, so that `y` keeps its title when autodetection changes `source.label`.
        if self._table is None:
            self._table = _create_table(self.path, self._extract_columns(source))
        return self._table

    def _extract_columns(self, source: Source) -> dict[str, Array]:
        frame = get_in_memory_data(source)
        if len(frame) == 0:
            raise InputError(f"{self.path}: has no rows")
        if len(set(frame.columns)) < len(frame.columns):
            raise InputError(f"{self.path}: has duplicate column names; rename the columns")
        columns = {title: np.asarray(frame[title]) for title in frame.columns}
        if source.y is not None:
            y = np.asarray(source.y)
            if y.shape != (len(frame),):
                y = to_labels(y, len(frame), self.path)
            columns[str(source.label)] = y
        return columns


@dataclass(frozen=True, kw_only=True)
class _DataFrameTable(Table):
    """The columns of a DataFrame, which form a single block.

    Attributes:
        columns: The values of each column. A column of images has generated file names instead.
        images: The images of each such column.
    """

    columns: list[Array]
    images: dict[int, Array]

    @override
    def read_columns(self, indices: list[int]) -> TextColumns:
        return {index: _format_cells(self.columns[index]) for index in indices}

    @override
    def iterate_blocks(
        self, features: list[int], image_column: int | None, source: Source
    ) -> Iterator[TableBlock]:
        row_count = len(self.columns[0])
        values = np.empty((row_count, 0))
        if features:
            feature_columns = [self._parse_feature(index, source) for index in features]
            values = validate_numeric_array(np.column_stack(feature_columns), self.path)
        text_columns = self.read_columns(self.list_other_columns(features))
        images = None
        if image_column in self.images:
            contents = map(read_image_bytes, self.images[image_column])
            content_array = np.fromiter(contents, object, row_count)
            images = ImageFiles(self.columns[image_column], open_local_file, content_array)
        yield TableBlock(range(1, row_count + 1), values, text_columns, images)

    def _parse_feature(self, index: int, source: Source) -> Array:
        values = self.columns[index]
        if values.dtype.kind not in "biuf":
            values = np.array([parse_number(cell, ".") for cell in _format_cells(values)])
        is_finite = np.isfinite(values)
        if not is_finite.all():
            suggestion = source.format_with_options(ignore=[self.get_column_key(index)])
            raise InputError(
                f"{self.path}: row {is_finite.argmin() + 1}, column {self.describe_column(index)} "
                f"is missing or not a finite number; correct it, or ignore the column: {suggestion}"
            )
        return values


def _create_table(path: Path, columns_by_title: dict[str, Array]) -> Table:
    columns = []
    images = {}
    for index, (title, values) in enumerate(columns_by_title.items()):
        if is_in_memory_image(values[0]):
            images[index] = values
            row_numbers = range(1, len(values) + 1)
            values = to_string_array([f"{title}-{row_number}.png" for row_number in row_numbers])
        columns.append(values)
    preview_columns = [_format_cells(values[:PREVIEW_ROW_COUNT]) for values in columns]
    preview = [list(row) for row in zip(*preview_columns, strict=True)]
    return _DataFrameTable(
        path=path, header=list(columns_by_title), preview=preview, columns=columns, images=images
    )


def _format_cells(values: Array) -> list[str]:
    return [_format_cell(value) for value in values]


def _format_cell(value: Any) -> str:
    text = str(value)
    if not isinstance(value, str) and text in _MISSING_VALUE_TEXTS:
        return ""
    return text.strip()
