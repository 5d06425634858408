"""Building a recognizer's predictions: the text, its alternatives and character positions."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nntrain.models.prediction import CharacterPrediction, Prediction
from nntrain.nn.losses.ctc import compute_log_likelihoods
from nntrain.preprocessing.line_format import LineImage
from nntrain.tasks.recognition.codec import Codec
from nntrain.tasks.recognition.decoding import (
    MIN_PROBABILITY,
    PatternConstraint,
    decode_beam_search,
    decode_greedy,
)
from nntrain.tasks.recognition.outputs import SampleScores
from nntrain.utils.arrays import Array


class _Candidates(NamedTuple):
    """A line's class sequences, best first, and whether they satisfy the pattern."""

    sequences: list[Array]
    is_match: bool


class _DecodedLine(NamedTuple):
    """One line with its best sequence's log-likelihood and `[columns, states]` CTC posteriors."""

    image: LineImage
    log_probabilities: Array
    candidates: _Candidates
    log_likelihood: np.float64
    posteriors: Array


@dataclass(frozen=True, kw_only=True)
class TextPredictor:
    """Converts a recognizer's scores to predictions.

    Attributes:
        codec: The model's codec.
        stride: Input pixels per output column.
        temperature: The exponent that calibrates a text's probability.
        top: Maximum number of texts per prediction. A sample of several lines gets only one.
        constraint: The pattern that each line must match, if any.
    """

    codec: Codec
    stride: int
    temperature: float
    top: int
    constraint: PatternConstraint | None

    def create_predictions(
        self, names: Array, samples: Array, scores: Sequence[SampleScores]
    ) -> list[Prediction]:
        """Create one prediction per sample. `review` is set only where the pattern is not met."""
        images = [image for lines in samples for image in lines]
        line_scores = [line for sample in scores for line in sample.line_log_probabilities]
        decoded_lines = iter(self._decode_lines(images, line_scores))
        return [
            self._create_prediction(str(name), list(itertools.islice(decoded_lines, len(lines))))
            for name, lines in zip(names.tolist(), samples, strict=True)
        ]

    def _decode_lines(
        self, images: list[LineImage], line_scores: list[Array]
    ) -> list[_DecodedLine]:
        if not images:
            return []
        candidates = [self._find_candidates(scores) for scores in line_scores]
        # All lines are aligned in one call, which is much faster than one call each.
        log_likelihoods, posteriors = compute_log_likelihoods(
            line_scores, [line.sequences[0] for line in candidates], return_posteriors=True
        )
        fields = zip(images, line_scores, candidates, log_likelihoods, posteriors, strict=True)
        return [_DecodedLine(*line_fields) for line_fields in fields]

    def _find_candidates(self, log_probabilities: Array) -> _Candidates:
        constraint = self.constraint
        greedy_sequence = decode_greedy(log_probabilities)
        if self.top == 1 and (
            not constraint or constraint.is_match(tuple(greedy_sequence.tolist()))
        ):
            return _Candidates([greedy_sequence], is_match=True)
        best_sequences = decode_beam_search(log_probabilities, constraint)[: self.top]
        sequences = [np.array(sequence, np.intp) for sequence in best_sequences]
        if sequences and constraint:
            # Some text matches almost any pattern, even if it is nothing like the image.
            (constrained, unconstrained), _ = compute_log_likelihoods(
                [log_probabilities] * 2, [sequences[0], greedy_sequence]
            )
            if not constrained - unconstrained > math.log(MIN_PROBABILITY):
                sequences = []
        return _Candidates(sequences or [greedy_sequence], is_match=bool(sequences))

    def _create_prediction(self, name: str, lines: list[_DecodedLine]) -> Prediction:
        characters = []
        line_texts: list[str] = []
        for line in lines:
            line_characters = self._locate_characters(line, row=len(line_texts))
            if line_characters:
                characters += line_characters
                line_texts.append("".join(character["label"] for character in line_characters))
        text = "\n".join(line_texts)
        log_likelihood = np.sum([line.log_likelihood for line in lines])
        score = min(1.0, math.exp(self.temperature * log_likelihood))
        alternatives = self._score_alternatives(lines[0]) if len(lines) == 1 else []

        prediction = Prediction(name, text, score, [(text, score), *alternatives])
        prediction.characters = characters
        if self._violates_pattern(text, lines):
            prediction.review = "unsure"
        return prediction

    def _score_alternatives(self, line: _DecodedLine) -> list[tuple[str, float]]:
        sequences = line.candidates.sequences[1:]
        if not sequences:
            return []
        log_likelihoods, _ = compute_log_likelihoods(
            [line.log_probabilities] * len(sequences), sequences
        )
        scores = np.exp(self.temperature * log_likelihoods).tolist()
        return list(zip(map(self.codec.decode, sequences), scores, strict=True))

    def _violates_pattern(self, text: str, lines: list[_DecodedLine]) -> bool:
        if self.constraint is None:
            return False
        # An empty line among others is ignored, but an empty text must match too.
        has_unmatched_line = any(
            not line.candidates.is_match and len(line.candidates.sequences[0]) for line in lines
        )
        return has_unmatched_line or (not text and not self.constraint.is_match(()))

    def _locate_characters(self, line: _DecodedLine, row: int) -> list[CharacterPrediction]:
        """Return a line's characters in reading order, without spaces at either end."""
        sequence = line.candidates.sequences[0]
        # The CTC states alternate between blanks and the sequence's characters.
        occupancy = line.posteriors[:, 1::2]
        scores = np.exp(line.log_probabilities[occupancy.argmax(axis=0), sequence]).tolist()
        mean_columns = (np.arange(len(occupancy)) + 0.5) @ occupancy / occupancy.sum(axis=0)
        positions = line.image.left + mean_columns * self.stride * line.image.step
        x_coordinates = positions.clip(0).round(1).tolist()

        visual_text = self.codec.to_visual_text(sequence)
        stripped_range = range(
            len(visual_text) - len(visual_text.lstrip()), len(visual_text.rstrip())
        )
        return [
            CharacterPrediction(
                label=visual_text[index], score=scores[index], x=x_coordinates[index], row=row
            )
            for index in self.codec.compute_bidi_permutation(visual_text)
            if index in stripped_range
        ]
