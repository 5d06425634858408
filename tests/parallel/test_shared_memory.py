"""Shared arrays, and how arrays reach worker processes."""

import os

import numpy as np

from nntrain.parallel import shared_memory
from nntrain.parallel.payload import MAX_PICKLED_ARRAY_BYTES
from nntrain.parallel.shared_memory import SharedArena, allocate_shared, is_shared, to_shared
from tests.support.workers import create_pool


def test_shared_arrays_pass_by_reference_and_large_copies_are_read_only():
    shared_array = allocate_shared((4, 3), int)
    large_array = np.ones(MAX_PICKLED_ARRAY_BYTES)

    def write_to_column(worker, column):
        column[worker.index] = worker.index + 1
        return os.getpid(), large_array.sum(), large_array.flags.writeable

    with create_pool(3) as pool:
        results = pool.run(3, write_to_column, shared_array[::-1, 1])
    pids, sums, writable_flags = zip(*results, strict=True)
    assert shared_array[:, 1].tolist() == [0, 3, 2, 1]
    assert shared_array.sum() == 6
    assert len(set(pids)) == 3
    assert set(sums) == {len(large_array)}
    assert writable_flags == (True, False, False)


def test_shared_memory_works_without_memfd(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    values = allocate_shared((2,), int)

    def write_value(worker):
        values[worker.index] = 7

    with create_pool(2) as pool:
        pool.run(2, write_value)
    assert values.tolist() == [7, 7]


def test_arena_packs_aligned_arrays_into_one_segment():
    arena = SharedArena()
    first = arena.copy(np.ones(3, np.uint8))
    second = arena.allocate((2, 2), np.float64)
    assert shared_memory.find_segment(first) is shared_memory.find_segment(second)
    assert second.ctypes.data - first.ctypes.data == shared_memory.ALIGNMENT_BYTES
    assert not second.any()


def test_to_shared_copies_only_private_arrays():
    private_array = np.arange(6)
    shared_array = to_shared(private_array)
    assert not is_shared(private_array)
    assert is_shared(shared_array[::2])
    assert to_shared(shared_array) is shared_array
    np.testing.assert_array_equal(shared_array, private_array)
