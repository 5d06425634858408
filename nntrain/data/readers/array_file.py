"""Files of named arrays: NumPy's `.npy` and `.npz`, HDF5, and MATLAB's `.mat`."""

import contextlib
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from typing_extensions import override

from nntrain.data.readers import matlab
from nntrain.data.readers.array_samples import create_samples, read_into_shared_memory
from nntrain.data.readers.reader import Reader, ReadOptions
from nntrain.data.samples import Samples
from nntrain.data.source import PART_ALIASES, Source
from nntrain.utils import limits
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import format_list

# For each array of a file, by name, a function that reads it.
ArrayLoaders = Mapping[str, Callable[[], Array]]
ArrayRole = Literal["x", "y"]

ARRAY_FILE_SUFFIXES = (".npz", ".npy", ".h5", ".hdf5", ".hdf", ".mat")
# In order of precedence.
CONVENTIONAL_NAMES = {
    "x": ("x", "images", "data", "features"),
    "y": ("y", "labels", "label", "target", "targets"),
}


class ArrayFileReader(Reader):
    """Reads samples, labels and groups from the arrays of one file."""

    supported_options = ("x", "y", "group", "shape", "order")

    @classmethod
    @override
    def can_read(cls, source: Source) -> bool:
        return _get_suffix(source) in ARRAY_FILE_SUFFIXES

    @classmethod
    @override
    def inherit_options(cls, source: Source, training_source: Source) -> Source:
        if _get_suffix(source) != _get_suffix(training_source):
            return source.inherit_options(training_source, cls.cross_format_options)
        if source.path == training_source.path and source.x is None:
            source = source.inherit_options(training_source, ("x", "y"))
        return super().inherit_options(source, training_source)

    @override
    def list_parts(self) -> list[str]:
        with open_array_file(self.path) as loaders:
            return [
                part
                for part in PART_ALIASES
                if _find_array(loaders, "x", part) and _find_array(loaders, "y", part)
            ]

    @override
    def read(self, source: Source, options: ReadOptions) -> Iterator[Samples]:
        with open_array_file(self.path) as loaders:
            x = self._load_values(loaders, source)
            y = self._load_labels(loaders, source, options)
            groups = self._load_array(loaders, str(source.group)) if source.group else None
        if x.ndim > 1 and _has_samples_last(x, y, options):
            x = np.moveaxis(x, -1, 0)
        yield create_samples(x, y, groups, self.path)

    def _load_values(self, loaders: ArrayLoaders, source: Source) -> Array:
        if isinstance(source.x, np.ndarray):
            return source.x
        name = source.x or _find_array(loaders, "x", source.part)
        if name is None and len(loaders) == 1:
            [name] = loaders
        return self._load_array(loaders, name or "x")

    def _load_labels(
        self, loaders: ArrayLoaders, source: Source, options: ReadOptions
    ) -> Array | None:
        if _get_suffix(source) == ".npy":
            return _load_label_file(self.path, source, options)
        if isinstance(source.y, np.ndarray):
            return source.y
        name = source.y or _find_array(loaders, "y", source.part)
        if not options.labeled and (name is None or name.strip("/") not in loaders):
            return None
        return self._load_array(loaders, name or "y")

    def _load_array(self, loaders: ArrayLoaders, name: str) -> Array:
        load = loaders.get(name.strip("/"))
        if load is None:
            raise InputError(
                f"{self.path}: has no array '{name}'; it has {format_list(loaders) or 'none'}. "
                f"Name the arrays: {{path: {self.path.name}, x: ..., y: ...}}"
            )
        return load()


def _get_suffix(source: Source) -> str:
    return Path(source.path).suffix.lower()


