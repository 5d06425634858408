"""`Table`: access to the columns of a table, whether it is text, Parquet or a DataFrame."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from nntrain.data.images.formats import has_image_suffix
from nntrain.data.readers.table_cells import (
    BOOLEAN_VALUES,
    get_decimal_mark,
    is_ambiguous_number,
    is_number,
)
from nntrain.data.samples import COLUMN_NAME_NORMALIZERS, ImageFiles
from nntrain.data.source import ColumnKey, Source
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import suggest_name

# The cells of several columns, by column index.
TextColumns = dict[int, list[str]]

# The number of leading rows from which the layout of a table is determined.
PREVIEW_ROW_COUNT = 40
# These two bound the memory of a block, for wide and for narrow tables.
CELLS_PER_BLOCK = 2**20
MAX_ROWS_PER_BLOCK = 2**15
# If this many numbers all have three digits after their mark, it is unlikely to be chance.
MIN_AMBIGUOUS_NUMBERS = 20
# A longer cell would bury the rest of an error message.
MAX_QUOTED_CELL_LENGTH = 40


class TableBlock(NamedTuple):
    """Consecutive rows of a table.

    Attributes:
        row_numbers: The number by which messages refer to each row.
        features: The values of the feature columns, `[rows, features]`.
        text_columns: The cells of all other columns.
        images: The contents of the image column, if it embeds images instead of listing paths.
    """

    row_numbers: Sequence[int]
    features: Array
    text_columns: TextColumns
    images: ImageFiles | None = None


@dataclass(frozen=True, kw_only=True)
class Table(ABC):
    """A table whose header is known. Columns are identified by their index from 0.

    Attributes:
        path: The table's file, for messages and as the base of relative image paths.
        header: The title of each column, or None if there is no header.
        preview: The cells of the first samples, as text. There is at least one row.
        first_row_number: The row number of the first sample.
        separator: The separator of a text table. It indicates the conventions for numbers.
    """

    path: Path
    header: list[str] | None
    preview: list[list[str]]
    first_row_number: int = 1
    separator: str = ","

    @abstractmethod
    def read_columns(self, indices: list[int]) -> TextColumns:
        """Return all the cells of some columns. A malformed row is not reported here."""

    @abstractmethod
    def iterate_blocks(
        self, features: list[int], image_column: int | None, source: Source
    ) -> Iterator[TableBlock]:
        """Yield all rows, with the columns `features` parsed as numbers.

        Raises:
            InputError: A row is malformed, or a feature is not a finite number.
        """

    @property
    def column_count(self) -> int:
        """The number of cells in a row."""
        return len(self.preview[0])

    @property
    def rows_per_block(self) -> int:
        """The number of rows to read at a time."""
        return min(max(1, CELLS_PER_BLOCK // self.column_count), MAX_ROWS_PER_BLOCK)

    def list_columns(self) -> list[int]:
        """Return all columns except the empty ones that trailing separators create."""
        titles = self.header or [""] * self.column_count
        return [
            index for index, title in enumerate(titles) if title or any(self.get_preview(index))
        ]

    def list_other_columns(self, indices: Iterable[int]) -> list[int]:
        """Return the columns that are not in `indices`, including empty ones."""
        return sorted(set(range(self.column_count)).difference(indices))

    def get_preview(self, index: int) -> list[str]:
        """Return the first cells of a column."""
        return [row[index] for row in self.preview]

    def is_numeric(self, index: int) -> bool:
        """Return whether at least half of a column's first nonempty cells are numbers."""
        cells = [cell for cell in self.get_preview(index) if cell]
        return 2 * sum(map(is_number, cells)) >= len(cells)

    def find_text_columns(self, indices: Iterable[int]) -> list[int]:
        """Return those of `indices` that contain neither numbers nor booleans."""
        return [
            index for index in indices if not self.is_numeric(index) and not self._is_boolean(index)
        ]

    def _is_boolean(self, index: int) -> bool:
        return all(cell.lower() in BOOLEAN_VALUES for cell in self.get_preview(index))

    def is_image_column(self, index: int) -> bool:
        """Return whether a column's first nonempty cells are all image paths."""
        cells = [cell for cell in self.get_preview(index) if cell]
        return bool(cells) and all(map(has_image_suffix, cells))

    def find_image_column(self, indices: Iterable[int]) -> int | None:
        """Return the first of `indices` that contains image paths."""
        return next(filter(self.is_image_column, indices), None)

    def find_image_directory(self, index: int, *extra_directories: Path) -> Path:
        """Return the directory that the image paths in a column are relative to.

        That is the table's directory, or `train/` next to `train.csv`, or `images/`, or one of
        `extra_directories`: the first in which one of the paths exists.
        """
        parent = self.path.parent
        stem = self.path.name.partition(".")[0]
        cells = self.get_preview(index)
        for directory in (parent, parent / stem, parent / "images", *extra_directories):
            if any(Path(join_image_path(directory, cell)).is_file() for cell in cells):
                return directory
        return parent

    def get_unique_titles(self, indices: Sequence[int]) -> tuple[str, ...] | None:
        """Return the titles of some columns, or None if there are none or they repeat."""
        if not self.header or not indices:
            return None
        titles = tuple(self.header[index] for index in indices)
        return titles if len(set(titles)) == len(titles) else None

    def get_column_key(self, index: int) -> int | str:
        """Return how a `Source` refers to a column: by title if that is unique, else by index."""
        if self.header and self.header[index] and self.header.count(self.header[index]) == 1:
            return self.header[index]
        return index

    def describe_column(self, index: int) -> str:
        """Return how a message refers to a column."""
        return f"'{self.header[index]}'" if self.header else f"{index + 1} (index {index})"

    def locate_column(self, key: ColumnKey, *, required: bool = True) -> int | None:
        """Return the index of the column that a `Source` option names, if any.

        Raises:
            InputError: The column is `required`, and the table does not have it.
        """
        if key is None or key is False:
            return None
        index = self._find_column(key)
        if index is not None or not required:
            return index
        if isinstance(key, int):
            fix = f"it has {self.column_count} columns, counted from 0"
        elif self.header is None:
            fix = "it has no header, so give the column's index, from 0 or -1"
        else:
            fix = suggest_name(key, self.header)
        raise InputError(f"{self.path}: has no column {key!r}; {fix}")

    def locate_columns(self, keys: Iterable[ColumnKey], *, required: bool = True) -> list[int]:
        """Apply `locate_column` to each key, and return the indices that exist."""
        indices = (self.locate_column(key, required=required) for key in keys)
        return [index for index in indices if index is not None]

    def _find_column(self, key: int | str) -> int | None:
        if isinstance(key, int):
            is_in_range = -self.column_count <= key < self.column_count
            return key % self.column_count if is_in_range else None
        for normalize in COLUMN_NAME_NORMALIZERS:
            titles = [normalize(title) for title in self.header or ()]
            if normalize(key) in titles:
                return titles.index(normalize(key))
        return None

    def detect_decimal_mark(
        self, features: Sequence[int], source: Source
    ) -> Literal[".", ","] | None:
        """Return the decimal mark of the first rows, or None if they have no commas or disagree.

        Raises:
            InputError: The marks could separate either thousands or decimals.
        """
        marked_numbers = [
            (index, cell)
            for index in features
            for cell in self.get_preview(index)
            if ("." in cell or "," in cell) and is_number(cell)
        ]
        implied_marks = {get_decimal_mark(cell) for _, cell in marked_numbers} - {None}
        has_commas = any("," in cell for _, cell in marked_numbers)
        if not implied_marks:
            self._reject_ambiguous_numbers(marked_numbers, source)
            # Semicolons are the separator of locales that have decimal commas.
            return "," if has_commas else None
        if implied_marks == {","}:
            return ","
        return "." if implied_marks == {"."} and has_commas else None

    def _reject_ambiguous_numbers(self, numbers: list[tuple[int, str]], source: Source) -> None:
        for index, cell in numbers:
            # No program writes both 1.200 and 950 as decimals, so that suggests thousands.
            has_integers = any(text.isdecimal() and text != "0" for text in self.get_preview(index))
            has_fixed_digits = cell.endswith("0") or len(numbers) >= MIN_AMBIGUOUS_NUMBERS
            suggests_thousands = has_integers and has_fixed_digits and self.separator in ";\t"
            if suggests_thousands or ("," in cell and self.separator != ";"):
                raise InputError(
                    f"{self.path}: a cell of column {self.describe_column(index)} "
                    f"{_describe_ambiguous_number(cell, source)}"
                )

    def create_cell_error(
        self, row_number: int, index: int, cell: str, features: list[int], source: Source
    ) -> InputError:
        """Return the error for a cell of a feature column that is not a finite number."""
        location = f"{self.path}: row {row_number}, column {self.describe_column(index)}"
        problem = "is empty"
        if cell:
            problem = f"is {cell[:MAX_QUOTED_CELL_LENGTH]!r}, not a finite number"
        text_columns = self.find_text_columns(features)
        if index in text_columns:
            ignore = (*source.ignore, *map(self.get_column_key, text_columns))
            suggestion = source.format_with_options(ignore=ignore)
            return InputError(f"{location} {problem}; ignore the text columns: {suggestion}")
        if is_ambiguous_number(cell):
            return InputError(f"{location} {_describe_ambiguous_number(cell, source)}")
        return InputError(f"{location} {problem}; correct the cell, or delete the row")


def _describe_ambiguous_number(cell: str, source: Source) -> str:
    choices = " or ".join(source.format_with_options(decimal=mark) for mark in ".,")
    return f"is {cell!r}, which may or may not mark thousands; set the decimal mark: {choices}"


def join_image_path(directory: Path, cell: str) -> str:
    """Return the path of an image that a cell lists, possibly with Windows separators."""
    return str(directory / cell.strip().replace("\\", "/"))
