"""The partition of a batch among workers, and the buffers that their shards share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nntrain.parallel.shared_memory import SharedArena
from nntrain.parallel.worker_context import WorkerContext
from nntrain.utils.arrays import Array, Shape, allocate_aligned, partition_range

# Fewer samples give poor batch statistics, so smaller shards combine their statistics.
MIN_STATISTICS_SAMPLES = 32
# A smaller array of derived weights is faster to compute in every shard than to pass between cores.
MIN_SHARED_WEIGHT_SIZE = 2**15


class BatchPartition(NamedTuple):
    """How a batch is divided. Each sequence has one entry per shard.

    Attributes:
        rows: The shard's samples.
        groups: The shards that pool their batch statistics with it, including itself.
        min_shared_weight_size: The value of `MIN_SHARED_WEIGHT_SIZE` that all shards must use.
        tiles: If there are more shards than samples, the shard's width tiles of its one sample.
    """

    rows: Sequence[slice]
    groups: Sequence[range]
    min_shared_weight_size: int
    tiles: Sequence[slice] = ()


def partition_batch(
    sample_count: int, shard_count: int, has_statistics: bool = False, tile_count: int = 1
) -> BatchPartition:
    """Divide a batch into shards.

    Args:
        sample_count: The batch size.
        shard_count: Number of shards. If it exceeds `sample_count`, it must be a multiple of it.
        has_statistics: Whether the network computes batch statistics.
        tile_count: Number of width tiles per sample.
    """
    shards_per_sample = shard_count // sample_count
    if shards_per_sample > 1:
        samples = [shard_index // shards_per_sample for shard_index in range(shard_count)]
        return BatchPartition(
            rows=[slice(sample, sample + 1) for sample in samples],
            groups=[
                range(sample * shards_per_sample, (sample + 1) * shards_per_sample)
                for sample in samples
            ],
            min_shared_weight_size=MIN_SHARED_WEIGHT_SIZE,
            tiles=partition_range(slice(0, tile_count), shards_per_sample) * sample_count,
        )
    rows = partition_range(slice(0, sample_count), shard_count)
    # The tiles of one wide sample are already a large enough batch.
    min_group_samples = MIN_STATISTICS_SAMPLES if has_statistics and tile_count == 1 else 0
    return BatchPartition(rows, _group_shards(rows, min_group_samples), MIN_SHARED_WEIGHT_SIZE)


def _group_shards(rows: Sequence[slice], min_group_samples: int) -> list[range]:
    """Form as many groups as possible that have enough samples, and return each shard's group."""
    for group_count in range(len(rows), 0, -1):
        groups = partition_range(slice(0, len(rows)), group_count)
        sample_counts = [rows[group.stop - 1].stop - rows[group.start].start for group in groups]
        if min(sample_counts) >= min_group_samples:
            break
    ranges = [range(group.start, group.stop) for group in groups]
    return [group for group in ranges for _ in group]


class Shard:
    """One worker's part of a batch.

    Shard 0 allocates the shared buffers. The other shards are constructed afterwards with its
    `shared_buffers`, and must request the same buffers in the same order.

    Attributes:
        index: This shard's index.
        count: Number of shards.
        rows: This shard's samples.
        group: The shards that pool their batch statistics with this one.
        tiles: This shard's width tiles, if it has only part of one sample.
        sizes: `[shards]`, each shard's number of samples, or of tiles.
        shared_buffers: In shard 0, the buffers that it has allocated.
        min_shared_weight_size: See `MIN_SHARED_WEIGHT_SIZE`.
    """

    def __init__(
        self,
        partition: BatchPartition,
        worker: WorkerContext | None = None,
        shared_buffers: Sequence[Array] = (),
    ) -> None:
        self.index = worker.index if worker else 0
        self.count = len(partition.rows)
        self.rows = partition.rows[self.index]
        self.group = partition.groups[self.index]
        self.tiles = partition.tiles[self.index] if partition.tiles else None
        self.sizes = np.array(
            [span.stop - span.start for span in partition.tiles or partition.rows]
        )
        self.shared_buffers: list[Array] = []
        self.min_shared_weight_size = partition.min_shared_weight_size
        self._worker = worker
        self._received_buffers = iter(shared_buffers)
        # Private memory comes in larger pages, which are faster, so it is used where possible.
        spans_processes = worker is not None and worker.uses_processes and self.count > 1
        self._allocate = SharedArena().allocate if spans_processes else allocate_aligned

    def allocate_shared(self, shape: Shape, dtype: DTypeLike) -> Array:
        """Return a zero-filled buffer that all shards see."""
        if self.index:
            return next(self._received_buffers)
        buffer = self._allocate(shape, dtype)
        self.shared_buffers.append(buffer)
        return buffer

    def get_local_slice(self, item_count: int) -> slice:
        """Return this shard's part of work that the shards do once between them."""
        return partition_range(slice(0, item_count), self.count)[self.index]

    def wait_at_barrier(self, group: range | None = None) -> None:
        """Wait for the shards in `group`, or for all, and make their writes visible."""
        if self._worker and self.count > 1:
            self._worker.wait_at_barrier(group or range(self.count))
