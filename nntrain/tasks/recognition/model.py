"""The trained text recognizer."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from typing_extensions import override

from nntrain.data.inputs import Inputs
from nntrain.models.evaluator import EvaluationOptions
from nntrain.models.model import Model
from nntrain.models.network_outputs import iterate_outputs
from nntrain.models.prediction import Prediction, PredictOptions, mark_unreadable
from nntrain.nn.inference import InferenceEngine
from nntrain.nn.width_tiling import compute_receptive_field
from nntrain.tasks.recognition.decoding import PatternConstraint
from nntrain.tasks.recognition.evaluation import RecognitionEvaluator
from nntrain.tasks.recognition.head import RecognitionHead
from nntrain.tasks.recognition.outputs import SampleScores, score_samples
from nntrain.tasks.recognition.predictions import TextPredictor
from nntrain.utils.arrays import Array


class RecognitionModel(Model[RecognitionHead]):
    """A model that reads the text in an image. Its `classes` are characters."""

    head_type = RecognitionHead
    supported_options = frozenset({"min_score", "pattern"})

    @override
    def count_possible_labels(self, gallery: Any = None) -> float:
        return math.inf

    @override
    def create_evaluator(self, options: EvaluationOptions | None = None) -> RecognitionEvaluator:
        min_score = options.min_score if options else None
        return RecognitionEvaluator(self.with_head(self.head.with_min_score(min_score)))

    @override
    def _iterate_predictions(self, inputs: Inputs, options: PredictOptions) -> Iterator[Prediction]:
        head = self.head.with_min_score(options.min_score)
        codec = head.create_codec()
        predictor = TextPredictor(
            codec=codec,
            stride=compute_receptive_field(self.network.stack).stride,
            temperature=head.temperature,
            top=options.top,
            constraint=None
            if options.pattern is None
            else PatternConstraint(options.pattern, codec),
        )

        def score_block(engine: InferenceEngine, x: Array) -> list[SampleScores]:
            return score_samples(engine, x, self.statistics)

        for samples, scores in iterate_outputs(self, inputs, score_block, skip_unreadable=True):
            predictions = predictor.create_predictions(
                samples.get_names(), samples.get_array(), scores
            )
            flags = head.compute_review_flags(
                np.array([prediction.score for prediction in predictions]),
                np.array([sample.ood_score for sample in scores]),
            )
            for prediction, flag in zip(predictions, flags.tolist(), strict=True):
                prediction.review = prediction.review or flag or None
            yield from mark_unreadable(samples, predictions)
