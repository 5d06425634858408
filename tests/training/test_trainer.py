import numpy as np

import nntrain
from nntrain.data.samplers import ShuffledStream
from tests.support.configs import create_tiny_config, write_config
from tests.support.data import load_digits
from tests.support.training import load_weights


def test_trains_batch_norm_on_33_samples_in_batches_of_32():
    x, y = load_digits(40)
    config = create_tiny_config(
        train={"epochs": 2, "batch_size": 32},
        data={"train": (x[:33], y[:33]), "validation": 0, "test": 0},
        model={"layers": [{"dense": 4}, "batch_norm"]},
    )
    assert np.isfinite(load_weights(nntrain.fit(config))).all()

    stream = ShuffledStream(item_count=33, seed=0)
    indices = np.concatenate([stream.get_batch(step, 32) for step in range(33)])
    assert (np.bincount(indices) == 32).all()


def test_early_stopping_keeps_last_of_equal_scores():
    config = create_tiny_config(
        train={"epochs": 50, "patience": 2}, optimizer={"name": "sgd", "lr": 1e-9}
    )
    run = nntrain.fit(config)
    history = nntrain.load(run).metadata.history
    assert len(history) == 3
    assert run.best_step == run.steps
    assert run.steps == history[-1]["step"]


def test_divergence_stops_and_keeps_finite_checkpoint(cli):
    config = create_tiny_config(train={"steps": 200}, optimizer={"name": "sgd", "lr": 1e12})
    message = cli.run_error("fit", write_config(config), status=1)
    assert "diverged" in message
    assert "optimizer.lr" in message
    assert np.isfinite(load_weights("runs/config")).all()


def test_collapse_stops_and_keeps_initial_checkpoint(cli):
    config = create_tiny_config(
        "siamese",
        train={"epochs": 30},
        model={"layers": [{"dense": 8}, "relu", {"dense": 2}, "relu"]},
        optimizer={"name": "adam", "lr": 3},
    )
    assert "collapsed" in cli.run_error("fit", write_config(config), status=1)
    assert nntrain.load("runs/config/last.h5").metadata.step == 0
