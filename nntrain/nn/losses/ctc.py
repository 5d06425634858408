"""Connectionist temporal classification, CTC (Graves et al., 2006). Class 0 is the blank.

The probability of a text is the sum over all alignments of it to the columns. An alignment is a
path through the text's states, which are its characters with a blank before, between and after
them. From one column to the next, a path stays in its state, advances by one state, or skips a
blank between two different characters. The forward algorithm sums these paths column by column,
and the same algorithm on the reversed line gives the backward sums.

A Python loop over the columns would be slow for one line at a time. So the states of many lines
are concatenated into one vector, and all of those lines advance together.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import override

from nntrain.nn.losses.loss import Loss, LossOutput, ShardTargets
from nntrain.utils.arrays import Array

# Lines are processed in chunks of about this many states, so that their tables stay in cache.
STATES_PER_CHUNK = 1500
# If a likelihood is above this, whatever underflowed in float64 on the way was negligible.
MIN_LINEAR_LIKELIHOOD = 1e-250
# A path moves by at most two states, so two unreachable states keep adjacent lines apart.
_SEPARATOR_STATES = 2


class LineSpan(NamedTuple):
    """One text line in a batch.

    Attributes:
        sample_index: The sample that contains the line.
        columns: The line's output columns in that sample.
        labels: The class indices of its characters.
    """

    sample_index: int
    columns: slice
    labels: Array


class CtcTargets(NamedTuple):
    """The number of classes, including the blank, and all lines of a batch."""

    class_count: int
    lines: Sequence[LineSpan]


class _Semiring(NamedTuple):
    """How probabilities are added and multiplied: directly, or as logarithms."""

    add: np.ufunc
    multiply: np.ufunc
    zero: float
    one: float


_LINEAR = _Semiring(np.add, np.multiply, zero=0, one=1)
_LOGARITHMIC = _Semiring(np.logaddexp, np.add, zero=-np.inf, one=0)


def count_required_columns(text: Sequence[Any]) -> int:
    """Return the minimum number of columns for a text; doubled characters need a blank between."""
    repeat_count = sum(text[index] == text[index - 1] for index in range(1, len(text)))
    return len(text) + repeat_count


def compute_log_softmax(logits: Array) -> Array:
    """Return log-probabilities along the last axis. SciPy's would add its import to every run."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def compute_log_likelihoods(
    log_probabilities: Sequence[Array], texts: Sequence[Array], *, return_posteriors: bool = False
) -> tuple[Array, list[Array]]:
    """Compute the log-probability of one text for each line.

    Args:
        log_probabilities: `[columns, classes]` for each line.
        texts: The class indices of each line's text.
        return_posteriors: Also compute the probability of being in each state at each column.

    Returns:
        The `[lines]` log-likelihoods, and each line's `[columns, states]` posteriors, which are
        empty unless they were requested.
    """
    log_likelihoods = np.empty(len(texts))
    posteriors = [np.empty(0)] * len(texts)
    states = [_insert_blanks(text) for text in texts]
    # Lines of similar length share a chunk, which wastes the least work.
    order = np.argsort([len(line) for line in log_probabilities], kind="stable")
    chunk_ids = np.cumsum([len(states[index]) for index in order], dtype=int) // STATES_PER_CHUNK
    for chunk in np.split(order, np.flatnonzero(np.diff(chunk_ids)) + 1):
        log_emissions = {
            index: log_probabilities[index][:, states[index]].astype(float)
            for index in chunk.tolist()
        }
        # Plain probabilities are much faster, so logarithms are used only where those underflow.
        for semiring in (_LINEAR, _LOGARITHMIC):
            results = _sum_alignments(log_emissions, states, semiring, return_posteriors)
            for index, (log_likelihood, line_posteriors) in results.items():
                log_likelihoods[index] = log_likelihood
                posteriors[index] = line_posteriors
                del log_emissions[index]
    return log_likelihoods, posteriors


def _insert_blanks(text: Array) -> Array:
    states = np.zeros(2 * len(text) + 1, np.intp)
    states[1::2] = text
    return states


def _sum_alignments(
    log_emissions: dict[int, Array],
    all_states: Sequence[Array],
    semiring: _Semiring,
    return_posteriors: bool,
) -> dict[int, tuple[float, Array]]:
    """Return the log-likelihood and the posteriors of each line that does not underflow.

    Args:
        log_emissions: For each line index, the `[columns, states]` log-probabilities.
        all_states: The state classes, by line index.
        semiring: The arithmetic to use.
        return_posteriors: Whether to run the backward algorithm too.
    """
    if not log_emissions:
        return {}
    is_linear = semiring is _LINEAR
    emissions = [np.exp(values) if is_linear else values for values in log_emissions.values()]
    states = [all_states[index] for index in log_emissions]
    if return_posteriors:
        emissions += [values[::-1, ::-1] for values in emissions]
        states += [line_states[::-1] for line_states in states]
    incoming = _compute_incoming_sums(emissions, states, semiring)

    results = {}
    for position, index in enumerate(log_emissions):
        forward_sums = semiring.multiply(incoming[position], emissions[position])
        # A path ends in the last character or in the blank after it.
        total = semiring.add.reduce(forward_sums[-1, -2:])
        if is_linear and not total > MIN_LINEAR_LIKELIHOOD:
            continue
        posteriors = np.empty(0)
        if return_posteriors:
            backward_sums = incoming[len(log_emissions) + position][::-1, ::-1]
            path_sums = semiring.multiply(forward_sums, backward_sums, out=forward_sums)
            posteriors = path_sums / total if is_linear else np.exp(path_sums - total)
        results[index] = (np.log(total) if is_linear else total, posteriors)
    return results


