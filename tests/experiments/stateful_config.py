"""The config for tests that compare a resumed run with an uninterrupted one."""

from tests.support.configs import SMALL_CNN, create_tiny_config


def create_stateful_config(task, **train_options):
    """Return a config with augmentation, dropout, batch norm, a schedule and early stopping."""
    layers = [*SMALL_CNN, {"dropout": 0.2}, {"dense": 8}]
    train_section = {"epochs": 6, "batch_size": 24, "patience": 4, **train_options}
    return create_tiny_config(task, train=train_section, model={"layers": layers})
