"""The loss of a batch and its gradient, computed by a data-parallel step.

Training and the gradient check both use `Objective`, so the check covers the code that trains.

A batch is divided among the MPI ranks, and a rank's samples among its workers, one shard each.
With width tiling, several shards can hold different tiles of one sample. All workers read the same
weight vector and run the same code:

1. Forward. Each worker loads its samples, runs the network, and copies the result into a shared
   output buffer.
2. Loss. If the loss is a mean over samples, each worker scores only its samples. If it couples
   samples, as a pair loss does, or if there are several ranks, the workers wait at a barrier until
   the output buffer is complete, and each one scores the whole batch.
3. Backward. Each worker backpropagates its samples into its row of a shared gradient matrix, and
   waits at a barrier.
4. Reduction and update. The work is now divided by weights instead of samples. For each block of
   its partition of the weights, a worker sums the gradients of all shards, adds the L2 term, and
   applies the optimizer while the block is in cache. With several ranks, all blocks are summed
   first, and worker 0 all-reduces the gradient before the updates.

Every sum has a fixed order, so a given shard count always produces the same bits, with threads or
with processes.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from nntrain.data.batches import Batch
from nntrain.nn.execution_plan import ExecutionPlan
from nntrain.nn.layers.normalization import BATCH_NORM_MOMENTUM
from nntrain.nn.losses.loss import Loss, LossOutput, ShardTargets
from nntrain.nn.network import Network
from nntrain.nn.shard import BatchPartition, Shard, partition_batch
from nntrain.nn.width_tiling import count_tiles
from nntrain.parallel.mpi import Communicator
from nntrain.parallel.pool import WorkerPool
from nntrain.parallel.worker_context import WorkerContext
from nntrain.training.gradient_blocks import plan_gradient_blocks
from nntrain.utils.arrays import Array, partition_range

# Maps a block of the weights and its gradient buffer to a function that updates it for a step.
UpdateFactory: TypeAlias = Callable[[slice, Array], Callable[[int], None]]

# Keys into `WorkerContext.state`, so that several objectives can use one pool.
_state_keys = itertools.count()


@dataclass(frozen=True)
class OptimizationProblem:
    """The function that training minimizes.

    Attributes:
        network: The network, including any layers of the loss.
        loss: The loss function.
        sample_count: Size of the training set, which scales the L2 penalty.
        seed: Seed of random layers such as dropout.
        shard_size: Samples, or width tiles, in one shard of a training batch. Kernels are chosen
            for this size, so a gradient check on a smaller batch tests the kernels of training.
    """

    network: Network
    loss: Loss
    sample_count: int
    seed: int
    shard_size: int


class _StepSpec(NamedTuple):
    """The arguments from which every worker of a rank builds its `_ShardWorker`."""

    problem: OptimizationProblem
    weights: Array
    get_batch: Callable[[int], Batch]
    create_update: UpdateFactory | None
    batch_size: int
    rank_rows: slice
    partition: BatchPartition


class Objective:
    """Evaluates an optimization problem on a worker pool.

    If the pool uses processes, `weights` and every array that the updates modify must be in shared
    memory.

    Args:
        problem: The network and the loss.
        weights: The flat weight vector, `[network.size]`. It is referenced and not copied.
        get_batch: Maps a step to its batch.
        batch_size: Samples per batch, over all ranks.
        shard_count: Number of workers that this rank uses.
        pool: The workers of this rank.
        communicator: The MPI ranks, or a single process.
        create_update: Creates the weight updates. Only `run_step` needs it.

    Attributes:
        outputs: The network's outputs for the latest batch, `[batch_size, output values]`.
        has_outputs: Whether a forward pass has run.
    """

    def __init__(
        self,
        problem: OptimizationProblem,
        weights: Array,
        get_batch: Callable[[int], Batch],
        *,
        batch_size: int,
        shard_count: int,
        pool: WorkerPool,
        communicator: Communicator,
        create_update: UpdateFactory | None = None,
    ) -> None:
        self.problem = problem
        self.weights = weights
        self._pool = pool
        self._communicator = communicator
        self._shard_count = shard_count
        self._key = next(_state_keys)

        network = problem.network
        rank_rows = partition_range(slice(0, batch_size), communicator.size)[communicator.rank]
        rank_size = rank_rows.stop - rank_rows.start
        partition = partition_batch(
            rank_size, shard_count, network.has_statistics, count_tiles(network)
        )
        spec = _StepSpec(
            problem, weights, get_batch, create_update, batch_size, rank_rows, partition
        )
        # Shard 0 allocates the shared buffers, so it is built before the others.
        self._main = _ShardWorker(spec, pool.main_worker, (), communicator)
        pool.main_worker.state[self._key] = self._main
        pool.has_worker_state = True
        pool.run(shard_count, _initialize_worker, self._key, spec, self._main.shard.shared_buffers)

        self.outputs = self._main.outputs
        self.has_outputs = False
        # The fraction of the whole batch in each shard. Sizes count either samples or tiles.
        sizes = self._main.shard.sizes
        shard_fractions = sizes * (rank_size / sizes.sum()) / batch_size
        self._shard_fractions = shard_fractions.astype(weights.dtype)

    def forward(self, step: int, active_count: int | None = None) -> LossOutput:
        """Compute the loss of a step's batch, including the L2 penalty.

        Args:
            step: Zero-based step, which selects the batch.
            active_count: The `active_count` of an earlier result, to hold that divisor constant.
        """
        penalty = self._compute_penalty()
        self.has_outputs = True
        self._pool.run(self._shard_count, _run_forward, self._key, step, active_count)
        return self._main.loss_output._replace(value=self._main.get_batch_loss() + penalty)

    def backward(self) -> Array:
        """Return the gradient of the latest `forward`, in a buffer that the next call reuses."""
        self._pool.run(self._shard_count, _run_backward, self._key)
        return self._main.gradient

    def run_step(self, step: int) -> float:
        """Run both passes and update the weights. Return the loss before the update."""
        penalty = self._compute_penalty()
        self.has_outputs = True
        self._pool.run(self._shard_count, _run_step, self._key, step)
        return self._main.get_batch_loss() + penalty

    def get_activation_patterns(self) -> list[Array]:
        """Return the masks that record which linear piece each ReLU or max-pool unit took.

        If the pool uses threads, these are the buffers that the next backward pass reads.
        """
        patterns_by_shard = self._pool.run(self._shard_count, _get_activation_patterns, self._key)
        return list(itertools.chain.from_iterable(patterns_by_shard))

    def update_running_statistics(self, momentum: float = BATCH_NORM_MOMENTUM) -> None:
        """Move batch norm's running statistics toward those of the latest batch."""
        span = self.problem.network.statistics_span
        if span.stop > span.start:
            # Each shard stores its batch statistics in this range of its gradient row.
            batch_statistics = self._shard_fractions @ self._main.plan.shard_gradients[:, span]
            self._communicator.all_reduce_sum(batch_statistics)
            self.weights[span] += momentum * (batch_statistics - self.weights[span])

    def _compute_penalty(self) -> float:
        problem = self.problem
        if not problem.loss.l2:
            return 0
        penalized_weights = self.weights[: problem.network.penalized_size]
        return problem.loss.compute_penalty(penalized_weights, problem.sample_count)


