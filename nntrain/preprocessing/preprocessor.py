"""The preprocessor interface, and the behavior that all image preprocessors share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from typing_extensions import override

from nntrain.nn.onnx_graph import OnnxGraph
from nntrain.preprocessing.fit_inputs import UINT8_RANGE, Content, FitOptions, FitSamples
from nntrain.preprocessing.glyph_style import Polarity
from nntrain.preprocessing.local_contrast import normalize_local_contrast
from nntrain.preprocessing.normalization import Normalization
from nntrain.preprocessing.pixel_rows import MIN_IMAGE_SIDE, get_square_shape, reshape_rows
from nntrain.preprocessing.resizing import (
    can_convert_channels,
    cast_pixels,
    resize_images,
    resize_planes,
    to_display_pixels,
    to_grayscale,
)
from nntrain.preprocessing.stored_record import PreprocessorRecord
from nntrain.utils.arrays import Array, Shape, split_into_blocks
from nntrain.utils.errors import InputError
from nntrain.utils.traceable import traceable

if TYPE_CHECKING:
    from PIL import Image

# Returns the preprocessed samples that a slice or an index array selects.
InputGetter = Callable[[Any], Array]

# Images whose values span less than the training range over this are on another scale.
MIN_RANGE_DIVISOR = 12
# Standard deviations from middle gray to black or white, when local contrast is displayed.
DISPLAYED_STD_COUNT = 2.5

# Detection of blank images.
BLANK_THUMBNAIL_SIDE = 10  # At this size, sensor noise has averaged out.
MAX_BLANK_CONTRAST = 0.02  # Of the value range, after a linear gradient has been removed.
BLANK_BLOCK_SIZE = 256  # Bounds the number of images in memory.

# Telling one grayscale image from a batch of pixel rows.
MAX_COLUMN_COUNT_ERROR = 2  # Rows with a stray ID or label column are still rows, and an error.
MAX_COMPARED_ROWS = 2000  # Bounds the cost of comparing rows.
MAX_IMAGE_ASPECT_RATIO = 4  # Height over width. A taller array is a batch.


@dataclass(frozen=True, kw_only=True)
class Preprocessor(ABC):
    """Converts raw samples to a network's input, in the same way for training and prediction.

    There are three steps. `reshape_input` gives an array the layout of the training data.
    `transform` gives samples the network's shape; datasets hold its result, which is compact.
    `normalize` writes a batch to the network's input buffer.

    A field of a subclass is stored in checkpoints if `PreprocessorRecord` has one of that name.

    Attributes:
        shape: The shape of a transformed sample: (features,) or (height, width, channels).
        columns: The names of the training table's feature columns, in order.
        normalization: The parameters of `normalize`.
        labels_are_text: Whether the labels of the samples are transcriptions.
        has_variable_width: Whether `transform` returns an object array of tuples of `LineImage`.
    """

    labels_are_text: ClassVar[bool] = False
    has_variable_width: ClassVar[bool] = False
    _offset_dtype: ClassVar[type[np.floating]]

    shape: Shape
    columns: tuple[str, ...] | None = None
    normalization: Normalization = field(default_factory=Normalization)

    # Fitting and storage

    @classmethod
    @abstractmethod
    def fit(cls, samples: FitSamples, options: FitOptions) -> tuple[Self, list[str]]:
        """Fit everything but the normalization, which must not depend on held-out samples.

        Returns:
            The preprocessor, and notes for the user on what was inferred.

        Raises:
            InputError: The samples or the options do not suit this class.
        """

    def fit_to_training_split(self, x: Array, rows: Array) -> Self:
        """Return a copy that is adapted to the transformed training samples, `x[rows]`."""
        return self

    def with_normalization(self, normalization: Normalization) -> Self:
        """Return a copy with another normalization."""
        return replace(self, normalization=normalization)

    @classmethod
    def from_record(cls, record: PreprocessorRecord) -> Self:
        """Create the preprocessor that `record` stores."""
        values = {name: getattr(record, name) for name in cls._list_stored_fields()}
        return cls(normalization=record.get_normalization(), **values)

    def to_record(self) -> PreprocessorRecord:
        """Return the record from which `from_record` restores this preprocessor."""
        values = {name: getattr(self, name) for name in self._list_stored_fields()}
        return PreprocessorRecord(**values).with_normalization(self.normalization)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that checkpoints store and `load_preprocessor` accepts."""
        return self.to_record().to_dict()

    @classmethod
    def _list_stored_fields(cls) -> list[str]:
        names = (class_field.name for class_field in fields(cls))
        return [name for name in names if name in PreprocessorRecord.model_fields]

    # Description

    @property
    @abstractmethod
    def content(self) -> Content | None:
        """The value of `data.content` for the training data, or None for a table."""

    @property
    def input_shape(self) -> Shape:
        """The shape of one sample in the network's input."""
        return self.shape

    @property
    def sample_sizes(self) -> tuple[int, ...]:
        """The numbers of values per raw sample by which a reader can recognize its layout."""
        return (math.prod(self.shape),)

    @property
    def is_word_shaped(self) -> bool:
        """Whether the frame is fitted to writing that is wider than a character."""
        return False

    def get_polarity(self) -> Polarity | None:
        """Return the value of `data.ink`, or None if the samples are not redrawn writing."""
        return None

    def get_line_height(self) -> int | None:
        """Return the height of a text line, or None if the samples are not text lines."""
        return None

    def get_data_options(self) -> dict[str, Any]:
        """Return the values of the resolved config's `data` section that fitting determines."""
        return {
            "shape": self.shape if self.content else None,
            "content": self.content,
            "ink": self.get_polarity(),
            "scale": self.normalization.method,
        }

    def adapt_to_characters(self) -> "Preprocessor":
        """Return the preprocessor for samples that are each labeled with a single character."""
        return self

    # Application

    def is_single_sample(self, x: Array) -> bool:
        """Return whether `x` is one sample without a batch axis."""
        return x.ndim == 1 and x.size in self.sample_sizes

    @abstractmethod
    def reshape_input(self, x: Array, *, origin: str, column_major: bool) -> Array:
        """Give a batch the axes of the training data, without changing its values.

        Args:
            x: `[samples, values]` or `[samples, height, width, channels]`.
            origin: The source's name, for error messages.
            column_major: Whether rows of pixels are in MATLAB's order.

        Raises:
            InputError: The number of features, pixels or channels is wrong.
        """

    @abstractmethod
    def check_value_range(self, x: Array, origin: str) -> None:
        """Raise `InputError` if a raw batch is on a different scale from the training data."""

    @abstractmethod
    def transform(
        self, x: Array, outlines: Array | None = None, *, from_files: bool = False
    ) -> Array:
        """Convert a batch to `[samples, *shape]`, without normalizing it.

        Args:
            x: The result of `reshape_input`, or decoded images of one size. It may be overwritten
                or returned; pass a read-only view to keep it unchanged.
            outlines: `[samples, 2]`. It receives the outline of each image that is redrawn.
            from_files: Whether `x` was decoded from image files, and so is from 0 to 255.
        """

    def normalize(self, x: Array, out: Array) -> None:
        """Write the normalized values of transformed samples to `out`, of the same shape."""
        x = self.normalization.compress_tails(x)
        offset, gain = self._affine_parameters
        np.copyto(out, x if offset is None else x - offset)
        if gain is not None:
            out *= gain

    @cached_property
    def _affine_parameters(self) -> tuple[Array | None, Array | None]:
        """The offset and the gain as arrays. Each is None if it has no effect."""
        normalization = self.normalization
        offset = np.array(normalization.offset, self._offset_dtype).squeeze()
        gain = np.array(normalization.gain, np.float32).squeeze()
        return (
            offset if any(normalization.offset) else None,
            gain if normalization.gain != (1,) else None,
        )

    def detect_blanks(
        self, sample_count: int, get_inputs: InputGetter, outlines: Array | None
    ) -> Array:
        """Return the mask of the samples that show nothing, such as an empty page or a wall.

        Args:
            sample_count: Number of samples.
            get_inputs: Returns transformed samples.
            outlines: The array that was passed to `transform`, if any.
        """
        return np.zeros(sample_count, bool)

    def measure_outlines(
        self, get_inputs: InputGetter, known_outlines: Array | None
    ) -> Array | None:
        """Complete the outlines that `transform` wrote, by measuring the remaining samples.

        Returns:
            `[samples, 2]`. None if `known_outlines` is None or the samples have no outlines.
        """
        return None

    # ONNX export

    @property
    def onnx_input_shape(self) -> tuple[int | str, ...]:
        """The shape of a sample in an exported graph's input. A string names a variable axis."""
        return self.shape

    def add_onnx_nodes(self, graph: OnnxGraph) -> None:
        """Add the nodes that normalize a batch of transformed samples."""
        self.normalization.add_onnx_nodes(graph)

    @abstractmethod
    def get_export_metadata(self) -> dict[str, Any]:
        """Return, as JSON values, the preprocessing that an exported graph leaves to its caller."""

    @abstractmethod
    def describe_input(self) -> str:
        """Return a phrase that tells the user what input an exported graph takes."""


