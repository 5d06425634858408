"""The preprocessor for photos."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from typing_extensions import override

from nntrain.preprocessing.fit_inputs import Content, FitOptions, FitSamples
from nntrain.preprocessing.preprocessor import ImagePreprocessor
from nntrain.preprocessing.shape_estimation import (
    RESIZE_OPERATION,
    SizeStatistics,
    complete_shape,
    describe_shapes,
    infer_channel_count,
    limit_size,
    scale_size,
)
from nntrain.utils.arrays import Array, Shape
from nntrain.utils.errors import InputError

# Larger photos are reduced to these limits by default, which bounds the training time.
MAX_SHORT_SIDE = 48
MAX_LONG_SIDE = 192
# Reduced sides are rounded to a multiple of this, so that each pooling layer halves them evenly.
SIDE_MULTIPLE = 16
# At this shorter side or less, that rounding would distort the aspect ratio too much.
MIN_ROUNDED_SIDE = 40


@dataclass(frozen=True, kw_only=True)
class PhotoPreprocessor(ImagePreprocessor):
    """Resizes each image as a whole, and leaves its gray levels unchanged."""

    @classmethod
    @override
    def fit(cls, samples: FitSamples, options: FitOptions) -> tuple[Self, list[str]]:
        if options.ink:
            raise InputError(
                "data.ink applies to content: glyph, but the images are photos; "
                "remove it, or set data.content"
            )
        probe = samples.probe
        statistics = SizeStatistics(probe.shapes)
        native_shape = None
        height, width = np.median(statistics.sizes, axis=0)
        if statistics.has_common_size():
            native_shape = (*statistics.mode, statistics.max_channel_count)
            height, width = statistics.mode
        shape = options.shape or _choose_size(height, width, options.hints.max_photo_pixels)
        shape = complete_shape(shape, infer_channel_count(probe), samples)
        preprocessor = cls(
            shape=shape,
            native_shape=native_shape,
            columns=samples.columns,
            value_range=probe.value_range,
            bit_depth=probe.bit_depth,
        )
        notes = describe_shapes(
            samples, shape, native_shape, content="photos", operation=RESIZE_OPERATION
        )
        return preprocessor, notes

    @property
    @override
    def content(self) -> Content:
        return "photo"

    @override
    def _transform_images(
        self, images: Array, outlines: Array | None, *, from_files: bool
    ) -> Array:
        return self._resize_images(images)


def _choose_size(height: float, width: float, max_pixels: int | None) -> Shape:
    """Return the default (height, width) for photos of a typical size."""
    if not max_pixels:
        return limit_size(height, width, MAX_SHORT_SIDE, MAX_LONG_SIDE)
    ratio = min(1, math.sqrt(max_pixels / (height * width)))
    if ratio < 1 and min(height, width) * ratio > MIN_ROUNDED_SIDE:
        return tuple(
            SIDE_MULTIPLE * round(side * ratio / SIDE_MULTIPLE) for side in (height, width)
        )
    return scale_size(height, width, ratio)
