"""The dataset classes."""

from dataclasses import replace

import numpy as np
import pytest

from nntrain.data.datasets import ArrayDataset, PairDataset, concatenate_datasets
from nntrain.utils.errors import InputError
from tests.support.datasets import create_dataset


def create_pair_dataset():
    return create_dataset(range(4), "aabb", pairs=[[0, 1, 1], [1, 2, 0], [2, 3, 1]])


def test_selection_references_the_same_storage():
    dataset = create_dataset([10, 11, 12], "aba")
    selection = dataset.select(np.array([2, 1]))
    assert selection.x is dataset.x
    assert selection.get_inputs(slice(None)).ravel().tolist() == [12, 11]
    assert selection.count_classes() == {"a": 1, "b": 1}


def test_selection_keeps_only_pairs_with_both_members():
    selection = create_pair_dataset().select(np.array([3, 2, 0]))
    assert isinstance(selection, PairDataset)
    assert selection.pairs.tolist() == [[1, 0, 1]]


def test_epoch_size_counts_network_inputs():
    dataset = create_pair_dataset()
    assert dataset.epoch_size == 6
    assert dataset.count_listed_pairs() == (2, 1)
    assert dataset.without_pairs().epoch_size == 4
    assert dataset.without_pairs().count_listed_pairs() is None
    assert replace(dataset.without_pairs(), packed_input_count=2).epoch_size == 2


def test_concatenation_merges_classes_and_drops_pairs():
    dataset = concatenate_datasets([create_pair_dataset(), create_dataset([7, 8], "cb")])
    assert type(dataset) is ArrayDataset
    assert dataset.count_classes() == {"a": 2, "b": 3, "c": 1}
    assert dataset.get_inputs(slice(None)).ravel().tolist() == [0, 1, 2, 3, 7, 8]


def test_relabeling_rejects_unknown_class():
    dataset = create_dataset(range(3), "abc")
    assert dataset.with_classes("cba", "origin").labels.tolist() == [2, 1, 0]
    with pytest.raises(InputError, match="origin: has classes that the training data lacks: c"):
        dataset.with_classes("ab", "origin")
