"""Access to the real datasets, which are in the directory that NNTRAIN_DATA names."""

import contextlib
import os
import tempfile
from pathlib import Path

import numpy as np

from nntrain.data.autodetect.source import autodetect_source
from nntrain.data.loading import read_samples
from nntrain.data.readers.catalog import get_dataset_directory
from nntrain.data.readers.reader import ReadOptions
from nntrain.data.source import Source

DATA_DIRECTORY = get_dataset_directory("mnist").parent.resolve()
LETTER_TABLE = DATA_DIRECTORY / "letter" / "letter-recognition.data"
LETTER_SPLITS = {
    "train": {"path": LETTER_TABLE, "rows": [0, 16_000]},
    "test": {"path": LETTER_TABLE, "rows": [16_000, 20_000]},
}
OMNIGLOT_RUNS = [f"omniglot:run{number:02}" for number in range(1, 21)]
# More steps than any benchmark takes; a watcher stops the fit.
UNLIMITED_STEPS = 10**9


@contextlib.contextmanager
def use_scratch_directory():
    """Change to a temporary working directory, in which the datasets are still found."""
    os.environ["NNTRAIN_DATA"] = str(DATA_DIRECTORY)  # It may have been a relative path.
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        yield


def open_source(path, **options):
    """Open a labeled source as `fit` does, autodetecting the other options."""
    return autodetect_source(Source(path=path, **options), ReadOptions())


def load_digits(name="mnist", **options):
    """Return the `[samples, 28, 28]` images and the integer labels of a named dataset."""
    samples = read_samples(open_source(name, **options))
    return samples.x[..., 0], samples.labels.astype(np.uint8)


def write_digit_table(path, images, labels):
    """Write a CSV file with the label and the pixels of one image in each row."""
    pixels = images.reshape(len(images), -1)
    pixel_columns = [f"pixel{index}" for index in range(pixels.shape[1])]
    header = ",".join(["label", *pixel_columns])
    rows = np.column_stack([labels, pixels])
    np.savetxt(path, rows, fmt="%d", delimiter=",", header=header, comments="")


def list_line_images(dataset_name, part):
    """Return one image path for each text line, which may have several variants."""
    paths = sorted((DATA_DIRECTORY / dataset_name / part).iterdir())
    image_paths = [path for path in paths if path.suffix in (".png", ".jpg")]
    paths_by_line = {get_line_name(path): path for path in image_paths}
    return list(paths_by_line.values())


def get_line_name(path):
    """Return the file name without any suffix: `0001` for `0001.bin.png`."""
    return Path(path).name.partition(".")[0]
