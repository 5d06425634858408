"""Configs that train quickly."""

from pathlib import Path

import numpy as np
import yaml

import nntrain
from tests.support.data import load_digits

SMALL_CNN = [
    {"conv": {"filters": 8, "kernel": 5}},
    {"max_pool": 2},
    "batch_norm",
    "relu",
    {"conv": {"filters": 16, "kernel": 5}},
    {"max_pool": 2},
    "batch_norm",
    "relu",
    {"dense": 64},
    "relu",
]


def create_tiny_config(task="classify", train=None, data=None, **sections):
    """Return a config that trains a small dense network on 200 digits for 10 steps.

    `data` is merged into the data section. `train` and `sections` replace whole sections.
    """
    layers = [{"dense": 16}, "relu"]
    if task == "siamese":
        layers.append({"dense": 4})
    if train is None:
        train = {"steps": 10, "batch_size": 32, "threads": 1}
    return {
        "task": task,
        "data": {"train": load_digits(200), **(data or {})},
        "model": {"layers": layers},
        "train": train,
        **sections,
    }


def write_config(config, path="config.yaml"):
    """Save `config` as YAML. In-memory training arrays go to an .npz file with the same stem."""
    path = Path(path)
    source = config["data"]["train"]
    if isinstance(source, tuple):
        archive_path = path.with_suffix(".npz")
        np.savez(archive_path, x=source[0], y=source[1])
        config = config | {"data": config["data"] | {"train": archive_path.name}}
    path.write_text(yaml.safe_dump(config), encoding="utf-8")
    return path


def fit_with_defaults(source, task="classify", steps=150, **overrides):
    """Train on `source` with the task's defaults. `model_size=...` overrides `model.size`."""
    config = {"task": task, "data": {"train": source}, "train": {"steps": steps, "threads": 1}}
    dotted_overrides = {key.replace("_", "."): value for key, value in overrides.items()}
    return nntrain.fit(config, dotted_overrides)
