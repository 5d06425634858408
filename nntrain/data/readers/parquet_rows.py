"""Conversion of Parquet files to blocks of NumPy columns, through Arrow."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nntrain.data.labels import to_string_array
from nntrain.utils import limits
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError, MissingExtraError

# Bounds the memory of one Arrow batch, whose rows may contain images.
ROWS_PER_BATCH = 2**10
_PANDAS_INDEX_PREFIX = "__index_level_"


class ParquetRows(NamedTuple):
    """Consecutive rows, with each list column expanded to one column per element.

    Attributes:
        titles: The title of each column.
        row_numbers: The position of each row across all files, counted from 1.
        columns: Each column, as a numeric array or as an object array with None for nulls. A
            column of images has generated file names.
        images: The bytes of the images in each such column, by column index.
    """

    titles: list[str]
    row_numbers: Array
    columns: list[Array]
    images: dict[int, Array]

    def select_rows(self, index: slice | Array) -> "ParquetRows":
        """Return the rows that a slice or a mask selects."""
        columns = [values[index] for values in self.columns]
        images = {column: contents[index] for column, contents in self.images.items()}
        return ParquetRows(self.titles, self.row_numbers[index], columns, images)


def format_cells(values: Array) -> list[str]:
    """Apply `format_cell` to a column."""
    return [format_cell(value) for value in values.tolist()]


def format_cell(value: Any) -> str:
    """Return a value as the text of a table cell, which is empty for a null."""
    return "" if value is None else " ".join(str(value).split())


def iterate_rows(files: list[Path], row_count: int) -> Iterator[ParquetRows]:
    """Yield the rows of all files in blocks of `row_count`, regardless of file boundaries."""
    pending: list[ParquetRows] = []
    pending_count = 0
    for batch in _iterate_batches(files):
        pending.append(batch)
        pending_count += len(batch.row_numbers)
        while pending_count >= row_count:
            rows = _concatenate_rows(pending)
            yield rows.select_rows(slice(row_count))
            pending = [rows.select_rows(slice(row_count, None))]
            pending_count -= row_count
    if pending_count:
        yield _concatenate_rows(pending)


def _concatenate_rows(batches: list[ParquetRows]) -> ParquetRows:
    first = batches[0]
    if len(batches) == 1:
        return first
    row_numbers = np.concatenate([batch.row_numbers for batch in batches])
    batch_columns = (batch.columns for batch in batches)
    columns = [np.concatenate(parts) for parts in zip(*batch_columns, strict=True)]
    images = {
        index: np.concatenate([batch.images[index] for batch in batches]) for index in first.images
    }
    return ParquetRows(first.titles, row_numbers, columns, images)


def _iterate_batches(files: list[Path]) -> Iterator[ParquetRows]:
    """Yield the Arrow batches of all files, converted to NumPy and without blank rows."""
    try:
        from pyarrow import ArrowException
    except ImportError:
        raise MissingExtraError("parquet") from None

    converter = _BatchConverter()
    for path in files:
        try:
            file = _open_file(path)
            class_names = _read_class_names(file.schema_arrow)
            for batch in file.iter_batches(ROWS_PER_BATCH):
                yield _drop_blank_rows(converter.convert_batch(batch, class_names))
        except (ArrowException, OSError, ValueError) as error:
            raise InputError(f"{path}: cannot be read as Parquet: {error}") from None


def _open_file(path: Path) -> Any:
    from pyarrow import parquet

    file = parquet.ParquetFile(path)
    row_groups = map(file.metadata.row_group, range(file.num_row_groups))
    byte_count = sum(row_group.total_byte_size for row_group in row_groups)
    limits.require_memory(byte_count, str(path), "use a smaller file")
    return file


def _read_class_names(schema: Any) -> dict[str, list[str]]:
    """Return the class names that Hugging Face metadata gives for integer columns, by title."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    return {
        title: feature["names"]
        for title, feature in features.items()
        if isinstance(feature, dict) and "names" in feature
    }


