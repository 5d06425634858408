"""Computing a network's outputs for any number of samples, in parallel and in bounded memory."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nntrain.nn.batch_norm_fusion import fuse_batch_norm
from nntrain.nn.execution_plan import ExecutionPlan
from nntrain.nn.kernels.costs import MULTIPLY_ADDS_PER_SECOND
from nntrain.nn.network import Network
from nntrain.nn.shard import BatchPartition, Shard, partition_batch
from nntrain.nn.width_tiling import count_tiles
from nntrain.parallel.pool import WorkerPool
from nntrain.parallel.shared_memory import is_shared, to_shared
from nntrain.parallel.worker_context import WorkerContext
from nntrain.utils.arrays import Array, partition_range, split_into_blocks
from nntrain.utils.limits import require_memory

# A batch is a power of two whose activations fit in cache. A tiled network gets a larger budget,
# because its strips have few rows.
CACHED_ACTIVATIONS = 2**21
TILED_BUDGET_FACTOR = 3
MAX_BATCH_SIZE = 256
# The kernels need a batch of about this size even beyond the cache, up to a memory limit.
MIN_EFFICIENT_BATCH_SIZE = 16
MAX_BATCH_ACTIVATIONS = 2**25
# A bound on the bytes per activation byte, including the kernels' own buffers.
MEMORY_FACTOR = 8

# These costs are in multiply-adds. Less work does not repay the coordination of another worker.
MIN_WORK_PER_WORKER = 20_000_000
COST_PER_ACTIVATION = 20
# With this many threads, the elementwise passes over the activations are serialized by the GIL.
GIL_SATURATION_THREADS = 8

# Writes the samples in a slice to a `[samples, *sample_shape]` buffer.
BatchFiller = Callable[[slice, Array], None]
# Returns an array with one entry per sample, from a plan whose forward pass has just run.
OutputReader = Callable[[ExecutionPlan], Array]

_engine_ids = itertools.count()


class _Binding(NamedTuple):
    """What the workers' current plans were built for. The main worker changes on a pool restart."""

    main_worker: WorkerContext
    worker_count: int
    batch_size: int


