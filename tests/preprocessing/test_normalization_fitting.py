"""Selection and fitting of the normalization."""

import numpy as np
import pytest
import scipy.io

import nntrain
from nntrain.preprocessing.fit_inputs import FitOptions, TrainingValues
from nntrain.preprocessing.normalization import Normalization
from nntrain.preprocessing.normalization_fitting import fit_normalization
from nntrain.preprocessing.photo import PhotoPreprocessor
from nntrain.preprocessing.table import TablePreprocessor
from nntrain.utils.errors import InputError
from tests.support.configs import create_tiny_config
from tests.support.data import write_table

TABLE = TablePreprocessor(shape=(1,))
PHOTO = PhotoPreprocessor(shape=(2, 2, 1))


def create_training_values(x, train_count):
    rows = np.arange(train_count)
    return TrainingValues(x, train_rows=rows, train_labels=rows % 2, names=np.arange(len(x)))


def test_statistics_exclude_held_out_rows():
    training = create_training_values(np.array([[1.0], [5.0], [1000.0]]), train_count=2)
    preprocessor, _ = fit_normalization(TABLE, training, FitOptions())
    assert preprocessor.normalization == Normalization("standard", offset=(3.0,), gain=(0.5,))


@pytest.mark.parametrize(
    ("preprocessor", "scale"), [(TABLE, "local"), (TABLE, "imagenet"), (PHOTO, "robust")]
)
def test_rejects_scale_for_another_kind_of_sample(preprocessor, scale):
    training = create_training_values(np.zeros((2, *preprocessor.shape)), train_count=2)
    with pytest.raises(InputError, match=f"data.scale: {scale} applies to"):
        fit_normalization(preprocessor, training, FitOptions(scale=scale))


@pytest.mark.parametrize(
    ("parent_fields", "scale", "is_inherited"),
    [
        ({}, None, True),
        ({}, "standard", True),
        ({}, "unit", False),
        ({"shape": (4, 4, 1)}, None, False),
        ({"value_range": (0.0, 1.0)}, None, False),
    ],
)
def test_parent_normalization_is_inherited_for_the_same_input(parent_fields, scale, is_inherited):
    normalization = Normalization("standard", offset=(7.0,), gain=(3.0,))
    parent = PhotoPreprocessor(
        **{"shape": PHOTO.shape, **parent_fields}, normalization=normalization
    )
    training = create_training_values(np.zeros((2, *PHOTO.shape), np.uint8), train_count=2)
    preprocessor, _ = fit_normalization(PHOTO, training, FitOptions(scale=scale, parent=parent))
    assert (preprocessor.normalization == normalization) == is_inherited


@pytest.mark.parametrize("distribution", ["sentinels", "offset", "orders of magnitude"])
def test_extreme_values_do_not_flatten_a_feature(cli, distribution):
    x = np.random.default_rng(0).normal(size=(1500, 3)).round(3)
    labels = (x[:, 0] > 0).astype(int)
    if distribution == "orders of magnitude":
        x[:, 0] = 10 ** (4 + 1.5 * x[:, 0])
    elif distribution == "offset":
        x[:, 0] += 1000
    x[:3, 0] = 999999
    write_table("t.csv", ["a", "b", "c", "label"], np.column_stack([x, labels]).tolist())

    stderr = cli("init", "t.csv").stderr
    assert "feature 'a'" in stderr
    assert ("999999 in sample 1" in stderr) == (distribution != "orders of magnitude")
    assert cli.run_json("fit", "--set", "train.steps=300")["metrics"]["test"]["accuracy"] >= 0.96
    pytest.importorskip("onnxruntime")
    cli.run_ok("export", "--checkpoint", "runs/config", "--output", "m.onnx")


def test_theta_matrices_receive_raw_values():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 4)) * 5
    thetas = {"Theta1": rng.normal(size=(3, 5)), "Theta2": rng.normal(size=(3, 4))}
    scipy.io.savemat("w.mat", thetas)
    config = create_tiny_config(
        train={"steps": 0},
        data={"train": (x, np.arange(50) % 3)},
        model={"layers": [{"dense": 3}, "sigmoid"], "weights": "w.mat"},
        loss="sigmoid",
    )
    run = nntrain.fit(config)
    expected = x
    for theta in thetas.values():
        expected = 1 / (1 + np.exp(-(expected @ theta[:, 1:].T + theta[:, 0])))
    np.testing.assert_allclose(nntrain.load(run).probabilities(x), expected, atol=1e-5)
