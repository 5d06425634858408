"""Formats that plugins register."""

from pathlib import Path

import numpy as np
import pytest

from nntrain.data.readers import registry
from nntrain.data.readers.array_samples import create_samples
from nntrain.data.readers.reader import Reader
from nntrain.data.source import Source
from nntrain.utils.errors import InputError
from tests.data.reading import read_source


class ArffReader(Reader):
    @classmethod
    def can_read(cls, source):
        return source.path.endswith(".arff")

    def read(self, source, options):
        lines = self.path.read_text().partition("@DATA\n")[2].splitlines()
        cells = np.array([line.split(",") for line in lines])
        yield create_samples(cells[:, :-1].astype(float), cells[:, -1], None, self.path)


@pytest.fixture(autouse=True)
def _register_arff_reader(monkeypatch):
    monkeypatch.setattr(registry, "_plugin_readers", [])
    registry.register_reader(ArffReader)
    Path("iris.arff").write_text("@RELATION iris\n@DATA\n1.5,2,a\n3,4,b\n5,6,a\n")


def test_plugin_reads_a_rejected_format_with_the_common_options():
    samples = read_source("iris.arff", classes=["a"])
    assert samples.x.tolist() == [[1.5, 2], [5, 6]]
    assert samples.names.tolist() == [1, 3]


def test_plugin_format_rejects_unsupported_option():
    with pytest.raises(InputError, match="header cannot apply to this source"):
        read_source("iris.arff", header=True)


def test_plugin_format_inherits_options_by_format():
    training_source = Source(path="iris.arff", shape=(1, 2), rename={"a": "setosa"})
    same_format = registry.inherit_source_options(Source(path="test.arff"), training_source)
    other_format = registry.inherit_source_options(Source(path="test.csv"), training_source)
    assert same_format.shape == (1, 2)
    assert other_format.shape is None
    assert other_format.rename == {"a": "setosa"}
