"""Known values of the embedding losses. A gradient check cannot detect a wrong definition."""

import numpy as np
import pytest

from nntrain.nn.losses.embedding import (
    ContrastiveLoss,
    ExponentialLoss,
    LabelTargets,
    PairTargets,
    TripletLoss,
)

# Two embeddings at a Euclidean distance of 0.2 and an L1 distance of 0.28.
EMBEDDING_PAIR = np.array([[0.0, 0.0], [0.12, 0.16]])
GENUINE = PairTargets(np.array([True]))
IMPOSTOR = PairTargets(np.array([False]))


@pytest.mark.parametrize(("targets", "expected"), [(GENUINE, 0.04), (IMPOSTOR, 0.6396003)])
def test_contrastive_loss_of_genuine_and_impostor_pair(targets, expected):
    output = ContrastiveLoss().score(EMBEDDING_PAIR, targets)
    assert output.value == pytest.approx(expected, rel=1e-6)


def test_exponential_loss_of_genuine_and_impostor_pair():
    loss = ExponentialLoss(bound=5.0)
    genuine_output = loss.score(EMBEDDING_PAIR, GENUINE)
    impostor_output = loss.score(EMBEDDING_PAIR, IMPOSTOR)
    assert genuine_output.value == pytest.approx(2 / 5 * 0.28**2)
    assert impostor_output.value == pytest.approx(10 * np.exp(-2.77 * 0.28 / 5))


def test_exponential_loss_bound_defaults_to_twice_embedding_size():
    output = ExponentialLoss().score(EMBEDDING_PAIR, GENUINE)
    assert output.value == pytest.approx(2 / 4 * 0.28**2)


def test_contrastive_loss_averages_over_impostor_pairs_inside_margin():
    embeddings = np.array([[0.0], [0.2], [0.7], [9.0]])
    targets = LabelTargets(np.array([0, 0, 1, 2]))
    impostor_distances = np.array([0.7, 0.5])
    impostor_costs = (1 - np.sqrt(impostor_distances**2 + 1e-4)) ** 2
    output = ContrastiveLoss().score(embeddings, targets)
    assert output.value == pytest.approx(0.04 + impostor_costs.mean())


def test_triplet_loss_averages_over_triplets_with_positive_cost():
    embeddings = np.array([[0.0], [1.0], [1.1], [9.0]])
    targets = LabelTargets(np.array([0, 0, 1, 2]))
    output = TripletLoss(margin=0.2).score(embeddings, targets)
    assert output.value == pytest.approx(np.mean([1 - 1.1 + 0.2, 1 - 0.1 + 0.2]))


@pytest.mark.parametrize(
    ("loss", "targets"),
    [
        (ContrastiveLoss(), LabelTargets(np.array([0, 0, 1, 1]))),
        (ContrastiveLoss(), PairTargets(np.array([True, False]))),
        (ExponentialLoss(), LabelTargets(np.array([0, 0, 1, 1]))),
        (ExponentialLoss(), PairTargets(np.array([True, False]))),
        (TripletLoss(), LabelTargets(np.array([0, 0, 1, 1]))),
    ],
)
def test_identical_embeddings_give_finite_loss_and_gradient(loss, targets):
    output = loss.score(np.ones((4, 3), np.float32), targets)
    assert np.isfinite(output.value)
    assert np.isfinite(output.gradient).all()
    assert output.gradient.dtype == np.float32
