"""CTC decoding: from a line's `[columns, classes]` log-probabilities to class sequences."""

from collections import defaultdict

import numpy as np

from nntrain.tasks.recognition.codec import Codec
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError

# The search is plain Python, and its time is proportional to the product of these two.
BEAM_WIDTH = 24
MAX_CANDIDATES_PER_COLUMN = 6
# A character with a lower probability is not considered, nor is a text with a lower probability
# relative to the best text.
MIN_PROBABILITY = 1e-5

ClassSequence = tuple[int, ...]
# For each prefix, the probabilities of its alignments that end in a blank and in a character.
_Beam = dict[ClassSequence, list[float]]


class PatternConstraint:
    """A regular expression that a line's whole text must match."""

    def __init__(self, pattern: str, codec: Codec) -> None:
        import regex  # Unlike `re`, it matches partially; only `--pattern` needs it.

        try:
            self._pattern = regex.compile(pattern)
        except (regex.error, RecursionError, OverflowError) as error:
            raise InputError(f"--pattern {pattern}: is not a regular expression: {error}") from None
        self._codec = codec

    def is_match(self, classes: ClassSequence) -> bool:
        """Return whether the decoded text matches."""
        return bool(self._pattern.fullmatch(self._codec.decode(classes).strip()))

    def is_viable_prefix(self, classes: ClassSequence) -> bool:
        """Return whether some continuation of the classes could match."""
        if self._codec.right_to_left:
            return True  # The classes so far are the end of the text, not a prefix.
        return bool(self._pattern.fullmatch(self._codec.decode(classes).strip(), partial=True))


def decode_greedy(scores: Array) -> Array:
    """Return the best class of each column, with repeats merged and blanks removed."""
    best_classes = scores.argmax(axis=1)
    previous_classes = np.concatenate([[0], best_classes[:-1]])
    return np.asarray(best_classes[(best_classes > 0) & (best_classes != previous_classes)])


def decode_beam_search(
    log_probabilities: Array, constraint: PatternConstraint | None
) -> list[ClassSequence]:
    """Return the most probable sequences, best first, by prefix beam search (Hannun, 2014)."""
    beam: _Beam = {(): [1.0, 0.0]}
    viability_cache: dict[ClassSequence, bool] = {}

    def is_viable(prefix: ClassSequence) -> bool:
        if constraint is None:
            return True
        if prefix not in viability_cache:
            viability_cache[prefix] = constraint.is_viable_prefix(prefix)
        return viability_cache[prefix]

    for column in np.exp(log_probabilities.astype(float)):
        top_classes = np.argsort(column[1:])[-MAX_CANDIDATES_PER_COLUMN:] + 1
        candidates = top_classes[column[top_classes] > MIN_PROBABILITY].tolist()
        next_beam: _Beam = defaultdict(lambda: [0.0, 0.0])
        for prefix, (ends_in_blank, ends_in_character) in beam.items():
            total = ends_in_blank + ends_in_character
            next_beam[prefix][0] += total * column[0]
            if prefix:
                next_beam[prefix][1] += ends_in_character * column[prefix[-1]]
            for candidate in candidates:
                extended = (*prefix, candidate)
                if is_viable(extended):
                    # A doubled character needs a blank in between.
                    is_repeat = prefix[-1:] == (candidate,)
                    next_beam[extended][1] += (ends_in_blank if is_repeat else total) * column[
                        candidate
                    ]
        beam = _prune_beam(next_beam)
    return [prefix for prefix in beam if constraint is None or constraint.is_match(prefix)]


def _prune_beam(beam: _Beam) -> _Beam:
    """Keep the best prefixes, rescaled so that a long line's probabilities cannot underflow."""
    best_items = sorted(beam.items(), key=lambda item: -sum(item[1]))[:BEAM_WIDTH]
    scale = sum(best_items[0][1]) or 1
    return {prefix: [blank / scale, character / scale] for prefix, (blank, character) in best_items}
