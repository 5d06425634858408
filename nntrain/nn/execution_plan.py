"""A network bound to buffers for one batch size, so that a pass is a flat list of NumPy calls.

All shapes, views and algorithm choices are fixed when the plan is built (see `plan_builder.py`).
Running it then involves no allocation of activations and no dispatch on layers.
"""

from collections.abc import Collection

import numpy as np

from nntrain.nn.layer import swap_channel_axis
from nntrain.nn.layers.dense import Dense
from nntrain.nn.network import Network
from nntrain.nn.plan_builder import PlanBuilder
from nntrain.nn.shard import Shard, partition_batch
from nntrain.nn.width_tiling import count_tiles
from nntrain.utils.arrays import Array, allocate_aligned

# Each shard's gradient starts at a multiple of this many values, so no two share a cache line.
GRADIENT_ALIGNMENT = 32


class ExecutionPlan:
    """The forward and the backward pass of one shard.

    Fill `input` and call `forward`. To train, then overwrite `output` with the gradient of the
    loss and call `backward`.

    Args:
        network: The architecture.
        weights: The flat parameter vector. The plan keeps views of it.
        batch_size: Number of samples in this shard.
        training: Whether to record the backward pass and the loss's layers.
        shard: This plan's part of a larger batch; by default it has the whole batch.
        planned_batch_size: See `LayerContext`; by default the actual size.
        skipped_paths: Layers to omit, because they have been fused into `weights`.

    Attributes:
        input: A view of the input buffer, `[batch, *sample_shape]`.
        output: A view of the output buffer, `[batch, features]` or
            `[batch, channels, height, width]`.
        keeps_input: Whether `input` is unchanged after a forward and a backward pass.
        tile_count: Number of width tiles per sample.
        shard_gradients: `[shards, parameters]`: every shard's gradient, followed by its batch
            statistics, in the layout of `weights`.
        gradient: This shard's row of `shard_gradients`.
        deferred_gradients: The weight gradients that `backward` leaves to the caller.
        activation_patterns: Boolean buffers that show which side of its non-differentiable point
            each unit is on.
        weighted_layer_inputs: The input buffer of each top-level layer that has weights.
        rng_key: The seed, the step and the shard's offset, which the caller sets for dropout.
    """

    def __init__(
        self,
        network: Network,
        weights: Array,
        batch_size: int,
        *,
        training: bool,
        shard: Shard | None = None,
        planned_batch_size: int | None = None,
        skipped_paths: Collection[str] = (),
    ) -> None:
        self.network = network
        self.batch_size = batch_size
        self.shard = shard or Shard(partition_batch(batch_size, shard_count=1))
        self.tile_count = count_tiles(network)
        self.rng_key = (0, 0, 0)

        gradient_size = network.statistics_span.stop if training else 0
        padded_size = gradient_size + -gradient_size % GRADIENT_ALIGNMENT
        gradient_rows = self.shard.allocate_shared((self.shard.count, padded_size), weights.dtype)
        self.shard_gradients = gradient_rows[:, :gradient_size]
        self.gradient = self.shard_gradients[self.shard.index]

        # A matrix product takes its input in either memory order, which saves a transposition.
        self.keeps_input = bool(network.stack) and isinstance(network.stack[0].layer, Dense)
        input_shape = swap_channel_axis(network.sample_shape)
        if self.keeps_input:
            x = np.moveaxis(allocate_aligned((batch_size, *input_shape), weights.dtype), 0, -1)
        else:
            x = allocate_aligned((*input_shape, batch_size), weights.dtype)
        self.input = x.T if x.ndim == 2 else x.transpose(3, 0, 2, 1)

        builder = PlanBuilder(
            network=network,
            weights=weights,
            gradient=self.gradient,
            shard=self.shard,
            training=training,
            batch_size=batch_size,
            planned_batch_size=planned_batch_size or batch_size * self.tile_count,
            tile_count=self.tile_count,
            skipped_paths=skipped_paths,
            batch_first_input=self.input if self.keeps_input else None,
            get_rng_key=lambda: self.rng_key,
        )
        nodes = network.stack + network.loss_stack if training else network.stack
        bind = builder.bind_nodes if self.tile_count == 1 else builder.bind_tiled_nodes
        y = bind(nodes, x)
        self.output = y.T if y.ndim == 2 else y.transpose(3, 1, 0, 2)

        self.deferred_gradients = builder.deferred_gradients
        self.activation_patterns = builder.activation_patterns
        self.weighted_layer_inputs = builder.weighted_layer_inputs
        self._builder = builder
        self._backward_operations = [
            operation for group in reversed(builder.backward_groups) for operation in group
        ]

    def update_derived_buffers(self) -> None:
        """Recompute the buffers that depend on the weights. All shards must call this together."""
        builder = self._builder
        while builder.frozen_weight_updates:
            builder.frozen_weight_updates.pop()()
        for operation in builder.weight_updates:
            operation()
        if builder.has_shared_updates:
            self.shard.wait_at_barrier()

    def forward(self, *, new_weights: bool = True) -> None:
        """Compute `output` from `input`. Pass `new_weights=False` if the weights are unchanged."""
        if new_weights:
            self.update_derived_buffers()
        for operation in self._builder.forward_operations:
            operation()

    def backward(self) -> None:
        """Compute `gradient` from the gradient in `output`, overwriting the activations."""
        for operation in self._backward_operations:
            operation()
