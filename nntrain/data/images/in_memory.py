"""Images that a caller passes as objects: Pillow images, the bytes of files, and open files."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from nntrain.data.images.formats import has_image_suffix, list_pages, open_local_file
from nntrain.data.labels import to_string_array
from nntrain.data.samples import ImageFiles
from nntrain.utils.errors import InputError


def is_in_memory_image(item: Any) -> bool:
    """Return whether `item` is a Pillow image, a bytes-like object or an open file."""
    is_bytes = isinstance(item, bytes | bytearray | memoryview)
    return is_bytes or is_open_file(item) or _is_pillow_image(item)


def is_open_file(item: Any) -> bool:
    """Return whether `item` has a `read` method. A DataFrame column named `read` is not one."""
    return callable(getattr(item, "read", None))


def _is_pillow_image(item: Any) -> bool:
    # Duck typing avoids importing Pillow.
    return callable(getattr(item, "getpixel", None))


def is_image_list(items: Any) -> bool:
    """Return whether `items` is a list or a Series that starts with an image or an image path."""
    is_list = isinstance(items, list) or getattr(items, "ndim", 0) == 1
    if not is_list or len(items) == 0:
        return False
    first_item = next(iter(items))
    if isinstance(first_item, str | os.PathLike):
        return has_image_suffix(os.fspath(first_item))
    return is_in_memory_image(first_item)


def get_file_name(item: Any) -> str:
    """Return the path that `item` is or was opened from, or an empty string if it has none."""
    if isinstance(item, str | os.PathLike):
        return os.fspath(item)
    name = getattr(item, "filename", None) or getattr(item, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else ""


def collect_images(items: Iterable[Any], first_number: int = 1) -> ImageFiles:
    """Read images or image paths into memory, with one sample per page.

    Each name is `NUMBER FILE_NAME`, counted from `first_number`, because file names may repeat.
    """
    names = []
    contents = []
    for number, item in enumerate(items, first_number):
        content = read_image_bytes(item)
        name = f"{number} {get_file_name(item)}".strip()
        for page in _list_content_pages(name, content):
            names.append(name + page)
            contents.append(content)
    content_array = np.fromiter(contents, object, len(contents))
    return ImageFiles(to_string_array(names), open_local_file, content_array)


def remove_image_number(name: str) -> str:
    """Return the file name in a name from `collect_images`, or the number if there is none."""
    return name.partition(" ")[2] or name


def _list_content_pages(name: str, content: bytes) -> list[str]:
    # Content that is not an image still counts as a sample, which is reported as unreadable.
    return list_pages(name, lambda _: io.BytesIO(content)) or [""]


def read_image_bytes(item: Any) -> bytes:
    """Return the bytes of an image file for an in-memory image or a path.

    Raises:
        InputError: `item` is a missing path, a file in text mode, or of another type.
    """
    if _is_pillow_image(item):
        from nntrain.data.images.decoding import encode_as_file  # Imports Pillow.

        return encode_as_file(item)
    if isinstance(item, str | os.PathLike):
        if not Path(item).is_file():
            raise InputError(f"{item}: there is no such file")
        return Path(item).read_bytes()
    fix = "pass Pillow images, bytes, paths or files opened with 'rb'"
    if isinstance(item, io.TextIOBase):
        raise InputError(f"{get_file_name(item)}: a file in text mode is not an image; {fix}")
    if not is_in_memory_image(item):
        raise InputError(f"a {type(item).__name__} is not an image; {fix}")
    return _read_whole_file(item) if is_open_file(item) else bytes(item)


def _read_whole_file(file: Any) -> bytes:
    if not (hasattr(file, "seekable") and file.seekable()):
        return bytes(file.read())
    # The position is often at the end, because the caller has just written or read the file.
    position = file.tell()
    file.seek(0)
    content = bytes(file.read())
    file.seek(position)
    return content
