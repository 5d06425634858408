import numpy as np
import pytest

import nntrain
from nntrain.nn.shard import partition_batch
from nntrain.tasks.shared_defaults import choose_layers
from nntrain.training.sharding import StepCost
from tests.support.configs import SMALL_CNN, create_tiny_config
from tests.support.networks import create_network
from tests.support.training import force_sharding, load_weights


def fit_weights(config, overrides):
    return load_weights(nntrain.fit(config, overrides))


@pytest.mark.parametrize("task", ["classify", "siamese"])
def test_same_seed_and_thread_count_give_identical_weights(task, monkeypatch):
    force_sharding(monkeypatch)
    config = create_tiny_config(
        task,
        train={"steps": 6, "batch_size": 96, "threads": 3},
        model={"layers": [*SMALL_CNN, {"dropout": 0.2}, {"dense": 8}]},
    )
    expected = fit_weights(config, {"seed": 1}).tobytes()
    assert fit_weights(config, {"seed": 1}).tobytes() == expected
    assert fit_weights(config, {"seed": 2}).tobytes() != expected


@pytest.mark.parametrize("task", ["classify", "siamese"])
def test_sharding_changes_neither_samples_nor_augmentation(task, monkeypatch):
    force_sharding(monkeypatch)
    train = {"steps": 5, "batch_size": 31, "dtype": "float64"}
    config = create_tiny_config(task, train=train, optimizer="sgd", loss={"l2": 1})
    unsharded = fit_weights(config, {"train.threads": 1})
    sharded = fit_weights(config, {"train.threads": 3})
    np.testing.assert_allclose(unsharded, sharded, atol=1e-12)


@pytest.mark.parametrize(
    ("batch_size", "shard_count", "expected_group_sizes"),
    [(33, 6, [33]), (64, 6, [32, 32]), (100, 6, [33, 33, 34]), (128, 7, [36, 37, 55])],
)
def test_batch_statistics_use_at_least_32_samples(batch_size, shard_count, expected_group_sizes):
    partition = partition_batch(batch_size, shard_count, has_statistics=True, tile_count=1)
    rows = partition.rows
    assert len(rows) == shard_count
    assert all(index in group for index, group in enumerate(partition.groups))
    distinct_groups = dict.fromkeys(partition.groups)
    group_sizes = [rows[group[-1]].stop - rows[group[0]].start for group in distinct_groups]
    assert group_sizes == expected_group_sizes


def test_small_shards_pool_batch_statistics(monkeypatch):
    force_sharding(monkeypatch)
    train = {"steps": 5, "batch_size": 45, "dtype": "float64"}
    config = create_tiny_config(train=train, model={"layers": SMALL_CNN}, optimizer="sgd")
    unsharded = fit_weights(config, {"train.threads": 1})
    sharded = fit_weights(config, {"train.threads": 4})
    np.testing.assert_allclose(unsharded, sharded, atol=1e-12)


def test_shard_count_depends_on_step_cost():
    cnn = create_network(choose_layers((28, 28, 1)), (28, 28, 1))
    cnn_cost = StepCost(cnn, batch_size=128, augmentation_cost=0)
    for core_count in (1, 2, 3, 7, 16):
        assert cnn_cost.choose_shard_count(core_count) == core_count
    assert StepCost(cnn, batch_size=32, augmentation_cost=0).choose_shard_count(64) <= 32

    mlp = create_network([{"dense": 25}, "sigmoid", {"dense": 10}], (400,))
    assert StepCost(mlp, batch_size=32, augmentation_cost=0).choose_shard_count(16) == 1
