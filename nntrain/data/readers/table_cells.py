"""Parsing of the text of table cells: numbers, with their decimal and thousands marks."""

import math
import re
from functools import cache

from nntrain.data.images.formats import has_image_suffix
from nntrain.data.labels import format_label

NUMBER_PATTERN = re.compile(
    r"""
    [+-]?(
        (
            \d+[.,]?\d*
            | [.,]\d+
            | \d{1,3}([.,'\u2019\s]\d{3})+([.,]\d+)?  # With thousands marks.
        )(e[+-]?\d+)?
        | nan
        | inf(inity)?
    )
    """,
    re.IGNORECASE | re.VERBOSE,
)
BOOLEAN_VALUES = {"false": 0.0, "true": 1.0}

_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_COMMA_GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_UNAMBIGUOUS_THOUSANDS_MARK = re.compile(r"['\u2019\s]")
_SWAP_MARKS = str.maketrans(",.", ".,")


def is_number(cell: str) -> bool:
    """Return whether a cell is a number under some convention of decimal and thousands marks."""
    return NUMBER_PATTERN.fullmatch(cell) is not None


def is_ambiguous_number(cell: str) -> bool:
    """Return whether a cell's only mark could separate thousands or three decimals: `1,200`."""
    return _AMBIGUOUS_NUMBER.fullmatch(cell) is not None


@cache
def is_one(cell: str) -> bool:
    """Return whether a cell is the 1 of a one-hot label, in any notation."""
    return format_label(cell.replace(",", ".")).lower() in ("1", "true")


def count_data_cells(row: list[str]) -> int:
    """Return the number of cells that are numbers or image paths, which titles rarely are."""
    return sum(is_number(cell) or has_image_suffix(cell) for cell in row)


def parse_number(cell: str, decimal_mark: str | None) -> float:
    """Parse a number or a boolean, and return NaN for any other cell.

    With `decimal_mark` None, a point is a decimal mark, and so is a comma that is not ambiguous.
    """
    if not NUMBER_PATTERN.fullmatch(cell):
        return BOOLEAN_VALUES.get(cell.lower(), math.nan)
    cell = _UNAMBIGUOUS_THOUSANDS_MARK.sub("", cell)
    if decimal_mark == ",":
        cell = cell.translate(_SWAP_MARKS)
    if decimal_mark and _COMMA_GROUPED_NUMBER.fullmatch(cell):
        cell = cell.replace(",", "")
    elif decimal_mark is None and not is_ambiguous_number(cell):
        cell = cell.replace(",", ".")
    if "," in cell or cell.count(".") > 1:
        return math.nan
    return float(cell)


def get_decimal_mark(number: str) -> str | None:
    """Return the decimal mark that one number implies, or None if it implies neither."""
    marks: list[str] = re.findall("[.,]", number)
    if not marks or is_ambiguous_number(number):
        return None
    if len(marks) > 1 and marks[-1] == marks[-2]:  # A repeated mark separates thousands.
        return marks[-1].translate(_SWAP_MARKS)
    return marks[-1]
