"""Measuring a text recognizer on transcribed lines."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import override

from nntrain.data.datasets import Dataset, LineDataset
from nntrain.data.inputs import LINES_PER_BLOCK
from nntrain.metrics.confidence import ConfidenceMetrics, compute_confidence_metrics
from nntrain.metrics.recognition import RecognitionMetrics, compute_recognition_metrics, count_edits
from nntrain.models.comparison import SampleResults
from nntrain.models.evaluation_result import TaskMetrics
from nntrain.models.evaluator import Evaluator
from nntrain.nn.inference import InferenceEngine
from nntrain.nn.losses.ctc import compute_log_likelihoods
from nntrain.tasks.recognition.codec import Codec
from nntrain.tasks.recognition.decoding import decode_greedy
from nntrain.tasks.recognition.head import RecognitionHead
from nntrain.tasks.recognition.outputs import SampleScores, score_samples
from nntrain.tasks.recognition.synthesis.datasets import get_glyph_style, synthesize_held_out_lines
from nntrain.utils.arrays import Array, split_into_blocks

# The odds between two texts are extreme, so the disagreement uses their tenth root.
DISAGREEMENT_TEMPERATURE = 10
# Without a finite CTC loss, each edit multiplies the prediction's odds by 100.
LOG_ODDS_PER_EDIT = 4.6  # ln(100)
# Keeps the logarithm of a probability finite when it underflows.
_MIN_PROBABILITY = 1e-300


class DecodedSample(NamedTuple):
    """The greedy decoding of one labeled sample.

    Attributes:
        text: The predicted text.
        loss: The CTC loss of the target; not finite if the model cannot output the target, or if
            the sample does not have exactly one line.
        probability: The uncalibrated probability of `text`.
        ood_score: See `SampleScores`.
    """

    text: str
    loss: float
    probability: float
    ood_score: float


@dataclass(frozen=True, kw_only=True)
class RecognizerMetrics(TaskMetrics):
    """A text recognizer's metrics on one dataset.

    Attributes:
        loss: The mean CTC loss of the samples that have a finite one.
        recognition: The error rates.
        confidence: Calibration, and the effect of review.
        unknown_characters: The characters of the targets that the model cannot output.
    """

    loss: float | None
    recognition: RecognitionMetrics
    confidence: ConfidenceMetrics
    unknown_characters: list[str]

    @override
    def to_dict(self) -> dict[str, Any]:
        return {
            "loss": self.loss,
            **self.recognition.to_dict(),
            **self.confidence.to_dict(),
            "unknown_characters": self.unknown_characters,
        }


class RecognitionEvaluator(Evaluator[RecognitionHead]):
    """The evaluator of a text recognizer. Its outputs are an object array of `DecodedSample`."""

    @override
    def compute_outputs(self, dataset: Dataset, engine: InferenceEngine) -> Array:
        codec = self.model.head.create_codec()
        targets = list_targets(dataset)
        decoded_samples = []
        # Decoding each block before scoring the next keeps only one block's scores in memory.
        for block in split_into_blocks(len(dataset), LINES_PER_BLOCK):
            scores = score_samples(engine, dataset.get_inputs(block), self.model.statistics)
            decoded_samples += _decode_block(scores, targets[block], codec)
        return np.fromiter(decoded_samples, object, len(decoded_samples))

    @override
    def compute_metrics(self, dataset: Dataset, outputs: Array) -> RecognizerMetrics:
        head = self.model.head
        probabilities, ood_scores, correct = collect_confidence_inputs(dataset, outputs)
        scores = probabilities**head.temperature  # It is stored as an exponent, not a divisor.
        confidence = compute_confidence_metrics(
            scores, correct, head.is_unfamiliar(ood_scores), head.min_score
        )
        target_characters = set("".join(list_targets(dataset)))
        return RecognizerMetrics(
            loss=compute_mean_loss(outputs),
            recognition=compute_error_rates(dataset, outputs),
            confidence=confidence,
            unknown_characters=sorted(target_characters - {*head.classes, "\n"}),
        )

    @override
    def compute_sample_results(self, dataset: Dataset, outputs: Array) -> SampleResults:
        metrics = self.compute_metrics(dataset, outputs)
        targets = list_targets(dataset)
        return SampleResults(
            indices=np.arange(len(dataset)),
            names=[str(name) for name in dataset.names.tolist()],
            targets=targets,
            predictions=[sample.text for sample in outputs],
            disagreement=_compute_disagreement(targets, outputs),
            metrics={"accuracy": metrics.recognition.accuracy, "cer": metrics.recognition.cer},
            unknown_classes=metrics.unknown_characters,
        )

    @override
    def prepare_dataset(self, dataset: Dataset) -> Dataset:
        preprocessor = self.model.preprocessor
        style = get_glyph_style(preprocessor)
        if isinstance(dataset, LineDataset) or style is None:
            return dataset
        return synthesize_held_out_lines(dataset, style, height=preprocessor.input_shape[0])


def list_targets(dataset: Dataset) -> list[str]:
    """Return each sample's transcription."""
    return [dataset.classes[label] for label in dataset.labels]


