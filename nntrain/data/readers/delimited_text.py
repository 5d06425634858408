"""Splitting of delimited text into records and cells.

Quoting follows RFC 4180, with optional spaces around a quoted cell. A quotation mark that does not
start a cell is an ordinary character. Any other quoting is an error.
"""

import csv
import gzip
import itertools
import re
import zlib
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from nntrain.utils import limits
from nntrain.utils.errors import InputError

# The number of a row's first line, counted from 1, and the row's text.
Record = tuple[int, str]

# Bounds how much of a file one unclosed quotation mark can consume.
MAX_LINES_PER_CELL = 100

_BLANK_RECORD = re.compile(r'[\s,;|"]*')
_QUOTED_TEXT = r' *+"(?:[^"]++|"")*+'
_UNCLOSED_CELL = re.compile(_QUOTED_TEXT)


class QuotingError(InputError):
    """A row of a table has malformed quotation marks."""


def iterate_lines(path: Path) -> Iterator[Record]:
    """Yield the numbered lines of a UTF-8 file, which may be gzipped.

    Raises:
        InputError: The file is unreadable or not UTF-8, or a line is too long.
    """
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig") as file:
            read_line = partial(file.readline, limits.MAX_TABLE_LINE_LENGTH)
            for line_number, line in enumerate(iter(read_line, ""), start=1):
                if len(line) == limits.MAX_TABLE_LINE_LENGTH:
                    raise InputError(
                        f"{path}: row {line_number} is over {len(line):,} characters long"
                    )
                yield line_number, line
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text; save a table as 'CSV UTF-8'") from None
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read: {reason}") from None


def iterate_records(path: Path, separator: str) -> Iterator[Record]:
    """Yield the rows that are not blank. A line break inside a quoted cell becomes a space.

    Raises:
        QuotingError: The quotation marks of a row are malformed.
    """
    lines = iterate_lines(path)
    for line_number, text in lines:
        if '"' in text:
            try:
                text = _complete_record(text, lines, separator)
            except ValueError as error:
                raise QuotingError(
                    f"{path}: row {line_number} has malformed quoting: {error}. Enclose the cell "
                    'in quotation marks and double those inside it, as in "a ""b"" c"'
                ) from None
        if not is_blank(text):
            yield line_number, text


def is_blank(text: str) -> bool:
    """Return whether a row contains only separators and empty cells."""
    return _BLANK_RECORD.fullmatch(text) is not None


def split_cells(text: str, separator: str) -> list[str]:
    """Return the unquoted, stripped cells of a record. A space separator means any whitespace."""
    if separator == " ":
        text = " ".join(text.split())
    try:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        # A cell exceeds the csv module's size limit. The caller reports the row as malformed.
        cells = [text]
    return [cell.strip() for cell in cells]


def _complete_record(first_line: str, lines: Iterator[Record], separator: str) -> str:
    """Append lines to `first_line` until its quoted cells are closed, or raise `ValueError`."""
    if not _has_unclosed_cell(first_line, separator):
        return first_line
    text = first_line
    continuation_lines = []
    for _, line in itertools.islice(lines, MAX_LINES_PER_CELL + 1):
        continuation_lines.append(line)
        text = f"{text.rstrip()} {line}"
        if not _has_unclosed_cell(text, separator):
            break
    else:
        raise ValueError("a quotation mark is not closed")

    # Two stray quotation marks in one column would merge all the rows between them into one cell.
    cell_count = len(split_cells(text, separator))
    unquoted_lines = [line.replace('"', "_") for line in (first_line, continuation_lines[0])]
    line_cell_counts = {len(split_cells(line, separator)) for line in unquoted_lines}
    if cell_count > 1 and line_cell_counts == {cell_count}:
        raise ValueError("a quotation mark is not closed, and the next line is a complete row")
    return text


def _has_unclosed_cell(text: str, separator: str) -> bool:
    """Return whether `text` ends inside a quoted cell. Raise `ValueError` if it is malformed."""
    valid_prefix = _compile_record_pattern(separator).match(text)
    assert valid_prefix is not None  # The pattern matches the empty string.
    if valid_prefix.end() == len(text):
        return False
    if _UNCLOSED_CELL.fullmatch(text, valid_prefix.end()):
        return True
    raise ValueError("a cell continues after its closing quotation mark")


@cache
def _compile_record_pattern(separator: str) -> re.Pattern[str]:
    """Return a pattern that matches a record up to its first unclosed or malformed quoted cell."""
    delimiter = r"\s" if separator == " " else re.escape(separator)
    cell_start = rf"(?<![^{delimiter}])"
    quoted_cell = rf'{cell_start}{_QUOTED_TEXT}"(?=\s*(?:{delimiter}|\Z))'
    unquoted_text = rf'(?!{cell_start} *+")(?:[^" ]++|[" ])'
    return re.compile(f"(?:{quoted_cell}|{unquoted_text})*+")
