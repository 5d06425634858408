"""Comparison of backpropagated gradients with central differences.

Each tensor is checked along one random direction, which tests all of its weights with two forward
passes. Differences are taken in float64, and the float32 gradient is compared with the float64 one.

A central difference is wrong if its step crosses a non-differentiable point, such as zero for a
ReLU. A tensor that fails is therefore checked again with other weights, another batch and another
step size. A real bug fails every attempt.
"""

import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, SupportsFloat, TypeAlias

import numpy as np

from nntrain.data.batches import Batch
from nntrain.models.metadata import TensorCheck
from nntrain.nn.layers.normalization import BatchNorm
from nntrain.nn.network import Parameter
from nntrain.parallel.mpi import Communicator
from nntrain.parallel.pool import WorkerPool
from nntrain.training.gradcheck.report import GradientReport
from nntrain.training.objective import Objective, OptimizationProblem
from nntrain.utils.arrays import Array, Shape
from nntrain.utils.errors import CheckError
from nntrain.utils.rng import RandomStream, create_rng

# Maximum relative difference between the numerical and the analytical directional derivative.
TOLERANCE = 1e-4
# Maximum relative distance between a tensor's float32 and float64 gradients.
FLOAT32_TOLERANCE = 2e-3
# A larger distance also passes, up to this multiple of the effect of changing the weights by 1 ULP.
FLOAT32_SENSITIVITY_FACTOR = 5
# Lower bounds on the norm to which that distance is relative, so that a vanishing gradient passes:
# a fraction of the whole gradient's norm, and an absolute value.
MIN_NORM_FRACTION = 0.01
MIN_NORM = 1e-3
# Rounding may flip one activation in this many in float32. More flips than that indicate a bug.
ACTIVATIONS_PER_ROUNDING_FLIP = 1000

# The finite-difference step size of each attempt.
STEP_SIZES = (1e-6, 1e-7, 1e-6, 1e-8, 1e-7)
# Relative rounding error of the loss. Derivatives too small to exceed it get an absolute tolerance.
LOSS_ROUNDING_ERROR = 2e-14

# Noise added to each tensor, relative to its RMS. Without it, zero biases on a blank background
# would put units exactly on their non-differentiable points.
JITTER_FRACTION = 0.02
RMS_SAMPLE_SIZE = 4096  # Values from which a tensor's RMS is estimated.
ZERO_TENSOR_RMS = 0.5  # Stands in for the RMS of a tensor that is all zeros.
# In a deep stack of batch norm and ReLU, gradients explode and differences are unreliable. These
# offsets are tried in turn on batch norm's biases; they move units away from ReLU's corner.
BATCH_NORM_BIAS_OFFSETS = (0, 1, 1.5, 2, 2.5)
# A gradient counts as exploding if its norm reaches this multiple of max(1, |loss|).
EXPLODING_GRADIENT_RATIO = 100
# Noise repeats with this prime period, because drawing millions of random numbers is slow.
NOISE_PERIOD = 65_521
# Reported in place of NaN and infinity, which JSON cannot represent.
NON_FINITE_PLACEHOLDER = 1e300

# A string, because evaluating it would import numpy.random at start-up.
Generator: TypeAlias = "np.random.Generator"
# Maps an attempt's index and a dtype to a batch.
BatchFactory: TypeAlias = Callable[[int, str], Batch]


def check_gradients(
    problem: OptimizationProblem,
    weights: Array,
    create_batch: BatchFactory,
    *,
    batch_size: int,
    shard_count: int,
    every_weight: bool = False,
) -> GradientReport:
    """Check the gradient of every trainable tensor near `weights`, which are not modified.

    Args:
        problem: The network and the loss.
        weights: The flat weight vector, `[network.size]`.
        create_batch: Creates the batch of each attempt.
        batch_size: Samples in each batch.
        shard_count: Number of threads among which a batch is divided.
        every_weight: Check each weight separately, instead of one random direction per tensor.

    Raises:
        CheckError: If the loss is not finite.
    """
    network = problem.network
    batch_shape = (batch_size, *network.sample_shape)
    parameters = [
        parameter
        for parameter in network.parameters
        if parameter.span.stop <= network.trainable_size
    ]
    checks: dict[str, TensorCheck] = {}
    with WorkerPool(shard_count) as pool:

        def create_objective(dtype: str) -> Objective:
            return Objective(
                problem,
                weights.astype(dtype),
                _cache_batches(create_batch, dtype, batch_shape),
                batch_size=batch_size,
                shard_count=shard_count,
                pool=pool,
                communicator=Communicator(),
            )

        objectives = _Objectives(create_objective("float64"), create_objective("float32"))
        unverified = parameters
        for attempt, step_size in enumerate(STEP_SIZES):
            rng = create_rng(problem.seed, RandomStream.GRADCHECK, attempt)
            point = _choose_evaluation_point(objectives, weights, parameters, attempt, rng)
            for parameter in unverified:
                checks[parameter.path] = point.check_tensor(
                    parameter, step_size, rng, every_weight=every_weight
                )
            unverified = [
                parameter for parameter in unverified if not checks[parameter.path].passed
            ]
            if not unverified:
                break
    return GradientReport(list(checks.values()))


