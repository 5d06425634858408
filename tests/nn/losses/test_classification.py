"""Known values of the classification losses. A gradient check cannot detect a wrong definition."""

import numpy as np
import pytest

from nntrain.nn.losses.classification import SigmoidLoss, SoftmaxLoss, get_output_activation


@pytest.mark.parametrize(
    ("loss", "expected"), [(SoftmaxLoss(), 2000), (SigmoidLoss(), 2000 + np.log(2))]
)
def test_saturated_logits_give_finite_loss(loss, expected):
    output = loss.score(np.array([[1000, -1000, 0]], np.float32), np.array([1]))
    assert output.value == pytest.approx(expected)
    assert output.gradient.dtype == np.float32


def test_sigmoid_loss_uses_one_output_unit_for_two_classes():
    loss = SigmoidLoss()
    activation = get_output_activation(loss)
    logits = np.log([[3.0]])
    assert activation.count_units(2) == 1
    np.testing.assert_allclose(activation.compute_probabilities(logits), [[0.25, 0.75]])
    assert loss.score(logits, np.array([1])).value == pytest.approx(-np.log(0.75))
