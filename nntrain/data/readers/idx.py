"""IDX, the format of MNIST: a file of images, and a file of labels in the same directory."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import override

from nntrain.data.readers.array_samples import create_samples, read_into_shared_memory
from nntrain.data.readers.reader import Reader, ReadOptions
from nntrain.data.samples import Samples
from nntrain.data.source import PART_ALIASES, Source
from nntrain.utils import limits
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import suggest_name

DTYPES_BY_CODE = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MAX_AXES = 4
_IDX_SUFFIX = re.compile(r"(idx\d?-ubyte|\.idx\d?)(\.gz)?$", re.IGNORECASE)


class IdxReader(Reader):
    """Reads an IDX image file, or a directory of such files for several parts."""

    @classmethod
    @override
    def can_read(cls, source: Source) -> bool:
        path = Path(source.path)
        return bool(_find_parts(path) if path.is_dir() else _IDX_SUFFIX.search(path.name))

    @override
    def list_parts(self) -> list[str]:
        return list(_find_parts(self.path)) if self.path.is_dir() else []

    @override
    def read(self, source: Source, options: ReadOptions) -> Iterator[Samples]:
        image_path = self._locate_image_file(source.part or "train")
        label_path = _find_label_file(image_path)
        if label_path is None and options.labeled:
            raise InputError(
                f"{image_path}: has no label file in the same directory; name the two files like "
                "train-images-idx3-ubyte and train-labels-idx1-ubyte"
            )
        x = read_idx_array(image_path)
        y = read_idx_array(label_path) if label_path else None
        yield create_samples(x, y, groups=None, origin=image_path)

    def _locate_image_file(self, part: str) -> Path:
        if not self.path.is_dir():
            return self.path
        image_files = _find_parts(self.path)
        if part not in image_files:
            raise InputError(
                f"{self.path}: has no part '{part}'; {suggest_name(part, image_files)}"
            )
        return image_files[part]


def read_idx_array(path: Path) -> Array:
    """Read an IDX file, which may be gzipped.

    Raises:
        InputError: The file is corrupt, or does not fit in memory.
    """
    is_compressed = path.suffix.lower() == ".gz"
    open_file: Any = gzip.open if is_compressed else open
    max_ratio = limits.MAX_COMPRESSION_RATIO if is_compressed else 1
    try:
        with open_file(path, "rb") as stream:
            dtype, shape = _read_header(stream)
            byte_count = math.prod(shape) * dtype.itemsize
            if not 0 < byte_count <= path.stat().st_size * max_ratio:
                raise ValueError(f"it declares {byte_count:,} bytes, which does not match its size")
            limits.require_memory(byte_count, str(path), "use a smaller file")
            buffer = read_into_shared_memory(stream, byte_count)
            if stream.read(1):
                raise ValueError(f"it contains more than the {byte_count:,} bytes that it declares")
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise InputError(f"{path}: cannot be read as IDX: {error}") from None
    return buffer.view(dtype).reshape(shape)


def _read_header(stream: Any) -> tuple[np.dtype, tuple[int, ...]]:
    magic, type_code, axis_count = struct.unpack(">HBB", stream.read(4))
    if magic != 0 or type_code not in DTYPES_BY_CODE or not 1 <= axis_count <= MAX_AXES:
        raise ValueError("it does not start with an IDX header")
    shape = struct.unpack(f">{axis_count}I", stream.read(4 * axis_count))
    return np.dtype(DTYPES_BY_CODE[type_code]), shape


def _get_stem(path: Path) -> str:
    return _IDX_SUFFIX.sub("", path.name.lower()).rstrip(".-_")


def _find_idx_files(directory: Path) -> dict[str, Path]:
    """Return the IDX files by stem. An uncompressed file, which is faster, hides its `.gz` copy."""
    paths = sorted(directory.glob("[!.]*[iI][dD][xX]*"), reverse=True)
    return {_get_stem(path): path for path in paths if _is_idx_file(path)}


def _is_idx_file(path: Path) -> bool:
    return bool(_IDX_SUFFIX.search(path.name)) and path.is_file()


def _list_image_files(directory: Path) -> list[Path]:
    return [path for stem, path in _find_idx_files(directory).items() if "images" in stem]


def _find_label_file(image_path: Path) -> Path | None:
    stem = _get_stem(image_path)
    if "images" not in stem:
        return None
    return _find_idx_files(image_path.parent).get(stem.replace("images", "labels"))


def _find_parts(directory: Path) -> dict[str, Path]:
    """Return the image file of each part, which its name or its subdirectory identifies."""
    image_files = _list_image_files(directory)
    files_by_part = {}
    for part, aliases in PART_ALIASES.items():
        matches = [
            path for path in image_files if any(alias in path.name.lower() for alias in aliases)
        ]
        matches = matches or _list_subdirectory_files(directory, aliases)
        if len(matches) > 1:
            raise InputError(
                f"{directory}: contains several IDX datasets; name one file, such as {matches[0]}"
            )
        if matches:
            files_by_part[part] = matches[0]
    if not files_by_part and len(image_files) == 1:
        return {"train": image_files[0]}
    return files_by_part


def _list_subdirectory_files(directory: Path, names: tuple[str, ...]) -> list[Path]:
    image_files = []
    for path in directory.iterdir():
        if path.name.lower() in names and path.is_dir():
            image_files += _list_image_files(path)
    return image_files
