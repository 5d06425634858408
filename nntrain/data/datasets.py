"""Labeled, preprocessed samples in memory. `dataset_builder` creates them from a source."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from typing_extensions import override

from nntrain.data.labels import map_forgeries_to_writers
from nntrain.parallel.shared_memory import SharedArena, to_shared
from nntrain.preprocessing.resizing import resize_planes
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import format_list, format_shape

# The fields of `Dataset` that have one entry per sample.
PER_SAMPLE_FIELDS = (
    "row_indices",
    "labels",
    "names",
    "hashes",
    "duplicate_ids",
    "target_hashes",
    "seen",
    "groups",
    "outlines",
)
# Thumbnails are small enough to average out compression noise, and to compare quickly.
THUMBNAIL_PIXELS = 200
LINE_THUMBNAIL_SIZE = (6, 48)
# Lines differ in width, so this estimate stands in for their size when block sizes are chosen.
NOMINAL_LINE_PIXELS = 2**12
QUARTER_TURN_COUNT = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset(ABC):
    """A selection of rows from a storage array, with each sample's label and hashes.

    The splits of one source have the same storage `x`, so splitting copies no pixels. All other
    arrays have one entry per selected sample.

    Attributes:
        x: The storage. Use `get_inputs` to read the selected samples.
        classes: The class names. For text lines, these are the distinct transcriptions.
        row_indices: Each sample's row in `x`.
        labels: Indices into `classes`.
        names: File names or row numbers.
        hashes: Hashes of the values as they were read, before preprocessing.
        duplicate_ids: Equal for copies of a sample, and after `mark_near_duplicates` also for
            near-duplicates.
        target_hashes: Hashes of the ground truth: the class name, or the listed pairs.
        seen: Whether the model in use was trained on the sample.
        groups: Hashes of the group names, if the source has groups.
        outlines: `[samples, 2]`, as in `Samples`.
        packed_input_count: If training packs several samples into each network input, the number
            of inputs that the dataset fills. Otherwise 0.
    """

    x: Array
    classes: tuple[str, ...]
    row_indices: Array
    labels: Array
    names: Array
    hashes: Array
    duplicate_ids: Array
    target_hashes: Array
    seen: Array
    groups: Array | None = None
    outlines: Array | None = None
    packed_input_count: int = 0

    def __len__(self) -> int:
        return len(self.row_indices)

    @property
    def epoch_size(self) -> int:
        """The number of network inputs in one epoch."""
        return self.packed_input_count or len(self)

    @property
    def is_packed(self) -> bool:
        """Whether training packs several samples into each network input."""
        return self.packed_input_count > 0

    @property
    def is_tabular(self) -> bool:
        """Whether the samples are feature vectors, as opposed to images."""
        return self.x.ndim == 2

    @property
    def is_placeholder(self) -> bool:
        """Whether the images were not read, so that `x` is a single broadcast zero."""
        return self.x.strides[0] == 0

    @property
    @abstractmethod
    def values_per_sample(self) -> int:
        """The size of a sample, or an estimate if sizes vary."""

    @cached_property
    def identities(self) -> Array:
        """Like `labels`, except that a forgery has the class of the writer that it imitates."""
        return np.asarray(map_forgeries_to_writers(self.classes)[self.labels])

    @property
    def is_forgery(self) -> Array:
        """A mask of the samples that are forgeries."""
        return np.asarray(self.identities != self.labels)

    def get_inputs(self, index: slice | Array) -> Array:
        """Return a copy of the preprocessed samples at `index`."""
        return _get_rows(self.x, self.row_indices, index)

    def create_input_getter(self) -> Callable[[slice | Array], Array]:
        """Return `get_inputs` as a function that is pickled without the labels and hashes."""
        return partial(_get_rows, self.x, self.row_indices)

    @abstractmethod
    def get_value_range(self) -> tuple[float, float]:
        """Return the minimum and the maximum of the stored values."""

    @abstractmethod
    def compute_thumbnails(self, index: slice | Array) -> Array:
        """Return a flattened float32 miniature of each image at `index`: `[samples, values]`."""

    @abstractmethod
    def get_shared_storage(self) -> Array:
        """Return `x` in shared memory, where worker processes can read it without a copy."""

    def select(self, indices: Array) -> Self:
        """Return the samples at `indices`, in that order, without copying the storage."""
        arrays = {name: array[indices] for name, array in self.get_sample_arrays().items()}
        return replace(self, **arrays)

    def get_sample_arrays(self) -> dict[str, Any]:
        """Return the per-sample fields that are not None, by name."""
        arrays = {name: getattr(self, name) for name in PER_SAMPLE_FIELDS}
        return {name: array for name, array in arrays.items() if array is not None}

    def find_first_per_class(self, max_count: int) -> Array:
        """Return the indices of the first `max_count` samples of each class, sorted by class."""
        order = np.argsort(self.labels, kind="stable")
        sorted_labels = self.labels[order]
        ranks_in_class = np.arange(len(order)) - sorted_labels.searchsorted(sorted_labels)
        return np.asarray(order[ranks_in_class < max_count])

    def count_classes(self) -> dict[str, int]:
        """Return the sample count of each class that has samples."""
        class_sizes = np.bincount(self.labels, minlength=len(self.classes)).tolist()
        return {name: size for name, size in zip(self.classes, class_sizes, strict=True) if size}

    def with_classes(self, classes: Sequence[str], origin: object) -> Self:
        """Return the dataset with labels that index into `classes`.

        Raises:
            InputError: A sample's class is not in `classes`. The message begins with `origin`.
        """
        class_indices = {name: index for index, name in enumerate(classes)}
        unknown_classes = [name for name in self.count_classes() if name not in class_indices]
        if unknown_classes:
            raise InputError(
                f"{origin}: has classes that the training data lacks: "
                f"{format_list(unknown_classes)}. The model knows {format_list(classes)}; "
                "rename them, or select the classes to use"
            )
        new_labels = np.array([class_indices.get(name, -1) for name in self.classes])
        return replace(self, labels=new_labels[self.labels], classes=tuple(classes))

    def with_rotated_classes(self) -> Self:
        """Return four times the samples, with each 90-degree rotation of a class as a new class.

        Raises:
            InputError: The samples are not square images.
        """
        if self.x.ndim != 4 or self.x.shape[1] != self.x.shape[2]:
            raise InputError(
                "data.turned_classes: needs square images, but the samples have the shape "
                f"{format_shape(self.x.shape[1:])}; set data.shape"
            )
        images = self.get_inputs(slice(None))
        turns = range(QUARTER_TURN_COUNT)
        x = np.concatenate([np.rot90(images, turn, axes=(1, 2)) for turn in turns])
        labels = np.concatenate([self.labels + turn * len(self.classes) for turn in turns])
        classes = tuple(f"{name} {90 * turn}°" for turn in turns for name in self.classes)
        repeated = self.select(np.tile(np.arange(len(self)), QUARTER_TURN_COUNT))
        return replace(repeated, x=x, row_indices=np.arange(len(x)), labels=labels, classes=classes)

    def count_listed_pairs(self) -> tuple[int, int] | None:
        """Return the numbers of genuine and impostor pairs, or None if no pairs are listed."""
        return None

    def without_pairs(self) -> "Dataset":
        """Return the same samples without a list of pairs."""
        return self


@dataclass(frozen=True, eq=False, kw_only=True)
class ArrayDataset(Dataset):
    """Samples of one shape: `x` is `[rows, features]` or `[rows, height, width, channels]`."""

    @property
    @override
    def values_per_sample(self) -> int:
        return math.prod(self.x.shape[1:])

    @override
    def get_value_range(self) -> tuple[float, float]:
        return float(self.x.min()), float(self.x.max())

    @override
    def compute_thumbnails(self, index: slice | Array) -> Array:
        images = self.get_inputs(index)
        pixel_count = images.shape[1] * images.shape[2]
        factor = max(1, round(math.sqrt(pixel_count / THUMBNAIL_PIXELS)))
        for axis in (1, 2):
            images = _downsample_by_sum(images, axis, factor)
        return images.reshape(len(images), -1)

    @override
    def get_shared_storage(self) -> Array:
        return to_shared(self.x)


@dataclass(frozen=True, eq=False, kw_only=True)
class PairDataset(ArrayDataset):
    """Images with an explicit list of the pairs to compare.

    Attributes:
        pairs: `[pairs, 3]`: two sample indices, then 1 for a genuine pair or 0 for an impostor.
    """

    pairs: Array

    @property
    @override
    def epoch_size(self) -> int:
        return 2 * len(self.pairs)

    @override
    def select(self, indices: Array) -> Self:
        """Return the samples at `indices`, and the pairs that have both members among them."""
        new_indices = np.full(len(self), -1)
        new_indices[indices] = np.arange(len(indices))
        pairs = np.column_stack([new_indices[self.pairs[:, :2]], self.pairs[:, 2]])
        return replace(super().select(indices), pairs=pairs[(pairs >= 0).all(axis=1)])

    @override
    def count_listed_pairs(self) -> tuple[int, int]:
        genuine_count = int(self.pairs[:, 2].sum())
        return genuine_count, len(self.pairs) - genuine_count

    @override
    def without_pairs(self) -> ArrayDataset:
        return ArrayDataset(**{field.name: getattr(self, field.name) for field in fields(Dataset)})


@dataclass(frozen=True, eq=False, kw_only=True)
class LineDataset(Dataset):
    """Images of text: `x` is an object array with a tuple of text lines, of any width, per row."""

    @property
    @override
    def values_per_sample(self) -> int:
        return NOMINAL_LINE_PIXELS

    @override
    def get_value_range(self) -> tuple[float, float]:
        return 0, 255

    @override
    def compute_thumbnails(self, index: slice | Array) -> Array:
        height, width = LINE_THUMBNAIL_SIZE
        thumbnails = []
        for lines in self.get_inputs(index):
            if lines:
                thumbnails.append(resize_planes(lines[0].pixels, height, width).ravel())
            else:
                thumbnails.append(np.zeros(height * width, np.float32))
        return np.array(thumbnails)

    @override
    def get_shared_storage(self) -> Array:
        # Replacing the lines in place frees each one as soon as it is copied.
        arena = SharedArena()
        for row, lines in enumerate(self.x):
            self.x[row] = tuple(line._replace(pixels=arena.copy(line.pixels)) for line in lines)
        return self.x


Splits = dict[str, Dataset]  # "train", and "validation" and "test" if they exist.


def concatenate_datasets(datasets: Sequence[Dataset]) -> Dataset:
    """Copy datasets of one type into one, with the union of their classes and no listed pairs."""
    classes = tuple(dict.fromkeys(name for dataset in datasets for name in dataset.classes))
    datasets = [dataset.without_pairs().with_classes(classes, origin="") for dataset in datasets]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(dataset, name) for dataset in datasets])
        for name in datasets[0].get_sample_arrays()
    }
    arrays["x"] = np.concatenate([dataset.get_inputs(slice(None)) for dataset in datasets])
    arrays["row_indices"] = np.arange(len(arrays["x"]))
    return replace(datasets[0], **arrays)


def move_to_shared_memory(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Return the datasets with their storage in shared memory. Each storage is moved once."""
    storage_by_id: dict[int, Array] = {}
    for dataset in datasets:
        if id(dataset.x) not in storage_by_id:
            storage_by_id[id(dataset.x)] = dataset.get_shared_storage()
    return [replace(dataset, x=storage_by_id[id(dataset.x)]) for dataset in datasets]


def _get_rows(x: Array, row_indices: Array, index: slice | Array) -> Array:
    return x.take(row_indices[index], axis=0)


def _downsample_by_sum(images: Array, axis: int, factor: int) -> Array:
    """Sum each `factor` consecutive pixels along `axis` in float32, dropping the remainder."""
    images = images.swapaxes(1, axis)
    factor = min(factor, images.shape[1])
    output_size = images.shape[1] // factor
    sums = images[:, : output_size * factor : factor].astype(np.float32)
    for offset in range(1, factor):
        sums += images[:, offset::factor][:, :output_size]
    return sums.swapaxes(1, axis)
