"""Array type aliases, aligned allocation and index arithmetic."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nntrain.utils.traceable import traceable

Array = NDArray[Any]
Shape = tuple[int, ...]

CACHE_LINE_BYTES = 64


def allocate_aligned(shape: Shape, dtype: DTypeLike) -> Array:
    """Allocate zeros that start on a cache line, so that no vector load spans two lines."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    offset = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[offset : offset + byte_count].view(dtype).reshape(shape)


def as_read_only(array: Array) -> Array:
    """Return a view of `array` that cannot be written to."""
    view = array.view()
    view.flags.writeable = False
    return view


def split_into_blocks(items: int | slice, block_size: int) -> list[slice]:
    """Split an index range into consecutive blocks, of which only the last may be shorter.

    Args:
        items: An item count, or a slice with explicit start and stop.
        block_size: Number of items per block.
    """
    if not isinstance(items, slice):
        items = slice(0, items)
    starts = range(items.start, items.stop, block_size)
    return [slice(start, min(start + block_size, items.stop)) for start in starts]


def partition_range(items: slice, partition_count: int) -> list[slice]:
    """Split a slice into `partition_count` consecutive slices whose lengths differ by at most 1."""
    length = items.stop - items.start
    boundaries = [
        items.start + length * index // partition_count for index in range(partition_count + 1)
    ]
    return [slice(start, stop) for start, stop in itertools.pairwise(boundaries)]


def select_evenly_spaced(item_count: int, max_count: int) -> Array:
    """Return up to `max_count` indices, evenly spaced over `range(item_count)`."""
    return np.linspace(0, item_count - 1, min(item_count, max_count)).round().astype(np.intp)


@traceable
def find_runs(mask: Any) -> Array:
    """Find the runs of consecutive true values in a 1-D boolean array.

    Returns:
        The start index and the exclusive stop index of each run, `[runs, 2]`.
    """
    padded = np.concatenate([[False], mask, [False]])
    transitions = (padded[1:] != padded[:-1]).nonzero()[0]
    return np.asarray(transitions.reshape(-1, 2))


def label_connected_components(edges: Array, node_count: int) -> Array:
    """Label each node of an undirected graph with the smallest node index in its component.

    This is a vectorized union-find. `scipy.sparse.csgraph` is not used because nearly every fit
    calls this function, and importing that package takes longer than a small fit.

    Args:
        edges: Pairs of node indices, `[edges, 2]`.
        node_count: Number of nodes.

    Returns:
        The labels, `[node_count]`.
    """
    labels = np.arange(node_count)
    sources, targets = edges.T
    while True:
        is_unmerged = labels[sources] != labels[targets]
        if not is_unmerged.any():
            return labels
        source_roots = labels[sources[is_unmerged]]
        target_roots = labels[targets[is_unmerged]]
        larger_roots = np.maximum(source_roots, target_roots)
        smaller_roots = np.minimum(source_roots, target_roots)
        np.minimum.at(labels, larger_roots, smaller_roots)
        labels = _compress_paths(labels)


def _compress_paths(parents: Array) -> Array:
    """Return the root of each node of a forest that is given by the nodes' parent indices."""
    while True:
        grandparents = parents[parents]
        if np.array_equal(grandparents, parents):
            return parents
        parents = grandparents
