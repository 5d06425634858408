"""Exception messages."""

import pickle

from nntrain.utils.errors import MissingExtraError


def test_missing_extra_error_survives_pickling():
    error = MissingExtraError("onnx")
    error.args += ("; the run is saved",)
    copy = pickle.loads(pickle.dumps(error))
    assert copy.extra == "onnx"
    assert str(copy) == str(error)
    assert str(copy).endswith('pip install ".[onnx]"; the run is saved')
