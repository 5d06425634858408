import pytest

import nntrain
from tests.support.configs import create_tiny_config


def test_resumes_with_two_element_data_shape():
    config = create_tiny_config(data={"shape": [12, 16]})
    nntrain.fit(config, output="run")
    assert nntrain.fit(config, {"train.steps": 12}, output="run", resume=True).steps == 12
    with pytest.raises(nntrain.InputError, match=r"data\.shape was \[12, 16, 1\]"):
        nntrain.fit(config, {"train.steps": 14, "data.shape": [16, 12]}, output="run", resume=True)
