"""The CTC loss compared with path enumeration and with PyTorch."""

import itertools
from collections import defaultdict

import numpy as np
import pytest

from nntrain.nn.losses.ctc import CtcLoss, CtcTargets, compute_log_likelihoods, compute_log_softmax

BLANK = 0


def test_likelihood_is_sum_over_all_alignments():
    log_probabilities = compute_log_softmax(np.random.default_rng(0).normal(size=(5, 3)))
    expected_likelihoods = defaultdict(float)
    for alignment in itertools.product(range(3), repeat=5):
        labels = tuple(label for label, _ in itertools.groupby(alignment) if label != BLANK)
        expected_likelihoods[labels] += np.exp(log_probabilities[range(5), alignment].sum())

    label_sequences = [np.array(labels, int) for labels in expected_likelihoods]
    lines = [log_probabilities] * len(label_sequences)
    log_likelihoods = compute_log_likelihoods(lines, label_sequences)[0]
    np.testing.assert_allclose(np.exp(log_likelihoods), list(expected_likelihoods.values()))


def test_likelihood_is_zero_without_valid_alignment():
    log_probabilities = compute_log_softmax(np.random.default_rng(0).normal(size=(5, 3)))
    # Four equal labels need three separating blanks, so seven columns.
    log_likelihoods = compute_log_likelihoods([log_probabilities], [np.array([1, 1, 1, 1])])[0]
    assert log_likelihoods == -np.inf


@pytest.mark.parametrize(("column_count", "logit_scale"), [(30, 1), (400, 5), (3000, 30)])
def test_matches_torch_on_long_and_improbable_sequences(column_count, logit_scale):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(column_count)
    sample_count = 6
    class_count = 7
    logits = logit_scale * rng.normal(size=(sample_count, class_count, column_count))
    widths = [column_count, 1, *rng.integers(2, column_count, 4)]
    label_sequences = [rng.integers(1, class_count, width // 3) for width in widths]
    lines = [(index, slice(0, width), label_sequences[index]) for index, width in enumerate(widths)]
    actual = CtcLoss().score(logits.reshape(sample_count, -1), CtcTargets(class_count, lines))

    torch_logits = torch.tensor(logits, requires_grad=True)
    expected = torch.nn.functional.ctc_loss(
        torch_logits.permute(2, 0, 1).log_softmax(2),
        targets=torch.tensor(np.concatenate(label_sequences)),
        input_lengths=widths,
        target_lengths=[len(labels) for labels in label_sequences],
        reduction="none",
    ).mean()
    expected.backward()
    assert actual.value == pytest.approx(expected.item(), rel=1e-10)
    np.testing.assert_allclose(actual.gradient.reshape(logits.shape), torch_logits.grad, atol=1e-8)
