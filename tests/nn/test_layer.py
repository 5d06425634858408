"""Registration of layer classes."""

import pytest

from nntrain.nn.layer import Layer


@pytest.mark.usefixtures("isolated_registries")
def test_rejects_duplicate_layer_name():
    with pytest.raises(TypeError, match="'relu' is already registered"):

        class DuplicateRelu(Layer):
            name = "relu"
