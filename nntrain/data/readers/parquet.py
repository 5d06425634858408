"""Parquet tables, including the sharded image datasets of the Hugging Face Hub.

Numeric columns go from Arrow to NumPy directly. A table gives the same samples as its CSV would.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import override

from nntrain.data.images.formats import open_local_file
from nntrain.data.labels import get_natural_sort_key, to_string_array
from nntrain.data.readers.parquet_rows import (
    ROWS_PER_BATCH,
    ParquetRows,
    format_cell,
    format_cells,
    iterate_rows,
)
from nntrain.data.readers.table_cells import parse_number
from nntrain.data.readers.table_view import PREVIEW_ROW_COUNT, Table, TableBlock, TextColumns
from nntrain.data.readers.tabular import TabularReader
from nntrain.data.samples import ImageFiles, find_invalid_values
from nntrain.data.source import PART_ALIASES, Source
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError

PARQUET_SUFFIXES = (".parquet", ".pq")
# The preview of a CSV spends one row on the header.
PREVIEW_SAMPLE_COUNT = PREVIEW_ROW_COUNT - 1


class ParquetReader(TabularReader):
    """Reads a Parquet file, or the files of one part in a directory or its `data/`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._files = _list_files(path)

    @classmethod
    @override
    def can_read(cls, source: Source) -> bool:
        return bool(_list_files(Path(source.path)))

    @override
    def list_parts(self) -> list[str]:
        return list(_group_files_by_part(self.path))

    @override
    def select_part(self, part: str | None) -> None:
        self._files = _group_files_by_part(self.path).get(part or "train", self._files)

    @cached_property
    def _first_rows(self) -> ParquetRows:
        rows = next(iterate_rows(self._files, PREVIEW_SAMPLE_COUNT), None)
        if rows is None:
            raise InputError(f"{self.path}: is empty")
        return rows

    @override
    def open_table(self, source: Source) -> Table:
        columns = [format_cells(values) for values in self._first_rows.columns]
        return _ParquetTable(
            path=self.path,
            header=self._first_rows.titles if source.header else None,
            preview=[list(row) for row in zip(*columns, strict=True)],
            files=self._files,
        )


def _list_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.suffix.lower() in PARQUET_SUFFIXES else []
    files = [*path.glob("*.parquet"), *path.glob("data/*.parquet")]
    return sorted(files, key=lambda file: get_natural_sort_key(file.name))


def _group_files_by_part(path: Path) -> dict[str, list[Path]]:
    if not path.is_dir():
        return {}
    words = {file: set(re.split(r"[-_.]", file.stem.lower())) for file in _list_files(path)}
    files_by_part = {}
    for part, aliases in PART_ALIASES.items():
        files = [file for file in words if words[file].intersection(aliases)]
        if files:
            files_by_part[part] = files
    return files_by_part


@dataclass(frozen=True, kw_only=True)
class _ParquetTable(Table):
    """The concatenated rows of `files`, which are read again for each pass."""

    files: list[Path]

    @override
    def read_columns(self, indices: list[int]) -> TextColumns:
        columns: TextColumns = {index: [] for index in indices}
        if not columns:
            return columns
        for rows in iterate_rows(self.files, ROWS_PER_BATCH):
            for index, cells in columns.items():
                cells.extend(format_cells(rows.columns[index]))
        return columns

    @override
    def iterate_blocks(
        self, features: list[int], image_column: int | None, source: Source
    ) -> Iterator[TableBlock]:
        other_columns = self.list_other_columns(features)
        for rows in iterate_rows(self.files, self.rows_per_block):
            values = self._parse_features(rows, features, source)
            text_columns = {index: format_cells(rows.columns[index]) for index in other_columns}
            images = None
            if image_column in rows.images:
                names = to_string_array(
                    [f"{self.path}/{name}" for name in text_columns[image_column]]
                )
                images = ImageFiles(names, open_local_file, rows.images[image_column])
            yield TableBlock(rows.row_numbers.tolist(), values, text_columns, images)

    def _parse_features(self, rows: ParquetRows, features: list[int], source: Source) -> Array:
        values = np.empty((len(rows.row_numbers), len(features)), np.float64)
        for feature_index, index in enumerate(features):
            column = rows.columns[index]
            if column.dtype == object:
                column = np.array([_parse_value(value, source.decimal) for value in column])
            values[:, feature_index] = column
        invalid_values = find_invalid_values(values)
        if len(invalid_values):
            row_index, feature_index = invalid_values[0]
            index = features[feature_index]
            cell = format_cells(rows.columns[index])[row_index]
            raise self.create_cell_error(rows.row_numbers[row_index], index, cell, features, source)
        return values


def _parse_value(value: Any, decimal_mark: str | None) -> float:
    if isinstance(value, int | float):
        return float(value)
    return parse_number(format_cell(value), decimal_mark)
