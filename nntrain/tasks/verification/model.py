"""The trained verification model."""

import logging
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import override

from nntrain.data.inputs import Input, Inputs
from nntrain.data.samples import Samples
from nntrain.metrics.distances import compute_reference_distances
from nntrain.models.evaluator import EvaluationOptions
from nntrain.models.model import Model
from nntrain.models.network_outputs import iterate_outputs
from nntrain.models.prediction import (
    Prediction,
    PredictOptions,
    create_empty_prediction,
    mark_unreadable,
    rank_classes,
)
from nntrain.nn.inference import InferenceEngine
from nntrain.tasks.verification.embedding import compute_embeddings
from nntrain.tasks.verification.embedding_file import (
    GALLERY_SUFFIXES,
    EmbeddedSamples,
    read_embeddings,
)
from nntrain.tasks.verification.evaluation import VerificationEvaluator
from nntrain.tasks.verification.gallery import Gallery
from nntrain.tasks.verification.head import VerificationHead
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError


class VerificationResult(NamedTuple):
    """The decision on one pair.

    Attributes:
        distance: The distance between the two samples.
        threshold: The maximum distance of a genuine pair.
        same: Whether the pair is accepted as genuine.
    """

    distance: float
    threshold: float
    same: bool

    def to_dict(self) -> dict[str, Any]:
        """Return the result as `verify --json` prints it."""
        return self._asdict()


