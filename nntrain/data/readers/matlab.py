"""Conversion of MATLAB variables to arrays: sparse matrices, text, cells and struct fields.

Errors in a file are raised as `ValueError`, to which `open_array_file` adds the path.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from nntrain.utils import limits
from nntrain.utils.arrays import Array

# MATLAB's default type is double.
BYTES_PER_VALUE = 8
_OBJECT_FIX = "save labels with cellstr() or double()"


def is_version_73(path: Path) -> bool:
    """Return whether a `.mat` file has the format of version 7.3, which is HDF5."""
    import h5py

    return bool(h5py.is_hdf5(path))


def create_loaders(path: Path) -> dict[str, Callable[[], Array]]:
    """Return a loader for each variable of a file older than version 7.3.

    The fields of a struct are separate entries, named `struct/field`.
    """
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import MatReadError

    @cache
    def load_variable(name: str, shape: tuple[int, ...]) -> Any:
        byte_count = BYTES_PER_VALUE * math.prod(shape)
        limits.require_memory(byte_count, f"{path}: {name}", "use a smaller file")
        return loadmat(path, variable_names=[name])[name]

    def load_array(name: str, shape: tuple[int, ...]) -> Array:
        return _to_array(load_variable(name, shape))

    loaders: dict[str, Callable[[], Array]] = {}
    try:
        for name, shape, matlab_class in whosmat(path):
            if matlab_class == "struct":
                for field_name, value in _iterate_fields(name, load_variable(name, shape)):
                    loaders[field_name] = partial(_to_array, value)
            else:
                loaders[name] = partial(load_array, name, shape)
    except (MatReadError, TypeError, IndexError) as error:
        raise ValueError(error) from None
    return loaders


def _iterate_fields(name: str, struct: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and the value of each leaf field of a possibly nested struct."""
    if struct.size != 1 or name.count("/") > limits.MAX_CONFIG_DEPTH:
        yield name, struct
        return
    for key in struct.dtype.names or ():
        value = struct[key].item()
        if value.dtype.names:
            yield from _iterate_fields(f"{name}/{key}", value)
        else:
            yield f"{name}/{key}", value


def _to_array(value: Any) -> Array:
    if hasattr(value, "toarray"):
        byte_count = BYTES_PER_VALUE * math.prod(value.shape)
        limits.require_memory(byte_count, "a sparse matrix", "use a smaller file")
        return np.asarray(value.toarray())
    if value.dtype.names:
        raise ValueError(f"it contains an object; {_OBJECT_FIX}")
    if value.dtype != object:
        return np.asarray(value)
    return np.array([cell.item() if cell.size == 1 else cell for cell in value.flat])


def read_version_73_dataset(dataset: Any, path: Path) -> Array:
    """Read a variable from an `h5py.Dataset`, in which MATLAB stores the axes in reverse order."""
    from nntrain.utils import hdf5  # Imports h5py.

    values = hdf5.read_dataset(dataset, path).T
    if "MATLAB_object_decode" in dataset.attrs:
        raise ValueError(f"{dataset.name} is an object; {_OBJECT_FIX}")
    matlab_class = dataset.attrs.get("MATLAB_class", b"")
    if matlab_class == b"char":
        return np.array(["".join(map(chr, row)) for row in np.atleast_2d(values)])
    if matlab_class != b"cell":
        return values
    cells = [dataset.file[reference] for reference in values.flat]
    if any(cell.attrs.get("MATLAB_class") == b"cell" for cell in cells):
        raise ValueError(f"{dataset.name} contains nested cells; save a flat cell array")
    return np.array([read_version_73_dataset(cell, path).squeeze() for cell in cells])