class _ShardWorker:
    """One worker's part of the step.

    Attributes:
        outputs: Shared buffer for the outputs of the whole batch, `[batch_size, output values]`.
        gradient: Shared buffer for the gradient of the whole batch, `[trainable weights]`.
        loss_output: The result of the latest forward pass, for this shard or the whole batch.
    """

    loss_output: LossOutput

    def __init__(
        self,
        spec: _StepSpec,
        context: WorkerContext,
        shared_buffers: Sequence[Array],
        communicator: Communicator,
    ) -> None:
        self._spec = spec
        self._communicator = communicator
        self._is_distributed = spec.rank_rows.stop - spec.rank_rows.start < spec.batch_size
        network = spec.problem.network
        dtype = spec.weights.dtype

        shard = Shard(spec.partition, context, shared_buffers)
        self.shard = shard
        rank_offset = spec.rank_rows.start
        self._rows = slice(rank_offset + shard.rows.start, rank_offset + shard.rows.stop)
        self._first_tile = shard.tiles.start if shard.tiles else 0
        # Unique among all shards and ranks, so that each draws different dropout masks.
        self._rng_offset = self._rows.start + self._first_tile * spec.batch_size
        self.plan = ExecutionPlan(
            network,
            spec.weights,
            shard.rows.stop - shard.rows.start,
            training=True,
            shard=shard,
            planned_batch_size=spec.problem.shard_size,
        )

        self.outputs = shard.allocate_shared((self.plan.output[0].size, spec.batch_size), dtype).T
        self._publish_outputs = self._bind_output_copy()
        self._shard_losses = shard.allocate_shared((shard.count,), np.float64)
        if shard.count > 1:
            self.gradient = shard.allocate_shared((network.trainable_size,), dtype)
        else:
            self.gradient = self.plan.gradient[: network.trainable_size]

        self._blocks = plan_gradient_blocks(self.plan, self.gradient)
        self._updates = []
        if spec.create_update is not None:
            self._updates = [
                spec.create_update(block.span, self.gradient[block.span]) for block in self._blocks
            ]
        self._batch: Batch | None = None
        self._batch_step = 0
        # None if the whole batch is scored at once.
        self._shard_targets: ShardTargets | None = None

    def forward(self, step: int, active_count: int | None = None) -> None:
        """Run the network on this shard of the step's batch, and compute the loss."""
        spec = self._spec
        loss = spec.problem.loss
        batch = self._load_batch(step)
        self.plan.rng_key = (spec.problem.seed, batch.step, self._rng_offset)
        if self._is_distributed:
            # Zeros in the other ranks' rows make the sum over ranks an all-gather.
            self.outputs[: spec.rank_rows.start] = 0
            self.outputs[spec.rank_rows.stop :] = 0
        self.plan.forward()
        self._publish_outputs()

        shard_targets = None
        if not self._is_distributed:
            shard_targets = loss.select_shard_targets(batch.targets, self._rows)
        self._shard_targets = shard_targets
        if shard_targets is None:
            self._sum_across_ranks(self.outputs.T)
            self.loss_output = loss.score_with_fixed_divisor(
                self.outputs, batch.targets, active_count
            )
            return
        # Shards that hold tiles of one sample each score the whole sample, once all of its tiles
        # are published. Only the first of them reports the loss.
        if self.shard.tiles:
            self.shard.wait_at_barrier(self.shard.group)
        self.loss_output = loss.score_with_fixed_divisor(
            self.outputs[self._rows], shard_targets.targets, active_count
        )
        shard_loss = 0 if self._first_tile else shard_targets.weight * self.loss_output.value
        self._shard_losses[self.shard.index] = shard_loss

    def get_batch_loss(self) -> float:
        """Return the mean loss of the whole batch. All shards must have finished `forward`."""
        if self._shard_targets is None:
            return self.loss_output.value
        return float(sum(self._shard_losses.tolist()))

    def backward(self, update_step: int | None = None) -> None:
        """Compute this shard's blocks of the gradient; with `update_step`, also apply them."""
        self._load_output_gradient()
        self.plan.backward()
        self.shard.wait_at_barrier()
        if self._is_distributed:
            for block in self._blocks:
                for reduce_gradient in block.reductions:
                    reduce_gradient()
            self._sum_across_ranks(self.gradient)

        has_penalty = self._spec.problem.loss.l2
        for index, (span, reductions) in enumerate(self._blocks):
            if not self._is_distributed:
                for reduce_gradient in reductions:
                    reduce_gradient()
            if has_penalty:
                self._add_penalty_gradient(span)
            if update_step is not None:
                self._updates[index](update_step)

    def _bind_output_copy(self) -> Callable[[], None]:
        """Return a call that copies this shard's rows and tiles into `outputs`."""
        output = self.plan.output
        columns = slice(None)
        tiles = self.shard.tiles
        if tiles:
            tile_width = output.shape[-1] // self.plan.tile_count
            columns = slice(tiles.start * tile_width, tiles.stop * tile_width)
        destination = self.outputs[self._rows].reshape(output.shape, copy=False)
        return partial(np.copyto, destination[..., columns], output[..., columns])

    def _load_batch(self, step: int) -> Batch:
        """Fill the network's input. Consecutive calls for the same step reuse the batch."""
        if self._batch is None or step != self._batch_step:
            self._batch = self._spec.get_batch(step)
            self._batch_step = step
        elif self.plan.keeps_input:
            return self._batch
        self._batch.fill(self._rows, self.plan.input)
        return self._batch

    def _load_output_gradient(self) -> None:
        """Overwrite the network's output with the gradient of the whole batch's mean loss."""
        output = self.plan.output
        if self._shard_targets is None:
            output[...] = self.loss_output.gradient[self._rows].reshape(output.shape)
            return
        output[...] = self.loss_output.gradient.reshape(output.shape)
        if self._shard_targets.weight != 1:
            output *= self._shard_targets.weight

    def _add_penalty_gradient(self, span: slice) -> None:
        problem = self._spec.problem
        penalized = slice(span.start, min(span.stop, problem.network.penalized_size))
        coefficient = problem.loss.l2 / problem.sample_count
        self.gradient[penalized] += coefficient * self._spec.weights[penalized]

    def _sum_across_ranks(self, array: Array) -> None:
        """Wait until every shard has written its part of `array`, then sum it over the ranks."""
        self.shard.wait_at_barrier()
        if self._is_distributed:
            self._communicator.all_reduce_sum(array)
            self.shard.wait_at_barrier()


# The functions below run in every worker. They are module-level and the step's arguments are
# integers, because that is what `WorkerPool.run` can dispatch without serializing a payload.


def _initialize_worker(
    context: WorkerContext, key: int, spec: _StepSpec, shared_buffers: Sequence[Array]
) -> None:
    if context.index > 0:
        # Only worker 0 communicates with other ranks; this communicator's reductions are no-ops.
        context.state[key] = _ShardWorker(spec, context, shared_buffers, Communicator(core_count=1))


def _run_forward(context: WorkerContext, key: int, step: int, active_count: int | None) -> None:
    context.state[key].forward(step, active_count)


def _run_backward(context: WorkerContext, key: int) -> None:
    context.state[key].backward()


def _run_step(context: WorkerContext, key: int, step: int) -> None:
    worker: _ShardWorker = context.state[key]
    worker.forward(step)
    worker.backward(update_step=step)


def _get_activation_patterns(context: WorkerContext, key: int) -> list[Array]:
    worker: _ShardWorker = context.state[key]
    return worker.plan.activation_patterns
