"""Batches of signatures and their forgeries."""

import numpy as np
import pytest

from nntrain.data.pair_samplers import create_writer_sampler
from tests.support.datasets import create_dataset


@pytest.mark.parametrize("batch_size", [3, 5, 32, 90])
def test_batches_are_full_and_mix_genuine_samples_with_forgeries(batch_size):
    suffixes = ["", "", "_forg"] * 8
    labels = [f"{writer}{suffix}" for writer in range(6) for suffix in suffixes]
    labels.append("singleton")
    dataset = create_dataset(range(len(labels)), labels)
    sampler = create_writer_sampler(dataset, batch_size, seed=0)

    batches = [sampler(step) for step in range(30)]

    assert {len(batch.indices) for batch in batches} == {batch_size}
    is_forgery = np.concatenate([dataset.is_forgery[batch.indices] for batch in batches])
    assert 0.3 < is_forgery.mean() < 0.6
    writer_counts = [len(set(batch.targets.writers)) for batch in batches]
    assert np.median(writer_counts) <= max(2, batch_size / 10)