class _Objectives(NamedTuple):
    """The same problem in both precisions."""

    float64: Objective
    float32: Objective


class _Derivative(NamedTuple):
    """A directional derivative, and the magnitude to which its error is relative."""

    numerical: float
    analytical: float
    scale: float


class _EvaluationPoint:
    """The analytical gradients at the objectives' current weights, and differences around them."""

    def __init__(self, objectives: _Objectives, attempt: int) -> None:
        self._float64 = objectives.float64
        self._float32 = objectives.float32
        self._attempt = attempt
        self._loss = self._float64.forward(attempt)
        if not math.isfinite(self._loss.value):
            raise CheckError("the loss is not finite at the initial weights; check data.scale")
        self._gradient = self._float64.backward()
        self._gradient_norm = float(np.linalg.norm(self._gradient))
        self._patterns = [pattern.copy() for pattern in self._float64.get_activation_patterns()]
        self._float32_gradient = self._compute_float32_gradient()

    @property
    def is_well_conditioned(self) -> bool:
        """Whether the gradient is small enough, relative to the loss, for finite differences."""
        return self._gradient_norm < EXPLODING_GRADIENT_RATIO * max(1, abs(self._loss.value))

    def check_tensor(
        self, parameter: Parameter, step_size: float, rng: Generator, *, every_weight: bool
    ) -> TensorCheck:
        """Check one tensor, and report the derivative with the largest error."""
        if every_weight:
            derivatives = list(self._iter_partial_derivatives(parameter.span, step_size))
        else:
            derivatives = [self._compute_random_derivative(parameter.span, step_size, rng)]
        loss_scale = max(1, abs(self._loss.value), self._gradient_norm)
        min_scale = LOSS_ROUNDING_ERROR * loss_scale / step_size / TOLERANCE
        error, worst = max(
            (_compute_relative_error(derivative, min_scale), derivative)
            for derivative in derivatives
        )
        float32_error, float32_passed = self._check_float32_gradient(parameter.span)
        return TensorCheck(
            name=f"{parameter.node.path}.{parameter.node.layer.name}.{parameter.name}",
            error=error,
            float32_error=float32_error,
            numerical=_to_finite(worst.numerical),
            analytical=_to_finite(worst.analytical),
            passed=error < TOLERANCE and float32_passed,
        )

    def _iter_partial_derivatives(self, span: slice, step_size: float) -> Iterator[_Derivative]:
        gradient = self._gradient[span]
        scale = float(np.abs(gradient).max())
        for index, analytical in enumerate(gradient.tolist(), span.start):
            numerical = self._compute_difference(slice(index, index + 1), np.ones(1), step_size)
            yield _Derivative(numerical, analytical, scale)

    def _compute_random_derivative(
        self, span: slice, step_size: float, rng: Generator
    ) -> _Derivative:
        # The noise exposes an error in any single weight, and the added unit vector along the
        # gradient exposes an error in its scale. The sign keeps the two from canceling.
        gradient = self._gradient[span]
        norm = float(np.linalg.norm(gradient))
        direction = _draw_noise(rng, len(gradient))
        sign = math.copysign(1, direction @ gradient)
        direction += gradient * (sign / (norm or 1))
        analytical = float(direction @ gradient)
        numerical = self._compute_difference(span, direction, step_size)
        return _Derivative(numerical, analytical, scale=abs(analytical))

    def _compute_difference(self, span: slice, direction: Array, step_size: float) -> float:
        """Return the central difference of the loss along `direction` in the weights `span`."""
        weights = self._float64.weights[span]
        original = weights.copy()
        losses = []
        for signed_step in (step_size, -step_size):
            np.multiply(direction, signed_step, out=weights)
            weights += original
            losses.append(self._float64.forward(self._attempt, self._loss.active_count).value)
        weights[...] = original
        return (losses[0] - losses[1]) / (2 * step_size)

    def _check_float32_gradient(self, span: slice) -> tuple[float, bool]:
        """Return the relative error of a tensor's float32 gradient, and whether it passes."""
        gradient = self._gradient[span]
        norm = float(np.linalg.norm(gradient))
        scale = max(norm, MIN_NORM_FRACTION * self._gradient_norm, MIN_NORM)
        error = _to_finite(np.linalg.norm(self._float32_gradient[span] - gradient) / scale)
        if error < FLOAT32_TOLERANCE:
            return error, True
        sensitivity = np.linalg.norm(self._float32_sensitivity[span])
        return error, bool(error < FLOAT32_SENSITIVITY_FACTOR * sensitivity / scale)

    def _compute_float32_gradient(self) -> Array:
        self._float32.forward(self._attempt, self._loss.active_count)
        # Rounding moves a few units across a non-differentiable point, which is not a bug, so
        # those are reset to the float64 pattern.
        patterns = self._float32.get_activation_patterns()
        for pattern, float64_pattern in zip(patterns, self._patterns, strict=True):
            max_flips = 1 + pattern.size // ACTIVATIONS_PER_ROUNDING_FLIP
            if np.count_nonzero(pattern != float64_pattern) <= max_flips:
                pattern[...] = float64_pattern
        return self._float32.backward().copy()

    @cached_property
    def _float32_sensitivity(self) -> Array:
        """The change in the float32 gradient when every weight increases by 1 ULP."""
        weights = self._float32.weights[: len(self._float32_gradient)]
        np.nextafter(weights, np.inf, out=weights)
        return np.asarray(self._compute_float32_gradient() - self._float32_gradient)