@contextlib.contextmanager
def open_array_file(path: Path) -> Iterator[ArrayLoaders]:
    """Open a file of arrays. Its loaders are valid inside the `with` block.

    Raises:
        InputError: The file or one of the arrays that are loaded is corrupt or too large.
    """
    suffix = path.suffix.lower()
    try:
        if suffix == ".npy":
            yield {"x": partial(np.load, path, mmap_mode="r")}
        elif suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                yield {
                    member.removesuffix(".npy"): partial(_read_npz_member, archive, member)
                    for member in archive.namelist()
                }
        elif suffix == ".mat" and not matlab.is_version_73(path):
            yield matlab.create_loaders(path)
        else:
            with _open_hdf5_arrays(path) as loaders:
                yield loaders
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: cannot be read as {suffix}: {error}") from None


@contextlib.contextmanager
def _open_hdf5_arrays(path: Path) -> Iterator[ArrayLoaders]:
    from nntrain.utils import hdf5  # Imports h5py.

    is_matlab = path.suffix.lower() == ".mat"
    read_dataset = matlab.read_version_73_dataset if is_matlab else hdf5.read_dataset
    with hdf5.open_hdf5(path) as file:
        yield {
            name: partial(read_dataset, dataset, path)
            for name, dataset in hdf5.list_datasets(file, path).items()
            if not name.startswith("#")  # MATLAB's internal groups.
        }


def _read_npz_member(archive: zipfile.ZipFile, member: str) -> Array:
    """Read an array as `np.load` does, but check its size first and read it to shared memory."""
    with archive.open(member) as stream:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, is_fortran_order, dtype = np.lib.format.read_array_header_2_0(stream)
        if dtype.hasobject:
            raise ValueError(f"{member} contains Python objects; save text with .astype(str)")
        byte_count = math.prod(shape) * dtype.itemsize
        if byte_count > archive.getinfo(member).file_size:
            raise ValueError(f"{member} declares {byte_count:,} bytes, more than it contains")
        limits.require_memory(byte_count, f"{archive.filename}: {member}", "use a smaller file")
        values = read_into_shared_memory(stream, byte_count).view(dtype)
    return values.reshape(shape, order="F" if is_fortran_order else "C")


def _find_array(loaders: ArrayLoaders, role: ArrayRole, part: str | None) -> str | None:
    """Return the name of the array that has a conventional name, such as `X` or `train/images`."""
    # All arrays may be inside one struct or group, as EMNIST's are inside `dataset`.
    prefix_length = os.path.commonprefix(list(loaders)).rfind("/") + 1
    names_by_key = {}
    for name in loaders:
        names_by_key[name[prefix_length:].lower()] = name
        names_by_key[name.lower()] = name
    for stem in CONVENTIONAL_NAMES[role]:
        keys = [stem] if part in (None, "train") else []
        for alias in PART_ALIASES.get(part or "train", ()):
            keys += [f"{stem}_{alias}", f"{alias}_{stem}", f"{alias}/{stem}"]
        for key in keys:
            if key in names_by_key:
                return names_by_key[key]
    return None


def _has_samples_last(x: Array, y: Array | None, options: ReadOptions) -> bool:
    """Return whether the last axis indexes the samples, as is common in MATLAB."""
    if y is not None:
        return len(x) not in (len(y), y.size) and x.shape[-1] in y.shape
    return x[0].size not in options.sample_sizes and x[..., 0].size in options.sample_sizes


def _load_label_file(path: Path, source: Source, options: ReadOptions) -> Array | None:
    """Load the labels of a `.npy` file from a sibling file, such as `y.npy` for `x.npy`."""
    names = [source.y] if isinstance(source.y, str) else _list_label_file_names(path.name)
    for name in names:
        if name != path.name and (path.parent / name).is_file():
            labels: Array = np.load(path.parent / name, mmap_mode="r")
            return labels
    if options.labeled:
        raise InputError(f"{path}: has no labels; name their file: {{path: {path.name}, y: y.npy}}")
    return None


def _list_label_file_names(file_name: str) -> list[str]:
    names = [file_name.replace("images", "labels")]
    if file_name[0] in "xXyY":
        names += [f"y{file_name[1:]}", f"Y{file_name[1:]}"]
    names.append(file_name.replace("x", "y").replace("X", "Y"))
    return names
