"""Character and word error rates (CER and WER) of recognized text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from nntrain.metrics.classification import Confusion
from nntrain.metrics.intervals import (
    Z_95,
    Interval,
    compute_clustered_interval,
    compute_wilson_interval,
)

# Number of confusions that the metrics list.
TOP_CONFUSION_COUNT = 20
# Insertions can take a CER above 1, so from this rate on it is not treated as a proportion.
MIN_CER_FOR_NORMAL_INTERVAL = 0.5

# A string of characters, or a list of words.
Tokens = Sequence[str]


class AlignedSegment(NamedTuple):
    """Corresponding substrings of a target and a prediction: either equal, or one error."""

    target: str
    prediction: str

    @property
    def is_error(self) -> bool:
        """Whether the substrings differ."""
        return self.target != self.prediction


@dataclass(frozen=True)
class RecognitionMetrics:
    """The metrics of a text recognizer on one dataset.

    Attributes:
        accuracy: Fraction of the lines that have no error.
        character_count: Total length of the targets.
        confusions: The most frequent errors first.
    """

    cer: float
    cer_interval: Interval
    wer: float
    accuracy: float
    accuracy_interval: Interval
    character_count: int
    confusions: tuple[Confusion, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON representation."""
        return {
            "cer": self.cer,
            "cer_interval": list(self.cer_interval),
            "wer": self.wer,
            "accuracy": self.accuracy,
            "accuracy_interval": list(self.accuracy_interval),
            "characters": self.character_count,
            "confusions": [confusion.to_dict() for confusion in self.confusions],
        }


def count_edits(target: Tokens, prediction: Tokens) -> int:
    """Return the Levenshtein distance between two token sequences."""
    return Levenshtein.distance(target, prediction)


def compute_error_rate(targets: Sequence[Tokens], predictions: Sequence[Tokens]) -> float:
    """Return the total edit distance divided by the total target length.

    If all targets are empty, the result is the mean edit distance per sample.
    """
    edit_count = sum(map(count_edits, targets, predictions))
    return edit_count / _count_reference_tokens(targets)


def _count_reference_tokens(targets: Sequence[Tokens]) -> int:
    """Return the denominator of an error rate."""
    return sum(len(target) for target in targets) or len(targets)


def compute_cer_interval(targets: Sequence[str], predictions: Sequence[str]) -> Interval:
    """Return the 95% interval of the CER, allowing for correlated errors within a line."""
    edit_counts = np.array(list(map(count_edits, targets, predictions)))
    target_lengths = np.array([len(target) for target in targets])
    character_count = _count_reference_tokens(targets)
    cer = int(edit_counts.sum()) / character_count
    residuals = edit_counts - cer * target_lengths
    variance = float(np.square(residuals).sum()) / character_count**2
    if cer >= MIN_CER_FOR_NORMAL_INTERVAL:
        radius = Z_95 * variance**0.5
        return Interval(max(0.0, cer - radius), cer + radius)
    return compute_clustered_interval(cer, variance, character_count)


def align_texts(target: str, prediction: str) -> list[AlignedSegment]:
    """Split two texts into corresponding segments.

    Adjacent edits are merged, so that reading "rn" as "m" is one error.
    """
    segments: list[AlignedSegment] = []
    for opcode in Levenshtein.opcodes(target, prediction):
        target_text = target[opcode.src_start : opcode.src_end]
        predicted_text = prediction[opcode.dest_start : opcode.dest_end]
        if opcode.tag != "equal" and segments and segments[-1].is_error:
            previous = segments.pop()
            target_text = previous.target + target_text
            predicted_text = previous.prediction + predicted_text
        segments.append(AlignedSegment(target_text, predicted_text))
    return segments


def compute_recognition_metrics(
    targets: Sequence[str], predictions: Sequence[str]
) -> RecognitionMetrics:
    """Compute all recognition metrics from the true and the predicted text of each line."""
    correct_count = 0
    error_counts: Counter[AlignedSegment] = Counter()
    for target, prediction in zip(targets, predictions, strict=True):
        correct_count += target == prediction
        segments = align_texts(target, prediction)
        error_counts.update(segment for segment in segments if segment.is_error)
    target_words = [target.split() for target in targets]
    predicted_words = [prediction.split() for prediction in predictions]
    return RecognitionMetrics(
        cer=compute_error_rate(targets, predictions),
        cer_interval=compute_cer_interval(targets, predictions),
        wer=compute_error_rate(target_words, predicted_words),
        accuracy=correct_count / len(targets),
        accuracy_interval=compute_wilson_interval(correct_count, len(targets)),
        character_count=sum(len(target) for target in targets),
        confusions=tuple(
            Confusion(segment.target, segment.prediction, count)
            for segment, count in error_counts.most_common(TOP_CONFUSION_COUNT)
        ),
    )
