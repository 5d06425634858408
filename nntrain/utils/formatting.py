"""Formatting of lists, tables and metrics for messages. This module does not import NumPy."""

import difflib
from collections.abc import Iterable, Sequence

# Per-class output with more rows than this does not fit on a screen.
MAX_LISTED_CLASSES = 40
# A longer list of choices would bury the rest of an error message.
MAX_SUGGESTED_NAMES = 16
# These metrics are conventionally reported as decimals, all others as percentages.
DECIMAL_METRICS = ("auc", "macro_f1")


def format_list(items: Iterable[object], max_items: int = 8) -> str:
    """Join the first `max_items` items with commas and count the rest: "a, b and 3 more"."""
    texts = [str(item) for item in items]
    listed = ", ".join(texts[:max_items])
    if len(texts) > max_items:
        return f"{listed} and {len(texts) - max_items:,} more"
    return listed


def suggest_name(word: object, valid_names: Iterable[str]) -> str:
    """Return the fix for an unknown name: its closest match, or else the valid choices."""
    names = list(valid_names)
    matches = difflib.get_close_matches(str(word).lower(), names, n=1)
    if matches:
        return f"did you mean '{matches[0]}'?"
    return f"choose from {format_list(names, max_items=MAX_SUGGESTED_NAMES)}"


def format_table(rows: Iterable[Sequence[object]], alignment: str) -> str:
    """Format rows as indented, aligned columns.

    Args:
        rows: Rows of equal length. Cells are converted with `str`.
        alignment: One character per column: "<" aligns left and ">" aligns right.
    """
    text_rows = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*text_rows, strict=True)]
    lines = []
    for row in text_rows:
        columns = zip(row, alignment, widths, strict=False)
        cells = [f"{cell:{direction}{width}}" for cell, direction, width in columns]
        lines.append(("  " + "  ".join(cells)).rstrip())
    return "\n".join(lines)


def format_percent(fraction: float | None) -> str:
    """Format a fraction as a percentage with two decimals, and None as "-"."""
    return "-" if fraction is None else f"{fraction:.2%}"


def format_with_interval(fraction: float, interval: Sequence[float]) -> str:
    """Format a fraction and the bounds of its 95% confidence interval as percentages."""
    return f"{fraction:.2%} (95% interval {interval[0]:.2%} to {interval[1]:.2%})"


def format_shape(shape: Iterable[int]) -> str:
    """Format an array shape, such as "28×28×1"."""
    return "×".join(map(str, shape))


def format_metric(value: float, metric: str) -> str:
    """Format a value in the conventional notation of the metric with that name."""
    return f"{value:.4f}" if metric in DECIMAL_METRICS else format_percent(value)
