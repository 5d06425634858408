"""Nested blocks, frozen layers, and loss layers that run only in training."""

import h5py
import numpy as np
import pytest

import nntrain
from nntrain.nn.layers.dense import Dense
from nntrain.nn.losses.classification import SoftmaxLoss
from nntrain.nn.losses.embedding import EmbeddingLoss
from tests.experiments.test_resuming import StoppingWatcher
from tests.support.configs import create_tiny_config, write_config
from tests.support.data import load_digits
from tests.support.training import assert_same_run

CONV = {"conv": {"filters": 4, "kernel": 3, "padding": "same"}}
NESTED_LAYERS = [
    CONV,
    {"max_pool": [4, 2]},
    {"residual": [CONV, "batch_norm", "relu"]},
    {"adaptive_pool": 2},
]


def load_state_dict(run):
    model = nntrain.load(run.folder / "best.h5")
    return model.network.to_state_dict(model.weights)


def test_nested_tensors_are_named_by_path(cli):
    run = nntrain.fit(write_config(create_tiny_config(model={"layers": NESTED_LAYERS})))
    with h5py.File(run.checkpoint) as file:
        assert file["params/2/0/weight"].shape == (4, 4, 3, 3)
        assert file["params/2/1/running_var"].shape == (4,)
        assert file["params/4/weight"].shape == (10, 16)
    assert "2/0.conv.weight" in [tensor.name for tensor in run.gradcheck.tensors]
    assert "2/1 batch_norm" in cli.run_ok("inspect", run.folder)

    repeated_run = nntrain.fit(run.folder / "config.yaml")
    np.testing.assert_array_equal(
        load_state_dict(repeated_run)["2/0/weight"], load_state_dict(run)["2/0/weight"]
    )


@pytest.mark.parametrize(
    ("entry", "expected_message"),
    [
        ({"residual": [CONV]}, "give 28×28×4, which cannot be added to 28×28×1"),
        ({"residual": ["relu", {"max_pool": 40}]}, "layer 0/1, max_pool: a window of 40×40"),
        ({"residual": ["rleu"]}, "did you mean 'relu'"),
        ({"residual": ["relu"] * 200}, "at most 200 layers"),
        ({"max_pool": {"size": 2, "padding": 2}}, "at most half"),
    ],
)
def test_rejects_invalid_layer(cli, entry, expected_message):
    config_path = write_config(create_tiny_config(model={"layers": [entry]}))
    assert expected_message in cli.run_error("fit", config_path)


@pytest.mark.parametrize("frozen", [[0], [0, 1, 2], [2], ["2/1"], [4]])
def test_training_changes_exactly_the_unfrozen_tensors(frozen):
    pretrained_run = nntrain.fit(create_tiny_config(model={"layers": NESTED_LAYERS}))
    model_section = {"weights": pretrained_run.checkpoint, "frozen": frozen}
    run = nntrain.fit(create_tiny_config(model=model_section))
    before = load_state_dict(pretrained_run)
    after = load_state_dict(run)

    unchanged_paths = {path for path in before if (before[path] == after[path]).all()}
    frozen_prefixes = tuple(f"{layer_path}/" for layer_path in frozen)
    assert unchanged_paths == {path for path in before if path.startswith(frozen_prefixes)}

    checked_layers = {tensor.name.partition(".")[0] for tensor in run.gradcheck.tensors}
    trained_layers = {path.rpartition("/")[0] for path in before.keys() - unchanged_paths}
    assert checked_layers == trained_layers


def test_rejects_unknown_frozen_layer(cli):
    config_path = write_config(create_tiny_config())
    assert "no layer 7" in cli.run_error("fit", config_path, "--set", "model.frozen=[7]")


@pytest.mark.usefixtures("isolated_registries")
def test_loss_weights_are_trained_and_resumed_but_not_part_of_the_model():
    class CenterLoss(EmbeddingLoss):
        name = "centers"

        def create_layers(self, class_sizes):
            return [Dense(units=len(class_sizes))]

        def score(self, outputs, targets):
            # Evaluation omits the loss layers, so there can be fewer columns than classes.
            labels = targets.labels % outputs.shape[1]
            return SoftmaxLoss().score(outputs, labels)

    config = create_tiny_config("siamese", {"steps": 100}, loss="centers")
    run = nntrain.fit(config, output="uninterrupted")
    assert run.gradcheck.tensors[-1].name == "loss/0.dense.bias"
    assert run.metrics["test"]["eer"] < 0.35
    images, _ = load_digits(10)
    assert nntrain.load(run).embed(images).shape == (10, 4)
    with h5py.File(run.checkpoint) as best_file:
        assert set(best_file["params"]) == {"0", "2"}
    with h5py.File("uninterrupted/last.h5") as last_file:
        assert last_file["resume/loss/0/weight"].shape == (10, 4)

    with pytest.raises(nntrain.Interrupted):
        nntrain.fit(config, output="resumed", watcher=StoppingWatcher(60))
    nntrain.fit(config, output="resumed", resume=True)
    assert_same_run("uninterrupted", "resumed")
