"""Normalization and encoding of class names and transcriptions."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from nntrain.utils.arrays import Array

# The class `X_forg` contains forgeries of the class `X`.
FORGERY_SUFFIX = "_forg"
_FORGERY_SUFFIX_PATTERN = re.compile(r"[-_ ]forg(ed|ery|eries)?$", re.IGNORECASE)
_DECIMAL_NUMBER = re.compile(r"-?\d{1,18}(\.\d+)?")
# A float represents 15 digits exactly. A plain integer does not match, so 007 keeps its zeros.
_FLOAT_NOTATION = re.compile(r"-?\d{1,15}(\.\d+|(\.\d+)?[eE]\+\d\d)")
# Digit runs are padded to the length of a 64-bit integer, so that they sort by value.
_PADDED_DIGIT_COUNT = 20


def get_natural_sort_key(text: str) -> tuple[Any, ...]:
    """Return a sort key that puts 2 before 10, s2 before s10, and numbers before other text."""
    if _DECIMAL_NUMBER.fullmatch(text):
        return 0, float(text), text
    padded_text = re.sub(r"\d+", lambda digits: digits[0].zfill(_PADDED_DIGIT_COUNT), text)
    return 1, padded_text, text


def to_string_array(values: Sequence[str]) -> Array:
    """Return the strings as an object array, which does not pad them to a common length."""
    return np.array(values, dtype=object)


def normalize_label(text: str) -> str:
    """Normalize to NFC with single spaces, so that names that look the same are equal."""
    # NFKC would also merge distinct classes, such as ² and 2.
    return " ".join(unicodedata.normalize("NFC", text).split())


def normalize_transcription(text: str) -> str:
    """Apply `normalize_label` to each line of a transcription, and drop empty lines."""
    lines = map(normalize_label, text.splitlines())
    return "\n".join(line for line in lines if line)


def format_label(value: Any) -> str:
    """Convert a stored label to a class name. 3, 3.0 and b"3" all give "3"."""
    text = value.decode() if isinstance(value, bytes) else str(value)
    text = normalize_label(text.rstrip("\0"))
    if _FLOAT_NOTATION.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return text


def encode_labels(labels: Array) -> tuple[list[str], Array]:
    """Return the distinct labels in natural order, and the class index of each label."""
    values = labels.tolist()
    classes = sorted(set(values), key=get_natural_sort_key)
    class_indices = {name: index for index, name in enumerate(classes)}
    return classes, np.fromiter(map(class_indices.__getitem__, values), np.intp, len(values))


def encode_renamed_labels(labels: Array, rename: dict[str, str]) -> tuple[list[str], Array]:
    """Encode labels after renaming them. Classes keep the order of their original names."""
    original_names, original_indices = encode_labels(labels)
    new_names = [rename.get(name, name) for name in original_names]
    classes = list(dict.fromkeys(new_names))
    class_indices = {name: index for index, name in enumerate(classes)}
    index_mapping = np.array([class_indices[name] for name in new_names])
    return classes, index_mapping[original_indices]


def map_forgeries_to_writers(classes: Sequence[str]) -> Array:
    """Return the index of `X` for each class `X_forg`, and its own index for any other class."""
    class_indices = {name: index for index, name in enumerate(classes)}
    writer_indices = [
        class_indices.get(_FORGERY_SUFFIX_PATTERN.sub("", name), index)
        for index, name in enumerate(classes)
    ]
    return np.array(writer_indices, np.intp)
