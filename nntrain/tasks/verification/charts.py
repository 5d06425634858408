"""The report's charts of an embedding. Each function returns the data URL of an SVG image."""

from statistics import NormalDist

import numpy as np

from nntrain.metrics.verification import PairDistances
from nntrain.utils.arrays import Array
from nntrain.visualization.charts import OTHER_COLOR, PALETTE, SvgChart

THRESHOLD_COLOR = PALETTE[9]
# The histogram's range ends at this quantile, so that outliers do not compress it.
HISTOGRAM_MAX_QUANTILE = 0.999
DET_TICKS = (1e-4, 1e-3, 0.01, 0.05, 0.2, 0.5)
DET_MAX_RATE = 0.6
DET_POINT_COUNT = 300


def plot_embeddings(points: Array, colors: Array, axis_labels: tuple[str, str]) -> str:
    """Draw a scatter plot of `[samples, 2]` points, with the gray ones at the back."""
    order = np.argsort(colors != OTHER_COLOR, kind="stable")
    marker_area = np.clip(6000 / len(points), 3, 28)
    chart = SvgChart(*axis_labels, height=5.2)
    with chart.open_axes() as axes:
        x, y = points[order].T
        axes.scatter(x, y, s=marker_area, c=colors[order], linewidths=0, alpha=0.8, rasterized=True)
    return chart.url


def plot_distance_histograms(distances: PairDistances, threshold: float | None) -> str:
    """Draw the distributions of the genuine and the impostor distances."""
    from matplotlib.ticker import PercentFormatter  # Slow to import.

    upper_quantiles = [
        values[int(HISTOGRAM_MAX_QUANTILE * (len(values) - 1))] for values in distances
    ]
    max_distance = max(float(max(upper_quantiles)), 1e-9)
    edge_count = int(np.clip(2 * np.sqrt(len(distances.genuine)), 15, 60))
    edges = np.linspace(0, 1.02 * max_distance, edge_count, dtype=np.float32)
    chart = SvgChart("distance", "fraction of pairs of each kind")
    with chart.open_axes() as axes:
        for values, label, color in zip(distances, ("genuine", "impostor"), PALETTE, strict=False):
            fractions = np.diff(values.searchsorted(edges)) / len(values)
            axes.stairs(fractions, edges, fill=True, alpha=0.65, color=color, label=label)
        if threshold is not None:
            axes.axvline(
                threshold, color=THRESHOLD_COLOR, linestyle="--", linewidth=1.2, label="threshold"
            )
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.figure.legend(loc="outside upper center", ncols=3)
    return chart.url


def plot_det_curve(distances: PairDistances, threshold: float | None) -> str:
    """Draw the detection error tradeoff: FRR against FAR, both on the probit scale."""
    min_rate = max(DET_TICKS[0], 0.5 / len(distances.impostor))
    ticks = [rate for rate in DET_TICKS if rate >= min_rate] or [DET_TICKS[-1]]

    @np.vectorize
    def to_probit(rate: float) -> float:
        return NormalDist().inv_cdf(min(max(rate, min_rate), 1 - min_rate))

    # The thresholds are dense where either error rate is small.
    quantiles = np.geomspace(1e-5, 1, DET_POINT_COUNT)
    nearest_impostors = distances.impostor[(quantiles * (len(distances.impostor) - 1)).astype(int)]
    farthest_genuine = distances.genuine[::-1][
        (quantiles * (len(distances.genuine) - 1)).astype(int)
    ]
    thresholds = np.union1d(nearest_impostors, farthest_genuine)
    curve = to_probit([distances.compute_error_rates(value) for value in thresholds])
    limits = to_probit([min_rate, DET_MAX_RATE]) - (0.08, 0)

    chart = SvgChart("false accept rate", "false reject rate")
    with chart.open_axes() as axes:
        axes.plot(*curve.T, color=PALETTE[0])
        axes.plot(
            limits, limits, color=OTHER_COLOR, linewidth=1, zorder=1, label="equal error rate"
        )
        if threshold is not None:
            operating_point = to_probit(distances.compute_error_rates(threshold))
            axes.plot(*operating_point, "o", color=THRESHOLD_COLOR, label="threshold")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(to_probit(ticks), [f"{100 * rate:g}%" for rate in ticks])
        axes.set(xlim=limits, ylim=limits)
        axes.figure.legend(loc="outside upper center", ncols=2)
    return chart.url
