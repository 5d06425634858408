"""The options and checks that apply to every format."""

import numpy as np
import pytest

import nntrain
from nntrain.utils.errors import InputError
from tests.data.reading import read_source
from tests.support.configs import create_tiny_config
from tests.support.data import load_digits


def test_renamed_classes_keep_the_order_of_the_original_labels():
    images, labels = load_digits(200)
    source = {"x": images, "y": np.where(labels == 0, 10, labels), "rename": {10: 0}}
    model = nntrain.load(nntrain.fit(create_tiny_config(data={"train": source})))
    assert model.classes == tuple("1234567890")


def test_rows_and_classes_select_samples():
    images, labels = load_digits(200)
    np.savez("digits.npz", x=images, y=labels)
    samples = read_source("digits.npz", rows=(10, 70), classes=("0", "3"))
    assert samples.names.tolist() == [*range(11, 21), *range(61, 71)]
    with pytest.raises(InputError, match="no class 33"):
        read_source("digits.npz", classes=("33",))
    with pytest.raises(InputError, match="there are 200"):
        read_source("digits.npz", rows=(0, 300))


def test_non_finite_array_value_is_located():
    x = np.ones((20, 3))
    x[4, 1] = np.inf
    with pytest.raises(InputError, match="row 5, column 2"):
        nntrain.fit(create_tiny_config(data={"train": (x, np.arange(20) % 2)}))