@dataclass(frozen=True, kw_only=True)
class ImagePreprocessor(Preprocessor):
    """A preprocessor for images, whose `shape` is (height, width, channels).

    Attributes:
        native_shape: The shape of the raw training images, if they have a common one.
        value_range: The values of black and of white in the training data.
        bit_depth: The number of bits that the training files use. It determines how files of more
            than 8 bits are decoded.
    """

    _offset_dtype = np.float32

    native_shape: Shape | None = None
    value_range: tuple[float, float] = UINT8_RANGE
    bit_depth: int = 8

    @property
    @override
    def sample_sizes(self) -> tuple[int, ...]:
        return tuple(math.prod(shape) for shape in self._known_shapes)

    @property
    def _known_shapes(self) -> list[Shape]:
        return [self.native_shape, self.shape] if self.native_shape else [self.shape]

    @override
    def is_single_sample(self, x: Array) -> bool:
        known_sizes = [shape[:2] for shape in self._known_shapes]
        if x.shape in self._known_shapes or x.shape in known_sizes:
            return True
        if x.ndim not in (2, 3) or min(x.shape[:2]) < MIN_IMAGE_SIDE:
            return super().is_single_sample(x)
        if x.ndim == 2:
            return self._is_grayscale_image(x)
        has_channel_axis = x.shape[2] in (1, 3, 4)
        return has_channel_axis and x.shape[1:] not in known_sizes

    def _is_grayscale_image(self, x: Array) -> bool:
        """Return whether a 2-D array is one image, and not a batch of pixel rows."""
        height, width = x.shape
        is_known_size = any(
            abs(width - size) <= MAX_COLUMN_COUNT_ERROR for size in self.sample_sizes
        )
        if not is_known_size and math.isqrt(width) ** 2 != width:
            return True
        if height >= MAX_IMAGE_ASPECT_RATIO * width:
            return False
        # Adjacent rows of an image are more similar than distant ones; samples are not.
        rows = x[:MAX_COMPARED_ROWS].astype(float)
        adjacent_difference = np.abs(rows - np.roll(rows, 1, axis=0)).mean()
        distant_difference = np.abs(rows - np.roll(rows, len(rows) // 3, axis=0)).mean()
        is_smooth = adjacent_difference <= distant_difference / 2
        # Identical rows are repeated samples, unless the array has the proportions of an image.
        is_plausible = distant_difference > 0 or height * MAX_IMAGE_ASPECT_RATIO > width
        return bool(is_smooth and is_plausible)

    @override
    def reshape_input(self, x: Array, *, origin: str, column_major: bool) -> Array:
        if x.ndim == 2:
            shape = self._find_row_shape(x.shape[1], origin)
            x = reshape_rows(x, shape, origin=origin, column_major=column_major)
        self._check_channel_count(x.shape[3], origin)
        return x

    def _find_row_shape(self, value_count: int, origin: str) -> Shape:
        """Return the shape of the image that a row of `value_count` pixels holds."""
        for shape in (*self._known_shapes, get_square_shape(value_count)):
            if shape and math.prod(shape) == value_count:
                return shape
        raise InputError(
            f"{origin}: has {value_count:,} values per row, but the model takes "
            f"{self.sample_sizes[0]:,}; check for a missing or an extra column, and pass a single "
            "image as image[None]"
        )

    def _check_channel_count(self, channel_count: int, origin: str) -> None:
        if not can_convert_channels(channel_count, self.shape[2]):
            raise InputError(
                f"{origin}: has {channel_count} channels, not {self.shape[2]}; "
                "convert the images to the channels of the training data"
            )

    @override
    def check_value_range(self, x: Array, origin: str) -> None:
        training_low, training_high = self.value_range
        training_span = training_high - training_low
        if not training_span:
            return
        low = float(x.min())
        high = float(x.max())
        # A uint8 image may be dark or pale, so a narrow range is suspect only if it is 0 to 1.
        may_be_rescaled = x.dtype != np.uint8 or high == 1
        is_too_narrow = may_be_rescaled and 0 < high - low < training_span / MIN_RANGE_DIVISOR
        tolerance = training_span / 2
        if is_too_narrow or low < training_low - tolerance or high > training_high + tolerance:
            raise InputError(
                f"{origin}: the values range from {low:g} to {high:g}, but the model was trained "
                f"on {training_low:g} to {training_high:g}; pass raw values on that scale"
            )

    @traceable
    @override
    def transform(
        self, x: Array, outlines: Array | None = None, *, from_files: bool = False
    ) -> Array:
        if from_files and self.value_range != UINT8_RANGE:
            low, high = self.value_range
            x = low + x * np.float32((high - low) / 255)
        return self._transform_images(x, outlines, from_files=from_files)

    @abstractmethod
    def _transform_images(
        self, images: Array, outlines: Array | None, *, from_files: bool
    ) -> Array:
        """Implement `transform` for images that are on the scale of `value_range`."""

    @traceable
    def _resize_images(self, images: Array) -> Array:
        """Resize images to `shape`. The result is uint8 only if that loses no precision."""
        if images.dtype == np.float64:
            images = images.astype(np.float32)
        is_full_scale = images.dtype != np.uint8 or self.value_range == UINT8_RANGE
        if is_full_scale or images.shape[1:] == self.shape:
            return resize_images(images, self.shape)
        # Rounding would destroy small integers such as 0 and 1, so they are spread over 0 to 255.
        low, high = self.value_range
        step = np.float32((high - low or 255) / 255)
        lookup_table = cast_pixels((np.arange(256) - low) / step, images.dtype)
        resized = resize_images(lookup_table[images], self.shape)
        return np.asarray(low + resized * step, np.float32)

    @override
    def normalize(self, x: Array, out: Array) -> None:
        super().normalize(x, out)
        if self.normalization.method == "local":
            channels_first = np.moveaxis(out, 3, 1)
            channels_first[...] = normalize_local_contrast(np.ascontiguousarray(channels_first))

    @override
    def detect_blanks(
        self, sample_count: int, get_inputs: InputGetter, outlines: Array | None
    ) -> Array:
        side = BLANK_THUMBNAIL_SIDE
        # An orthonormal basis of the linear gradients, since even illumination may have a slope.
        gradients = np.vstack([np.ones(side**2), np.indices((side, side)).reshape(2, -1)])
        basis, _ = np.linalg.qr(gradients.T)
        contrasts = []
        for block in split_into_blocks(sample_count, BLANK_BLOCK_SIZE):
            gray = to_grayscale(get_inputs(block))
            thumbnails = resize_planes(gray, side, side).reshape(-1, side**2)
            contrasts.append(np.ptp(thumbnails - thumbnails @ basis @ basis.T, axis=1))
        low, high = self.value_range
        return np.asarray(np.concatenate(contrasts) <= MAX_BLANK_CONTRAST * (high - low))

    def to_image(self, sample: Any) -> "Image.Image":
        """Render one transformed sample as the network receives it."""
        from PIL import Image

        if self.normalization.method != "local":
            return Image.fromarray(to_display_pixels(sample, self.value_range))
        normalized = np.empty((1, *sample.shape), np.float32)
        self.normalize(sample[None], normalized)
        displayed_range = (-DISPLAYED_STD_COUNT, DISPLAYED_STD_COUNT)
        return Image.fromarray(to_display_pixels(normalized[0], displayed_range))

    @property
    @override
    def onnx_input_shape(self) -> tuple[int | str, ...]:
        return self.shape[:2] if self.shape[2] == 1 else self.shape

    @override
    def add_onnx_nodes(self, graph: OnnxGraph) -> None:
        """Add the nodes that normalize a batch, and give it as `[batch, channels, h, w]`."""
        graph.apply("Reshape", graph.add_constant([-1, *self.shape], np.int64))
        super().add_onnx_nodes(graph)
        graph.apply("Transpose", perm=[0, 3, 1, 2])
        if self.normalization.method == "local":
            from nntrain.tracing.tracer import trace_function  # Only export needs the tracer.

            height, width, channel_count = self.shape
            dims = (None, channel_count, height, width)
            trace_function(graph, normalize_local_contrast, np.float32, dims)

    @override
    def get_export_metadata(self) -> dict[str, Any]:
        return {
            "shape": self.onnx_input_shape,
            "levels": self.value_range,
            "resize": "bilinear, antialiased",
            "native": self.native_shape,
            "content": self.content,
            "glyph": None,
        }

    @override
    def describe_input(self) -> str:
        low, high = self.value_range
        return f"raw values from {low:g} to {high:g}"
