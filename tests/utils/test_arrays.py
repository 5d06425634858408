"""Allocation and index arithmetic."""

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nntrain.utils import arrays


def test_allocation_starts_on_cache_line():
    array = arrays.allocate_aligned((3, 5), np.float32)
    assert array.ctypes.data % arrays.CACHE_LINE_BYTES == 0
    np.testing.assert_array_equal(array, np.zeros((3, 5), np.float32), strict=True)


def test_only_last_block_is_short():
    assert arrays.split_into_blocks(5, 2) == [slice(0, 2), slice(2, 4), slice(4, 5)]
    assert arrays.split_into_blocks(slice(3, 8), 4) == [slice(3, 7), slice(7, 8)]


def test_partitions_differ_by_at_most_one_item():
    assert arrays.partition_range(slice(2, 9), 3) == [slice(2, 4), slice(4, 6), slice(6, 9)]


def test_finds_runs_at_both_ends():
    assert arrays.find_runs(np.array([True, True, False, True])).tolist() == [[0, 2], [3, 4]]


@pytest.mark.parametrize("edge_count", [0, 50, 150, 1000])
def test_connected_components_match_scipy(edge_count):
    node_count = 200
    edges = np.random.default_rng(0).integers(node_count, size=(edge_count, 2))
    graph = coo_array((np.ones(edge_count), tuple(edges.T)), shape=(node_count, node_count))
    _, components = connected_components(graph, directed=False)
    _, first_nodes = np.unique(components, return_index=True)
    labels = arrays.label_connected_components(edges, node_count)
    np.testing.assert_array_equal(labels, first_nodes[components])
