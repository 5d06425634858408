"""The base class of the readers of tables, whose rows contain features, pixels or an image."""

import os
import re
from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from typing_extensions import override

from nntrain.data.images.formats import open_local_file
from nntrain.data.labels import format_label, normalize_transcription, to_string_array
from nntrain.data.readers.column_roles import (
    ColumnRoles,
    adapt_column_keys,
    is_layout_complete,
    locate_roles,
    store_roles,
)
from nntrain.data.readers.reader import Reader, ReadOptions
from nntrain.data.readers.table_cells import is_one
from nntrain.data.readers.table_view import Table, TableBlock, join_image_path
from nntrain.data.samples import ImageFiles, Samples
from nntrain.data.source import Source
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError

# A table with this many features probably contains pixels, for which float64 wastes memory.
MIN_FLOAT32_FEATURES = 256

_INTEGER_WITH_DECIMAL_COMMA = re.compile(r"^(\d+),(0+)$")


class TabularReader(Reader):
    """Turns the rows of a `Table` into samples. A subclass implements `open_table`."""

    supported_options: ClassVar[tuple[str, ...]] = (
        "header",
        "decimal",
        "label",
        "group",
        "id",
        "ignore",
        "shape",
        "order",
    )
    # The header and the decimal mark are properties of each file, so they are not inherited.
    inherited_options = ("rename", "label", "group", "ignore", "shape", "order")

    @abstractmethod
    def open_table(self, source: Source) -> Table:
        """Return the table, with a header if `source.header` is true."""

    def detect_header(self) -> bool:
        """Return whether the file has a header. A format with a schema always has one."""
        return True

    def resolve_header(self, source: Source) -> Source:
        """Return `source` with its `header` option set."""
        return source.replace(header=self.detect_header()) if source.header is None else source

    @classmethod
    @override
    def inherit_options(cls, source: Source, training_source: Source) -> Source:
        source = super().inherit_options(source, training_source)
        if not training_source.header:
            return source.inherit_options(training_source, ["id"])
        # A table with a header can add, move or omit its ID column, so only a title is inherited.
        training_id = training_source.id
        if source.id is not None or training_id is None or training_id is False:
            return source
        # An index refers to a column without a title, such as the one that pandas writes.
        return source.replace(id=training_id if isinstance(training_id, str) else "")

    @override
    def apply_layout(self, source: Source, options: ReadOptions) -> Source | None:
        table, source, roles = self.locate_stored_roles(source, options)
        if not is_layout_complete(table, source, roles, options):
            return None
        return store_roles(table, source, roles)

    def locate_stored_roles(
        self, source: Source, options: ReadOptions
    ) -> tuple[Table, Source, ColumnRoles]:
        """Find the training table's columns in a later table, by name or by position.

        Returns:
            The table, `source` with its header and column keys adapted to it, and the roles.
        """
        source = self.resolve_header(source)
        table = self.open_table(source)
        source = adapt_column_keys(table, source, options)
        return table, source, locate_roles(table, source, options, required=False)

    @override
    def read(self, source: Source, options: ReadOptions) -> Iterator[Samples]:
        table = self.open_table(source)
        # Features are read in the file's order, and are reordered during preprocessing.
        roles = locate_roles(table, source, ReadOptions(), required=True)
        if not roles.inputs:
            raise InputError(f"{self.path}: has no feature columns")
        if roles.image is None:
            yield from _read_feature_rows(table, roles, source, options)
        else:
            yield from _read_image_rows(table, roles, source, options)


def _read_feature_rows(
    table: Table, roles: ColumnRoles, source: Source, options: ReadOptions
) -> Iterator[Samples]:
    columns = table.get_unique_titles(roles.inputs)
    for block in table.iterate_blocks(list(roles.inputs), None, source):
        yield Samples(
            x=_narrow_dtype(block.features),
            labels=_read_labels(table, block, roles.label, options),
            names=_read_ids(block, roles.id),
            groups=_read_groups(table, block, roles.group, options),
            columns=columns,
        )


def _read_image_rows(
    table: Table, roles: ColumnRoles, source: Source, options: ReadOptions
) -> Iterator[Samples]:
    assert roles.image is not None
    directory = table.find_image_directory(roles.image)
    for block in table.iterate_blocks([], roles.image, source):
        images = block.images
        if images is None:
            paths = [join_image_path(directory, cell) for cell in block.text_columns[roles.image]]
            images = ImageFiles(to_string_array(paths), open_local_file)
        yield Samples(
            x=images,
            labels=_read_labels(table, block, roles.label, options),
            names=images.names if roles.id is None else _read_ids(block, roles.id),
            groups=_read_groups(table, block, roles.group, options),
        )


def _narrow_dtype(values: Array) -> Array:
    """Return the values in the smallest suitable dtype. Text has no type, so 255.0 is a byte."""
    if values.dtype == np.uint8 or values.size == 0:
        return values
    if values.min() >= 0 and values.max() <= 255 and (values == np.rint(values)).all():
        return values.astype(np.uint8)
    return values.astype(np.float32) if values.shape[1] >= MIN_FLOAT32_FEATURES else values


def _read_ids(block: TableBlock, index: int | None) -> Array | None:
    if index is None:
        return None
    return to_string_array([cell.strip() for cell in block.text_columns[index]])


def _read_groups(
    table: Table, block: TableBlock, index: int | None, options: ReadOptions
) -> Array | None:
    if index is None:
        return None
    return _parse_names(table, block, index, block.text_columns[index], required=options.labeled)


def _read_labels(
    table: Table, block: TableBlock, indices: tuple[int, ...], options: ReadOptions
) -> Array | None:
    if not indices:
        return None
    if len(indices) > 1:
        cells = _decode_one_hot(table, block, indices)
    else:
        cells = block.text_columns[indices[0]]
    if options.labels_are_text:
        return to_string_array([normalize_transcription(cell) for cell in cells])
    return _parse_names(table, block, indices[0], cells, required=options.labeled)


def _decode_one_hot(table: Table, block: TableBlock, indices: tuple[int, ...]) -> list[str]:
    """Return each row's class: its column's title without the common prefix, or its position."""
    if table.header:
        titles = [table.header[index] for index in indices]
    else:
        titles = [str(position) for position in range(len(indices))]
    prefix = re.match(r".*[ _=-]", os.path.commonprefix(titles))
    classes = [title[prefix.end() :] for title in titles] if prefix else titles

    is_hot = np.array([list(map(is_one, block.text_columns[index])) for index in indices])
    invalid_rows = np.flatnonzero(is_hot.sum(axis=0) != 1)
    if invalid_rows.size:
        raise InputError(
            f"{table.path}: row {block.row_numbers[invalid_rows[0]]} should have exactly one 1 "
            "in its one-hot label; correct or delete the row"
        )
    return [classes[position] for position in is_hot.argmax(axis=0)]


def _parse_names(
    table: Table, block: TableBlock, index: int, cells: list[str], *, required: bool
) -> Array | None:
    """Convert cells to class or group names. Return None if all are empty and none is required."""
    names_by_cell = {cell: _format_cell(cell, table.separator) for cell in set(cells)}
    names = [names_by_cell[cell] for cell in cells]
    if required and "" in names_by_cell.values():
        raise InputError(
            f"{table.path}: row {block.row_numbers[names.index('')]}, column "
            f"{table.describe_column(index)} is empty; fill it in, or delete the row"
        )
    return to_string_array(names) if any(names) else None


def _format_cell(cell: str, separator: str) -> str:
    if separator != ",":
        cell = _INTEGER_WITH_DECIMAL_COMMA.sub(r"\1.\2", cell)
    return format_label(cell)
