"""The timing of periodic checkpoints, and the assembly of the state that resuming needs."""

import contextlib
import time
from collections.abc import Iterator

from nntrain.models.checkpoint import ResumeState
from nntrain.models.metadata import TrainerState
from nntrain.nn.network import Network
from nntrain.training.model_selection import ModelSelector
from nntrain.training.weights import TrainingWeights

# Training time between two saves per second that a save takes, which keeps saving to 1% of a run.
SAVE_INTERVAL_FACTOR = 100
# Bounds (min, max) on that interval. The maximum limits the work that a crash can lose.
SAVE_INTERVAL_SECONDS = (2.0, 25.0)

_BEST_WEIGHTS_NAME = "best"
_LOSS_TENSOR_PREFIX = "loss/"


class CheckpointTimer:
    """Schedules periodic saves according to how long the previous save took."""

    def __init__(self) -> None:
        min_interval, _ = SAVE_INTERVAL_SECONDS
        self._next_save_time = time.monotonic() + min_interval

    def is_due(self) -> bool:
        """Return whether the next periodic save is due."""
        return time.monotonic() >= self._next_save_time

    @contextlib.contextmanager
    def measure_save(self) -> Iterator[None]:
        """Time the save in the body of the `with` statement, and schedule the next one."""
        start_time = time.monotonic()
        yield
        end_time = time.monotonic()
        min_interval, max_interval = SAVE_INTERVAL_SECONDS
        interval = SAVE_INTERVAL_FACTOR * (end_time - start_time)
        self._next_save_time = end_time + min(max_interval, max(min_interval, interval))


def create_resume_state(
    network: Network, trainer_state: TrainerState, weights: TrainingWeights, selector: ModelSelector
) -> ResumeState:
    """Collect what `last.h5` stores in addition to the model."""
    vectors = weights.get_resume_vectors()
    if selector.best_weights is not None:
        vectors[_BEST_WEIGHTS_NAME] = selector.best_weights
    tensors = {}
    for vector_name, vector in vectors.items():
        for path, tensor in network.to_state_dict(vector).items():
            tensors[f"{vector_name}/{path}"] = tensor
    # The weights of the loss are only used in training, so the stored model omits them.
    for path, tensor in network.to_state_dict(weights.averaged).items():
        if path.startswith(_LOSS_TENSOR_PREFIX):
            tensors[path] = tensor
    return ResumeState(trainer_state, tensors)


def restore_resume_state(
    resume_state: ResumeState, network: Network, weights: TrainingWeights, selector: ModelSelector
) -> None:
    """Load `weights` and `selector` from the result of `create_resume_state`."""
    weights.restore_vectors(resume_state)
    selector.best = resume_state.trainer_state.best
    selector.evaluations_without_gain = resume_state.trainer_state.evaluations_without_gain
    if selector.best is not None:
        selector.best_weights = weights.current.copy()
        resume_state.restore_vector(network, _BEST_WEIGHTS_NAME, selector.best_weights)
