"""The SVG charts of reports.

User-supplied text never goes into a chart; the report adds such legends as HTML.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from nntrain.metrics.confidence import AcceptancePoint
from nntrain.visualization.png import to_data_url

PALETTE = (
    "#2563b0",
    "#e8790f",
    "#2a9450",
    "#d1343b",
    "#8458b8",
    "#8c5a46",
    "#e06cb8",
    "#17a7b8",
    "#a3a51c",
    "#222b3a",
    "#7fb2ee",
    "#f2b88a",
)
# For the classes that remain when the palette is exhausted.
OTHER_COLOR = "#c3c9d2"
RC_PARAMS: Any = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3af",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9ecf0",
    "legend.frameon": False,
    # A fixed salt makes the element IDs, and thus the file, reproducible.
    "svg.hashsalt": "nntrain",
}
CHART_WIDTH_INCHES = 4.6
# Resolution of the rasterized parts of a chart, such as scatter plots.
RASTER_DPI = 200
# Longer curves are subsampled, which bounds the size of a report.
MAX_CURVE_POINTS = 500
# Curves with at least this many points have no markers, which would overlap.
MIN_POINTS_WITHOUT_MARKERS = 30
# An axis is logarithmic if its largest value is this many times its smallest.
LOSS_LOG_SCALE_RATIO = 20
SWEEP_LOG_SCALE_RATIO = 30
# The range of a percentage axis, with a margin that keeps a line at 0 or 1 visible.
FRACTION_AXIS_LIMITS = (-0.002, 1.002)
LEGEND_LABELS = {"loss": "training", "validation_loss": "validation"}


class SvgChart:
    """A chart with one set of axes.

    Attributes:
        url: The chart as a data URL, set when the `open_axes` context exits.
    """

    def __init__(self, x_label: str, y_label: str, height: float = 3.0) -> None:
        """Create a chart that is `height` inches high."""
        self.url = ""
        self._x_label = x_label
        self._y_label = y_label
        self._height = height

    @contextmanager
    def open_axes(self) -> Iterator[Axes]:
        """Yield the axes to draw on, with the report's style in effect."""
        stream = io.BytesIO()
        with matplotlib.rc_context(RC_PARAMS):
            figure = Figure((CHART_WIDTH_INCHES, self._height), layout="constrained")
            yield figure.add_subplot(xlabel=self._x_label, ylabel=self._y_label)
            metadata = {"Date": None, "Creator": None}
            figure.savefig(stream, format="svg", dpi=RASTER_DPI, metadata=metadata)
        self.url = to_data_url(stream.getvalue(), "svg+xml")


def plot_history(
    histories: Sequence[Sequence[Mapping[str, float]]], keys: Sequence[str], y_label: str
) -> str:
    """Plot learning curves, and return the chart's data URL.

    Args:
        histories: The history rows of each run.
        keys: The columns to plot for each run: either all losses, or all fractions.
        y_label: Label of the vertical axis.
    """
    curves = []
    for history in histories:
        for key in keys:
            curves.append((key, [row for row in history if key in row]))
    all_values = [row[key] for key, rows in curves for row in rows]

    chart = SvgChart("step", y_label)
    with chart.open_axes() as axes:
        for index, (key, rows) in enumerate(curves):
            _plot_curve(axes, rows, key, color=PALETTE[index % len(PALETTE)])
        axes.xaxis.set_major_locator(MaxNLocator(nbins=6, integer=True))
        if "loss" not in keys[0]:
            axes.yaxis.set_major_formatter(PercentFormatter(xmax=1))
            axes.set_ylim(*np.clip(axes.get_ylim(), *FRACTION_AXIS_LIMITS))
        elif min(all_values) > 0 and max(all_values) > LOSS_LOG_SCALE_RATIO * min(all_values):
            axes.set_yscale("log")
        if len(keys) > 1:
            axes.legend()
    return chart.url


def _plot_curve(axes: Axes, rows: Sequence[Mapping[str, float]], key: str, color: str) -> None:
    # Subsampling backward always keeps the final row.
    stride = len(rows) // MAX_CURVE_POINTS + 1
    plotted_rows = rows[::-stride]
    steps = [row["step"] for row in plotted_rows]
    values = [row[key] for row in plotted_rows]
    line_style = ".-" if len(plotted_rows) < MIN_POINTS_WITHOUT_MARKERS else "-"
    axes.plot(steps, values, line_style, label=LEGEND_LABELS.get(key, key), color=color)


def plot_acceptance(points: Sequence[AcceptancePoint], min_score: float) -> str:
    """Plot the error rate against the accepted fraction, and return the chart's data URL.

    Args:
        points: The acceptance curve.
        min_score: The threshold in use, whose point is highlighted.
    """
    highlighted_points = [point for point in points if point.min_score == min_score]
    chart = SvgChart("accepted fraction", "error rate of accepted samples")
    with chart.open_axes() as axes:
        _plot_acceptance_points(axes, points, ".-", color=PALETTE[0])
        _plot_acceptance_points(axes, highlighted_points, "o", color=PALETTE[1])
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_formatter(PercentFormatter(xmax=1))
        axes.yaxis.set_major_formatter(PercentFormatter(xmax=1))
    return chart.url


def _plot_acceptance_points(
    axes: Axes, points: Sequence[AcceptancePoint], line_style: str, color: str
) -> None:
    accepted_fractions = []
    error_rates = []
    for point in points:
        if point.error_rate is not None:
            accepted_fractions.append(point.accepted_fraction)
            error_rates.append(point.error_rate)
    axes.plot(accepted_fractions, error_rates, line_style, color=color)


def plot_sweep_errors(
    values: Sequence[float], errors_by_split: Mapping[str, Sequence[float]], *, numbered: bool
) -> str:
    """Plot error rates against a hyperparameter, and return the chart's data URL.

    Args:
        values: The hyperparameter's values.
        errors_by_split: The error rate at each value, by split name.
        numbered: Whether `values` are the numbers of non-numeric settings that the report lists.
    """
    positive_values = [value for value in values if value > 0]
    chart = SvgChart("setting" if numbered else "value", "error")
    with chart.open_axes() as axes:
        for color, (split_name, errors) in zip(PALETTE, errors_by_split.items(), strict=False):
            axes.plot(values, errors, "o" if numbered else "o-", label=split_name, color=color)
        if numbered:
            axes.set_xticks(values)
        elif positive_values and max(values) >= SWEEP_LOG_SCALE_RATIO * min(positive_values):
            if min(values) > 0:
                axes.set_xscale("log")
            else:
                axes.set_xscale("symlog", linthresh=min(positive_values), linscale=0.5)
        axes.yaxis.set_major_formatter(PercentFormatter(xmax=1))
        axes.set_ylim(bottom=0)
        axes.legend()
    return chart.url
