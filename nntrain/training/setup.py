"""Everything that a run needs before its first step, and the quantities derived from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nntrain.config.schema import ResolvedConfig
from nntrain.data.augmentation import AUGMENTATION_COST_PER_VALUE
from nntrain.data.batches import Batch
from nntrain.data.datasets import Dataset, Splits, move_to_shared_memory
from nntrain.models.model import AnyModel
from nntrain.nn.network import Network
from nntrain.nn.width_tiling import count_tiles
from nntrain.optim.optimizers import FullBatchOptimizer
from nntrain.parallel.shared_memory import to_shared
from nntrain.training.objective import OptimizationProblem
from nntrain.training.sharding import FORWARD_PASSES_PER_STEP, StepCost
from nntrain.training.task import TrainingTask

# Target cost of validation relative to training, if the config counts steps instead of epochs.
VALIDATION_COST_FRACTION = 0.05
# Bounds on the resulting interval in steps, before it is rounded up to whole epochs.
MIN_EVALUATION_INTERVAL = 50
MAX_EVALUATION_INTERVAL = 2_000

# Terms of the memory estimate.
BASE_WEIGHT_COPIES = 4  # Weight-sized vectors, excluding shard gradients and optimizer state.
GRADCHECK_FLOAT64_COPIES = 6  # Weight-sized float64 vectors of the gradient check.
FULL_BATCH_FLOAT64_COPIES = 30  # SciPy's L-BFGS keeps about this many.
BUFFERS_PER_ACTIVATION = 3  # The activation itself, plus what layers keep for the backward pass.


@dataclass(frozen=True, eq=False)
class TrainingSetup:
    """A run that is ready to train.

    Attributes:
        config: The config with every default resolved.
        task: The task-specific parts of training.
        splits: The train, validation and test splits that exist, by name.
        train_dataset: The dataset that batches are drawn from. The task derives it from the train
            split, for example by adding rotated classes.
        model: The initial model, or the saved one if the run is resumed. Training updates its
            weights in place.
    """

    config: ResolvedConfig
    task: TrainingTask
    splits: Splits
    train_dataset: Dataset
    model: AnyModel

    @property
    def split_sizes(self) -> dict[str, int]:
        """The sample count of each split, with `train_dataset` as the train split."""
        datasets = self.splits | {"train": self.train_dataset}
        return {name: len(dataset) for name, dataset in datasets.items()}

    @cached_property
    def held_out_splits(self) -> Splits:
        """The validation and test splits that exist, in the form in which they are scored."""
        evaluator = self.model.create_evaluator()
        return {
            name: evaluator.prepare_dataset(dataset)
            for name, dataset in self.splits.items()
            if name != "train"
        }

    @cached_property
    def steps_per_epoch(self) -> int:
        """The number of steps in one pass over `train_dataset`."""
        if isinstance(self.config.optimizer, FullBatchOptimizer):
            return 1
        return math.ceil(self.train_dataset.epoch_size / self.config.train.batch_size)

    @cached_property
    def total_steps(self) -> int:
        """The planned length of the run, including any steps before a resume."""
        return self.config.train.count_steps(self.steps_per_epoch)

    @cached_property
    def problem(self) -> OptimizationProblem:
        """The problem that both training and the gradient check evaluate."""
        config = self.config
        network = self.model.network
        batch_size = config.train.batch_size
        shard_count = self.get_step_cost(batch_size).choose_shard_count(config.train.threads)
        return OptimizationProblem(
            network=network,
            loss=config.loss,
            sample_count=len(self.train_dataset),
            seed=config.seed,
            shard_size=math.ceil(batch_size * count_tiles(network) / shard_count),
        )

    @cached_property
    def evaluation_interval(self) -> int:
        """The number of steps between evaluations: one epoch, or enough to keep validation cheap.

        It does not depend on `total_steps`, so a run that is resumed with more steps is evaluated
        at the same steps as a run that had that length from the start.
        """
        config = self.config
        if config.train.epochs is not None or isinstance(config.optimizer, FullBatchOptimizer):
            return self.steps_per_epoch
        input_count = len(self.held_out_splits.get("validation", ()))
        if self.train_dataset.is_packed:
            input_count //= 2  # With sequence packing, several samples occupy one network input.
        forward_cost = self.model.network.multiply_add_count or 1
        metrics_cost = self.task.estimate_validation_cost(input_count)
        validation_cost = input_count * forward_cost + metrics_cost
        step_cost = FORWARD_PASSES_PER_STEP * config.train.batch_size * forward_cost
        interval = validation_cost / VALIDATION_COST_FRACTION / step_cost
        interval = min(max(interval, MIN_EVALUATION_INTERVAL), MAX_EVALUATION_INTERVAL)
        return self.steps_per_epoch * math.ceil(interval / self.steps_per_epoch)

    def create_batches(self, batch_size: int, dtype: str) -> Callable[[int], Batch]:
        """Return a function that maps a step to its training batch."""
        return self.task.create_batches(self.model, self.train_dataset, batch_size, dtype)

    def get_step_cost(self, batch_size: int) -> StepCost:
        """Return the cost model of a step on `batch_size` samples."""
        network = self.model.network
        augmentation_cost = 0
        if self.config.augment:
            augmentation_cost = AUGMENTATION_COST_PER_VALUE * math.prod(network.sample_shape)
        return StepCost(network, batch_size, augmentation_cost)

    def to_shared_memory(self) -> Self:
        """Return a copy whose samples and weights are visible to worker processes."""
        *split_datasets, train_dataset = move_to_shared_memory(
            [*self.splits.values(), self.train_dataset]
        )
        return replace(
            self,
            splits=dict(zip(self.splits, split_datasets, strict=True)),
            train_dataset=train_dataset,
            model=replace(self.model, weights=to_shared(self.model.weights)),
        )


def estimate_training_memory(config: ResolvedConfig, task: TrainingTask, network: Network) -> int:
    """Estimate the bytes that training and its gradient check need, excluding the datasets."""
    item_size = np.dtype(config.train.dtype).itemsize
    weight_copies = BASE_WEIGHT_COPIES + config.train.threads + 2 * config.optimizer.state_size
    is_full_batch = isinstance(config.optimizer, FullBatchOptimizer)
    float64_copies = FULL_BATCH_FLOAT64_COPIES if is_full_batch else GRADCHECK_FLOAT64_COPIES
    bytes_per_weight = weight_copies * item_size + float64_copies * np.dtype(np.float64).itemsize
    values_per_sample = (
        BUFFERS_PER_ACTIVATION * network.activation_count + task.estimate_loss_size()
    )
    batch_bytes = config.train.batch_size * values_per_sample * item_size
    return network.size * bytes_per_weight + batch_bytes
