import os
from pathlib import Path

import numpy as np
import pytest

import nntrain
from nntrain.nn import Loss
from nntrain.nn.layers.dense import Dense
from nntrain.nn.layers.normalization import BatchNorm
from nntrain.nn.layers.pooling import MaxPool
from tests.support.configs import create_tiny_config, write_config
from tests.support.data import load_digits
from tests.support.networks import create_random_architecture
from tests.support.paths import CONFIGS_DIRECTORY
from tests.support.training import load_weights
from tests.training.gradcheck.fault_injection import ERROR_FACTOR, inject_layer_error

ARCHITECTURE_COUNT = int(os.environ.get("NNTRAIN_TEST_ARCHITECTURES", "100"))
CONV_POOL_LAYERS = [{"conv": {"filters": 3, "kernel": 3}}, "relu", {"max_pool": 2}]
CONV = {"conv": {"filters": 4, "kernel": 3, "padding": "same"}}
BATCH_NORM_NETWORKS = {
    "deep conv": [{"max_pool": 3}, *[CONV, "batch_norm", "relu"] * 24],
    "deep dense": [{"dense": 32}, "batch_norm", "relu"] * 66,
    "shallow": [CONV, "batch_norm", "relu", {"dense": 8}, "batch_norm", "relu"],
}


@pytest.mark.parametrize("seed", range(ARCHITECTURE_COUNT))
def test_random_architecture_passes(seed):
    rng = np.random.default_rng(seed)
    layers, shape = create_random_architecture(rng)
    loss = str(rng.choice([name for name in Loss.get_registry() if name != "ctc"]))
    pixels = rng.integers(256, size=(40, *shape))
    is_foreground = rng.random((40, *shape)) < rng.random()
    x = (pixels * is_foreground).astype(np.uint8)
    y = np.arange(40) % rng.integers(2, 6)
    config = {
        "task": "classify" if loss in ("softmax", "sigmoid") else "siamese",
        "seed": seed,
        "data": {"train": (x, y), "validation": 0, "test": 0},
        "model": {"layers": layers},
        "loss": {"name": loss, "l2": float(rng.choice([0, 1]))},
    }
    if len(shape) == 3:
        config["data"] |= {"shape": shape, "content": "photo"}
    if loss in ("contrastive", "exponential"):
        config["pairs"] = str(rng.choice(["batch", "random", "balanced"]))
    report = nntrain.gradcheck(config)
    assert report.passed, [tensor for tensor in report.tensors if not tensor.passed]


def test_detects_error_that_only_affects_float32(monkeypatch):
    original_bind = Dense.bind

    def bind_with_float32_error(layer, context):
        if context.training and context.x.dtype == np.float32:
            gradient = context.gradients["weight"]
            context.record(backward=[lambda: np.multiply(gradient, ERROR_FACTOR, out=gradient)])
        original_bind(layer, context)

    monkeypatch.setattr(Dense, "bind", bind_with_float32_error)
    assert not nntrain.gradcheck(create_tiny_config()).passed


def test_passes_on_blank_backgrounds_with_zero_biases():
    config = create_tiny_config(model={"layers": CONV_POOL_LAYERS}, augment=False)
    assert nntrain.gradcheck(config).passed


def test_detects_max_pool_that_backpropagates_to_every_tie(monkeypatch):
    def bind_faulty_reduction(layer, context, parts, out):
        is_maximum = context.allocate_buffer(parts.shape, bool)
        context.record(
            forward=[
                lambda: parts.max(axis=0, out=out),
                lambda: np.equal(parts, out, out=is_maximum),
            ],
            backward=[lambda: np.multiply(out, is_maximum, out=parts)],
        )

    monkeypatch.setattr(MaxPool, "bind_reduction", bind_faulty_reduction)
    digit_images, y = load_digits(200)
    gray_levels = np.arange(40, 240, dtype=np.uint8)
    uniform_images = np.broadcast_to(gray_levels[:, None, None], (200, 8, 8))
    for x in (digit_images, uniform_images):
        config = create_tiny_config(
            data={"train": (x, y)}, model={"layers": CONV_POOL_LAYERS}, augment=False
        )
        assert not nntrain.gradcheck(config).passed


@pytest.mark.parametrize("blank_images", [False, True])
@pytest.mark.parametrize("network_name", BATCH_NORM_NETWORKS)
def test_any_depth_passes_and_injected_error_fails(network_name, blank_images, monkeypatch):
    x, y = load_digits(200)
    if blank_images:
        x = np.zeros_like(x)
    config = create_tiny_config(
        data={"train": (x, y), "validation": 0, "test": 0},
        model={"layers": BATCH_NORM_NETWORKS[network_name]},
    )
    assert nntrain.gradcheck(config).passed

    inject_layer_error(monkeypatch, BatchNorm, "weight")
    tensors = nntrain.gradcheck(config).tensors
    faulty_tensors = [tensor for tensor in tensors if "batch_norm.weight" in tensor.name]
    assert faulty_tensors
    assert not any(tensor.passed for tensor in faulty_tensors)


def test_leaves_weights_and_statistics_unchanged():
    layers = [{"dense": 8}, "batch_norm", {"dropout": 0.5}, "relu"]
    run = nntrain.fit(create_tiny_config(model={"layers": layers}, train={"steps": 0}))
    state_dict = nntrain.load(run).network.to_state_dict(load_weights(run))
    assert run.gradcheck.passed
    assert not state_dict["0/bias"].any()
    assert not state_dict["1/running_mean"].any()
    assert (state_dict["1/running_var"] == 1).all()


def test_siamese_output_bias_with_zero_gradient_passes():
    output_bias = nntrain.gradcheck(create_tiny_config("siamese")).tensors[-1]
    assert output_bias.name == "2.dense.bias"
    assert output_bias.passed
    assert abs(output_bias.analytical) < 1e-12


def test_failure_names_tensor_and_prevents_training(cli, monkeypatch):
    inject_layer_error(monkeypatch, Dense, "weight")
    assert "0.dense.weight" in cli.run_error("fit", write_config(create_tiny_config()), status=1)
    assert not list(Path().rglob("*.h5"))
    assert "FAILED" in cli("gradcheck", "config.yaml").stdout


def test_command_checks_config_and_every_weight(cli):
    assert "numerical" in cli.run_ok("gradcheck", CONFIGS_DIRECTORY / "digits.yaml")
    config = write_config(create_tiny_config(data={"shape": [5, 4]}))
    report = cli.run_json("gradcheck", config, "--all")
    assert report["passed"]
    for tensor in report["tensors"]:
        assert tensor["passed"]
        assert tensor["error"] < 1e-5