def _compute_incoming_sums(
    emissions: Sequence[Array], states: Sequence[Array], semiring: _Semiring
) -> list[Array]:
    """Run the forward algorithm on several lines at once.

    Returns:
        For each line, `[columns, states]`: the total weight of the paths that enter each state at
        each column, before that column's emission.
    """
    # With the longest lines first, those that are still running are a prefix of the vector.
    order = sorted(range(len(states)), key=lambda index: -len(emissions[index]))
    line_ends = np.cumsum([len(states[index]) + _SEPARATOR_STATES for index in order]).tolist()
    incoming, packed_emissions = np.empty((2, len(emissions[order[0]]), line_ends[-1]))
    incoming[0] = semiring.zero
    incoming[:, :_SEPARATOR_STATES] = semiring.zero
    skip_weights = np.full(line_ends[-1], semiring.zero, float)
    line_tables = [np.empty(0)] * len(order)
    for index, end in zip(order, line_ends, strict=True):
        line_states = states[index]
        column_count = len(emissions[index])
        start = end - len(line_states)
        packed_emissions[:column_count, start - _SEPARATOR_STATES : start] = semiring.zero
        packed_emissions[:column_count, start:end] = emissions[index]
        skip_weights[start + 2 : end][line_states[2:] != line_states[:-2]] = semiring.one
        # A path starts in the first blank or in the first character.
        incoming[0, start : min(start + 2, end)] = semiring.one
        line_tables[index] = incoming[:column_count, start:end]

    # Each round advances the remaining lines to the end of the shortest of them.
    first_column = 0
    for index, end in zip(reversed(order), reversed(line_ends), strict=True):
        last_column = max(first_column, len(emissions[index]) - 1)
        columns = slice(first_column, last_column + 1)
        _advance_columns(
            incoming[columns, :end], packed_emissions[columns, :end], skip_weights[:end], semiring
        )
        first_column = last_column
    return line_tables


def _advance_columns(
    incoming: Array, emissions: Array, skip_weights: Array, semiring: _Semiring
) -> None:
    """Fill each row of the `[columns, states]` table `incoming` from the row before it."""
    add = semiring.add
    multiply = semiring.multiply
    current = np.empty(incoming.shape[1])
    # For each state from the third on: its own value, and those one and two states before it.
    staying = current[2:]
    advancing = current[1:-1]
    skipping = current[:-2]
    can_skip = skip_weights[2:]
    for row, emission, next_row in zip(incoming, emissions, incoming[1:, 2:], strict=False):
        multiply(row, emission, current)
        multiply(skipping, can_skip, next_row)
        add(next_row, advancing, next_row)
        add(next_row, staying, next_row)


class CtcLoss(Loss):
    """The mean over the lines of the negative log-probability of each line's text."""

    name = "ctc"
    target_kind = "sequences"

    @override
    def select_shard_targets(self, targets: CtcTargets, rows: slice) -> ShardTargets:
        lines = [
            LineSpan(sample_index - rows.start, columns, labels)
            for sample_index, columns, labels in targets.lines
            if rows.start <= sample_index < rows.stop
        ]
        return ShardTargets(CtcTargets(targets.class_count, lines), len(lines) / len(targets.lines))

    @override
    def score(self, outputs: Array, targets: CtcTargets) -> LossOutput:
        logits = outputs.reshape(len(outputs), targets.class_count, -1).mT
        log_probabilities = compute_log_softmax(np.ascontiguousarray(logits))
        log_likelihoods, posteriors = compute_log_likelihoods(
            [
                log_probabilities[sample_index, columns]
                for sample_index, columns, _ in targets.lines
            ],
            [labels for _, _, labels in targets.lines],
            return_posteriors=True,
        )
        # A logit's gradient is its class's probability minus the posterior of that class's states.
        gradient = np.zeros_like(log_probabilities)
        for line, line_posteriors in zip(targets.lines, posteriors, strict=True):
            sample_index, columns, labels = line
            line_gradient = gradient[sample_index, columns]
            np.exp(log_probabilities[sample_index, columns], out=line_gradient)
            line_gradient[:, 0] -= line_posteriors[:, ::2].sum(axis=1)
            classes = np.unique(labels)
            line_gradient[:, classes] -= line_posteriors[:, 1::2] @ (labels[:, None] == classes)
        gradient /= len(targets.lines)
        return LossOutput(-float(log_likelihoods.mean()), gradient.mT.reshape(outputs.shape))
