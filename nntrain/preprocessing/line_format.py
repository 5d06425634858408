"""Scaling of text lines to the height and the contrast that a recognizer takes."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from nntrain.preprocessing.filters import compute_quantile, resize_strip
from nntrain.preprocessing.line_segmentation import TextLine
from nntrain.utils import limits
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError
from nntrain.utils.settings import PositiveFloat, PositiveInt, Settings
from nntrain.utils.traceable import traceable

# Columns of background at each end of a line image.
MARGIN = 8
# Source rows. A flatter line, such as a dash, is not magnified to fill the height.
MIN_WINDOW_HEIGHT = 8
# The source window exceeds the text by at least this fraction of its height, above and below.
VERTICAL_MARGIN_RATIO = 0.02
MIN_HEIGHT_RATIO = 1 + 2 * VERTICAL_MARGIN_RATIO
# The quantile of the strong pixels that is scaled to 255.
STROKE_LEVEL_QUANTILE = 0.8
# Avoids a division by zero.
MIN_STROKE_LEVEL = 1e-3


class LineImage(NamedTuple):
    """A preprocessed text line.

    Attributes:
        pixels: uint8 with the background at 0, `[height, width]`.
        left: The position of its first column in the original image.
        step: Columns of the original image per column of `pixels`.
    """

    pixels: Array
    left: float = 0
    step: float = 1


class LineFormat(Settings):
    """The geometry of a recognizer's input lines.

    Attributes:
        height: Rows of each line image.
        width: Columns of the network's input, into which lines are packed.
        stretch: Horizontal magnification, which gives each narrow character enough columns.
        window_deviations: The height of the source window, in units of `TextLine.deviation`. This
            keeps the text size constant, whether or not a line has ascenders and descenders.
        max_height_ratio: The window's maximum height, relative to the height of the text.
        offset: From the text's center of mass to the window's center, in the same units as
            `window_deviations`.
    """

    height: PositiveInt
    width: PositiveInt
    stretch: PositiveFloat = 1
    window_deviations: Annotated[PositiveFloat, Field(alias="spreads")] = 100
    max_height_ratio: Annotated[PositiveFloat, Field(alias="loosest")] = 1.14
    offset: float = 0

    @traceable
    def render_line(self, line: TextLine) -> LineImage:
        """Resize a line to this format, normalize its contrast and add the margins.

        Raises:
            InputError: The result would be wider than `MAX_LINE_COLUMNS`.
        """
        top, window_height = self._choose_window(line)
        source_width = line.intensity.shape[1]
        width = max(1, round(source_width * self.stretch * self.height / window_height))
        _check_line_width(width)
        resized = resize_strip(line.intensity, top, window_height, self.height, width)

        # Downscaling reduces the intensity of thin strokes.
        strong_values = resized[resized >= resized.max() / 2]
        stroke_level = max(compute_quantile(strong_values, STROKE_LEVEL_QUANTILE), MIN_STROKE_LEVEL)
        pixels = np.minimum(resized * (255 / stroke_level), 255).astype(np.uint8)
        pixels = np.pad(pixels, ((0, 0), (MARGIN, MARGIN)))
        step = line.scale * source_width / width
        return LineImage(pixels, left=line.left - MARGIN * step, step=step)

    @traceable
    def _choose_window(self, line: TextLine) -> tuple[float, float]:
        """Return the top and the height of the source rows that the line image shows."""
        text_height = line.height
        height = max(self.window_deviations * line.deviation, MIN_HEIGHT_RATIO * text_height)
        height = min(height, self.max_height_ratio * text_height)
        height = max(MIN_WINDOW_HEIGHT, height)

        margin = VERTICAL_MARGIN_RATIO * text_height
        top = line.center + self.offset * line.deviation - height / 2
        top = max(top, line.bottom + margin - height)
        top = min(top, line.top - margin)
        centered_top = line.center - height / 2
        return float(np.where(text_height >= MIN_WINDOW_HEIGHT, top, centered_top)), height


def _check_line_width(width: int) -> None:
    # During tracing the width is symbolic, so an exported graph has no limit.
    if isinstance(width, int) and width > limits.MAX_LINE_COLUMNS:
        raise InputError(
            f"a text line is {width:,} columns wide after scaling, which exceeds the maximum of "
            f"{limits.MAX_LINE_COLUMNS:,} columns; split the image"
        )
