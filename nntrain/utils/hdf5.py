"""Reading of untrusted HDF5 files."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from nntrain.utils import limits
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError

# The exceptions that h5py raises on a corrupt file.
HDF5_ERRORS = (OSError, KeyError, ValueError, RuntimeError, TypeError, OverflowError)

# MATLAB stores each element of a cell array in this group, so it can hold one object per sample.
# Its members are exempt from the object limit, and its subgroups are therefore not entered.
_MATLAB_REFERENCES_PREFIX = "#refs#/"


@contextlib.contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """Open an `h5py.File` for reading.

    HDF5 reads through a Python file object, so it takes no lock and no link can open another file.

    Raises:
        InputError: If the file cannot be opened, or the `with` block raises one of `HDF5_ERRORS`.
    """
    try:
        with path.open("rb") as stream, h5py.File(stream, "r") as file:
            yield file
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except HDF5_ERRORS as error:
        raise InputError(f"{path}: is not an HDF5 file, or is corrupt ({error})") from None


def list_datasets(file: Any, path: Path) -> dict[str, Any]:
    """Return every `h5py.Dataset` of an open file by its full name, without the leading slash.

    Args:
        file: The result of `open_hdf5`.
        path: Path of the file, for error messages.

    Raises:
        InputError: If the file has too many objects, a link, or data that is stored elsewhere.
    """
    datasets: dict[str, Any] = {}
    pending_groups = [("", file)]
    object_count = 0
    while pending_groups:
        prefix, group = pending_groups.pop()
        is_matlab_references = prefix == _MATLAB_REFERENCES_PREFIX
        for key in group:
            if not is_matlab_references:
                object_count += 1
            if object_count > limits.MAX_HDF5_OBJECTS:
                raise InputError(f"{path}: contains more than {limits.MAX_HDF5_OBJECTS:,} objects")
            name = prefix + key
            item = _get_local_item(group, key, location=f"{path}: /{name}")
            if isinstance(item, h5py.Dataset):
                datasets[name] = item
            elif isinstance(item, h5py.Group) and not is_matlab_references:
                pending_groups.append((f"{name}/", item))
    return datasets


def _get_local_item(group: Any, key: str, location: str) -> Any:
    """Return `group[key]`, unless reading it would follow a link or open another file."""
    if not isinstance(group.get(key, getlink=True), h5py.HardLink):
        raise InputError(f"{location} is a link, and links are not followed; store the data itself")
    item = group[key]
    if isinstance(item, h5py.Dataset) and (item.is_virtual or item.external):
        raise InputError(f"{location} is stored in another file; store the data in this file")
    return item


def read_dataset(dataset: Any, path: Path) -> Array:
    """Read an `h5py.Dataset` of the file at `path` into memory.

    Raises:
        InputError: If the declared size is impossible for the file or exceeds the usable memory.
    """
    byte_count = math.prod(dataset.shape) * dataset.dtype.itemsize
    if byte_count > limits.MAX_COMPRESSION_RATIO * path.stat().st_size:
        raise InputError(
            f"{path}: {dataset.name} declares {byte_count:,} bytes, more than the file can contain"
        )
    limits.require_memory(byte_count, f"{path}: {dataset.name}", "use a smaller file")
    values: Array = dataset[...]
    return values
