"""Running a fully convolutional network on text lines of any width, without padding them.

The lines are laid end to end in one long strip, separated by enough background that no line is in
another's receptive field. The strip is then cut into windows of the network's input width, which
overlap by the receptive field. So a line's outputs do not depend on the other lines.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from nntrain.nn.inference import InferenceEngine, OutputReader
from nntrain.nn.network import Network
from nntrain.nn.width_tiling import compute_receptive_field
from nntrain.utils.arrays import Array

# In pixels. The wider a window is, the smaller the fraction that the overlap wastes.
MAX_WINDOW_WIDTH = 1728


def create_packed_network(network: Network) -> Network:
    """Return the same layers with a wider input, for `run_packed_lines`."""
    height, width, channel_count = network.sample_shape
    window_width = width * max(1, MAX_WINDOW_WIDTH // width)
    return Network(network.layers, (height, window_width, channel_count), network.frozen)


def run_packed_lines(
    engine: InferenceEngine, lines: Sequence[Array], read_outputs: OutputReader | None = None
) -> list[Array]:
    """Run the network on uint8 `[height, width]` lines with a background of 0.

    Returns:
        A `[columns, channels]` array for each line, with one column per `stride` pixels.
    """
    if not lines:
        return []
    height, window_width, _ = engine.network.sample_shape
    stride, context = compute_receptive_field(engine.network.stack)
    # These lengths and positions are in output columns.
    context_columns = math.ceil(context / stride)  # Per side; `context` is in pixels.
    window_columns = window_width // stride
    window_step = window_columns - 2 * context_columns
    column_counts = [math.ceil(line.shape[1] / stride) for line in lines]
    starts = _compute_line_starts(lines, column_counts, stride, min_gap=context_columns)
    window_count = math.ceil((starts[-1] + column_counts[-1]) / window_step)

    strip_columns = window_count * window_step + 2 * context_columns
    strip = np.zeros((height, strip_columns * stride), np.uint8)
    for line, start in zip(lines, starts, strict=True):
        left = (start + context_columns) * stride
        strip[:, left : left + line.shape[1]] = line

    def fill_windows(batch: slice, out: Array) -> None:
        for window_index, window in enumerate(out, batch.start):
            left = window_index * window_step * stride
            pixels = strip[:, left : left + window_width]
            np.multiply(pixels, out.dtype.type(1 / 255), out=window[..., 0])

    outputs = engine.run(window_count, fill_windows, read_outputs)
    outputs = outputs.reshape(window_count, -1, window_columns)  # [windows, channels, columns]
    # The receptive field of the other columns extends beyond the window.
    valid_outputs = outputs[..., context_columns : context_columns + window_step]
    columns = np.concatenate(list(valid_outputs), axis=1).T  # [strip columns, channels]
    return [
        columns[start : start + count] for start, count in zip(starts, column_counts, strict=True)
    ]


def _compute_line_starts(
    lines: Sequence[Array], column_counts: Sequence[int], stride: int, min_gap: int
) -> list[int]:
    """Return each line's first output column. A line's own blank margins count toward the gap."""
    margins = []
    for line, column_count in zip(lines, column_counts, strict=True):
        foreground = np.flatnonzero(line.any(axis=0)) // stride
        has_foreground = len(foreground) > 0
        margins.append(
            (foreground[0], column_count - 1 - foreground[-1]) if has_foreground else (0, 0)
        )
    starts = [0]
    for column_count, ((_, right_margin), (next_left_margin, _)) in zip(
        column_counts[:-1], itertools.pairwise(margins), strict=True
    ):
        # Every column of a line, including its margins, must be `min_gap` columns from the other
        # line's foreground. So only the smaller margin counts, not the sum.
        gap = max(0, min_gap - min(right_margin, next_left_margin))
        starts.append(int(starts[-1] + column_count + gap))
    return starts
