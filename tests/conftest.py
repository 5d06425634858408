"""Fixtures that all tests share."""

import os
from pathlib import Path

import pytest

import nntrain
from tests.support.cli import CliRunner
from tests.support.configs import SMALL_CNN
from tests.support.data import load_digits, save_images

# Tests run in parallel, so MKL must not use every core. nntrain reads OMP_NUM_THREADS as a limit
# on its own workers, so an inherited value would change what the tests exercise.
os.environ.setdefault("MKL_NUM_THREADS", "1")
os.environ.pop("OMP_NUM_THREADS", None)

# The path must be absolute, because every test changes the working directory.
if os.environ.get("NNTRAIN_DATA"):
    os.environ["NNTRAIN_DATA"] = str(Path(os.environ["NNTRAIN_DATA"]).resolve())
REAL_DATA_DIRECTORY = os.environ.get("NNTRAIN_DATA")


@pytest.fixture(autouse=True)
def _use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """A `CliRunner`, which runs nntrain commands in the test's process."""
    # Imported here so that tests of the lower packages do not depend on the command line.
    from nntrain.cli import run

    return CliRunner(run, capsys)


@pytest.fixture(scope="session")
def real_data():
    """A function that returns the path of a dataset in NNTRAIN_DATA, or skips the test."""

    def find_dataset(name):
        if not REAL_DATA_DIRECTORY or not Path(REAL_DATA_DIRECTORY, name).exists():
            pytest.skip(f"requires {name}/ in the directory NNTRAIN_DATA")
        return Path(REAL_DATA_DIRECTORY, name)

    return find_dataset


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    """A directory of 300 digit images, with one subdirectory per class."""
    images, labels = load_digits(300)
    return save_images(tmp_path_factory.mktemp("images"), images, labels)


@pytest.fixture(scope="session")
def classifier_run(tmp_path_factory):
    """The run directory of an accurate digit classifier."""
    config = {
        "task": "classify",
        "data": {"train": "mnist-5k"},
        "model": {"layers": SMALL_CNN},
        "train": {"steps": 400, "batch_size": 64, "threads": 1},
    }
    return nntrain.fit(config, output=tmp_path_factory.mktemp("classifier")).folder


@pytest.fixture(scope="session")
def verifier_run(tmp_path_factory):
    """The run directory of a Siamese network trained on the digits 0 to 7."""
    config = {
        "task": "siamese",
        "data": {"train": {"path": "mnist-5k", "classes": list(range(8))}},
        "model": {"layers": [*SMALL_CNN, {"dense": 12}, "l2_normalize"]},
        "train": {"steps": 400, "batch_size": 64, "threads": 1},
    }
    return nntrain.fit(config, output=tmp_path_factory.mktemp("verifier")).folder
