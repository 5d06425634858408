import numpy as np
import pytest

import nntrain
from nntrain.models.labeled_data import load_held_out_split
from tests.support.configs import create_tiny_config, write_config
from tests.support.training import load_weights


def test_starts_from_checkpoint_weights(classifier_run):
    config = {
        "task": "classify",
        "data": {"train": "mnist-5k"},
        "model": {"weights": classifier_run},
    }
    parent = nntrain.load(classifier_run)
    assert (load_weights(nntrain.fit(config, {"train.steps": 0})) == parent.weights).all()

    # With different classes, every layer except the output layer is copied.
    child = nntrain.load(nntrain.fit(config, {"train.steps": 0, "data.train.classes": [3, 5, 8]}))
    parent_tensors = parent.network.to_state_dict(parent.weights)
    changed_paths = {
        path
        for path, tensor in child.network.to_state_dict(child.weights).items()
        if not np.array_equal(tensor, parent_tensors[path])
    }
    assert changed_paths == {"10/weight", "10/bias"}
    with pytest.raises(nntrain.InputError, match="layer 0 needs a weight"):
        nntrain.fit(config, {"model.layers": [{"dense": 3}]})


def test_fine_tuning_keeps_normalization_and_test_split():
    parent_run = nntrain.fit(write_config(create_tiny_config(data={"scale": "standard"})))
    child_run = nntrain.fit("config.yaml", {"seed": 1, "model.weights": parent_run.checkpoint})
    parent = nntrain.load(parent_run)
    child = nntrain.load(child_run)
    assert child_run.metrics["test"]["seen_in_training"] == 0
    parent_test_names = set(load_held_out_split(parent).dataset.names)
    assert set(load_held_out_split(child).dataset.names) == parent_test_names
    assert child.evaluate() == child_run.metrics["test"]
    assert child.preprocessor.normalization.offset == parent.preprocessor.normalization.offset
