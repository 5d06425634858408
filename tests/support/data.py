"""Sample data, and writers for the file formats that the tests read."""

import functools
import struct
import unicodedata
from pathlib import Path

import numpy as np
from PIL import Image

import nntrain

BUILTIN_DIGITS_PATH = Path(nntrain.__file__).parent / "data" / "builtin" / "mnist-5k.npz"
IDX_UINT8 = 0x08


@functools.cache
def load_digits(count):
    """Return `(images, labels)` of `count` built-in digits, balanced and sorted by label.

    The images are uint8 `[count, 28, 28]`. The arrays are cached, so copy before modifying them.
    """
    with np.load(BUILTIN_DIGITS_PATH) as archive:
        indices_by_class = np.argsort(archive["y"], kind="stable").reshape(10, -1)
        indices = indices_by_class[:, : count // 10].ravel()
        return archive["x"][indices], archive["y"][indices]


def save_images(directory, images, labels, suffix=".png"):
    """Save each image as `directory/LABEL/INDEX.png`, and return the directory."""
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        class_directory = Path(directory, str(label))
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(class_directory / f"{index}{suffix}")
    return Path(directory)


def encode_idx(array, code=IDX_UINT8):
    """Return the bytes of an IDX file whose header declares the element type `code`."""
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    return header + array.tobytes()


def write_table(path, header, rows, separator=","):
    """Write a delimited text file, without a header row if `header` is empty. Return `path`."""
    all_rows = [header, *rows] if header else rows
    lines = [separator.join(map(str, row)) for row in all_rows]
    Path(path).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def decompose_unicode(text):
    return unicodedata.normalize("NFD", text)
