"""Stochastic optimizers, and full-batch optimizers that wrap SciPy."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from threadpoolctl import threadpool_limits
from typing_extensions import override

from nntrain.utils.arrays import Array
from nntrain.utils.settings import Fraction, NamedSettings, NonNegativeFloat, PositiveFloat

# Where a gradient stays zero, the state decays into denormal floats, which are very slow. Values
# below the threshold are set to zero at an interval too short for the rest to become denormal.
DENORMAL_FLUSH_INTERVAL = 128
DENORMAL_FLUSH_THRESHOLD = 1e-24
# Small enough that the iteration limit, not SciPy's convergence test, normally ends training.
GRADIENT_TOLERANCE = 1e-10


class Optimizer(NamedSettings):
    """The `optimizer` section of a config. A subclass is registered under its `name`.

    An optimizer is immutable; the caller owns its state.

    Attributes:
        state_size: Number of state values per weight.
    """

    state_size: ClassVar[int] = 0


class StochasticOptimizer(Optimizer):
    """An optimizer that makes one elementwise update per mini-batch."""

    lr: PositiveFloat
    weight_decay: NonNegativeFloat = 0

    def step(
        self, weights: Array, gradient: Array, state: Array, step: int, lr_factor: float
    ) -> None:
        """Update the weights and the state in place.

        The update is elementwise, so workers can update disjoint slices concurrently.

        Args:
            weights: Any slice of the weight vector, `[weights]`.
            gradient: Its gradient, `[weights]`. It is overwritten, to avoid allocations.
            state: Its optimizer state, `[state_size, weights]`, initially zero.
            step: Zero-based index of the training step.
            lr_factor: The schedule's multiplier of `lr`.
        """
        self._update_weights(weights, gradient, state, step + 1, self.lr * lr_factor)
        if step % DENORMAL_FLUSH_INTERVAL == 0:
            state[np.abs(state) < DENORMAL_FLUSH_THRESHOLD] = 0

    def _update_weights(
        self, weights: Array, gradient: Array, state: Array, update_count: int, lr: float
    ) -> None:
        """Apply the update rule. `update_count` includes this update."""
        raise NotImplementedError


class SGD(StochasticOptimizer):
    """Stochastic gradient descent with optional momentum and L2 weight decay."""

    name = "sgd"
    state_size = 1

    lr: PositiveFloat = 0.05
    momentum: Fraction = 0
    nesterov: bool = False

    @override
    def _update_weights(
        self, weights: Array, gradient: Array, state: Array, update_count: int, lr: float
    ) -> None:
        if self.weight_decay:
            gradient += self.weight_decay * weights
        direction = gradient
        if self.momentum:
            velocity = state[0]
            velocity *= self.momentum
            velocity += gradient
            if self.nesterov:
                direction += self.momentum * velocity
            else:
                direction = velocity
        weights -= np.multiply(direction, lr, out=gradient)


class Adam(StochasticOptimizer):
    """Adam with decoupled weight decay (AdamW)."""

    name = "adam"
    state_size = 2

    lr: PositiveFloat = 1e-3
    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    eps: PositiveFloat = 1e-8

    @override
    def _update_weights(
        self, weights: Array, gradient: Array, state: Array, update_count: int, lr: float
    ) -> None:
        # The moments are stored as plain decaying sums. Their factors (1 - beta) and their bias
        # corrections are folded into two scalars, which saves passes over memory.
        first_moment = state[0]
        second_moment = state[1]
        mean_scale = (1 - self.beta1) / (1 - self.beta1**update_count)
        rms_scale = math.sqrt((1 - self.beta2) / (1 - self.beta2**update_count))

        first_moment *= self.beta1
        first_moment += gradient
        second_moment *= self.beta2
        second_moment += np.square(gradient, out=gradient)

        denominator = np.sqrt(second_moment, out=gradient)
        denominator += self.eps / rms_scale
        update = np.divide(first_moment, denominator, out=gradient)
        update *= lr * mean_scale / rms_scale
        if self.weight_decay:
            weights *= 1 - lr * self.weight_decay
        weights -= update


class FullBatchOptimizer(Optimizer):
    """An optimizer that runs `scipy.optimize.minimize` on a deterministic loss.

    Attributes:
        scipy_method: The `method` argument of `minimize`.
        scipy_options: Its `options` argument, apart from `maxiter`.
    """

    scipy_method: ClassVar[str]
    scipy_options: ClassVar[dict[str, float]]

    def minimize(
        self,
        weights: Array,
        compute_loss_and_gradient: Callable[[], tuple[float, Array]],
        max_iterations: int,
        on_iteration: Callable[[float], bool],
    ) -> None:
        """Update the weights in place until convergence, the iteration limit or a stop request.

        Args:
            weights: The flat weight vector.
            compute_loss_and_gradient: Evaluates the objective at the current `weights`.
            max_iterations: Maximum number of iterations.
            on_iteration: Receives the loss after each iteration, and returns whether to continue.
        """
        from scipy.optimize import minimize

        def evaluate_objective(point: Array) -> tuple[float, Array]:
            weights[...] = point
            loss, gradient = compute_loss_and_gradient()
            return loss, gradient.astype(np.float64)

        # SciPy passes an OptimizeResult only if the parameter has this name.
        def finish_iteration(intermediate_result: Any) -> None:
            weights[...] = intermediate_result.x
            if not on_iteration(float(intermediate_result.fun)):
                raise StopIteration

        # SciPy loads its own BLAS library, to which NumPy's thread limit does not apply.
        with threadpool_limits(limits=1, user_api="blas"):
            result = minimize(
                evaluate_objective,
                weights.astype(np.float64),
                jac=True,
                method=self.scipy_method,
                callback=finish_iteration,
                options={"maxiter": max_iterations, **self.scipy_options},
            )
        weights[...] = result.x


class LBFGS(FullBatchOptimizer):
    """The limited-memory BFGS quasi-Newton method."""

    name = "lbfgs"
    scipy_method = "L-BFGS-B"
    scipy_options: ClassVar[dict[str, float]] = {
        "gtol": GRADIENT_TOLERANCE,
        "ftol": 0,
        "maxfun": 2**31 - 1,
    }


class ConjugateGradient(FullBatchOptimizer):
    """The nonlinear conjugate gradient method."""

    name = "cg"
    scipy_method = "CG"
    scipy_options: ClassVar[dict[str, float]] = {"gtol": GRADIENT_TOLERANCE}
