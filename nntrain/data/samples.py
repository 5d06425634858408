"""Samples as a reader returns them, before they are preprocessed for a network."""

import contextlib
import io
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO, Any

import numpy as np

from nntrain.data.labels import normalize_label
from nntrain.parallel.shared_memory import SharedArena
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import format_list

# Opens a file for binary reading, given its name.
FileOpener = Callable[[str], IO[bytes]]

PAGE_SEPARATOR = "#page="
# Larger values overflow float32, in which the network computes.
MAX_ABSOLUTE_VALUE = 1e38

_PER_SAMPLE_FIELDS = (
    "x",
    "labels",
    "names",
    "groups",
    "identities",
    "outlines",
    "errors",
    "hashes",
)


def split_page_suffix(name: str) -> tuple[str, int]:
    """Split an image name such as `scan.tif#page=2` into the file and the page, counted from 1."""
    file_name, separator, page = name.rpartition(PAGE_SEPARATOR)
    if separator and page.isdecimal():
        return file_name, int(page)
    return name, 1


@dataclass(frozen=True)
class ImageFiles:
    """Image files that have not been decoded. Slices and index arrays select from them.

    Attributes:
        names: The path of each image, with a page suffix if its file has several pages.
        opener: Opens a file that is not in `contents`. It must be picklable.
        contents: The bytes of each image's file, if the files are in memory.
    """

    names: Array
    opener: FileOpener
    contents: Array | None = None

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: slice | Array) -> "ImageFiles":
        contents = None if self.contents is None else self.contents[index]
        return ImageFiles(self.names[index], self.opener, contents)

    @property
    def shape(self) -> tuple[int]:
        """The shape `[samples]`. The sizes of the images are unknown until they are decoded."""
        return (len(self),)

    def open_file(self, file_name: str) -> IO[bytes]:
        """Open one of the files, given its name without a page suffix."""
        if self.contents is None:
            return self.opener(file_name)
        return io.BytesIO(self._contents_by_file[file_name])

    def to_shared_memory(self) -> "ImageFiles":
        """Move `contents` to shared memory, so that no worker process receives a copy."""
        if self.contents is None:
            return self
        # The pages of one file refer to the same object, which is copied once.
        distinct_contents = {id(content): content for content in self.contents}
        arena = SharedArena()
        shared_contents = {
            key: arena.copy(np.frombuffer(content, np.uint8))
            for key, content in distinct_contents.items()
        }
        contents = (shared_contents[id(content)] for content in self.contents)
        return replace(self, contents=np.fromiter(contents, object, len(self)))

    @cached_property
    def _contents_by_file(self) -> dict[str, Any]:
        assert self.contents is not None
        file_names = (split_page_suffix(name)[0] for name in self.names.tolist())
        return dict(zip(file_names, self.contents, strict=True))


@dataclass(frozen=True)
class Samples:
    """A block of samples. Slices and index arrays select from it.

    Attributes:
        x: Values `[samples, features]` or `[samples, height, width, channels]`, or image files.
        labels: The class name or transcription of each sample.
        names: The name of each sample. If a reader gives none, samples are numbered from 1.
        groups: The group name of each sample, such as its writer.
        columns: The names of the features.
        is_transcribed: Whether the labels are known to be transcriptions, as in `.gt.txt` files.
        pairs: Listed pairs `[pairs, 3]`: two sample indices, and 1 for a genuine pair.
        identities: With `pairs`, the labels before forgeries are renamed after their writers.
        outlines: After preprocessing, the outline of each redrawn glyph, and NaN for the others.
        errors: After decoding, the reason that each file is unreadable, or an empty string.
        hashes: After preprocessing, the hash of each sample's original values, if requested.
    """

    x: Array | ImageFiles
    labels: Array | None = None
    names: Array | None = None
    groups: Array | None = None
    columns: tuple[str, ...] | None = None
    is_transcribed: bool = False
    pairs: Array | None = None
    identities: Array | None = None
    outlines: Array | None = None
    errors: Array | None = None
    hashes: Array | None = None

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: slice | Array) -> "Samples":
        fields = {name: getattr(self, name) for name in _PER_SAMPLE_FIELDS}
        selected = {name: values[index] for name, values in fields.items() if values is not None}
        return replace(self, **selected)

    @property
    def are_characters(self) -> bool:
        """Whether every label is a class name of one character."""
        if self.labels is None or self.is_transcribed:
            return False
        return {len(label) for label in set(self.labels)} == {1}

    def get_array(self) -> Array:
        """Return `x`, which must not be undecoded image files."""
        assert not isinstance(self.x, ImageFiles)
        return self.x

    def get_names(self) -> Array:
        """Return `names`, which `iterate_samples` always sets."""
        assert self.names is not None
        return self.names


