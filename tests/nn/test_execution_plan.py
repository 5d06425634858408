"""The order in which an execution plan runs layers."""

import numpy as np
import pytest

from nntrain.nn.execution_plan import ExecutionPlan
from nntrain.nn.layers.activations import Activation
from tests.support.networks import create_network


@pytest.mark.usefixtures("isolated_registries")
def test_max_pool_is_not_moved_before_non_monotonic_activation():
    class Square(Activation):
        name = "square"

        def create_forward(self, context, derivative):
            return [lambda: np.square(context.x, out=context.x)]

    network = create_network(["square", {"max_pool": 2}], (2, 2, 1))
    plan = ExecutionPlan(network, np.zeros(0), batch_size=1, training=False)
    plan.input[0, ..., 0] = [[-3, 1], [2, 0]]
    plan.forward()
    assert plan.output.item() == 9