def compute_error_rates(dataset: Dataset, outputs: Array) -> RecognitionMetrics:
    """Compare the decoded texts with the dataset's transcriptions."""
    return compute_recognition_metrics(list_targets(dataset), [sample.text for sample in outputs])


def compute_mean_loss(outputs: Array) -> float | None:
    """Return the mean of the decoded samples' finite losses, or None if there are none."""
    losses = [sample.loss for sample in outputs if math.isfinite(sample.loss)]
    return sum(losses) / len(losses) if losses else None


def collect_confidence_inputs(dataset: Dataset, outputs: Array) -> tuple[Array, Array, Array]:
    """Return each decoded sample's probability, its OOD score, and whether it is correct."""
    pairs = zip(outputs, list_targets(dataset), strict=True)
    return (
        np.array([sample.probability for sample in outputs]),
        np.array([sample.ood_score for sample in outputs]),
        np.array([sample.text == target for sample, target in pairs]),
    )


def _decode_block(
    scores: list[SampleScores], targets: list[str], codec: Codec
) -> list[DecodedSample]:
    sample_lines = [sample.line_log_probabilities for sample in scores]
    sequences = [[decode_greedy(line) for line in lines] for lines in sample_lines]
    scorable_indices = [
        index
        for index, lines in enumerate(sample_lines)
        if len(lines) == 1 and codec.can_encode(targets[index])
    ]
    target_lines = [sample_lines[index][0] for index in scorable_indices]
    target_sequences = [codec.encode(targets[index]) for index in scorable_indices]
    all_lines = [line for lines in sample_lines for line in lines]
    predicted_sequences = [sequence for line_sequences in sequences for sequence in line_sequences]
    # One call scores first the targets and then the predictions, which is faster than two.
    log_likelihoods, _ = compute_log_likelihoods(
        target_lines + all_lines, target_sequences + predicted_sequences
    )
    losses = np.full(len(scores), np.nan)
    losses[scorable_indices] = -log_likelihoods[: len(scorable_indices)]
    line_log_likelihoods = iter(log_likelihoods[len(scorable_indices) :].tolist())

    decoded_samples = []
    for line_sequences, loss, sample in zip(sequences, losses.tolist(), scores, strict=True):
        line_texts = [codec.decode(sequence).strip() for sequence in line_sequences]
        log_likelihood = sum(next(line_log_likelihoods) for _ in line_sequences)
        decoded_samples.append(
            DecodedSample(
                text="\n".join(text for text in line_texts if text),
                loss=loss,
                probability=min(1.0, math.exp(log_likelihood)),
                ood_score=sample.ood_score,
            )
        )
    return decoded_samples


def _compute_disagreement(targets: list[str], outputs: Array) -> Array:
    """Map the odds of each predicted text against its target to the range from 0.5 to 1."""
    log_odds = []
    for target, sample in zip(targets, outputs, strict=True):
        if math.isfinite(sample.loss):
            # log P(prediction) - log P(target), because the loss is -log P(target).
            log_odds.append(sample.loss + math.log(sample.probability + _MIN_PROBABILITY))
        else:
            log_odds.append(LOG_ODDS_PER_EDIT * count_edits(target, sample.text))
    logits = np.clip(log_odds, 0, None) / DISAGREEMENT_TEMPERATURE
    return np.asarray(1 / (1 + np.exp(-logits)))  # The sigmoid.