def _drop_blank_rows(rows: ParquetRows) -> ParquetRows:
    is_blank = np.ones(len(rows.row_numbers), bool)
    for values in rows.columns:
        if values.dtype != object:
            return rows
        is_blank &= np.array([not cell for cell in format_cells(values)], bool)
        if not is_blank.any():
            return rows
    return rows.select_rows(~is_blank)


class _BatchConverter:
    """Converts the consecutive Arrow batches of a table, which must all have the same columns."""

    def __init__(self) -> None:
        self._row_count = 0
        self._titles: list[str] | None = None
        self._image_titles: set[str] = set()

    def convert_batch(self, batch: Any, class_names: dict[str, list[str]]) -> ParquetRows:
        """Convert the next `pyarrow.RecordBatch`, or raise `ValueError` if it is inconsistent."""
        row_numbers = np.arange(len(batch)) + self._row_count + 1
        if self._titles is None:
            self._image_titles = {
                title for title in batch.column_names if _has_images(batch[title])
            }
        columns: dict[str, Array] = {}
        images = {}
        for title, column in zip(batch.column_names, batch.columns, strict=True):
            if title in class_names:
                columns[title] = _decode_classes(column, class_names[title], title)
            elif title in self._image_titles:
                images[len(columns)] = _extract_images(column)
                columns[title] = to_string_array([f"{title}-{row}.png" for row in row_numbers])
            elif _is_list_column(column):
                columns |= _expand_lists(column, title, row_numbers)
            elif not title.startswith(_PANDAS_INDEX_PREFIX):
                columns[title] = _to_numpy(column)

        if self._titles is None:
            self._titles = list(columns)
        if list(columns) != self._titles:
            raise ValueError(f"row {row_numbers[0]} has other columns than the rows before it")
        self._row_count += len(batch)
        return ParquetRows(self._titles, row_numbers, list(columns.values()), images)


def _has_images(column: Any) -> bool:
    """Return whether a column contains files, as bytes or as structs with a `bytes` field."""
    first_value = next((value.as_py() for value in column if value.is_valid), None)
    if isinstance(first_value, dict):
        return bool(first_value.get("bytes"))
    return isinstance(first_value, bytes)


def _extract_images(column: Any) -> Array:
    contents = []
    for value in column.to_pylist():
        content = value["bytes"] if isinstance(value, dict) else value
        contents.append(content or b"")
    return np.fromiter(contents, object, len(contents))


def _decode_classes(column: Any, names: list[str], title: str) -> Array:
    labels = []
    for class_index in column.to_pylist():
        if class_index is None or class_index < 0:  # The Hub marks a missing label with -1.
            labels.append("")
        elif class_index < len(names):
            labels.append(names[class_index])
        else:
            raise ValueError(f"column '{title}' has class {class_index}, but {len(names)} names")
    return to_string_array(labels)


def _is_list_column(column: Any) -> bool:
    from pyarrow import types

    list_tests = (types.is_list, types.is_large_list, types.is_fixed_size_list)
    return any(is_list_type(column.type) for is_list_type in list_tests)


def _expand_lists(column: Any, title: str, row_numbers: Array) -> dict[str, Array]:
    """Return one column per list element, named `title0`, `title1` and so on."""
    from pyarrow import compute

    lengths = compute.list_value_length(column).fill_null(-1).to_numpy()
    is_invalid = (lengths < 0) | (lengths != lengths[0])
    if is_invalid.any():
        raise ValueError(
            f"row {row_numbers[is_invalid.argmax()]}, column '{title}' is null, or its list has "
            "a different length from the others"
        )
    elements = _to_numpy(column.flatten()).reshape(len(column), lengths[0])
    return {f"{title}{position}": values for position, values in enumerate(elements.T)}


def _to_numpy(column: Any) -> Array:
    from pyarrow import types

    numeric_tests = (types.is_integer, types.is_floating, types.is_boolean)
    if column.null_count == 0 and any(is_numeric(column.type) for is_numeric in numeric_tests):
        numbers: Array = column.to_numpy(zero_copy_only=False)
        return numbers
    # The Hub stores a reference to an image file as a struct with a `path` field.
    values = [
        value.get("path") if isinstance(value, dict) else value for value in column.to_pylist()
    ]
    return np.fromiter(values, object, len(values))
