"""The weight-sized state of a run: trained weights, their moving average, and optimizer state."""

from collections.abc import Callable

import numpy as np

from nntrain.config.schema import ResolvedConfig
from nntrain.models.checkpoint import ResumeState
from nntrain.nn.network import Network
from nntrain.optim.optimizers import StochasticOptimizer
from nntrain.optim.schedules import Schedule
from nntrain.parallel.shared_memory import allocate_shared
from nntrain.utils.arrays import Array, allocate_aligned

# Names of the vectors in a checkpoint's resume state.
_OPTIMIZER_STATE_NAME = "moments/{index}"
_UNAVERAGED_NAME = "unaveraged"


class TrainingWeights:
    """The flat vectors that a training step updates in place.

    With `train.average`, the model's weights are an exponential moving average of the weights
    that the optimizer updates. The window of the average is the fraction `train.average` of the
    steps so far, so the initial weights are soon forgotten.

    Args:
        model_weights: The model's weight vector, which is referenced and not copied.
        network: The network that defines the layout of the vectors.
        config: The resolved config.
        use_shared_memory: Whether worker processes must see the vectors allocated here.

    Attributes:
        current: The weights that the optimizer updates, `[network.size]`.
        averaged: The model's weights. The same array as `current` if averaging is off.
        optimizer_state: `[state vectors, trainable weights]`.
    """

    def __init__(
        self,
        model_weights: Array,
        network: Network,
        config: ResolvedConfig,
        *,
        use_shared_memory: bool,
    ) -> None:
        allocate = allocate_shared if use_shared_memory else allocate_aligned
        self._network = network
        self._average_fraction = config.train.average
        self.averaged = model_weights
        self.current = model_weights
        if self._average_fraction:
            self.current = allocate(model_weights.shape, model_weights.dtype)
            self.current[...] = model_weights
        state_shape = (config.optimizer.state_size, network.trainable_size)
        self.optimizer_state = allocate(state_shape, model_weights.dtype)

    def get_resume_vectors(self) -> dict[str, Array]:
        """Return views of the vectors that `last.h5` stores in addition to the model, by name."""
        vectors = {
            _OPTIMIZER_STATE_NAME.format(index=index): vector
            for index, vector in enumerate(self.optimizer_state)
        }
        if self._average_fraction:
            vectors[_UNAVERAGED_NAME] = self.current
        return vectors

    def restore_vectors(self, resume_state: ResumeState) -> None:
        """Load the vectors of `get_resume_vectors` from a checkpoint."""
        for name, vector in self.get_resume_vectors().items():
            resume_state.restore_vector(self._network, name, vector)

    def is_finite(self) -> bool:
        """Return whether the current weights and the optimizer state are all finite."""
        return bool(np.isfinite(self.current).all() and np.isfinite(self.optimizer_state).all())

    def create_block_update(
        self,
        optimizer: StochasticOptimizer,
        schedule: Schedule,
        total_steps: int,
        block: slice,
        gradient: Array,
    ) -> Callable[[int], None]:
        """Return a function that applies a zero-based step's update to one block of the weights.

        Args:
            optimizer: The update rule.
            schedule: The learning rate schedule.
            total_steps: The length of the schedule.
            block: The range of the weight vector to update.
            gradient: The buffer that will hold the block's gradient at each call.
        """
        weights = self.current[block]
        averaged = self.averaged[block]
        state = self.optimizer_state[:, block]
        average_fraction = self._average_fraction

        def update_block(step: int) -> None:
            lr_factor = schedule.get_lr_factor(step, total_steps)
            optimizer.step(weights, gradient, state, step, lr_factor)
            if average_fraction:
                _update_moving_average(averaged, weights, average_fraction * (step + 1))

        return update_block

    def average_running_statistics(self, completed_steps: int) -> None:
        """Average the batch norm statistics, which the block updates do not cover."""
        if self._average_fraction:
            span = self._network.statistics_span
            window_steps = self._average_fraction * completed_steps
            _update_moving_average(self.averaged[span], self.current[span], window_steps)


def _update_moving_average(average: Array, latest: Array, window_steps: float) -> None:
    average += (latest - average) / max(1, window_steps)
