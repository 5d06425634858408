"""A trained recognizer that the recognition tests share."""

import contextlib

import pytest

import nntrain
from tests.support.printed_lines import create_line_config, save_lines


@pytest.fixture(scope="session")
def recognizer_run(tmp_path_factory):
    """The run directory of a recognizer for printed lines of the characters 0, 1, 2 and 7."""
    directory = tmp_path_factory.mktemp("recognizer")
    with contextlib.chdir(directory):
        config = create_line_config(save_lines("lines", 200), steps=300)
        return directory / nntrain.fit(config).folder


@pytest.fixture(scope="session")
def recognizer(recognizer_run):
    return nntrain.load(recognizer_run)
