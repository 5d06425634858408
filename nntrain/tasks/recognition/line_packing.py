"""Training batches of real lines, which are packed side by side into canvases and augmented."""

import bisect
import math
from typing import NamedTuple

import numpy as np

from nntrain.data.augmentation import sample_bilinear
from nntrain.data.batches import Batch
from nntrain.data.datasets import Dataset
from nntrain.nn.losses.ctc import LineSpan, count_required_columns
from nntrain.tasks.recognition.line_batches import (
    LineBatchOptions,
    create_line_batch,
    sample_displacements,
)
from nntrain.utils.arrays import Array
from nntrain.utils.rng import RandomStream, create_rng

# Character width varies more than character height, relative to `augment.scale`.
WIDTH_SCALE_FACTOR = 1.3
# A long line cannot rotate far and stay on the canvas, so its rise is limited to this fraction of
# the height. The angle is capped as well, since rotation is approximated by a shear.
MAX_RISE_FRACTION = 0.15
MAX_ROTATION_DEGREES = 45
# The change in stroke weight, relative to `augment.brightness`.
STROKE_WEIGHT_FACTOR = 3


class _Slot(NamedTuple):
    """A line's index in the dataset, and its width on the canvas in output columns."""

    line_index: int
    column_count: int


class PackedLineLoader:
    """Creates the batches of a dataset with one line per sample.

    Each epoch stretches the lines by new random factors, and packs them in a new random order.
    """

    def __init__(self, dataset: Dataset, options: LineBatchOptions) -> None:
        self._options = options
        self._canvases_per_epoch = dataset.epoch_size
        self._pixels = [line.pixels for (line,) in dataset.get_inputs(slice(None))]
        self._targets = [options.codec.encode(dataset.classes[label]) for label in dataset.labels]
        self._widths = np.array([pixels.shape[1] for pixels in self._pixels])
        self._min_column_counts = np.array(
            [count_required_columns(target.tolist()) for target in self._targets]
        )
        self._cached_epoch: dict[int, list[list[_Slot]]] = {}

    def get_batch(self, step: int) -> Batch:
        """Return the batch of a training step."""
        batch_size = self._options.batch_size
        canvases = [self._get_canvas(step * batch_size + index) for index in range(batch_size)]
        spans = []
        for canvas_index, slots in enumerate(canvases):
            start = 0
            for line_index, column_count in slots:
                columns = slice(start, start + column_count)
                spans.append(LineSpan(canvas_index, columns, self._targets[line_index]))
                start += column_count
        return create_line_batch(
            self._options, step, spans, lambda index, rng: self._render_canvas(canvases[index], rng)
        )

    def _get_canvas(self, position: int) -> list[_Slot]:
        epoch, index = divmod(position, self._canvases_per_epoch)
        # Threads share the cache, so it is read only once and replaced as a whole.
        canvases = self._cached_epoch.get(epoch)
        if canvases is None:
            canvases = self._pack_epoch(epoch)
            self._cached_epoch = {epoch: canvases}
        return canvases[index % len(canvases)]

    def _pack_epoch(self, epoch: int) -> list[list[_Slot]]:
        layout = self._options.layout
        rng = create_rng(self._options.seed, RandomStream.ORDER, epoch)
        capacity = layout.width // layout.stride
        max_log_stretch = WIDTH_SCALE_FACTOR * self._options.augmentation.scale
        stretch = np.exp(max_log_stretch * rng.uniform(-1, 1, len(self._widths)))
        column_counts = np.ceil(self._widths * stretch / layout.stride)
        column_counts = column_counts.clip(self._min_column_counts, capacity).astype(int)
        order = rng.permutation(len(column_counts))
        canvases = _pack_lines(column_counts.tolist(), order.tolist(), capacity)
        return [canvases[index] for index in rng.permutation(len(canvases))]

    def _render_canvas(self, slots: list[_Slot], rng: "np.random.Generator") -> Array:
        """Resample a canvas's lines in one pass, each with its own random transform."""
        layout = self._options.layout
        augmentation = self._options.augmentation
        line_indices = [slot.line_index for slot in slots]
        source_widths = self._widths[line_indices]
        target_widths = np.array([slot.column_count * layout.stride for slot in slots])
        used_width = int(target_widths.sum())
        noise = rng.uniform(-1, 1, (6, len(slots)))
        geometry_noise = noise[:4]
        intensity_noise, weight_noise = noise[4:]

        coordinates = self._compute_coordinates(source_widths, target_widths, geometry_noise)
        if augmentation.elastic:
            coordinates += sample_displacements(
                rng, layout.height, used_width, augmentation.elastic
            )
        resampled = sample_bilinear(
            self._concatenate_lines(line_indices)[None, ..., None],
            coordinates.reshape(2, 1, -1),
            (layout.height, used_width),
        )
        canvas = np.zeros((layout.height, layout.width), np.float32)
        foreground = canvas[:, :used_width]
        np.multiply(resampled[0, ..., 0], 1 / 255, out=foreground)
        if augmentation.brightness:
            # Changing only the mid-tones, at the edges of strokes, makes them bolder or thinner.
            weights = np.clip(STROKE_WEIGHT_FACTOR * augmentation.brightness * weight_noise, -1, 1)
            foreground += foreground * (1 - foreground) * _repeat_per_pixel(weights, target_widths)
            intensities = 1 + augmentation.brightness * (intensity_noise - 0.5)
            foreground *= _repeat_per_pixel(intensities, target_widths)
        return canvas

    def _concatenate_lines(self, line_indices: list[int]) -> Array:
        """Join lines into one strip, with a border of background above, below and on the right."""
        widths = self._widths[line_indices]
        strip = np.zeros((self._options.layout.height + 2, widths.sum() + 1), np.uint8)
        for line_index, stop, width in zip(line_indices, np.cumsum(widths), widths, strict=True):
            strip[1:-1, stop - width : stop] = self._pixels[line_index]
        return strip

    def _compute_coordinates(
        self, source_widths: Array, target_widths: Array, noise: Array
    ) -> Array:
        """Return `[2, height, width]`: the row and the column in the strip for each canvas pixel.

        Args:
            source_widths: `[lines]`, in pixels of the strip.
            target_widths: `[lines]`, in pixels of the canvas.
            noise: `[4, lines]`, uniform from -1 to 1.
        """
        height = self._options.layout.height
        augmentation = self._options.augmentation
        rotation_noise, scale_noise, shear_noise, shift_noise = noise

        def expand_values(values: Array) -> Array:
            return _repeat_per_pixel(values, target_widths)

        # Each canvas pixel's offset from the center of its line.
        target_centers = np.cumsum(target_widths) - target_widths / 2
        x = (
            np.arange(int(target_widths.sum()), dtype=np.float32)
            + 0.5
            - expand_values(target_centers)
        )
        y = np.arange(height, dtype=np.float32)[:, None] - (height - 1) / 2

        max_slope = math.tan(math.radians(min(augmentation.rotate, MAX_ROTATION_DEGREES)))
        slopes = rotation_noise * np.minimum(max_slope, MAX_RISE_FRACTION * height / target_widths)
        center_rows = (height + 1) / 2 + augmentation.shift * height * shift_noise
        center_columns = np.cumsum(source_widths) - source_widths / 2 - 0.5
        # The terms that depend only on x are summed first, as one row.
        row_offsets = x * expand_values(slopes) + expand_values(center_rows)
        column_offsets = x * expand_values(source_widths / target_widths) + expand_values(
            center_columns
        )
        coordinates = np.empty((2, height, len(x)), np.float32)
        coordinates[0] = y * expand_values(1 + augmentation.scale * scale_noise) + row_offsets
        coordinates[1] = y * expand_values(augmentation.shear * shear_noise) + column_offsets
        return coordinates


