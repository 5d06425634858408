"""The trained classifier."""

from collections.abc import Iterator

import numpy as np
from typing_extensions import override

from nntrain.data.inputs import Inputs
from nntrain.data.samples import Samples
from nntrain.models.evaluator import EvaluationOptions
from nntrain.models.model import Model
from nntrain.models.network_outputs import compute_network_outputs, iterate_outputs
from nntrain.models.prediction import (
    Prediction,
    PredictOptions,
    create_empty_prediction,
    mark_unreadable,
    rank_classes,
)
from nntrain.models.state import ModelState
from nntrain.nn.inference import InferenceEngine
from nntrain.tasks.classification.evaluation import ClassificationEvaluator
from nntrain.tasks.classification.head import ClassificationHead
from nntrain.tasks.classification.outputs import compute_classifier_outputs, get_logits
from nntrain.tasks.classification.review_flags import compute_review_flags
from nntrain.utils.arrays import Array


class ClassificationModel(Model[ClassificationHead]):
    """A model that assigns one of its `classes` to each sample."""

    head_type = ClassificationHead
    supported_options = frozenset({"min_score"})

    def probabilities(self, inputs: Inputs) -> Array:
        """Return calibrated `[samples, classes]` probabilities, in the order of `classes`."""

        def compute_logits(engine: InferenceEngine, x: Array) -> Array:
            return compute_network_outputs(self, engine, len(x), x.__getitem__)

        blocks = [
            self.head.compute_probabilities(logits)
            for _, logits in iterate_outputs(self, inputs, compute_logits)
        ]
        if not blocks:
            return np.empty((0, len(self.classes)), self.weights.dtype)
        return np.concatenate(blocks)

    @override
    def create_evaluator(self, options: EvaluationOptions | None = None) -> ClassificationEvaluator:
        min_score = options.min_score if options else None
        return ClassificationEvaluator(self.with_head(self.head.with_min_score(min_score)))

    @override
    def _iterate_predictions(self, inputs: Inputs, options: PredictOptions) -> Iterator[Prediction]:
        reviewing_model = self.with_head(self.head.with_min_score(options.min_score))

        def compute_outputs(engine: InferenceEngine, x: Array) -> Array:
            return compute_classifier_outputs(self, engine, len(x), x.__getitem__)

        blocks = iterate_outputs(self, inputs, compute_outputs, skip_unreadable=True)
        for samples, outputs in blocks:
            predictions = _create_predictions(reviewing_model, samples, outputs, options.top)
            yield from mark_unreadable(samples, predictions)


def _create_predictions(
    model: ModelState[ClassificationHead], samples: Samples, outputs: Array, top: int
) -> Iterator[Prediction]:
    logits = get_logits(outputs)
    probabilities = model.head.compute_probabilities(logits)
    # Logits rank the classes, because probabilities can saturate and tie. A binary classifier with
    # a single output unit has no logit per class, so it uses the probabilities.
    sort_keys = -logits if logits.shape[1] > 1 else -probabilities
    predictions = rank_classes(samples.get_names(), model.classes, probabilities, sort_keys, top)

    review = compute_review_flags(model, samples.get_array().__getitem__, samples.outlines, outputs)
    # A table row always gets a label, since a submission file needs one for every row.
    is_from_image_files = samples.errors is not None
    rows = zip(predictions, review.flags.tolist(), review.has_label.tolist(), strict=True)
    for prediction, flag, has_label in rows:
        if is_from_image_files and not has_label:
            yield create_empty_prediction(prediction.name, flag)
        else:
            prediction.review = flag or None
            yield prediction
