"""Choosing the characters of synthesized lines, and their positions on a canvas."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nntrain.data.augmentation import Augmentation
from nntrain.preprocessing.line_format import MARGIN
from nntrain.tasks.recognition.line_batches import CanvasLayout
from nntrain.tasks.recognition.synthesis.form_cells import FormCells, sample_form_cells
from nntrain.tasks.recognition.synthesis.glyph_bank import GlyphBank
from nntrain.utils.arrays import Array

MAX_LINE_LENGTH = 9
# An empty field is a row of at most this many empty cells.
EMPTY_FIELD_PROBABILITY = 0.03
MAX_EMPTY_FIELD_CELLS = 5
FORM_CELLS_PROBABILITY = 0.4
# The fraction of lines that end with free space, for a dash.
TRAILING_SPACE_PROBABILITY = 0.25
# Thresholds on a uniform number from -1 to 1. Doubled characters are oversampled, because CTC
# needs to learn the blank between them.
REPEAT_THRESHOLD = 0.7
EMPTY_CELL_THRESHOLD = 0.8
WIDE_GAP_THRESHOLD = 0.85
# CTC needs up to this many output columns per character.
COLUMNS_PER_CHARACTER = 2

# The style of a line. Each value is an extreme plus or minus a span times a uniform number from 0
# to 1, or a power of that number, which makes the extreme the most frequent value.
MAX_CHARACTER_HEIGHT = 0.88  # Relative to the line height.
CHARACTER_HEIGHT_SPAN = 0.36
MIN_LOG_ASPECT = -0.3
LOG_ASPECT_SPAN = 0.85
MIN_SLANT = -0.9  # Relative to `augment.shear`; most writing leans right.
SLANT_SPAN = 2.2
# Relative to the character height. A negative spacing makes glyphs touch.
MIN_SPACING = -0.07
SPACING_SPAN = 0.7
SPACING_EXPONENT = 2.5
MAX_SIZE_VARIATION = 2.2  # Relative to `augment.scale`.

# The variation between the glyphs of a line.
SPACING_JITTER = 0.1  # Relative to the character height.
BASELINE_JITTER = 0.4  # Relative to `augment.shift`.
SLANT_JITTER = 0.3  # Relative to `augment.shear`.
# A glyph moves within this fraction of the free space around it.
HORIZONTAL_SLACK_FRACTION = 0.7
VERTICAL_SLACK_FRACTION = 0.8
# A small glyph keeps this fraction of its width, so that it stays legible.
MIN_WIDTH_SCALE = 0.85
MAX_CELL_FILL = 0.95
# Relative to the line height. Even a narrow glyph, such as a 1, advances by the minimum.
MIN_GLYPH_WIDTH = 0.22
WIDE_GAP_WIDTH = 0.4
TEXT_TOP = 0.04
TEXT_BOTTOM = 0.96


class PlacedGlyph(NamedTuple):
    """A glyph on a canvas.

    Attributes:
        glyph_index: Its index in the glyph bank.
        x: The column of its center.
        y: The row of its center.
        scale_x: Canvas pixels per glyph pixel, horizontally.
        scale_y: Canvas pixels per glyph pixel, vertically.
        slant: The horizontal shift per row.
    """

    glyph_index: int
    x: float
    y: float
    scale_x: float
    scale_y: float
    slant: float


class LineLayout(NamedTuple):
    """One line on a canvas.

    Attributes:
        start: Its first pixel column.
        stop: The pixel column after its last.
        glyphs: Its glyphs, from left to right.
        cells: Its form cells, if any.
        neatness: From 0 to 1. Neat writing is distorted less and has a more regular pen.
    """

    start: int
    stop: int
    glyphs: list[PlacedGlyph]
    cells: FormCells | None
    neatness: float


class _WritingStyle(NamedTuple):
    """The properties that all glyphs of one line share.

    Attributes:
        scale: Canvas pixels per glyph pixel, for the largest glyphs.
        size_variation: The largest relative reduction of that scale.
        aspect: A factor on the glyphs' widths.
        slant: The mean horizontal shift per row.
        spacing: The gap between glyphs, relative to their height.
    """

    scale: float
    size_variation: float
    aspect: float
    slant: float
    spacing: float


class _GlyphNoise(NamedTuple):
    """The uniform numbers from -1 to 1 that vary one glyph."""

    repeat: float
    choice: float
    size: float
    width: float
    x: float
    y: float
    slant: float
    skip: float


@dataclass(frozen=True, kw_only=True)
class LineSynthesizer:
    """Lays out random lines.

    Attributes:
        bank: The glyphs.
        indices_by_class: The glyph indices to sample from, for each class.
        layout: The canvas geometry.
        augmentation: The magnitudes of the random variation.
    """

    bank: GlyphBank
    indices_by_class: list[Array]
    layout: CanvasLayout
    augmentation: Augmentation

    def sample_lines(self, rng: "np.random.Generator") -> list[LineLayout]:
        """Lay out as many lines as fit on one canvas."""
        lines: list[LineLayout] = []
        while True:
            line = self._sample_line(lines[-1].stop if lines else 0, rng)
            if line is None:
                return lines
            lines.append(line)

    def get_text(self, line: LineLayout) -> str:
        """Return a line's transcription."""
        return "".join(self.bank.characters[glyph.glyph_index] for glyph in line.glyphs)

    def _sample_line(self, start: int, rng: "np.random.Generator") -> LineLayout | None:
        """Lay out a line from the pixel column `start`, or return None if none fits."""
        height = self.layout.height
        stride = self.layout.stride
        if self.layout.width - start - 2 * MARGIN < height:
            return None
        length = int(rng.integers(1, MAX_LINE_LENGTH + 1))
        is_empty = rng.random() <= EMPTY_FIELD_PROBABILITY
        has_cells = rng.random() < FORM_CELLS_PROBABILITY or is_empty
        cells = sample_form_cells(height, rng) if has_cells else None
        style = self._sample_style(cells, rng)
        if is_empty:
            length = int(rng.integers(1, MAX_EMPTY_FIELD_CELLS + 1))
        glyphs, text_width = self._place_glyphs(start, length, style, cells, rng, is_empty=is_empty)
        if not text_width:
            return None

        if cells is None:
            trailing_space = height * rng.random()
            if rng.random() < TRAILING_SPACE_PROBABILITY:
                text_width += trailing_space
        min_column_count = COLUMNS_PER_CHARACTER * len(glyphs)
        column_count = max(math.ceil((text_width + 2 * MARGIN) / stride), min_column_count)
        stop = min(self.layout.width, start + stride * column_count)
        if stop - start < stride * min_column_count:
            return None
        # Writing in cells tends to be neat.
        neatness = rng.random() ** (0.5 if cells else 2)
        if cells:
            cells = cells._replace(cell_count=round(text_width / cells.pitch))
        return LineLayout(start, stop, glyphs, cells, neatness)

    def _sample_style(self, cells: FormCells | None, rng: "np.random.Generator") -> _WritingStyle:
        noise = rng.random(5).tolist()
        size_noise, variation_noise, aspect_noise, slant_noise, spacing_noise = noise
        if cells:
            character_height = cells.character_height
        else:
            relative_height = MAX_CHARACTER_HEIGHT - CHARACTER_HEIGHT_SPAN * size_noise**2
            character_height = self.layout.height * relative_height
        variability = 0.5 if cells else 1  # Writing in cells is more regular.
        return _WritingStyle(
            scale=character_height / self.bank.full_height,
            size_variation=MAX_SIZE_VARIATION
            * self.augmentation.scale
            * variation_noise
            * variability,
            aspect=math.exp((MIN_LOG_ASPECT + LOG_ASPECT_SPAN * aspect_noise) * variability),
            slant=self.augmentation.shear * (MIN_SLANT + SLANT_SPAN * slant_noise) * variability,
            spacing=MIN_SPACING + SPACING_SPAN * spacing_noise**SPACING_EXPONENT,
        )

    def _place_glyphs(
        self,
        start: int,
        length: int,
        style: _WritingStyle,
        cells: FormCells | None,
        rng: "np.random.Generator",
        *,
        is_empty: bool,
    ) -> tuple[list[PlacedGlyph], float]:
        """Fill up to `length` positions, and return the glyphs and the width of the positions."""
        available_width = self.layout.width - start - 2 * MARGIN
        glyphs: list[PlacedGlyph] = []
        cursor = 0.0
        class_index = 0
        for _ in range(length):
            noise = _GlyphNoise(*rng.uniform(-1, 1, len(_GlyphNoise._fields)).tolist())
            if not glyphs or noise.repeat <= REPEAT_THRESHOLD:
                class_index = int(rng.integers(len(self.indices_by_class)))
            candidates = self.indices_by_class[class_index]
            candidate_fraction = (noise.choice + 1) / 2
            glyph_index = int(candidates[int(candidate_fraction * len(candidates))])
            glyph, advance = self._place_glyph(glyph_index, cursor, style, cells, noise)
            if cursor + advance > available_width:
                break
            cursor += advance
            is_empty_cell = cells is not None and noise.skip > EMPTY_CELL_THRESHOLD
            if not is_empty and not is_empty_cell:
                glyphs.append(glyph._replace(x=start + MARGIN + glyph.x))
        return glyphs, cursor

    def _place_glyph(
        self,
        glyph_index: int,
        cursor: float,
        style: _WritingStyle,
        cells: FormCells | None,
        noise: _GlyphNoise,
    ) -> tuple[PlacedGlyph, float]:
        """Place a glyph at `cursor`, relative to the left margin, and return its advance."""
        height = self.layout.height
        augmentation = self.augmentation
        glyph_width = self.bank.widths[glyph_index]
        scale_y = style.scale * (1 - style.size_variation * noise.size**2)
        scale_x = max(scale_y, MIN_WIDTH_SCALE * style.scale) * style.aspect
        scale_x *= 1 + augmentation.scale * noise.width
        if cells:
            scale_x = min(scale_x, MAX_CELL_FILL * cells.pitch / glyph_width)
            slack_x = max(0, cells.pitch - scale_x * glyph_width) / 2
            x = cursor + cells.pitch / 2 + (HORIZONTAL_SLACK_FRACTION * slack_x + 1) * noise.x
            advance = cells.pitch
            top = cells.top
            bottom = cells.bottom
        else:
            width = max(scale_x * glyph_width, MIN_GLYPH_WIDTH * height)
            gap = style.scale * self.bank.full_height * (style.spacing + SPACING_JITTER * noise.x)
            if noise.skip > WIDE_GAP_THRESHOLD:
                gap += WIDE_GAP_WIDTH * height
            x = cursor + width / 2
            advance = width + gap
            top = TEXT_TOP * height
            bottom = TEXT_BOTTOM * height - 1
        slack_y = max(0.0, bottom - top - scale_y * self.bank.full_height) / 2
        y = (top + bottom) / 2 + VERTICAL_SLACK_FRACTION * slack_y * noise.y
        y += BASELINE_JITTER * augmentation.shift * height * noise.slant
        slant = style.slant + SLANT_JITTER * augmentation.shear * noise.slant
        return PlacedGlyph(glyph_index, x, y, scale_x, scale_y, slant), advance
