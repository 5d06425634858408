"""What `fit` infers from its data, and which sources it rejects."""

import json
from pathlib import Path

import numpy as np
import pytest

import nntrain
from tests.support.configs import create_tiny_config, fit_with_defaults, write_config
from tests.support.data import load_digits, save_images, write_table


def write_pair_config(header, genuine_value, path_prefix="set/"):
    """Write 60 digits, a list of 300 genuine and 300 impostor pairs, and a config for them."""
    save_images("set", *load_digits(60))
    rows = []
    for digit, first, second in np.ndindex(10, 6, 6):
        if first == second:
            continue
        impostor_digit = (digit + 1 + (6 * first + second) % 9) % 10
        anchor = f"{path_prefix}{digit}/{6 * digit + first}.png"
        positive = f"{path_prefix}{digit}/{6 * digit + second}.png"
        negative = f"{path_prefix}{impostor_digit}/{6 * impostor_digit + second}.png"
        rows.append([anchor, positive, genuine_value])
        rows.append([anchor, negative, 1 - genuine_value])
    write_table("pairs.csv", header, rows)
    pairs = {"name": "file", "path": "pairs.csv"}
    return write_config(create_tiny_config("siamese", data={"train": "set"}, pairs=pairs))


def test_splits_do_not_depend_on_input_shape():
    digests = []
    for side in (28, 17):
        run = nntrain.fit(create_tiny_config(data={"shape": [side, side]}))
        digests.append(nntrain.load(run).manifest.compute_digest())
    assert digests[0] == digests[1]


def test_group_column_selects_split_by_groups():
    rows = [[index, f"w{index // 10}", index % 2] for index in range(100)]
    write_table("table.csv", ["size", "writer", "label"], rows)
    config = create_tiny_config(data={"train": {"path": "table.csv", "group": "writer"}})
    model = nntrain.load(nntrain.fit(config))
    assert model.metadata.config["data"]["split"] == "groups"
    assert model.evaluate()["samples"] == 10


@pytest.mark.parametrize("scale", ["standard", "unit"])
def test_normalization_is_fitted_to_training_split_only(scale):
    x = 1e9 + np.arange(40.0).reshape(20, 2)
    y = np.arange(20) % 2
    data = {"train": (x, y), "validation": 0, "test": (2 * x, y), "scale": scale}
    preprocessor = nntrain.load(nntrain.fit(create_tiny_config(data=data))).preprocessor
    normalized = np.empty((20, 2), np.float32)
    preprocessor.normalize(x, normalized)
    if scale == "standard":
        statistics = [normalized.mean(axis=0), normalized.std(axis=0)]
    else:
        statistics = [normalized.min(axis=0), normalized.max(axis=0)]
    np.testing.assert_allclose(statistics, [[0, 0], [1, 1]], atol=1e-6)


def test_rejects_fraction_that_leaves_no_training_data_with_default_test_split():
    with pytest.raises(nntrain.InputError, match=r"data\.test \(0\.1\) leave nothing to train on"):
        nntrain.fit(create_tiny_config(data={"validation": 0.95}))


def test_rejects_inverted_pair_labels_and_suggests_fix(cli):
    config_path = write_pair_config(["a", "b", "same"], genuine_value=0)
    assert "pairs.same: 0" in cli.run_error("fit", config_path)
    assert not list(Path().rglob("*.h5"))
    result = cli.run_json("fit", config_path, "--set", "pairs.same=0")
    assert result["metrics"]["test"]["auc"] > 0.5


@pytest.mark.parametrize("genuine_value", [0, 1])
def test_infers_genuine_value_of_pair_list(cli, genuine_value):
    config_path = write_pair_config(["img1", "img2", "target"], genuine_value, path_prefix="")
    result = cli("fit", config_path, "--json")
    assert f"{genuine_value} means the same" in result.stderr
    assert json.loads(result.stdout)["metrics"]["test"]["genuine_pairs"] == 60


@pytest.mark.parametrize(
    ("path", "key", "value"),
    [
        ("set", "part", "test"),
        ("set", "group", "font"),
        ("set", "order", "F"),
        ("arrays.npz", "label", "0"),
        ("table.csv", "part", "test"),
        ("table.csv", "y", "b"),
        ("table.csv", "pattern", "'(?P<label>.)'"),
    ],
)
def test_rejects_option_that_does_not_apply_to_source(cli, path, key, value):
    images, labels = load_digits(20)
    save_images("set", images, labels)
    np.savez("arrays.npz", x=images, y=labels)
    write_table("table.csv", ["a", "label"], [[1, 2], [3, 4]])
    message = cli.run_error("inspect", f"{{path: {path}, {key}: {value}}}")
    assert key in message
    assert "remove" in message


@pytest.mark.parametrize(
    ("identity_count", "samples_per_identity"), [(10, 10), (19, 10), (10, 3), (13, 2), (5, 7)]
)
def test_few_identities_can_be_split_and_trained(identity_count, samples_per_identity):
    labels = np.repeat(np.arange(identity_count), samples_per_identity)
    centers = np.random.default_rng(0).normal(size=(identity_count, 10))
    x = centers[labels] + 0.2 * np.random.default_rng(1).normal(size=(len(labels), 10))
    run = fit_with_defaults((x, labels), "siamese", steps=20)
    assert run.metrics["test"]["eer"] < 0.4
