"""NumPy and MATLAB files."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io

from nntrain.data.readers.array_file import open_array_file
from nntrain.parallel.shared_memory import is_shared
from tests.support.data import load_digits


def write_v73_characters(file, name, text):
    file[name] = np.array([list(map(ord, text))], np.uint16)
    file[name].attrs["MATLAB_class"] = np.bytes_("char")
    return file[name].ref


def save_v5_characters(path, x, labels):
    scipy.io.savemat(path, {"X": x, "y": labels})


def save_v5_cells(path, x, labels):
    scipy.io.savemat(path, {"X": x, "y": np.array(list(labels), object)})


def save_v73_characters(path, x, labels):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["X"] = x.T
        write_v73_characters(file, "y", labels)


def save_v73_cells(path, x, labels):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["X"] = x.T
        references = [
            write_v73_characters(file, f"#refs#/{index}", label)
            for index, label in enumerate(labels)
        ]
        file.create_dataset("y", data=[references], dtype=h5py.ref_dtype)
        file["y"].attrs["MATLAB_class"] = np.bytes_("cell")


@pytest.mark.parametrize(
    "save_file", [save_v5_characters, save_v5_cells, save_v73_characters, save_v73_cells]
)
def test_reads_matlab_text_labels(cli, save_file):
    save_file("data.mat", np.random.default_rng(0).normal(size=(60, 4)), "abc" * 20)
    assert cli.run_json("inspect", "data.mat")["classes"] == {"a": 20, "b": 20, "c": 20}


def test_column_major_default_is_reported(cli):
    images, labels = load_digits(100)
    scipy.io.savemat("digits.mat", {"X": images.reshape(100, -1), "y": labels})
    assert "order: C" in cli("init", "digits.mat").stderr


@pytest.mark.parametrize("save_archive", [np.savez, np.savez_compressed])
def test_npz_arrays_match_numpy_load(save_archive):
    x = np.arange(24).reshape(2, 3, 4)
    numeric_arrays = [np.asfortranarray(x), x.astype(">f8"), x > 5, x[:0]]
    text_arrays = [np.array("é"), np.array(["", ""])]
    save_archive("arrays.npz", *numeric_arrays, *text_arrays, large=np.ones(2**24 + 1, np.uint8))
    with open_array_file(Path("arrays.npz")) as loaders, np.load("arrays.npz") as archive:
        for name, expected in archive.items():
            np.testing.assert_array_equal(loaders[name](), expected, strict=True)
        assert is_shared(loaders["large"]()), "each worker process would need a copy"
