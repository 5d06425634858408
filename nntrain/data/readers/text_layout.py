"""The layout of one delimited text file: its separator, its title rows and its header."""

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from nntrain.data.readers.delimited_text import (
    QuotingError,
    Record,
    is_blank,
    iterate_lines,
    iterate_records,
    split_cells,
)
from nntrain.data.readers.table_cells import count_data_cells, is_number
from nntrain.data.readers.table_view import PREVIEW_ROW_COUNT
from nntrain.utils.errors import InputError

# In order of precedence. A comma comes late because it may be a decimal mark.
SEPARATORS = ("\t", ";", ",", "|", " ")
LABEL_TITLES = {"label", "class", "target"}
# This many evenly spaced integers in a row are titles, such as wavelengths, and not a sample.
MIN_NUMBERED_TITLES = 8
# Fewer are enough if the row also differs from the rows below it.
MIN_DISTINCTIVE_NUMBERED_TITLES = 4
MAX_NUMBERED_TITLE_DIGITS = 8


@dataclass(frozen=True)
class TextLayout:
    """The first rows of a delimited text file.

    Attributes:
        separator: One of `SEPARATORS`.
        column_count: The most frequent number of cells in `rows`.
        rows: The cells of the first rows that are not blank.
        row_numbers: The line number of each of `rows`.
        top_index: The index in `rows` of the header or the first sample. Title rows precede it.
    """

    separator: str
    column_count: int
    rows: list[list[str]]
    row_numbers: list[int]
    top_index: int

    @property
    def top_row(self) -> list[str]:
        """The cells of the header, or of the first sample if there is no header."""
        return self.rows[self.top_index]

    def detect_header(self) -> bool:
        """Return whether `top_row` consists of titles, which may be words or numbers."""
        if len(self.top_row) != self.column_count:
            return False
        # A word that occurs again further down is a class name.
        cell_counts = Counter(cell for row in self.rows for cell in row)
        unique_words = {
            cell.lower() for cell in self.top_row if cell_counts[cell] == 1 and not is_number(cell)
        }
        if count_data_cells(self.top_row) == 0 or unique_words & LABEL_TITLES:
            return True

        title_count = _count_numbered_titles(self.top_row)
        if title_count == 0:
            return False
        data_cell_count = max(map(count_data_cells, self.rows[len(self.rows) // 2 :]))
        if title_count >= MIN_NUMBERED_TITLES or title_count < data_cell_count:
            return True
        has_decimals = any("." in cell for cell in cell_counts)
        differs_from_data = title_count != data_cell_count or has_decimals or bool(unique_words)
        return title_count >= MIN_DISTINCTIVE_NUMBERED_TITLES and differs_from_data


def _count_numbered_titles(row: list[str]) -> int:
    """Return the count of a row's numbers if they rise in equal steps, as 0,1,2 does; else 0."""
    integers = [
        int(cell) for cell in row if cell.isdecimal() and len(cell) <= MAX_NUMBERED_TITLE_DIGITS
    ]
    steps = {second - first for first, second in itertools.pairwise(integers)}
    if len(integers) < count_data_cells(row) or len(steps) != 1 or min(steps) <= 0:
        return 0
    return len(integers)


def read_text_layout(path: Path) -> TextLayout:
    """Determine the layout of a file from its first rows.

    Raises:
        InputError: The file is empty or unreadable, or has malformed quoting.
    """
    separator = next((mark for mark in SEPARATORS if _is_separator(path, mark)), None)
    records = _take_first_records(iterate_records(path, separator or ","))
    if not records:
        raise InputError(f"{path}: is empty")
    if separator is None:
        rows = [[text.strip()] for _, text in records]
    else:
        rows = [split_cells(text, separator) for _, text in records]
    column_count, _ = _find_column_count(rows)
    _pad_row_name_header(rows, column_count)
    return TextLayout(
        separator=separator or ",",
        column_count=column_count,
        rows=rows,
        row_numbers=[row_number for row_number, _ in records],
        top_index=_find_top_row(rows, column_count),
    )


def _take_first_records(records: Iterable[Record]) -> list[Record]:
    return list(itertools.islice(records, PREVIEW_ROW_COUNT))


def _is_separator(path: Path, separator: str) -> bool:
    """Return whether `separator` splits most of the first rows into the same number of cells."""
    try:
        records = _take_first_records(iterate_records(path, separator))
    except QuotingError:
        # Valid quoting looks malformed under a wrong separator, so single lines decide. If this
        # is the right separator, reading the records raises the error again.
        lines = (line for line in iterate_lines(path) if not is_blank(line[1]))
        records = _take_first_records(lines)
    if not records:
        return False
    rows = [split_cells(text, separator) for _, text in records]
    column_count, row_count = _find_column_count(rows)
    return column_count > 1 and 2 * row_count >= len(rows)


def _find_column_count(rows: list[list[str]]) -> tuple[int, int]:
    """Return the most frequent row length and its frequency."""
    # The later rows are counted first, so that they win a tie against title rows.
    return Counter(len(row) for row in reversed(rows)).most_common(1)[0]


def _pad_row_name_header(rows: list[list[str]], column_count: int) -> None:
    """Add an empty title for the column of row names, which R omits from the header."""
    for row in rows:
        if count_data_cells(row) > 0:
            return
        if len(row) == column_count - 1 and len(row) > 1 and all(row):
            row.insert(0, "")


def _find_top_row(rows: list[list[str]], column_count: int) -> int:
    """Return the index of the first row that is more than half filled and is not a title."""
    filled_counts = [sum(map(bool, row)) if len(row) == column_count else 0 for row in rows]
    full_rows = (index for index, count in enumerate(filled_counts) if 2 * count > column_count)
    top_index = next(full_rows, 0)
    # Of two consecutive rows of words, the first is a title and the second is the header.
    while top_index + 1 < len(rows) and filled_counts[top_index + 1] >= filled_counts[top_index]:
        if count_data_cells(rows[top_index]) or count_data_cells(rows[top_index + 1]):
            break
        top_index += 1
    return top_index
