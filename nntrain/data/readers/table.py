"""Delimited text tables, such as CSV and TSV."""

import contextlib
import itertools
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
from typing_extensions import override

from nntrain.data.readers.delimited_text import Record, iterate_records, split_cells
from nntrain.data.readers.table_cells import count_data_cells, parse_number
from nntrain.data.readers.table_view import Table, TableBlock, TextColumns
from nntrain.data.readers.tabular import TabularReader
from nntrain.data.readers.text_layout import TextLayout, read_text_layout
from nntrain.data.samples import find_invalid_values
from nntrain.data.source import Source
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError

# `read_columns` skips a chunk that has a malformed row, so chunks are small.
ROWS_PER_COLUMN_CHUNK = 2**12


class TableReader(TabularReader):
    """Reads a delimited text file. It accepts any file, since tables have no fixed suffix."""

    @classmethod
    @override
    def can_read(cls, source: Source) -> bool:
        return True

    @cached_property
    def _layout(self) -> TextLayout:
        return read_text_layout(self.path)

    @override
    def detect_header(self) -> bool:
        return self._layout.detect_header()

    @override
    def open_table(self, source: Source) -> Table:
        return create_text_table(self.path, self._layout, has_header=bool(source.header))


class TextTable(Table):
    """A delimited text file, which is read again for each pass over its rows."""

    @property
    def _numpy_delimiter(self) -> str | None:
        return None if self.separator == " " else self.separator

    def iterate_records(self) -> Iterator[Record]:
        """Yield the record of each sample."""
        records = iterate_records(self.path, self.separator)
        return itertools.dropwhile(lambda record: record[0] < self.first_row_number, records)

    def split_record(self, record: Record) -> list[str]:
        """Return the cells of a record, or raise `InputError` if their number is wrong."""
        row_number, text = record
        cells = split_cells(text, self.separator)
        if len(cells) != self.column_count:
            raise InputError(
                f"{self.path}: row {row_number} has {len(cells)} columns, but the other rows have "
                f"{self.column_count}; correct or delete the row"
            )
        return cells

    def _iterate_chunks(self, row_count: int) -> Iterator[list[Record]]:
        records = self.iterate_records()
        return iter(lambda: list(itertools.islice(records, row_count)), [])

    @override
    def read_columns(self, indices: list[int]) -> TextColumns:
        columns: TextColumns = {index: [] for index in indices}
        if not columns:
            return columns
        for records in self._iterate_chunks(ROWS_PER_COLUMN_CHUNK):
            with contextlib.suppress(ValueError):
                cells = np.loadtxt(
                    [text for _, text in records],
                    dtype=object,
                    comments=None,
                    delimiter=self._numpy_delimiter,
                    usecols=list(columns),
                    ndmin=2,
                    quotechar='"',
                )
                for column, new_cells in zip(columns.values(), cells.T, strict=True):
                    column.extend(map(str.strip, new_cells))
        return columns

    @override
    def iterate_blocks(
        self, features: list[int], image_column: int | None, source: Source
    ) -> Iterator[TableBlock]:
        for records in self._iterate_chunks(self.rows_per_block):
            parsed = self._parse_plain_records(records, features, source)
            if parsed is None:
                parsed = self._parse_cells(records, features, source)
            values, text_columns = parsed
            yield TableBlock([row_number for row_number, _ in records], values, text_columns)

    def _parse_plain_records(
        self, records: list[Record], features: list[int], source: Source
    ) -> tuple[Array, TextColumns] | None:
        """Parse with NumPy, which is fast. Return None if a cell needs `_parse_cells`."""
        lines = [text for _, text in records]
        # NumPy would misread a point that separates thousands.
        wide_dtype = np.int64 if source.decimal == "," else np.float64
        # Bytes parse several times faster than floats, and most pixel tables contain only bytes.
        for dtype in (np.uint8, wide_dtype):
            try:
                values, text_columns = self._load_lines(lines, features, dtype)
            except ValueError:
                continue
            if len(values) != len(records):
                continue
            if dtype is np.uint8:
                return values, text_columns
            if len(find_invalid_values(values)) == 0:
                return values.astype(np.float64, copy=False), text_columns
        return None

    def _load_lines(
        self, lines: list[str], features: list[int], dtype: type
    ) -> tuple[Array, TextColumns]:
        """Parse all columns in one pass, with one field for each run of adjacent features."""
        fields: list[tuple[str, type, tuple[int, ...]]] = []
        feature_set = set(features)
        for is_feature, run in itertools.groupby(
            range(self.column_count), key=feature_set.__contains__
        ):
            indices = list(run)
            if is_feature:
                fields.append((str(indices[0]), dtype, (len(indices),)))
            else:
                fields += [(str(index), object, ()) for index in indices]
        rows = np.loadtxt(
            lines, fields, comments=None, delimiter=self._numpy_delimiter, quotechar='"', ndmin=1
        )

        text_columns = {int(name): rows[name].tolist() for name, _, shape in fields if not shape}
        if any('"' in cell for column in text_columns.values() for cell in column):
            raise ValueError("NumPy does not unquote a cell that starts with a space")
        runs = [rows[name] for name, _, shape in fields if shape]
        values = np.hstack(runs) if runs else np.empty((len(rows), 0), dtype)
        return values, text_columns

    def _parse_cells(
        self, records: list[Record], features: list[int], source: Source
    ) -> tuple[Array, TextColumns]:
        """Parse cell by cell, which handles every number format and locates an invalid cell."""
        rows = [self.split_record(record) for record in records]
        values = np.array(
            [[parse_number(row[index], source.decimal) for index in features] for row in rows]
        )
        invalid_values = find_invalid_values(values)
        if len(invalid_values):
            row_index, feature_index = invalid_values[0]
            row_number, _ = records[row_index]
            index = features[feature_index]
            raise self.create_cell_error(
                row_number, index, rows[row_index][index], features, source
            )
        other_columns = self.list_other_columns(features)
        return values, {index: [row[index] for row in rows] for index in other_columns}


def create_text_table(path: Path, layout: TextLayout, *, has_header: bool) -> TextTable:
    """Return the table of a text file.

    Raises:
        InputError: The file has no samples.
    """
    rows = layout.rows
    if has_header:
        first_index = layout.top_index + 1
    else:
        # Only a row without any data is a title, so a malformed sample is never skipped.
        data_indices = (index for index, row in enumerate(rows) if count_data_cells(row))
        first_index = next(data_indices, len(rows))
    preview = [row for row in rows[first_index:] if len(row) == layout.column_count]
    if not preview:
        raise InputError(
            f"{path}: has no rows of numbers or image paths; a table has one sample per row, "
            "with commas, semicolons or tabs between the columns"
        )
    return TextTable(
        path=path,
        header=layout.top_row if has_header else None,
        preview=preview,
        first_row_number=layout.row_numbers[first_index],
        separator=layout.separator,
    )
