"""Clustering of near-duplicates."""

from dataclasses import replace

import numpy as np

from nntrain.data.hashing import hash_samples
from nntrain.data.splits.duplicates import mark_near_duplicates
from nntrain.utils.arrays import label_connected_components
from tests.support.datasets import create_dataset


def create_feature_dataset(x):
    dataset = create_dataset(range(len(x)), labels=np.arange(len(x)) % 2)
    hashes = hash_samples(x)
    return replace(dataset, x=x, hashes=hashes, duplicate_ids=hashes)


def test_linked_samples_take_the_smallest_index():
    edges = np.array([[5, 4], [1, 3], [4, 3], [6, 6]])
    assert label_connected_components(edges, 7).tolist() == [0, 1, 2, 1, 1, 1, 6]


def test_finds_near_duplicates_across_datasets():
    x = np.random.default_rng(0).normal(size=(100, 16))
    datasets = [create_feature_dataset(x), create_feature_dataset(x[:10] + 1e-4)]
    originals, copies = mark_near_duplicates(datasets)
    assert len(set(originals.duplicate_ids)) == 100
    assert (copies.duplicate_ids == originals.duplicate_ids[:10]).all()
