import json
import threading

import numpy as np
import pytest

from nntrain.data.batches import Batch
from nntrain.nn.losses.classification import SigmoidLoss, SoftmaxLoss
from nntrain.nn.losses.ctc import CtcLoss, CtcTargets
from nntrain.parallel.mpi import Communicator
from nntrain.parallel.pool import WorkerPool
from nntrain.parallel.shared_memory import to_shared
from nntrain.training.objective import Objective, OptimizationProblem
from tests.support.networks import create_network
from tests.support.workers import create_pool


def create_batch(x, targets):
    return Batch(0, lambda rows, out: np.copyto(out, x[rows]), targets)


def create_objective(problem, weights, batch, pool):
    """Create an objective with one shard per worker, whose only batch is the whole dataset."""
    return Objective(
        problem,
        weights,
        lambda step: batch,
        batch_size=problem.sample_count,
        shard_count=pool.size,
        pool=pool,
        communicator=Communicator(),
    )


@pytest.mark.parametrize("processes", [False, True])
@pytest.mark.parametrize("failing_shard", [0, 1])
def test_failing_shard_leaves_no_worker_waiting(failing_shard, processes):
    def fill_or_fail(rows, out):
        if rows.start == 4 * failing_shard:
            raise MemoryError("injected")

    network = create_network([{"dense": 2}, "batch_norm"], (3,))
    problem = OptimizationProblem(network, SoftmaxLoss(), sample_count=8, seed=0, shard_size=8)
    batch = Batch(0, fill_or_fail, np.zeros(8, int))
    thread_count = threading.active_count()
    with create_pool(2, processes) as pool, pytest.raises(MemoryError, match="injected"):
        create_objective(problem, np.ones(network.size), batch, pool).forward(0)
    assert threading.active_count() == thread_count


@pytest.mark.parametrize("processes", [False, True])
@pytest.mark.parametrize("kernel_width", [2, 3, 5])
def test_sharding_within_a_line_matches_sharding_by_line(kernel_width, processes):
    conv = {"conv": {"filters": 3, "kernel": [2, kernel_width], "padding": "same"}}
    layers = [conv, {"max_pool": 2}, "batch_norm", {"residual": [conv, "tanh"]}, conv]
    network = create_network(layers, (2, 12 * 13, 1))
    problem = OptimizationProblem(network, CtcLoss(), sample_count=2, seed=0, shard_size=5)
    rng = np.random.default_rng(0)
    lines = [(0, slice(0, 70), np.array([1, 2, 1])), (1, slice(9, 78), np.array([2, 2]))]
    batch = create_batch(rng.random((2, *network.sample_shape)), CtcTargets(3, lines))
    initial_weights = rng.normal(size=network.size)

    def compute_results(shard_count):
        weights = to_shared(initial_weights)
        with create_pool(shard_count, processes) as pool:
            objective = create_objective(problem, weights, batch, pool)
            loss = objective.forward(0).value
            gradient = objective.backward().copy()
            objective.update_running_statistics()
        return np.r_[loss, gradient, weights]

    np.testing.assert_allclose(compute_results(6), compute_results(2), atol=1e-10)


def create_debug_matrix(row_count, input_count):
    """Reproduce `debugInitializeWeights` from the Coursera exercise."""
    values = np.sin(np.arange(1, row_count * (input_count + 1) + 1))
    return values.reshape(row_count, -1, order="F") / 10


@pytest.mark.parametrize("l2", [0, 1, 3])
def test_matches_the_38_coursera_debug_gradients(real_data, l2):
    reference = json.loads((real_data("coursera-ex4") / "check_nn_gradients.json").read_text())
    network = create_network([{"dense": 5}, "sigmoid", {"dense": 3}], (3,))
    state_dict = {}
    for layer_index, theta in ((0, create_debug_matrix(5, 3)), (2, create_debug_matrix(3, 5))):
        state_dict[f"{layer_index}/bias"] = theta[:, 0]
        state_dict[f"{layer_index}/weight"] = theta[:, 1:]
    weights = np.zeros(network.size)
    network.load_state_dict(state_dict, weights)
    problem = OptimizationProblem(network, SigmoidLoss(l2=l2), sample_count=5, seed=0, shard_size=5)
    batch = create_batch(create_debug_matrix(5, 2), np.array(reference["y"]) - 1)

    with WorkerPool(2) as pool:
        objective = create_objective(problem, weights, batch, pool)
        loss = objective.forward(0).value
        gradients = network.to_state_dict(objective.backward())

    expected = reference[f"lambda_{l2}"]
    assert loss == pytest.approx(expected["cost_computed"], abs=1e-12)
    thetas = [
        np.column_stack([gradients[f"{layer_index}/bias"], gradients[f"{layer_index}/weight"]])
        for layer_index in (0, 2)
    ]
    unrolled = np.concatenate([theta.ravel("F") for theta in thetas])
    np.testing.assert_allclose(unrolled, expected["grad_computed"], atol=1e-12)