def concatenate_samples(blocks: Sequence[Samples]) -> Samples:
    """Join blocks of one source. A field that is None in any block is None in the result."""
    fields = {
        name: _concatenate_field([getattr(block, name) for block in blocks])
        for name in _PER_SAMPLE_FIELDS
    }
    return replace(blocks[0], **fields)


def _concatenate_field(values: list[Any]) -> Any:
    if isinstance(values[0], ImageFiles):
        names = np.concatenate([files.names for files in values])
        contents = _concatenate_field([files.contents for files in values])
        return ImageFiles(names, values[0].opener, contents)
    if any(value is None for value in values):
        return None
    return np.concatenate(values)


def _normalize_caseless(title: str) -> str:
    return normalize_label(title).casefold()


# Column names are compared with their case first, since a table may have both `a` and `A`.
COLUMN_NAME_NORMALIZERS = (normalize_label, _normalize_caseless)


def find_columns(titles: Sequence[str], names: Sequence[str], origin: object) -> list[int]:
    """Return the index in `titles` of each of the training data's column `names`.

    Raises:
        InputError: A name is missing from `titles` or occurs twice. The message names `origin`.
    """
    for normalize in COLUMN_NAME_NORMALIZERS:
        normalized_titles = [normalize(title) for title in titles]
        title_counts = Counter(normalized_titles)
        unmatched_names = [name for name in names if title_counts[normalize(name)] != 1]
        if not unmatched_names:
            indices = {title: index for index, title in enumerate(normalized_titles)}
            return [indices[normalize(name)] for name in names]
    raise InputError(
        f"{origin}: columns are matched by name, and these columns of the training data are "
        f"missing or repeated: {format_list(unmatched_names)}"
    )


def validate_numeric_array(x: Array, origin: object) -> Array:
    """Check an array of samples, and return it as uint8 (integers that fit), float32 or float64.

    Raises:
        InputError: The dtype, the shape or a value is invalid. The message names `origin`.
    """
    if x.dtype == object:
        with contextlib.suppress(TypeError, ValueError):
            x = x.astype(np.float64)
    if x.dtype.kind not in "biuf":
        raise InputError(f"{origin}: the samples should be numbers, not {x.dtype}")
    if x.ndim not in (2, 3, 4) or x.size == 0:
        raise InputError(
            f"{origin}: the samples have the shape {list(x.shape)}; they should be [n, features], "
            "[n, height, width] or [n, height, width, channels]"
        )
    if x.dtype == np.uint8:
        return x

    min_value = float(x.min())
    max_value = float(x.max())
    if not -MAX_ABSOLUTE_VALUE < min_value <= max_value < MAX_ABSOLUTE_VALUE:
        rows = x.reshape(len(x), -1)
        row, column = find_invalid_values(rows.astype(np.float64))[0]
        raise InputError(
            f"{origin}: row {row + 1}, column {column + 1} is {rows[row, column]}; "
            "every value should be a finite number"
        )
    if x.dtype.kind != "f" and min_value >= 0 and max_value <= 255:
        return x.astype(np.uint8)
    if x.dtype in (np.float32, np.float64):
        return x
    return x.astype(np.float32 if x.ndim > 2 else np.float64)


def find_invalid_values(values: Array) -> Array:
    """Return the `(row, column)` of each value of a matrix that is NaN or too large for float32."""
    return np.argwhere(~(np.abs(values) < MAX_ABSOLUTE_VALUE))
