"""Validation of sources."""

import io
import os

import numpy as np
import pandas as pd
import pytest

from nntrain.data.source import PairSource, Source, parse_source
from tests.support.images import encode_image


def test_replace_keeps_in_memory_arrays():
    x = np.zeros((4, 3))
    source = parse_source((x, [0, 1, 0, 1]))
    replaced = source.replace(rows=(0, 2))
    assert replaced.x is source.x
    assert replaced.y is source.y
    assert np.shares_memory(source.x, x)
    assert not source.x.flags.writeable
    assert x.flags.writeable


def test_replace_does_not_read_images_again():
    with io.BytesIO(encode_image(np.zeros((8, 8), np.uint8))) as stream:
        source = parse_source(([stream], ["a"]))
    assert source.replace(rows=(0, 1)).x is source.x


def test_replace_keeps_the_options_of_a_dataframe():
    frame = pd.DataFrame({"size": [1.5, 2.5]})
    source = parse_source((frame, pd.Series(["a", "b"], name="kind")))
    replaced = source.replace(id=False)
    assert replaced.x is frame
    assert replaced.label == "kind"


def test_replace_validates_options():
    with pytest.raises(ValueError, match=r"rows should be \[first, end\]"):
        Source(path="table.csv").replace(rows=(5, 5))


@pytest.mark.skipif(os.name != "posix", reason="requires byte file names")
def test_path_need_not_be_valid_unicode():
    path = os.fsdecode(b"caf\xe9")
    assert Source(path="table.csv").replace(path=path).path == path


def test_pair_source_keeps_the_options_of_its_directory():
    source = PairSource.from_source(Source(path="faces", part="train"), pairs="pairs.csv", same=0)
    assert source.to_config() == {"path": "faces", "part": "train", "pairs": "pairs.csv", "same": 0}
