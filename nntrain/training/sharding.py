"""The cost model that chooses the number of shards of a training step.

It uses operation counts and never timings, because the shard count determines the order of the
floating-point sums and a run must be reproducible.
"""

import math
from typing import NamedTuple

from nntrain.nn.kernels.costs import MULTIPLY_ADDS_PER_SECOND
from nntrain.nn.network import Network
from nntrain.nn.width_tiling import MIN_TILE_COUNT, count_tiles

# The backward pass costs two forward passes: one for input gradients, one for weight gradients.
FORWARD_PASSES_PER_STEP = 3

# Costs in equivalent multiply-adds.
ACTIVATION_COST = 60  # All element-wise passes over one activation, forward and backward.
WEIGHT_UPDATE_COST = 50  # The optimizer's update of one weight.
WEIGHT_EXCHANGE_COST = 25  # A shard's read of one weight that another core has written.
BARRIER_COST = 600_000  # The minimum cost of one barrier across all shards.

BARRIERS_PER_STEP = 3  # Each batch norm layer adds one more.
BARRIER_DOUBLING_SHARD_COUNT = 8  # A barrier's cost grows by `BARRIER_COST` per this many shards.
MIN_SPEEDUP = 1.04  # A smaller estimated gain does not justify more workers.


class StepCost(NamedTuple):
    """The estimated cost of one training step.

    Attributes:
        network: The network being trained.
        batch_size: Number of samples that this rank processes per step.
        augmentation_cost: Cost of augmenting one sample, in equivalent multiply-adds.
    """

    network: Network
    batch_size: int
    augmentation_cost: int

    def estimate_seconds(self, shard_count: int) -> float:
        """Estimate the wall-clock duration of a step that is split into `shard_count` shards."""
        network = self.network
        network_cost = (
            FORWARD_PASSES_PER_STEP * network.multiply_add_count
            + ACTIVATION_COST * network.activation_count
        )
        shards_per_sample = max(1, shard_count // self.batch_size)
        sample_cost = network_cost // shards_per_sample + self.augmentation_cost
        samples_per_shard = math.ceil(self.batch_size / shard_count)
        cost = (
            samples_per_shard * sample_cost
            + WEIGHT_UPDATE_COST * network.trainable_size / shard_count
        )
        if shard_count > 1:
            cost += self._estimate_synchronization_cost(shard_count)
        return cost / MULTIPLY_ADDS_PER_SECOND

    def choose_shard_count(self, core_count: int) -> int:
        """Return the smallest shard count that is within `MIN_SPEEDUP` of the fastest."""
        seconds = {
            shard_count: self.estimate_seconds(shard_count)
            for shard_count in self.list_shard_counts(core_count)
        }
        max_seconds = MIN_SPEEDUP * min(seconds.values())
        return min(shard_count for shard_count in seconds if seconds[shard_count] <= max_seconds)

    def list_shard_counts(self, core_count: int) -> list[int]:
        """List the valid shard counts in increasing order.

        Any count up to the batch size is valid. With width tiling, several shards can process one
        sample, so multiples of the batch size are valid too.
        """
        max_shards_per_sample = max(1, count_tiles(self.network) // MIN_TILE_COUNT)
        max_shard_count = min(core_count, self.batch_size * max_shards_per_sample)
        return [
            shard_count
            for shard_count in range(1, max_shard_count + 1)
            if shard_count <= self.batch_size or shard_count % self.batch_size == 0
        ]

    def _estimate_synchronization_cost(self, shard_count: int) -> float:
        network = self.network
        batch_norm_count = sum(parameter.name == "running_mean" for parameter in network.parameters)
        barrier_count = BARRIERS_PER_STEP + batch_norm_count
        barrier_scale = 1 + shard_count / BARRIER_DOUBLING_SHARD_COUNT
        return (
            WEIGHT_EXCHANGE_COST * network.trainable_size
            + BARRIER_COST * barrier_count * barrier_scale
        )
