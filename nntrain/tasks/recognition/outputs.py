"""Running a recognizer on text lines, with an out-of-distribution (OOD) score for each column."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nntrain.metrics.ood import ClassGaussians, compute_ood_scores
from nntrain.models.network_outputs import require_finite_outputs
from nntrain.nn.execution_plan import ExecutionPlan
from nntrain.nn.inference import InferenceEngine, OutputReader
from nntrain.nn.losses.ctc import compute_log_softmax
from nntrain.nn.sequence_packing import run_packed_lines
from nntrain.utils.arrays import Array

# Avoids a division by zero when all of a column's features are zero.
_NORM_EPSILON = 1e-12


class SampleScores(NamedTuple):
    """The network's scores for one sample.

    Attributes:
        line_log_probabilities: `[columns, classes]` for each text line.
        ood_score: The highest mean OOD score of any line's non-blank columns; NaN if all columns
            are blank.
    """

    line_log_probabilities: list[Array]
    ood_score: float


def run_lines(
    engine: InferenceEngine, samples: Array, read_outputs: OutputReader | None = None
) -> list[list[Array]]:
    """Run the network on all lines of the samples at once.

    Args:
        engine: An engine from `model.create_engine`.
        samples: An object array with a tuple of `LineImage` for each sample.
        read_outputs: Extracts `[windows, channels, columns]`; by default the logits.

    Returns:
        For each sample, a `[columns, channels]` array for each of its lines.
    """
    pixels = [line.pixels for lines in samples for line in lines]
    line_outputs = iter(run_packed_lines(engine, pixels, read_outputs))
    return [[require_finite_outputs(next(line_outputs)) for _ in lines] for lines in samples]


def score_samples(
    engine: InferenceEngine, samples: Array, statistics: Mapping[str, Array]
) -> list[SampleScores]:
    """Compute each sample's log-probabilities, and its OOD score from the model's `statistics`."""
    outputs = run_lines(engine, samples, partial(_read_logits_and_ood_scores, statistics))
    return [
        SampleScores([compute_log_softmax(line[:, :-1]) for line in lines], _pool_ood_scores(lines))
        for lines in outputs
    ]


def extract_column_features(plan: ExecutionPlan) -> Array:
    """Return the output layer's input as `[windows, columns, features]`, scaled to length 1."""
    activations = plan.weighted_layer_inputs[-1]
    height, channel_count, tile_width, _ = activations.shape
    # The last axis holds each window's width tiles, which the transpose puts back in sequence.
    by_tile = activations.reshape(-1, tile_width, plan.tile_count, plan.batch_size)
    features = by_tile.T.reshape(plan.batch_size, -1, height * channel_count)
    norms = np.sqrt(np.vecdot(features, features))
    return np.asarray(features / (norms[..., None] + _NORM_EPSILON))


def _read_logits_and_ood_scores(statistics: Mapping[str, Array], plan: ExecutionPlan) -> Array:
    """Return `[windows, classes + 1, columns]`, with the OOD score as the last channel."""
    logits = plan.output[:, :, 0]
    if statistics:
        gaussians = ClassGaussians.from_arrays(statistics)
        features = extract_column_features(plan)
        ood_scores = compute_ood_scores(gaussians, features, logits.argmax(axis=1))
    else:  # The statistics exist only after training has finished.
        ood_scores = np.zeros((len(logits), logits.shape[2]), logits.dtype)
    return np.concatenate([logits, ood_scores[:, None]], axis=1)


def _pool_ood_scores(lines: Sequence[Array]) -> float:
    line_scores = []
    for line in lines:
        is_character = line[:, :-1].argmax(axis=1) > 0
        if is_character.any():
            line_scores.append(float(line[is_character, -1].mean()))
    return max(line_scores, default=math.nan)
