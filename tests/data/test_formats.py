"""The format of a source does not affect the model."""

import gzip
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import nntrain
from tests.support.configs import create_tiny_config
from tests.support.data import encode_idx, load_digits, save_images
from tests.support.training import load_weights


def fit_weights(source):
    return load_weights(nntrain.fit(create_tiny_config(data={"train": source})))


def to_column_major_rows(images):
    return images.swapaxes(1, 2).reshape(len(images), -1)


def save_array_files(images, labels):
    rows = images.reshape(len(images), -1)
    np.savez("reversed.npz", X=images[::-1], Y=labels[::-1].astype(float))
    np.savez("one_hot.npz", x=rows.astype(np.int64), y=np.eye(10)[labels])
    np.save("x.npy", images)
    np.save("y.npy", labels)
    with h5py.File("digits.h5", "w") as file:
        file["group/pixels"] = images
        file["group/digit"] = labels.astype("S1")
    scipy.io.savemat("digits.mat", {"X": to_column_major_rows(images), "y": labels[:, None]})
    with h5py.File("v73.mat", "w", userblock_size=512) as file:
        file["X"] = to_column_major_rows(images).T
        file["y"] = labels[None].astype(float)
    hdf5_source = {"path": "digits.h5", "x": "group/pixels", "y": "group/digit"}
    return ["reversed.npz", "one_hot.npz", "x.npy", "digits.mat", "v73.mat", hdf5_source]


def save_idx_files(images, labels):
    Path("idx").mkdir()
    Path("idx/train-images.idx3-ubyte").write_bytes(encode_idx(images))
    Path("idx/train-labels.idx1-ubyte").write_bytes(encode_idx(labels))
    Path("emnist").mkdir()
    transposed = images.swapaxes(1, 2).copy()
    Path("emnist/train-images.idx3-ubyte.gz").write_bytes(gzip.compress(encode_idx(transposed)))
    Path("emnist/train-labels.idx1-ubyte.gz").write_bytes(gzip.compress(encode_idx(labels)))
    return ["idx", "idx/train-images.idx3-ubyte", {"path": "emnist", "order": "F"}]


def save_pixel_tables(images, labels):
    rows = images.reshape(len(images), -1)
    header = ",".join(["label", *(f"pixel{index}" for index in range(784))])
    np.savetxt("bytes.csv", np.column_stack([labels, rows]), "%d", ",", header=header, comments="")
    np.savetxt("floats.tsv", np.column_stack([rows, labels]), "%.1f", "\t")
    return ["bytes.csv", "floats.tsv"]


def save_image_files(images, labels):
    suffixes = (".png", ".BMP", ".pgm", ".tiff")
    directories = [save_images(suffix[1:], images, labels, suffix) for suffix in suffixes]
    shutil.make_archive("images", "zip", ".", "png")
    rows = [f"png/{label}/{index}.png,{label}\n" for index, label in enumerate(labels)]
    Path("list.csv").write_text("file,digit\n" + "".join(rows))
    return [*directories, "images.zip", "list.csv"]


@pytest.mark.parametrize(
    "save_sources", [save_array_files, save_idx_files, save_pixel_tables, save_image_files]
)
def test_every_format_gives_the_same_weights(save_sources):
    expected = fit_weights(load_digits(200))
    for source in save_sources(*load_digits(200)):
        assert (fit_weights(source) == expected).all(), source


def test_matlab_and_channels_first_layouts_give_the_same_weights():
    images, labels = load_digits(200)
    rows = to_column_major_rows(images)
    samples_last = np.moveaxis(images[..., None], 0, 3)
    scipy.io.savemat("last.mat", {"X": samples_last, "y": labels[:, None]})
    scipy.io.savemat("columns.mat", {"X": rows.T, "y": np.eye(10)[labels].T})
    scipy.io.savemat("sparse.mat", {"X": scipy.sparse.csc_array(rows * 1.0), "y": labels})
    struct = {"train": {"images": rows, "labels": labels}, "mapping": 1}
    scipy.io.savemat("struct.mat", {"dataset": struct})
    channels_first = (images[:, None], labels)

    expected = fit_weights((images, labels))
    for source in ("last.mat", "columns.mat", "sparse.mat", "struct.mat", channels_first):
        np.testing.assert_allclose(fit_weights(source), expected, atol=1e-5)


def test_order_transposes_the_dataset_but_not_image_files():
    images, labels = load_digits(200)
    save_idx_files(images, labels)
    save_images("png", images, labels)
    config = create_tiny_config(data={"train": {"path": "emnist", "order": "F"}})
    model = nntrain.load(nntrain.fit(config))
    np.testing.assert_allclose(model.probabilities("png"), model.probabilities(images), atol=1e-6)
    assert model.evaluate("emnist")["seen_in_training"] == 160
