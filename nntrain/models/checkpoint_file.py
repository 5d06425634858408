"""The checkpoint container: named arrays in an HDF5 file, with a format version and a checksum.

`checkpoint.py` defines what the arrays mean. docs/checkpoint.md describes both.
"""

import hashlib
import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from nntrain.data.readers.unsupported import reject_unsupported_file
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError
from nntrain.utils.files import open_atomic
from nntrain.utils.hdf5 import list_datasets, open_hdf5, read_dataset

FORMAT_VERSION = 2
BEST_CHECKPOINT = "best.h5"
LAST_CHECKPOINT = "last.h5"

# NumPy dtype kinds: floats, unsigned integers and fixed-length byte strings.
_ALLOWED_DTYPE_KINDS = "fuS"


class CheckpointContents(NamedTuple):
    """The datasets of a checkpoint file, by their HDF5 paths.

    Attributes:
        documents: The JSON documents, parsed.
        arrays: The numeric arrays.
    """

    documents: dict[str, Any]
    arrays: dict[str, Array]

    def get_group(self, group_name: str) -> dict[str, Array]:
        """Return the arrays below an HDF5 group, by their paths relative to it."""
        prefix = f"{group_name}/"
        return {
            path.removeprefix(prefix): array
            for path, array in self.arrays.items()
            if path.startswith(prefix)
        }


def compute_checksum(arrays: Mapping[str, Array], format_version: int) -> str:
    """Return the SHA-256 digest of the version and of every array's name, dtype, shape and data."""
    digest = hashlib.sha256(b"%d" % format_version)
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(f"\n{name} {array.dtype.str} {list(array.shape)}\n".encode())
        digest.update(np.ascontiguousarray(array).view(np.uint8).data)
    return digest.hexdigest()


def write_contents(path: Path, contents: CheckpointContents) -> None:
    """Write a checkpoint file atomically, in the current format."""
    datasets = dict(contents.arrays)
    for name, document in contents.documents.items():
        # Fixed-length strings, because HDF5 keeps variable-length ones in an unchecksummed heap.
        datasets[name] = np.array(json.dumps(document, allow_nan=False).encode())
    # HDF5 cannot recover from a full disk, so the file is assembled in memory.
    buffer = io.BytesIO()
    # From version 1.8, HDF5 checksums its own structure.
    with h5py.File(buffer, "w", libver=("v108", "v108")) as hdf5_file:
        hdf5_file.attrs["format_version"] = FORMAT_VERSION
        hdf5_file.attrs["sha256"] = np.bytes_(compute_checksum(datasets, FORMAT_VERSION))
        hdf5_file.update(datasets)
    with open_atomic(path) as file:
        file.write(buffer.getbuffer())


def read_datasets(path: Path) -> tuple[int, dict[str, Array]]:
    """Read an untrusted checkpoint file, and verify its checksum.

    Returns:
        The format version, and every dataset by its HDF5 path.

    Raises:
        InputError: If the file is not a checkpoint, is damaged, or has a newer format.
    """
    reject_unsupported_file(path)
    with open_hdf5(path) as hdf5_file:
        datasets = list_datasets(hdf5_file, path)
        format_version = _read_format_version(hdf5_file, path)
        # Checkpoints are never compressed, so the arrays cannot be larger than the file.
        declared_bytes = sum(item.size * item.dtype.itemsize for item in datasets.values())
        has_valid_dtypes = all(
            item.dtype.kind in _ALLOWED_DTYPE_KINDS for item in datasets.values()
        )
        if declared_bytes > path.stat().st_size or not has_valid_dtypes:
            raise InputError(
                f"{path}: declares arrays of a size or type that this checkpoint cannot contain; "
                "restore it from a copy"
            )
        arrays = {name: read_dataset(dataset, path) for name, dataset in datasets.items()}
        if bytes(hdf5_file.attrs["sha256"]) != compute_checksum(arrays, format_version).encode():
            raise InputError(
                f"{path}: the checksum does not match, so the file is damaged or was edited; "
                "restore it from a copy"
            )
    return format_version, arrays


def parse_contents(datasets: Mapping[str, Array]) -> CheckpointContents:
    """Separate the JSON documents from the numeric arrays, and parse them.

    Raises:
        ValueError: If a string dataset is not valid JSON.
    """
    contents = CheckpointContents(documents={}, arrays={})
    for name, dataset in datasets.items():
        if dataset.dtype.kind == "S":
            contents.documents[name] = json.loads(dataset.item())
        else:
            contents.arrays[name] = dataset
    return contents


def _read_format_version(hdf5_file: Any, path: Path) -> int:
    format_version = hdf5_file.attrs.get("format_version")
    if not isinstance(format_version, np.integer) or format_version < 1:
        raise InputError(
            f"{path}: is not an nntrain checkpoint; specify a run directory or {BEST_CHECKPOINT}"
        )
    if format_version > FORMAT_VERSION:
        raise InputError(
            f"{path}: has format_version {format_version}, but this release reads only up to "
            f"{FORMAT_VERSION}; upgrade nntrain"
        )
    return int(format_version)


def locate_checkpoint(location: str | os.PathLike[str]) -> Path:
    """Return the path of a checkpoint file, or of the best checkpoint in a run directory."""
    path = Path(location)
    if not path.is_dir():
        return path
    if (path / BEST_CHECKPOINT).exists():
        return path / BEST_CHECKPOINT
    if (path / LAST_CHECKPOINT).exists():
        fix = "finish the run with --resume"
    else:
        fix = "specify a run directory or a checkpoint file"
    raise InputError(f"{path}: contains no {BEST_CHECKPOINT}; {fix}")


def is_checkpoint(path: Path) -> bool:
    """Return whether `path` is a checkpoint file, or a directory that contains one."""
    if path.suffix.lower() == ".h5" and path.is_file() and h5py.is_hdf5(path):
        with open_hdf5(path) as hdf5_file:
            return "format_version" in hdf5_file.attrs
    return (path / LAST_CHECKPOINT).exists() or (path / BEST_CHECKPOINT).exists()
