"""Detection of the label column of a table."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from nntrain.data.labels import format_label
from nntrain.data.readers.reader import ReadOptions
from nntrain.data.readers.table_cells import is_number, is_one
from nntrain.data.readers.table_view import Table
from nntrain.data.source import Source
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import format_list

# One column, or the adjacent columns of a one-hot label.
Candidate = tuple[int, ...]

# These match lowercase titles.
PRIMARY_LABEL_TITLE = re.compile(r"(labels?|class|target)([ _-]?(id|name))?")
SECONDARY_LABEL_TITLE = re.compile(
    r"y|digit|letter|char(acter)?|category|species|person|subject|identity|text|transcri\w+|gt"
)
# A column with one of these titles is as often the group as the label.
GROUP_OR_LABEL_TITLES = ("person", "subject")

# Bounds the search for a one-hot label in a table of binary pixels.
MAX_ONE_HOT_COLUMNS = 200
# A column with at most this many values can be a label, however few rows there are.
SMALL_CLASS_COUNT = 10
# A square number of features is taken for pixels from 8×8 upward.
MIN_PIXEL_COUNT = 64
# In a table of pixels, a column with one value in this fraction of the rows is an image corner.
CORNER_PIXEL_FRACTION = 0.8


def find_label_columns(
    table: Table, columns: list[int], source: Source, options: ReadOptions, *, has_images: bool
) -> Candidate:
    """Return the label among `columns`. If labels are optional and it is unclear, return `()`.

    Raises:
        InputError: Labels are required, and there is no single candidate. The message lists them.
    """
    candidates = _LabelSearch(table, columns, options, has_images=has_images).find_candidates()
    if len(candidates) == 1:
        return candidates[0]
    if not options.labeled:
        return ()
    if not columns:
        raise InputError(f"{table.path}: has no column for the labels")
    choices = []
    for candidate in candidates or _to_candidates(columns):
        keys = [table.get_column_key(index) for index in candidate]
        choices.append(keys if len(keys) > 1 else keys[0])
    raise InputError(
        f"{table.path}: which column is the label? The candidates are {format_list(choices)}. "
        f"Name it: {source.format_with_options(label=choices[0])}"
    )


def _to_candidates(columns: Iterable[int]) -> list[Candidate]:
    return [(index,) for index in sorted(set(columns))]


def _is_pixel_count(count: int) -> bool:
    return count >= MIN_PIXEL_COUNT and math.isqrt(count) ** 2 == count


class _LabelSearch:
    """Rules that each propose label columns. The first rule that proposes any decides."""

    def __init__(
        self, table: Table, columns: list[int], options: ReadOptions, *, has_images: bool
    ) -> None:
        self._table = table
        self._columns = columns
        self._options = options
        self._has_images = has_images
        self._is_label_and_pixels = _is_pixel_count(len(columns) - 1)
        self._titles: dict[int, str] = {}
        if table.header:
            self._titles = {index: table.header[index].lower() for index in columns}
        # The titles without their numbers: `pixel` for `pixel1`.
        self._stems = {index: re.sub(r"\d+", "", title) for index, title in self._titles.items()}

    def find_candidates(self) -> list[Candidate]:
        """Return the candidates of the strongest rule that has any."""
        if not self._columns:
            return []
        rules = (
            self._match_primary_titles,
            self._match_image_label,
            self._match_secondary_titles,
            self._match_only_text_column,
            self._match_repeating_text,
            self._match_unnumbered_title,
            self._match_values,
        )
        for rule in rules:
            candidates = rule()
            if candidates:
                return candidates
        return []

    def _match_primary_titles(self) -> list[Candidate]:
        return _to_candidates(self._find_titles(PRIMARY_LABEL_TITLE))

    def _match_image_label(self) -> list[Candidate]:
        """Next to image paths, propose the only other column, or those with a label's title."""
        if not self._has_images:
            return []
        return _to_candidates(self._columns if len(self._columns) == 1 else self._titled_columns)

    def _match_secondary_titles(self) -> list[Candidate]:
        text_columns = [index for index in self._titled_columns if index in self._text_columns]
        columns = text_columns or self._titled_columns
        if any(self._titles[index] in GROUP_OR_LABEL_TITLES for index in columns):
            return _to_candidates(columns + self._categorical_last_column)
        return _to_candidates(columns)

    def _match_only_text_column(self) -> list[Candidate]:
        """Propose the only text column, if it is at either end or next to image paths."""
        if len(self._text_columns) != 1:
            return []
        [index] = self._text_columns
        if not self._has_images and index not in (self._columns[0], self._columns[-1]):
            return []
        return _to_candidates([index, *self._categorical_last_column])

    def _match_repeating_text(self) -> list[Candidate]:
        """Propose repeating text along with the end columns, since it could also be a feature."""
        if not self._text_columns:
            return []
        repeating_columns = list(filter(self._has_repeats, self._text_columns))
        return _to_candidates(repeating_columns + self._integer_end_columns)

    def _match_unnumbered_title(self) -> list[Candidate]:
        """Propose the one title that does not belong to a series such as `pixel1`, `pixel2`."""
        stem_counts = Counter(self._stems.values())
        if len(stem_counts) != 2:
            return []
        return [(index,) for index, stem in self._stems.items() if stem_counts[stem] == 1]

    def _match_values(self) -> list[Candidate]:
        """Propose one-hot runs and columns of a few integers."""
        has_known_inputs = self._has_images or bool(self._titles and self._options.columns)
        if has_known_inputs and not self._options.labeled:
            return []  # The other columns are ignored, so weak evidence is not worth the risk.
        runs = self._one_hot_runs
        if self._has_images:
            return runs
        runs_with_pixels = [run for run in runs if _is_pixel_count(len(self._columns) - len(run))]
        if runs_with_pixels:
            return runs_with_pixels

        columns = list(self._integer_end_columns)
        if self._titles and (columns or runs) and not self._is_label_and_pixels:
            other_columns = [index for index in self._columns if index not in columns]
            columns += filter(self._has_few_integers, other_columns)
        one_hot_columns = {index for run in runs for index in run}
        return runs[:1] + [(index,) for index in columns if index not in one_hot_columns]

    def _find_titles(self, pattern: re.Pattern[str]) -> list[int]:
        return [index for index, title in self._titles.items() if pattern.fullmatch(title)]

    def _has_repeats(self, index: int) -> bool:
        return len(set(self._table.get_preview(index))) < len(self._table.preview)

    def _has_few_integers(self, index: int) -> bool:
        cells = set(self._table.get_preview(index))
        return 1 < len(cells) <= len(self._table.preview) // 2 and all(map(str.isdigit, cells))

    @cached_property
    def _titled_columns(self) -> list[int]:
        """The columns with a secondary label title."""
        columns = self._find_titles(SECONDARY_LABEL_TITLE)
        if "x" in self._titles.values():  # Then `y` is a coordinate.
            return [index for index in columns if self._titles[index] != "y"]
        return columns

    @cached_property
    def _text_columns(self) -> list[int]:
        """The text columns; without any, the boolean columns, unless they are a one-hot label."""
        non_numeric = [index for index in self._columns if not self._table.is_numeric(index)]
        text_columns = self._table.find_text_columns(non_numeric)
        if text_columns:
            return text_columns
        return [] if len(non_numeric) > 1 and self._one_hot_runs else non_numeric

    @cached_property
    def _categorical_last_column(self) -> list[int]:
        """The last column, if it has few values in a table of individually named features."""
        has_named_features = len(set(self._stems.values())) > 2 and not self._is_label_and_pixels
        if self._has_images or not has_named_features or not self._options.labeled:
            return []
        cells = self._table.get_preview(self._columns[-1])
        is_categorical = 1 < len(set(cells)) <= min(SMALL_CLASS_COUNT, len(cells) / 2)
        return self._columns[-1:] if is_categorical else []

    @cached_property
    def _integer_end_columns(self) -> list[int]:
        """Those of the first and the last column that have a few integers in the whole file."""
        columns = self._table.read_columns([self._columns[0], self._columns[-1]])
        return [index for index, cells in columns.items() if self._is_integer_label(cells)]

    def _is_integer_label(self, cells: list[str]) -> bool:
        cell_counts = Counter(cells)
        numbers = [format_label(cell.replace(",", ".")) for cell in cell_counts if is_number(cell)]
        if not 1 < len(numbers) <= max(SMALL_CLASS_COUNT, len(cells) / 2):
            return False
        is_nearly_constant = max(cell_counts.values()) > CORNER_PIXEL_FRACTION * len(cells)
        if self._is_label_and_pixels and is_nearly_constant:
            return False
        return all(number.lstrip("+-").isdecimal() for number in numbers)

    @cached_property
    def _one_hot_runs(self) -> list[Candidate]:
        """The runs of columns, at either end, that have exactly one 1 in every row of the file."""
        # A run must leave at least one feature.
        runs = self._find_preview_runs(self._columns[:0:-1])
        runs += self._find_preview_runs(self._columns[:-1])
        columns = self._table.read_columns(sorted({index for run in runs for index in run}))
        ones = {index: np.array(list(map(is_one, cells)), int) for index, cells in columns.items()}
        return [run for run in runs if np.all(sum(ones[index] for index in run) == 1)]

    def _find_preview_runs(self, columns: list[int]) -> list[Candidate]:
        """Return the prefixes of `columns` that are one-hot in the preview."""
        runs = []
        one_counts = np.zeros(len(self._table.preview))
        for length, index in enumerate(columns[:MAX_ONE_HOT_COLUMNS], start=1):
            cells = self._table.get_preview(index)
            one_counts += list(map(is_one, cells))
            is_binary = {format_label(cell).lower() for cell in cells} <= {
                "0",
                "1",
                "false",
                "true",
            }
            if not is_binary or one_counts.max() > 1:
                break
            if one_counts.min() == 1 and length > 1:
                runs.append(tuple(sorted(columns[:length])))
        return runs
