"""The result of predicting one sample, and functions that build such results."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np

from nntrain.data.samples import Samples
from nntrain.utils.arrays import Array


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    """The optional arguments of `Model.predict`, which documents them."""

    top: int = 1
    gallery: Any = None
    threshold: float | None = None
    pattern: str | None = None
    min_score: float | None = None


class CharacterPrediction(TypedDict):
    """One character of a recognized text.

    Attributes:
        label: The character.
        score: Its probability.
        x: The horizontal position of its center, in pixels of the original image.
        row: The index of its text line, from 0.
    """

    label: str
    score: float
    x: float
    row: int


class _PredictionFields(NamedTuple):
    name: str
    label: str | None
    score: float
    top: list[tuple[str, float]]


class Prediction(_PredictionFields):
    """The prediction for one sample. It unpacks as the tuple `(name, label, score, top)`.

    Attributes:
        name: The sample's file name, id or row number.
        label: The predicted class or text. None if the sample matches no class of a gallery, or
            if `review` explains why there is no prediction.
        score: A probability, or the distance to the nearest class of a gallery.
        top: The best labels with their scores, best first.
        review: Why a person should check this prediction: `blank`, `several`, `unreadable`,
            `unfamiliar` or `unsure`. None if there is no such reason.
        fault: The error message for an unreadable file.
        characters: The individual characters of a recognized text.
    """

    review: str | None = None
    fault: str | None = None
    characters: list[CharacterPrediction] | None = None

    def __repr__(self) -> str:
        return f"{super().__repr__().removesuffix(')')}, review={self.review!r})"

    def to_dict(self) -> dict[str, Any]:
        """Return the prediction as `predict --json` prints it."""
        record: dict[str, Any] = {"name": self.name, "label": self.label, "score": self.score}
        if len(self.top) > 1:
            record["top"] = [{"label": label, "score": score} for label, score in self.top]
        record["review"] = self.review
        if self.characters is not None:
            record["characters"] = self.characters
        return record


def create_empty_prediction(name: str, review: str) -> Prediction:
    """Create the prediction for a sample that gets no label, for the reason in `review`."""
    prediction = Prediction(name=name, label=None, score=0.0, top=[])
    prediction.review = review
    return prediction


def rank_classes(
    names: Array, classes: Sequence[str], scores: Array, sort_keys: Array, top: int
) -> Iterator[Prediction]:
    """Yield a prediction with the `top` best classes for each sample.

    Args:
        names: `[samples]`, the sample names.
        classes: The class name of each column.
        scores: `[samples, classes]`, the scores to report.
        sort_keys: `[samples, classes]`, lowest for the best class.
        top: Maximum number of classes per prediction.
    """
    if top > 1:
        best_indices = sort_keys.argsort(axis=1, kind="stable")[:, :top]
    else:
        best_indices = sort_keys.argmin(axis=1)[:, None]
    best_scores = np.take_along_axis(scores, best_indices, axis=1)
    rows = zip(names.tolist(), best_indices.tolist(), best_scores.tolist(), strict=True)
    for name, class_indices, class_scores in rows:
        candidates = [
            (classes[index], score)
            for index, score in zip(class_indices, class_scores, strict=True)
        ]
        label, score = candidates[0]
        yield Prediction(str(name), label, score, candidates)


def mark_unreadable(samples: Samples, predictions: Iterable[Prediction]) -> Iterator[Prediction]:
    """Replace the predictions of unreadable files, which were computed on a placeholder image."""
    if samples.errors is None:
        yield from predictions
        return
    for prediction, error_message in zip(predictions, samples.errors, strict=True):
        if not error_message:
            yield prediction
            continue
        unreadable = create_empty_prediction(prediction.name, "unreadable")
        unreadable.fault = error_message
        yield unreadable