class VerificationModel(Model[VerificationHead]):
    """A Siamese model, which embeds samples so that those of one identity are close together."""

    head_type = VerificationHead
    supported_options = frozenset({"gallery", "pairs", "references"})

    @property
    def threshold(self) -> float | None:
        """The maximum distance of a genuine pair; None if the run had no validation split."""
        return self.head.threshold

    def embed(self, inputs: Inputs) -> Array:
        """Return the `[samples, dimensions]` embeddings of the inputs."""
        return self.embed_samples(inputs).embeddings

    def embed_samples(
        self, inputs: Inputs | Gallery, preferred_part: str | None = None
    ) -> EmbeddedSamples:
        """Return the embeddings of the inputs, with their names and any labels.

        Args:
            inputs: The samples, or a gallery that this model has already embedded.
            preferred_part: The part to read from a source that has parts and names none.
        """
        if isinstance(inputs, Gallery):
            self._require_same_model(inputs.samples, "the gallery")
            return inputs.samples
        embeddings = [np.empty((0, self.network.output_size), self.weights.dtype)]
        blank_masks = [np.zeros(0, bool)]
        names: list[str] = []
        labels: list[str] = []
        blocks = iterate_outputs(self, inputs, self._embed_block, preferred_part=preferred_part)
        for samples, block_embeddings in blocks:
            embeddings.append(block_embeddings)
            blank_masks.append(self._detect_blanks(samples))
            names += map(str, samples.get_names().tolist())
            labels += [""] * len(samples) if samples.labels is None else samples.labels.tolist()
        return EmbeddedSamples(
            embeddings=np.concatenate(embeddings),
            names=names,
            labels=labels,
            is_blank=np.concatenate(blank_masks),
            model_digest=self.digest,
        )

    def gallery(self, inputs: Inputs | Gallery) -> Gallery:
        """Embed labeled reference samples once, for many calls of `predict`.

        Args:
            inputs: The reference samples, or a file that `nntrain embed` wrote with this model.
        """
        if isinstance(inputs, Gallery):
            self._require_same_model(inputs.samples, "the gallery")
            return inputs
        path = Path(inputs) if isinstance(inputs, str | os.PathLike) else None
        if path is None or path.suffix.lower() not in GALLERY_SUFFIXES or not path.is_file():
            return Gallery(self.embed_samples(inputs, preferred_part="train"), self.head)
        samples = read_embeddings(path)
        if samples is None:  # The file is an ordinary array source.
            return Gallery(self.embed_samples(inputs), self.head)
        self._require_same_model(samples, str(path))
        if not samples.is_consistent(self.network.output_size):
            raise InputError(f"{path}: its arrays are inconsistent; run embed again")
        return Gallery(samples, self.head)

    def verify(self, a: Input, b: Input, threshold: float | None = None) -> VerificationResult:
        """Decide whether two samples have the same identity.

        Args:
            a: One sample, or several reference samples of one identity.
            b: The sample in question.
            threshold: The maximum distance to accept; by default the model's `threshold`.
        """
        if threshold is None:
            threshold = self.threshold
        if threshold is None:
            raise InputError(
                "the model has no threshold, because its run had no validation split; "
                "specify --threshold"
            )
        if not 0 <= threshold < math.inf:
            raise InputError(f"threshold must be a distance of 0 or more, not {threshold}")
        references = self.embed_samples(a)
        query = self.embed_samples(b)
        if len(query.names) != 1 or not references.names or len(set(references.labels)) > 1:
            raise InputError(
                f"verify compares one identity with one sample, not {len(references.names):,} "
                f"samples with {len(query.names):,}; pass a directory of one identity's references "
                "as the first argument"
            )

        distance = self._measure_reference_distance(references, query)
        if references.is_blank.all() or query.is_blank.any():
            logging.getLogger("nntrain").info("an image is blank, so it matches no identity")
            # The reported distance must exceed the threshold too.
            return VerificationResult(distance + 2 * max(threshold, 1), threshold, same=False)
        return VerificationResult(distance, threshold, same=distance <= threshold)

    @override
    def count_possible_labels(self, gallery: Any = None) -> float:
        return 0 if gallery is None else len(self.gallery(gallery).classes)

    @override
    def create_evaluator(self, options: EvaluationOptions | None = None) -> VerificationEvaluator:
        options = options or EvaluationOptions()
        model = self
        if options.references is not None:
            if options.references < 1:
                raise InputError(f"references must be at least 1, not {options.references}")
            model = self.with_head(self.head.replace(reference_count=int(options.references)))
        gallery = None if options.gallery is None else self.gallery(options.gallery)
        return VerificationEvaluator(model, gallery)

    @override
    def _iterate_predictions(self, inputs: Inputs, options: PredictOptions) -> Iterator[Prediction]:
        if options.gallery is None:
            raise InputError(
                "a Siamese model has no classes of its own; specify reference samples with "
                "--gallery, such as a directory with a subdirectory for each class"
            )
        gallery = self.gallery(options.gallery)
        threshold = gallery.compute_threshold() if options.threshold is None else options.threshold
        blocks = iterate_outputs(self, inputs, self._embed_block, skip_unreadable=True)
        for samples, embeddings in blocks:
            candidates = _rank_gallery_classes(
                gallery, samples.get_names(), embeddings, options.top
            )
            predictions = (
                _apply_threshold(candidate, threshold, is_blank=is_blank)
                for candidate, is_blank in zip(
                    candidates, self._detect_blanks(samples).tolist(), strict=True
                )
            )
            yield from mark_unreadable(samples, predictions)

    def _embed_block(self, engine: InferenceEngine, x: Array) -> Array:
        return compute_embeddings(self, engine, len(x), x.__getitem__)

    def _detect_blanks(self, samples: Samples) -> Array:
        get_inputs = samples.get_array().__getitem__
        return self.preprocessor.detect_blanks(len(samples), get_inputs, samples.outlines)

    def _measure_reference_distance(
        self, references: EmbeddedSamples, query: EmbeddedSamples
    ) -> float:
        reference_embeddings = references.embeddings
        if not references.is_blank.all():
            reference_embeddings = reference_embeddings[~references.is_blank]
        calibration = self.head.calibration
        distances = compute_reference_distances(
            query.embeddings,
            reference_embeddings,
            self.head.loss.metric,
            calibration.genuine_variance if calibration else None,
        )
        return float(distances[0])

    def _require_same_model(self, samples: EmbeddedSamples, origin: str) -> None:
        if samples.model_digest != self.digest:
            raise InputError(
                f"{origin}: was embedded by another model, so its distances are not comparable; "
                "run embed again with this checkpoint"
            )


def _rank_gallery_classes(
    gallery: Gallery, names: Array, embeddings: Array, top: int
) -> Iterator[Prediction]:
    for rows, distances in gallery.iterate_class_distances(embeddings):
        yield from rank_classes(names[rows], gallery.classes, distances, distances, top)


def _apply_threshold(
    prediction: Prediction, threshold: float | None, *, is_blank: bool
) -> Prediction:
    if is_blank:
        return create_empty_prediction(prediction.name, "blank")
    if threshold is not None and prediction.score > threshold:
        return prediction._replace(label=None)
    return prediction
