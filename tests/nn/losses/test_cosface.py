"""Known values of the CosFace loss. A gradient check cannot detect a wrong definition."""

import numpy as np
import pytest

from nntrain.nn.losses.cosface import CosFaceLoss, WriterTargets


def test_forgery_term_ranks_each_genuine_pair_against_each_forged_pair():
    # Two genuine signatures of writer 0, one forgery of writer 0, two genuine ones of writer 2.
    angles = np.array([0, 0.1, 0.3, 2, 2.2])
    labels = np.array([0, 0, 1, 2, 2])
    targets = WriterTargets(labels, writers=np.array([0, 0, 0, 2, 2]), class_count=3)
    embeddings = np.column_stack([np.cos(angles), np.sin(angles)])
    class_cosines = np.random.default_rng(0).uniform(-1, 1, (5, 3))

    outputs = np.hstack([class_cosines, embeddings])
    total_loss = CosFaceLoss(forgeries=3).score(outputs, targets).value
    classification_loss = CosFaceLoss().score(class_cosines, labels).value

    forged_cosines = np.cos([0.3, 0.2])
    genuine_cosines = np.cos([[0.1], [0.2]])
    ranking_costs = np.log1p(np.exp(20 * (forged_cosines - genuine_cosines)))
    assert total_loss - classification_loss == pytest.approx(3 * ranking_costs.mean())
