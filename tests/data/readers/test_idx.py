"""IDX files."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from nntrain.data.readers.idx import DTYPES_BY_CODE, read_idx_array
from nntrain.utils.errors import InputError
from tests.support.data import encode_idx


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(sorted(DTYPES_BY_CODE)), array_shapes(max_dims=4), st.data())
def test_reads_valid_file_and_rejects_wrong_length(type_code, shape, data):
    array = data.draw(arrays(DTYPES_BY_CODE[type_code], shape))
    content = encode_idx(array, type_code)
    truncated_contents = [content[:length] for length in range(len(content))]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "array.idx")
        path.write_bytes(content)
        np.testing.assert_array_equal(read_idx_array(path), array)
        path.write_bytes(data.draw(st.sampled_from([content + b"x", *truncated_contents])))
        with pytest.raises(InputError, match="as IDX"):
            read_idx_array(path)
