"""The gradient check of a training setup, on its actual network, loss and data."""

import gc

from nntrain.data.batches import Batch
from nntrain.nn.network import Network
from nntrain.nn.width_tiling import count_tiles
from nntrain.training.gradcheck.finite_differences import check_gradients
from nntrain.training.gradcheck.report import GradientReport
from nntrain.training.setup import TrainingSetup

# Samples in the checked batch. With width tiling, this counts tiles.
CHECK_BATCH_SIZE = 8
MIN_BATCH_SIZE = 2  # Two shards, a pair loss and batch norm each need at least two samples.
# Multiply-adds per forward pass. A larger network gets fewer samples, down to the minimum below.
MAX_FORWARD_COST = 300_000_000
MIN_COST_LIMITED_BATCH_SIZE = 3
# Above this many activations, the buffers of finished execution plans are worth a full garbage
# collection. Reference counting cannot free them, because plans contain reference cycles.
LARGE_ACTIVATION_COUNT = 2**20


def check_setup_gradients(setup: TrainingSetup, *, every_weight: bool = False) -> GradientReport:
    """Check the gradients of a run's model on a small batch of its training data.

    Args:
        setup: The run to check. Its weights are not modified.
        every_weight: Check each weight separately, instead of one random direction per tensor.
    """
    network = setup.model.network
    max_batch_size = _choose_max_batch_size(network)
    batch_size = min(max_batch_size, setup.config.train.batch_size)

    def create_batch(attempt: int, dtype: str) -> Batch:
        return setup.create_batches(batch_size, dtype)(attempt)

    report = check_gradients(
        setup.problem,
        setup.model.weights,
        create_batch,
        batch_size=batch_size,
        shard_count=_choose_shard_count(setup, batch_size, max_batch_size),
        every_weight=every_weight,
    )
    if network.activation_count > LARGE_ACTIVATION_COUNT:
        gc.collect()
    return report


def _choose_max_batch_size(network: Network) -> int:
    preferred_size = max(MIN_BATCH_SIZE, CHECK_BATCH_SIZE // count_tiles(network))
    affordable_size = MAX_FORWARD_COST // (1 + network.multiply_add_count)
    return min(preferred_size, max(affordable_size, MIN_COST_LIMITED_BATCH_SIZE))


def _choose_shard_count(setup: TrainingSetup, batch_size: int, max_batch_size: int) -> int:
    """Return a small shard count that exercises the kind of sharding that training uses."""
    tile_count = count_tiles(setup.model.network)
    shard_size = setup.problem.shard_size
    if shard_size < tile_count:  # Training divides each sample among several shards.
        return 2 * batch_size
    is_training_sharded = shard_size < setup.config.train.batch_size * tile_count
    return 2 if is_training_sharded and batch_size == max_batch_size else 1