def _repeat_per_pixel(line_values: Array, line_widths: Array) -> Array:
    """Expand one value per line to one value per pixel column."""
    return np.repeat(line_values, line_widths).astype(np.float32)


def _pack_lines(column_counts: list[int], order: list[int], capacity: int) -> list[list[_Slot]]:
    """Fill canvases with lines in the given order, closing each with the widest line that fits."""
    # The lines that are not placed yet, as (column count, position in `order`, line index).
    unplaced = sorted((column_counts[line], position, line) for position, line in enumerate(order))
    placed_early = set()
    canvases: list[list[_Slot]] = []
    free_columns = 0
    for position, line_index in enumerate(order):
        if line_index in placed_early:
            continue
        column_count = column_counts[line_index]
        del unplaced[bisect.bisect_left(unplaced, (column_count, position))]
        if column_count > free_columns:
            fitting_count = bisect.bisect_left(unplaced, (free_columns + 1,))
            if fitting_count:
                filler_columns, _, filler_index = unplaced.pop(fitting_count - 1)
                canvases[-1].append(_Slot(filler_index, filler_columns))
                placed_early.add(filler_index)
            canvases.append([])
            free_columns = capacity
        canvases[-1].append(_Slot(line_index, column_count))
        free_columns -= column_count
    return canvases