def _choose_evaluation_point(
    objectives: _Objectives,
    weights: Array,
    parameters: Sequence[Parameter],
    attempt: int,
    rng: Generator,
) -> _EvaluationPoint:
    """Move both objectives to a random point near `weights`, a well-conditioned one if possible."""
    has_batch_norm = objectives.float64.problem.network.has_statistics
    for bias_offset in BATCH_NORM_BIAS_OFFSETS:
        # The point is rounded to float32 first, so that both objectives have identical weights.
        for parameter in parameters:
            perturbed = _perturb_tensor(weights[parameter.span], rng)
            if isinstance(parameter.node.layer, BatchNorm) and parameter.name == "bias":
                perturbed += bias_offset
            objectives.float32.weights[parameter.span] = perturbed
        objectives.float64.weights[...] = objectives.float32.weights
        point = _EvaluationPoint(objectives, attempt)
        if point.is_well_conditioned or not has_batch_norm:
            break
    return point


def _perturb_tensor(values: Array, rng: Generator) -> Array:
    rms = math.sqrt(np.mean(np.square(values[:RMS_SAMPLE_SIZE]))) or ZERO_TENSOR_RMS
    return np.asarray(values + JITTER_FRACTION * rms * _draw_noise(rng, len(values)))


def _draw_noise(rng: Generator, size: int) -> Array:
    return np.resize(rng.uniform(-1, 1, min(size, NOISE_PERIOD)), size)


def _cache_batches(
    create_batch: BatchFactory, dtype: str, batch_shape: Shape
) -> Callable[[int], Batch]:
    """Return a thread-safe function that loads each attempt's batch once, for all shards."""
    lock = threading.Lock()

    @functools.cache
    def load_batch(attempt: int) -> Batch:
        batch = create_batch(attempt, dtype)
        x = np.empty(batch_shape)
        batch.fill(slice(None), x)
        if not np.ptp(x, axis=0).any():
            # Identical samples would give batch norm a variance of zero.
            x += create_rng(0, RandomStream.GRADCHECK, attempt).random(batch_shape, np.float32)
        return batch._replace(fill=lambda rows, out: np.copyto(out, x[rows]))

    def get_batch(attempt: int) -> Batch:
        with lock:
            return load_batch(attempt)

    return get_batch


def _compute_relative_error(derivative: _Derivative, min_scale: float) -> float:
    scale = max(abs(derivative.numerical), derivative.scale, min_scale)
    return _to_finite(abs(derivative.numerical - derivative.analytical) / scale)


def _to_finite(value: SupportsFloat) -> float:
    return float(value) if math.isfinite(value) else NON_FINITE_PLACEHOLDER
