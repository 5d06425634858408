"""What batches of real and of synthesized lines have in common.

The network trains on canvases of a fixed width. Each canvas holds several lines side by side, and
the CTC loss is computed on each line's own span of output columns.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nntrain.data.augmentation import Augmentation
from nntrain.data.batches import Batch
from nntrain.nn.losses.ctc import CtcTargets, LineSpan
from nntrain.preprocessing.resizing import resize_planes
from nntrain.tasks.recognition.codec import Codec
from nntrain.utils.arrays import Array
from nntrain.utils.rng import RandomStream, create_rng

# The distance between the control points of an elastic distortion, relative to the line height.
CONTROL_POINT_SPACING = 0.4
# Interpolation reduces the standard deviation of the displacements by about this factor.
INTERPOLATION_GAIN = 1.4


@dataclass(frozen=True, kw_only=True)
class CanvasLayout:
    """The geometry of the network's input.

    Attributes:
        height: The canvas height in pixels.
        width: The canvas width in pixels.
        stride: Pixels per output column.
    """

    height: int
    width: int
    stride: int


@dataclass(frozen=True, kw_only=True)
class LineBatchOptions:
    """The settings of a run's batches.

    Attributes:
        layout: The canvas geometry.
        batch_size: Canvases per batch.
        codec: Converts texts to targets.
        augmentation: The magnitudes of the random distortions.
        seed: The run's seed.
    """

    layout: CanvasLayout
    batch_size: int
    codec: Codec
    augmentation: Augmentation
    seed: int


def create_line_batch(
    options: LineBatchOptions,
    step: int,
    spans: list[LineSpan],
    render_canvas: Callable[[int, "np.random.Generator"], Array],
) -> Batch:
    """Create a batch whose canvases are rendered only by the shards that need them.

    Args:
        options: The run's settings.
        step: The training step.
        spans: The position and the target of every line in the batch.
        render_canvas: Returns the `[height, width]` canvas at an index. Each canvas has its own
            generator, so that the result does not depend on the sharding.
    """

    def fill_shard(shard: slice, out: Array) -> None:
        for index, canvas in zip(range(options.batch_size)[shard], out, strict=True):
            rng = create_rng(options.seed, RandomStream.AUGMENT, step, index)
            canvas[..., 0] = render_canvas(index, rng)

    return Batch(step, fill_shard, CtcTargets(options.codec.class_count, spans))


def sample_displacements(
    rng: "np.random.Generator", height: int, width: int, magnitude: float
) -> Array:
    """Sample a smooth `[2, height, width]` field of row and column displacements, in pixels.

    Their standard deviation is about `magnitude` times the height.
    """
    spacing = CONTROL_POINT_SPACING * height
    grid_shape = (2, 1 + math.ceil(height / spacing), 1 + math.ceil(width / spacing))
    control_points = INTERPOLATION_GAIN * rng.standard_normal(grid_shape, np.float32)
    return np.ascontiguousarray(magnitude * height * resize_planes(control_points, height, width))
