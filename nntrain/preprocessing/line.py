"""The preprocessor for images of text lines."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from typing_extensions import override

from nntrain.nn.onnx_graph import OnnxGraph
from nntrain.preprocessing.filters import compute_median
from nntrain.preprocessing.fit_inputs import (
    PROBE_COUNT,
    UINT8_RANGE,
    Content,
    FitOptions,
    FitSamples,
    ImageProbe,
)
from nntrain.preprocessing.glyph import GlyphPreprocessor
from nntrain.preprocessing.glyph_style import Polarity
from nntrain.preprocessing.line_format import MARGIN, LineFormat, LineImage
from nntrain.preprocessing.line_segmentation import TextLine, find_text_lines
from nntrain.preprocessing.normalization import Normalization
from nntrain.preprocessing.pixel_rows import restore_images
from nntrain.preprocessing.preprocessor import ImagePreprocessor, InputGetter, Preprocessor
from nntrain.preprocessing.stored_record import PreprocessorRecord
from nntrain.utils.arrays import Array, Shape, select_evenly_spaced
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import format_list

if TYPE_CHECKING:
    from PIL import Image

DEFAULT_HEIGHT = 32
# The width of the network's input. Its step is divisible by the common strides up to 8.
MIN_INPUT_WIDTH = 576
INPUT_WIDTH_STEP = 96
# Narrower text is stretched toward this width, because CTC needs several outputs per character.
COLUMNS_PER_CHARACTER = 13
MAX_STRETCH = 3
# The source window relative to the median text height, which leaves a small margin.
WINDOW_HEIGHT_RATIO = 1.08
# The most that a window may exceed its own text's height, for a line without tall letters.
MAX_HEIGHT_RATIO = 1.4

# Labels are class names, not transcriptions, if both of these limits are passed.
MAX_SAMPLES_PER_TRANSCRIPTION = 5  # On average.
MIN_CHARACTER_ASPECT_RATIO = 0.25  # The width per character of the label, over the text height.


@dataclass(frozen=True, kw_only=True)
class LinePreprocessor(ImagePreprocessor):
    """Splits each image into text lines, and scales them to a common height.

    A transformed sample is a tuple of `LineImage` from the top down, which is empty if it is blank.

    Attributes:
        line_format: The geometry of the line images.
        character_preprocessor: Set if the training lines are synthesized from images of single
            characters. The inherited attributes, such as `shape`, then describe those images.
    """

    labels_are_text = True
    has_variable_width = True

    line_format: LineFormat
    character_preprocessor: GlyphPreprocessor | None = None

    @classmethod
    @override
    def fit(cls, samples: FitSamples, options: FitOptions) -> tuple[Self, list[str]]:
        parent_height = options.parent.get_line_height() if options.parent else None
        height = parent_height or DEFAULT_HEIGHT
        if samples.are_characters and options.content != "line":
            glyph_options = FitOptions(shape=options.shape, content="glyph", ink=options.ink)
            images = restore_images(samples, glyph_options)
            character_preprocessor, notes = GlyphPreprocessor.fit(images, glyph_options)
            line_format = LineFormat(height=height, width=MIN_INPUT_WIDTH)
            notes.append("training lines are synthesized from these characters")
            return cls._from_character_preprocessor(character_preprocessor, line_format), notes

        _check_fit_inputs(samples, options)
        if options.shape:
            height = options.shape[0]
        probe = samples.probe_images(shrink=False)
        line_format = _estimate_line_format(samples, probe, height)
        preprocessor = cls(
            shape=(height, line_format.width, 1),
            line_format=line_format,
            value_range=probe.value_range,
            bit_depth=probe.bit_depth,
        )
        notes = [
            "content: text lines",
            f"shape: lines are scaled to a height of {height}, "
            f"and stretched horizontally by a factor of {line_format.stretch:g}",
        ]
        return preprocessor, notes

    @classmethod
    def _from_character_preprocessor(
        cls, character_preprocessor: GlyphPreprocessor, line_format: LineFormat
    ) -> Self:
        return cls(
            shape=character_preprocessor.shape,
            columns=character_preprocessor.columns,
            normalization=character_preprocessor.normalization,
            native_shape=character_preprocessor.native_shape,
            value_range=character_preprocessor.value_range,
            bit_depth=character_preprocessor.bit_depth,
            line_format=line_format,
            character_preprocessor=character_preprocessor,
        )

    @override
    def fit_to_training_split(self, x: Array, rows: Array) -> Self:
        """Return a copy whose input is wide enough for every training line."""
        if self.character_preprocessor:
            return self
        line_widths = (line.pixels.shape[1] for lines in x[rows] for line in lines)
        step_count = math.ceil(max(line_widths, default=0) / INPUT_WIDTH_STEP)
        width = max(MIN_INPUT_WIDTH, INPUT_WIDTH_STEP * step_count)
        line_format = self.line_format.replace(width=width)
        return replace(self, line_format=line_format, shape=(line_format.height, width, 1))

    @override
    def with_normalization(self, normalization: Normalization) -> Self:
        if self.character_preprocessor is None:
            return super().with_normalization(normalization)
        character_preprocessor = self.character_preprocessor.with_normalization(normalization)
        return self._from_character_preprocessor(character_preprocessor, self.line_format)

    @classmethod
    @override
    def from_record(cls, record: PreprocessorRecord) -> Self:
        if record.style and record.line_format:
            character_preprocessor = GlyphPreprocessor.from_record(record)
            return cls._from_character_preprocessor(character_preprocessor, record.line_format)
        return super().from_record(record)

    @override
    def to_record(self) -> PreprocessorRecord:
        if self.character_preprocessor is None:
            return super().to_record()
        return self.character_preprocessor.to_record().replace(line_format=self.line_format)

    @property
    @override
    def content(self) -> Content:
        return self.character_preprocessor.content if self.character_preprocessor else "line"

    @property
    @override
    def input_shape(self) -> Shape:
        return self.line_format.height, self.line_format.width, 1

    @override
    def get_polarity(self) -> Polarity | None:
        return self.character_preprocessor.get_polarity() if self.character_preprocessor else None

    @override
    def get_line_height(self) -> int:
        return self.line_format.height

    @override
    def adapt_to_characters(self) -> Preprocessor:
        return self.character_preprocessor or self

    @override
    def _is_grayscale_image(self, x: Array) -> bool:
        return True  # Lines have no fixed size, so they cannot be given as rows of pixels.

    @override
    def _check_channel_count(self, channel_count: int, origin: str) -> None:
        """Accept any number of channels, since line segmentation averages them."""

    @override
    def _transform_images(
        self, images: Array, outlines: Array | None, *, from_files: bool
    ) -> Array:
        if self.value_range != UINT8_RANGE:
            images = _scale_to_uint8_range(images, self.value_range)
        return np.fromiter(map(self._extract_lines, images), object, count=len(images))

    def _extract_lines(self, image: Array) -> tuple[LineImage, ...]:
        return tuple(self.line_format.render_line(line) for line in find_text_lines(image))

    @override
    def detect_blanks(
        self, sample_count: int, get_inputs: InputGetter, outlines: Array | None
    ) -> Array:
        return np.array([not lines for lines in get_inputs(slice(0, sample_count))], bool)

    @override
    def to_image(self, sample: Any) -> "Image.Image":
        """Render the lines of one transformed sample, one below the other."""
        from PIL import Image

        height = self.line_format.height
        width = max((line.pixels.shape[1] for line in sample), default=height)
        image = Image.new("L", (width, height * max(1, len(sample))))
        for index, line in enumerate(sample):
            image.paste(Image.fromarray(line.pixels), (0, index * height))
        return image

    @property
    @override
    def onnx_input_shape(self) -> tuple[int | str, ...]:
        return self.line_format.height, "width"

    @override
    def add_onnx_nodes(self, graph: OnnxGraph) -> None:
        """Scale `[batch, height, width]` line images to the range from 0 to 1."""
        graph.apply("Mul", graph.add_constant(1 / 255))

    @override
    def get_export_metadata(self) -> dict[str, Any]:
        return {"content": "line", "lines": self.line_format.to_dict(), "margin": MARGIN}

    @override
    def describe_input(self) -> str:
        return "one text line that fills the height, with the background at 0 and the text at 255"


def _scale_to_uint8_range(images: Array, value_range: tuple[float, float]) -> Array:
    low, high = value_range
    return (images - low) * (255 / (high - low or 1))


def _check_fit_inputs(samples: FitSamples, options: FitOptions) -> None:
    if options.content not in (None, "line") or options.ink or options.scale not in (None, "unit"):
        raise InputError(
            "data.content, data.ink and data.scale do not apply to text lines; remove them"
        )
    if samples.is_table:
        raise InputError(
            f"{samples.origin}: text lines must be images, not table rows; "
            "label each row with one character, or give the source a shape"
        )


def _estimate_line_format(samples: FitSamples, probe: ImageProbe, height: int) -> LineFormat:
    """Fit the window and the stretch to the probed images that show a single line."""
    labeled_lines = _find_labeled_lines(samples, probe)
    _check_labels_are_transcriptions(samples, labeled_lines)
    lines = [line for line, _ in labeled_lines]
    text_heights = [line.height / line.deviation for line in lines]
    offsets = [((line.top + line.bottom) / 2 - line.center) / line.deviation for line in lines]
    line_format = LineFormat(
        height=height,
        width=MIN_INPUT_WIDTH,
        window_deviations=WINDOW_HEIGHT_RATIO * float(compute_median(text_heights)),
        max_height_ratio=MAX_HEIGHT_RATIO,
        offset=float(compute_median(offsets)),
    )
    character_widths = []
    for line, text in labeled_lines:
        text_width = line_format.render_line(line).pixels.shape[1] - 2 * MARGIN
        character_widths.append(text_width / len(text))
    stretch = np.clip(COLUMNS_PER_CHARACTER / compute_median(character_widths), 1, MAX_STRETCH)
    return line_format.replace(stretch=round(float(stretch), 2))


def _find_labeled_lines(samples: FitSamples, probe: ImageProbe) -> list[tuple[TextLine, str]]:
    """Return the line and the text of each probed image that has exactly one line."""
    assert samples.labels is not None
    texts = samples.labels[select_evenly_spaced(samples.sample_count, PROBE_COUNT)]
    labeled_lines = []
    for image, text in zip(probe.images, texts, strict=True):
        lines = find_text_lines(_scale_to_uint8_range(image, probe.value_range))
        if len(lines) == 1 and text and lines[0].deviation:
            labeled_lines.append((lines[0], text))
    if not labeled_lines:
        raise InputError(
            f"no single-line text image found in {samples.origin} "
            f"({len(probe.images)} images checked); crop each training image to one line"
        )
    return labeled_lines


def _check_labels_are_transcriptions(
    samples: FitSamples, labeled_lines: list[tuple[TextLine, str]]
) -> None:
    """Reject class names such as "zero", which have more characters than their images show."""
    assert samples.labels is not None
    distinct_labels = dict.fromkeys(samples.labels)
    if len(distinct_labels) >= samples.sample_count / MAX_SAMPLES_PER_TRANSCRIPTION:
        return
    aspect_ratios = [
        line.intensity.shape[1] / line.height / len(text) for line, text in labeled_lines
    ]
    if compute_median(aspect_ratios) < MIN_CHARACTER_ASPECT_RATIO:
        raise InputError(
            f"{samples.origin}: the labels {format_list(distinct_labels, max_items=4)} are too "
            "long to be transcriptions of the images; name each class by its character, as with "
            "rename: {zero: 0}"
        )
