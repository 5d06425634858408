"""CSV output that is safe to open in a spreadsheet, because formulas are escaped."""

import csv
import functools
import operator
import re
from collections.abc import Iterable, Sequence
from typing import IO, Any

FORMULA_ESCAPE_NOTICE = "text that a spreadsheet would run as a formula has a leading '"

_FORMULA_PREFIXES = ("=", "+", "-", "@")
_NUMBER_PATTERN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def escape_formula(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula.

    Any other cell is returned as the same object. That includes signed numbers such as "-1" and
    single characters such as "+", which are harmless.
    """
    if not isinstance(cell, str) or len(cell) < 2 or _NUMBER_PATTERN.fullmatch(cell):
        return cell
    if cell[0] in "\t\r" or cell.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{cell}"
    return cell


def write_csv_rows(file: IO[Any], rows: Iterable[Sequence[object]]) -> bool:
    """Write rows to a text file, and return whether any cell had to be escaped."""
    writer = csv.writer(file, lineterminator="\n")
    has_escaped_cell = False
    for row in rows:
        escaped_row = list(map(escape_formula, row))
        writer.writerow(escaped_row)
        has_escaped_cell = has_escaped_cell or any(map(operator.is_not, escaped_row, row))
    return has_escaped_cell


def write_csv_columns(file: IO[Any], *columns: list[Any]) -> None:
    """Write columns to a text file. This is faster than `write_csv_rows` for long columns.

    Args:
        file: The output file.
        *columns: Non-empty lists of equal length, each of only numbers or only strings.
    """
    escape_with_cache = functools.cache(escape_formula)  # Class names repeat in most rows.
    escaped_columns = [
        map(escape_with_cache, column) if isinstance(column[0], str) else column
        for column in columns
    ]
    csv.writer(file, lineterminator="\n").writerows(zip(*escaped_columns, strict=True))
