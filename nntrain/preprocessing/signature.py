"""The preprocessor for signatures."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from typing_extensions import override

from nntrain.preprocessing.fit_inputs import Content, FitOptions, FitSamples, ImageProbe
from nntrain.preprocessing.foreground import Foreground, find_foreground
from nntrain.preprocessing.glyph_style import GlyphStyle
from nntrain.preprocessing.redrawing import RedrawingPreprocessor
from nntrain.utils.arrays import Array, Shape
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import format_shape
from nntrain.utils.traceable import traceable

# The maximum area of the default frame, which bounds the training time.
MAX_FRAME_PIXELS = 112 * 176
# Its sides are multiples of this, so that each pooling layer halves them evenly.
SIDE_MULTIPLE = 8
MIN_SIDE = 16
# The canvas is fitted to this decile of the heights and of the widths, to ignore outliers.
CANVAS_DECILE = 9
# The fraction of the canvas that a signature of that size fills.
CANVAS_EXTENT = 0.96
# The size at which the bounding boxes are measured.
ANALYSIS_SIDE = 96

# If the canvas over the signature's width is outside this range, the resolution is a different one.
SAME_RESOLUTION_RANGE = (0.6, 5)
# Such a signature is scaled to the canvas width over this.
DEFAULT_CANVAS_RATIO = 1.4
# It is constant, because the intensity of downscaled strokes shows the pen's width and pressure.
STROKE_LEVEL = 0.8


@dataclass(frozen=True, kw_only=True)
class SignaturePreprocessor(RedrawingPreprocessor):
    """Removes the background and centers each signature on a canvas, at one common scale.

    The size and the proportions of a signature are preserved, because they identify the writer.
    """

    @classmethod
    @override
    def fit(cls, samples: FitSamples, options: FitOptions) -> tuple[Self, list[str]]:
        probe = samples.probe
        height, width = _estimate_canvas_size(probe)
        frame_size = (options.shape or _choose_frame_size(height, width))[:2]
        low, high = probe.value_range
        style = GlyphStyle(
            background_color=(low,),
            foreground_color=(high if high > low else low + 1,),
            extent=CANVAS_EXTENT,
            anchor="centroid",
            center=(0.5, 0.5),
            stroke_ratio=0,
            tries_thresholding=True,
            canvas_width=float(max(width, height * frame_size[1] / frame_size[0])),
        )
        preprocessor = cls(
            shape=(*frame_size, 1),
            style=style,
            value_range=probe.value_range,
            bit_depth=probe.bit_depth,
        )
        notes = [
            "content: signatures",
            "shape: the background is removed, and the signatures are centered in "
            f"{format_shape(frame_size)} at one scale",
        ]
        return preprocessor, notes

    @property
    @override
    def content(self) -> Content:
        return "signature"

    @traceable
    @override
    def _transform_images(
        self, images: Array, outlines: Array | None, *, from_files: bool
    ) -> Array:
        redrawn_images = []
        for index in range(len(images)):
            image = images[index]
            outline = None if outlines is None else outlines[index]
            redrawn_images.append(self._redraw_image(image, self._find_foreground(image), outline))
        return np.stack(redrawn_images)

    @traceable
    @override
    def _adjust_window(
        self, window_size: Array, foreground: Foreground, original_side: int
    ) -> Array:
        assert self.style.canvas_width is not None
        canvas_width = self.style.canvas_width * foreground.image_side / original_side
        canvas_ratio = canvas_width / window_size[1]
        min_ratio, max_ratio = SAME_RESOLUTION_RANGE
        if min_ratio < canvas_ratio < max_ratio:
            # A signature that is larger than the canvas is reduced to fit.
            return np.asarray(window_size * max(1, canvas_ratio))
        return window_size * DEFAULT_CANVAS_RATIO

    @override
    def _estimate_stroke_level(self, resized: Array) -> float:
        return STROKE_LEVEL


def _estimate_canvas_size(probe: ImageProbe) -> Array:
    """Return the height and the width that hold a large signature, in pixels of the raw images."""
    box_sizes = []
    for image, original_shape in zip(probe.images, probe.shapes, strict=True):
        foreground = find_foreground(image, ANALYSIS_SIDE)
        if foreground is not None:
            scale = min(original_shape[:2]) / foreground.image_side
            box_sizes.append(np.multiply(foreground.box_size, scale))
    if not box_sizes:
        raise InputError(
            "data.content is signature, but no writing was found in the training images "
            f"({len(probe.images)} checked); correct or remove data.content"
        )
    large_size = np.sort(box_sizes, axis=0)[len(box_sizes) * CANVAS_DECILE // 10]
    return np.asarray(large_size / CANVAS_EXTENT)


def _choose_frame_size(height: float, width: float) -> Shape:
    ratio = min(1, math.sqrt(MAX_FRAME_PIXELS / (height * width)))
    return tuple(
        max(MIN_SIDE, SIDE_MULTIPLE * round(side * ratio / SIDE_MULTIPLE))
        for side in (height, width)
    )
