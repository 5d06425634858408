import numpy as np
import pytest

from nntrain.optim.optimizers import LBFGS, SGD, Adam, ConjugateGradient


@pytest.mark.parametrize("optimizer", [Adam(), SGD(momentum=0.9)])
def test_state_never_becomes_denormal(optimizer):
    weights = np.ones(4, np.float32)
    state = np.ones((optimizer.state_size, 4), np.float32)
    for step in range(2000):
        optimizer.step(weights, np.zeros(4, np.float32), state, step, lr_factor=1)
        is_denormal = (state != 0) & (np.abs(state) < np.finfo(np.float32).tiny)
        assert not is_denormal.any()


@pytest.mark.parametrize("optimizer", [LBFGS(), ConjugateGradient()])
def test_full_batch_optimizer_minimizes_in_place(optimizer):
    minimum = np.array([1.0, -2.0, 3.0])
    weights = np.zeros(3)

    def compute_loss_and_gradient():
        return float(np.square(weights - minimum).sum()), 2 * (weights - minimum)

    optimizer.minimize(weights, compute_loss_and_gradient, 50, on_iteration=lambda loss: True)
    assert weights == pytest.approx(minimum)
