"""Conversion between texts and the network's class indices.

A text is in logical order, the order in which it is typed. The network's columns are in visual
order, from left to right. The two differ for right-to-left scripts.
"""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from nntrain.utils.arrays import Array

# One letter per Unicode bidirectional class, so that runs can be found by a regular expression:
# Right-to-left, Left-to-right, Number, combining Mark, and "," for a separator within numbers.
_DIRECTION_CODES = {
    "R": "R",
    "AL": "R",
    "L": "L",
    "EN": "N",
    "AN": "N",
    "NSM": "M",
    "CS": ",",
    "ES": ",",
}
_LEFT_TO_RIGHT_RUN = re.compile(r"L[^R]*L|N[N,]*N")


def is_right_to_left(texts: Iterable[str]) -> bool:
    """Return whether the texts have more right-to-left than left-to-right letters."""
    directions = _encode_directions("".join(texts))
    return directions.count("R") > directions.count("L")


def compute_right_to_left_order(text: str) -> list[int]:
    """Return the permutation between the logical and the visual order of a right-to-left line.

    The line is reversed, except within numbers and left-to-right words. The same function
    converts in either direction.
    """
    order = list(range(len(text)))
    for run in _LEFT_TO_RIGHT_RUN.finditer(_encode_directions(text)):
        run_slice = slice(run.start(), run.end())
        order[run_slice] = reversed(order[run_slice])
    return order[::-1]


def _encode_directions(text: str) -> str:
    bidi_classes = (unicodedata.bidirectional(character) for character in text)
    return "".join(_DIRECTION_CODES.get(bidi_class, " ") for bidi_class in bidi_classes)


class Codec:
    """Maps characters to class indices and back. Index 0 is the CTC blank.

    Attributes:
        characters: The characters, in class order.
        right_to_left: Whether the lines are read from right to left.
        class_count: Number of classes, including the blank.
    """

    def __init__(self, characters: tuple[str, ...], *, right_to_left: bool) -> None:
        self.characters = characters
        self.right_to_left = right_to_left
        self.class_count = len(characters) + 1
        self._indices = {character: index for index, character in enumerate(characters, 1)}

    def can_encode(self, text: str) -> bool:
        """Return whether every character of `text` has a class."""
        return all(character in self._indices for character in text)

    def encode(self, text: str) -> Array:
        """Convert a text to class indices in visual order."""
        return np.array(
            [self._indices[text[index]] for index in self.compute_bidi_permutation(text)], np.intp
        )

    def decode(self, class_indices: Iterable[int]) -> str:
        """Convert class indices in visual order to a text."""
        visual_text = self.to_visual_text(class_indices)
        return "".join(visual_text[index] for index in self.compute_bidi_permutation(visual_text))

    def to_visual_text(self, class_indices: Iterable[int]) -> str:
        """Convert non-blank class indices to characters without reordering them."""
        return "".join(self.characters[index - 1] for index in class_indices)

    def compute_bidi_permutation(self, text: str) -> Iterable[int]:
        """Return the permutation of `text` from logical to visual order, or back."""
        return compute_right_to_left_order(text) if self.right_to_left else range(len(text))