class InferenceEngine:
    """Runs a network in inference mode. It keeps its buffers, so it serves one caller at a time.

    Args:
        network: The architecture.
        weights: The flat parameter vector. It may change between calls, provided that it is in
            shared memory if the pool has processes.
        pool: The workers.
        fixed_weights: Promise that `weights` never changes. The plans are then reused as they
            are, even after `pool` has been replaced.
    """

    def __init__(
        self, network: Network, weights: Array, pool: WorkerPool, *, fixed_weights: bool = False
    ) -> None:
        byte_count = MEMORY_FACTOR * network.activation_count * weights.itemsize
        require_memory(byte_count, "running this model", "use a smaller one")
        self.network = network
        self.pool = pool
        self._weights = weights
        self._has_fixed_weights = fixed_weights
        self._fused_weights = weights
        self._skipped_paths: set[str] = set()
        # Each worker keeps its plan in its state, under this key.
        self._state_key = f"inference {next(_engine_ids)}"
        self._binding: _Binding | None = None
        # With fixed weights and threads, the plans of the last call, which any thread can run.
        self._reusable_plans: list[ExecutionPlan] = []

    def run(
        self, sample_count: int, fill_batch: BatchFiller, read_outputs: OutputReader | None = None
    ) -> Array:
        """Return `[samples, values]`: the network's outputs, or those of `read_outputs`, flattened.

        Both functions are sent to the workers.
        """
        if not sample_count:
            return np.empty((0, self.network.output_size), self._weights.dtype)
        pool = self.pool
        worker_count = self._reserve_workers(sample_count)
        batch_size = min(self._choose_max_batch_size(), math.ceil(sample_count / worker_count))
        plans = self._reusable_plans
        can_reuse_plans = (
            not pool.has_processes
            and len(plans) == worker_count
            and plans[0].batch_size == batch_size
        )
        if not can_reuse_plans:
            plans = self._reusable_plans = []
            self._update_fused_weights()
            self._bind_plans(worker_count, batch_size)

        batch_count = math.ceil(sample_count / batch_size)
        worker_samples = [
            slice(batches.start * batch_size, min(batches.stop * batch_size, sample_count))
            for batches in partition_range(slice(0, batch_count), worker_count)
        ]
        worker_outputs = pool.run(
            worker_count,
            _run_batches,
            plans or self._state_key,
            worker_samples,
            fill_batch,
            read_outputs,
        )
        if self._has_fixed_weights and not can_reuse_plans and not pool.has_processes:
            self._reusable_plans = pool.run(worker_count, _get_plan, self._state_key)
        return np.concatenate([block for blocks in worker_outputs for block in blocks])

    def _reserve_workers(self, sample_count: int) -> int:
        """Choose the number of workers, and let the pool start processes if they would pay off."""
        elementwise_work = sample_count * COST_PER_ACTIVATION * self.network.activation_count
        work = sample_count * self.network.multiply_add_count + elementwise_work
        worker_count = max(1, min(self.pool.size, sample_count, work // MIN_WORK_PER_WORKER))
        gil_fraction = min(1, elementwise_work / work * worker_count / GIL_SATURATION_THREADS)
        self.pool.reserve_workers(
            worker_count, work / MULTIPLY_ADDS_PER_SECOND, gil_fraction, __name__
        )
        return worker_count

    def _choose_max_batch_size(self) -> int:
        activation_count = self.network.activation_count
        is_tiled = count_tiles(self.network) > 1
        budget = CACHED_ACTIVATIONS * TILED_BUDGET_FACTOR if is_tiled else CACHED_ACTIVATIONS
        power_of_two = 1 << max(0, (budget // activation_count).bit_length() - 1)
        batch_size = min(MAX_BATCH_SIZE, power_of_two)
        if is_tiled:
            return batch_size
        return max(
            batch_size, min(MIN_EFFICIENT_BATCH_SIZE, MAX_BATCH_ACTIVATIONS // activation_count)
        )

    def _update_fused_weights(self) -> None:
        """Fuse the current weights, in place if the existing plans can then be kept."""
        weights, skipped_paths = fuse_batch_norm(self.network, self._weights)
        uses_processes = self.pool.has_processes
        is_visible_to_workers = not uses_processes or is_shared(self._fused_weights)
        if skipped_paths and skipped_paths == self._skipped_paths and is_visible_to_workers:
            self._fused_weights[...] = weights
        elif weights is not self._fused_weights:
            self._fused_weights = (
                to_shared(weights) if skipped_paths and uses_processes else weights
            )
            self._skipped_paths = skipped_paths
            self._binding = None

    def _bind_plans(self, worker_count: int, batch_size: int) -> None:
        """Give each worker a plan, unless it already has a matching one."""
        main_worker = self.pool.main_worker
        binding = _Binding(main_worker, worker_count, batch_size)
        if binding == self._binding:
            return
        partition = partition_batch(worker_count * batch_size, worker_count)
        create_plan = partial(
            ExecutionPlan,
            self.network,
            self._fused_weights,
            batch_size,
            training=False,
            skipped_paths=self._skipped_paths,
        )
        first_shard = Shard(partition, main_worker)
        main_worker.state[self._state_key] = create_plan(shard=first_shard)
        self.pool.run(
            worker_count,
            _store_plan,
            self._state_key,
            create_plan,
            partition,
            first_shard.shared_buffers,
        )
        self._binding = binding


def _store_plan(
    worker: WorkerContext,
    state_key: str,
    create_plan: Callable[..., ExecutionPlan],
    partition: BatchPartition,
    shared_buffers: Sequence[Array],
) -> None:
    if worker.index:  # The main worker's plan exists already, since it allocates the buffers.
        worker.state[state_key] = create_plan(shard=Shard(partition, worker, shared_buffers))


def _get_plan(worker: WorkerContext, state_key: str) -> ExecutionPlan:
    plan: ExecutionPlan = worker.state[state_key]
    return plan


def _run_batches(
    worker: WorkerContext,
    plans_or_key: list[ExecutionPlan] | str,
    worker_samples: Sequence[slice],
    fill_batch: BatchFiller,
    read_outputs: OutputReader | None,
) -> list[Array]:
    """Run one worker's samples, on its reusable plan or else on the plan in its state."""
    if isinstance(plans_or_key, str):
        plan = _get_plan(worker, plans_or_key)
        plan.update_derived_buffers()
    else:
        plan = plans_or_key[worker.index]
    outputs = []
    for batch in split_into_blocks(worker_samples[worker.index], plan.batch_size):
        sample_count = batch.stop - batch.start
        fill_batch(batch, plan.input[:sample_count])
        plan.forward(new_weights=False)
        values = read_outputs(plan) if read_outputs else plan.output
        outputs.append(values[:sample_count].copy().reshape(sample_count, -1))
    return outputs
