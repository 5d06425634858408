"""Detection of the columns of a table that identify samples or groups, and so are not features."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from nntrain.data.autodetect.label_column import PRIMARY_LABEL_TITLE
from nntrain.data.readers.table_view import Table, TextColumns

# The empty title and `Unnamed: 0` are the index that pandas writes.
ID_TITLE = re.compile(r"(?i:|unnamed: 0|id|.*[ _-]id|imageid)|.*[a-z]I[dD]")
GROUP_TITLE = re.compile(
    r"(?i)(writer|author|signer|subject|person|patient|user|speaker|participant|volunteer|student)"
    r"([ _-]?(id|no\.?|nr|num|number|code|name|#))?"
)
# A column with one of these titles can also be a feature, so its values decide.
AMBIGUOUS_ID_TITLES = ("row", "index", "idx")
_UNSIGNED_NUMBER = re.compile(r"\d{1,18}(\.\d*)?")

# Only a column whose preview is this distinct is read in full as a possible counter.
MIN_PREVIEW_DISTINCT_FRACTION = 0.9
# The fraction of a counter's values that are distinct, and in order. It allows for typing errors.
MIN_COUNTER_FRACTION = 0.98
# Fewer values can increase by chance.
MIN_COUNTER_VALUES = 20
# A number with a fractional part can be a counter only if it is as large as a timestamp.
MIN_TIMESTAMP = 1e6
# The maximum range of a counter, as a multiple of the row count. Deleted rows leave gaps.
MAX_SHUFFLED_RANGE_RATIO = 1.25
MAX_ORDERED_RANGE_RATIO = 5
# Serial numbers and timestamps are this many times larger than their range.
MIN_SERIAL_OFFSET_RATIO = 100
# An ID with fewer values is more likely a category than a group that can be held out.
MIN_GROUP_COUNT = 5


def find_id_columns(table: Table, candidates: Sequence[int]) -> TextColumns:
    """Return all the cells of those `candidates` that are IDs by their titles or their values."""
    titled_columns = {index for index in candidates if _has_id_title(table, index)}
    possible_counters = {
        index
        for index in candidates
        if _has_distinct_preview(table, index) and _has_counter_values(table.get_preview(index))
    }
    columns = table.read_columns(sorted(titled_columns | possible_counters))
    return {
        index: cells
        for index, cells in columns.items()
        if index in titled_columns or _is_counter(cells)
    }


def find_group_column(table: Table, id_columns: TextColumns, label_column: int) -> int | None:
    """Return the repeating ID with the smallest number of values that is not just the label."""
    group_counts = {}
    for index, cells in id_columns.items():
        group_count = len(set(cells))
        is_repeating = MIN_GROUP_COUNT <= group_count < MIN_COUNTER_FRACTION * len(cells)
        if index != label_column and is_repeating and "" not in cells:
            group_counts[index] = group_count
    if not group_counts:
        return None
    labels = table.read_columns([label_column])[label_column]
    for index in sorted(group_counts, key=group_counts.__getitem__):
        distinct_pairs = set(zip(labels, id_columns[index], strict=False))
        groups_per_class = Counter(label for label, _ in distinct_pairs)
        if np.median(list(groups_per_class.values())) > 1:
            return index
    return None


def _has_id_title(table: Table, index: int) -> bool:
    if not table.header:
        return False
    title = table.header[index]
    if title.lower() in AMBIGUOUS_ID_TITLES:
        return _has_distinct_preview(table, index)
    if PRIMARY_LABEL_TITLE.fullmatch(title.lower()):
        return False
    return bool(ID_TITLE.fullmatch(title) or GROUP_TITLE.fullmatch(title))


def _has_distinct_preview(table: Table, index: int) -> bool:
    cells = table.get_preview(index)
    return len(set(cells)) >= MIN_PREVIEW_DISTINCT_FRACTION * len(cells)


def _has_counter_values(cells: list[str]) -> bool:
    """Return whether all cells are nonnegative integers or timestamps."""
    return all(
        _UNSIGNED_NUMBER.fullmatch(cell)
        and (float(cell).is_integer() or float(cell) > MIN_TIMESTAMP)
        for cell in cells
    )


def _is_counter(cells: list[str]) -> bool:
    """Return whether cells are row numbers in any order, or monotonic serial numbers or times."""
    if not _has_counter_values(cells):
        return False
    values = np.array(cells, np.float64)
    if len(set(values.tolist())) < max(MIN_COUNTER_FRACTION * len(values), MIN_COUNTER_VALUES):
        return False
    value_range = float(np.ptp(values))
    are_integers = not (values % 1).any()
    if are_integers and value_range <= MAX_SHUFFLED_RANGE_RATIO * len(values):
        return True

    steps = np.diff(values)
    if max((steps > 0).mean(), (steps < 0).mean()) < MIN_COUNTER_FRACTION:
        return False
    is_dense = value_range <= MAX_ORDERED_RANGE_RATIO * len(values)
    has_constant_step = np.ptp(steps) == 0
    is_serial = values.min() > MIN_SERIAL_OFFSET_RATIO * value_range
    return bool((are_integers and (is_dense or has_constant_step)) or is_serial)
