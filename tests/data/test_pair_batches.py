import numpy as np
import pytest

from nntrain.data.pair_samplers import BalancedPairs, BatchPairs, RandomPairs
from tests.support.datasets import create_dataset


def draw_batches(sampling, dataset, batch_size, step_count):
    sampler = sampling.create_sampler(dataset, batch_size, seed=0)
    return [sampler(step) for step in range(step_count)]


@pytest.mark.parametrize("class_sizes", [[1] * 50 + [2] * 3, [2] * 40, [100, 1, 2], [30] * 3])
def test_batch_pairs_handle_small_classes(class_sizes):
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    dataset = create_dataset(range(len(labels)), labels)
    batches = draw_batches(BatchPairs(), dataset, batch_size=16, step_count=300)
    for indices, targets in batches:
        assert len(set(indices)) == 16
        assert (dataset.labels[indices] == targets.labels).all()
        assert 1 < len(set(targets.labels)) < 16
    assert len(set(np.concatenate([batch.indices for batch in batches]))) == len(dataset)


def test_genuine_fraction_of_random_and_balanced_pairs():
    labels = [*np.repeat(np.arange(10), 50), 10]
    dataset = create_dataset(range(len(labels)), labels)

    batches = draw_batches(RandomPairs(), dataset, batch_size=64, step_count=50)
    assert np.mean([batch.targets.same for batch in batches]) == pytest.approx(0.1, abs=0.03)

    batches = draw_batches(BalancedPairs(), dataset, batch_size=64, step_count=50)
    assert np.mean([batch.targets.same for batch in batches]) == 0.5
    assert all((batch.indices[:32] != batch.indices[32:]).all() for batch in batches)
