"""The file that `nntrain embed` writes, which can serve as a gallery."""

import io
import itertools
import logging
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from nntrain.data.labels import format_label
from nntrain.data.readers.array_file import open_array_file
from nntrain.utils.arrays import Array
from nntrain.utils.csv_output import FORMULA_ESCAPE_NOTICE, write_csv_rows
from nntrain.utils.files import open_atomic

GALLERY_SUFFIXES = (".npz", ".h5")


@dataclass(frozen=True, eq=False, kw_only=True)
class EmbeddedSamples:
    """Samples that one model has embedded.

    Attributes:
        embeddings: `[samples, dimensions]`.
        names: The sample names.
        labels: The labels; an empty string where a label is unknown.
        is_blank: `[samples]`, True for an image without content, which matches no identity.
        model_digest: The digest of the model.
    """

    embeddings: Array
    names: list[str]
    labels: list[str]
    is_blank: Array
    model_digest: str

    def is_consistent(self, dimension_count: int) -> bool:
        """Return whether there are samples, all fields agree in length, and all are finite."""
        sample_count = len(self.names)
        return (
            self.embeddings.shape == (sample_count, dimension_count)
            and len(self.labels) == len(self.is_blank) == sample_count > 0
            and bool(np.isfinite(self.embeddings).all())
        )


def write_embeddings(path: Path, samples: EmbeddedSamples) -> None:
    """Write embeddings atomically, as CSV, NumPy or else HDF5 according to the path's suffix."""
    suffix = path.suffix.lower()
    if suffix == ".csv":
        _write_csv(path, samples)
        return
    string_arrays = {"names": np.array(samples.names), "model": np.array(samples.model_digest)}
    if any(samples.labels):
        string_arrays["labels"] = np.array(samples.labels)
    numeric_arrays = {"embeddings": samples.embeddings}
    if samples.is_blank.any():
        numeric_arrays["blanks"] = samples.is_blank.astype(np.uint8)

    buffer = io.BytesIO()
    if suffix == ".npz":
        np.savez(buffer, allow_pickle=False, **numeric_arrays, **string_arrays)
    else:
        with h5py.File(buffer, "w") as hdf5_file:
            for name, strings in string_arrays.items():
                hdf5_file[name] = np.char.encode(strings, "utf-8", "replace")
            hdf5_file.update(numeric_arrays)
    with open_atomic(path) as file:
        file.write(buffer.getbuffer())


def _write_csv(path: Path, samples: EmbeddedSamples) -> None:
    header = ["name", "label", *(f"e{index}" for index in range(samples.embeddings.shape[1]))]
    columns = zip(samples.names, samples.labels, samples.embeddings, strict=True)
    rows = ([name, label, *embedding] for name, label, embedding in columns)
    with open_atomic(path, text=True) as file:
        has_escaped_cells = write_csv_rows(file, itertools.chain([header], rows))
    if has_escaped_cells:
        logging.getLogger("nntrain").info(FORMULA_ESCAPE_NOTICE)


def read_embeddings(path: Path) -> EmbeddedSamples | None:
    """Read a `.npz` or `.h5` file, unvalidated. Return None if it contains no embeddings."""
    with open_array_file(path) as loaders:
        if "embeddings" not in loaders:
            return None

        def read_strings(name: str) -> list[str]:
            return (
                [format_label(value) for value in loaders[name]().ravel()]
                if name in loaders
                else []
            )

        names = read_strings("names")
        is_blank = np.zeros(len(names), bool)
        if "blanks" in loaders:
            is_blank = loaders["blanks"]().ravel() > 0
        return EmbeddedSamples(
            embeddings=loaders["embeddings"](),
            names=names,
            labels=read_strings("labels") or [""] * len(names),
            is_blank=is_blank,
            model_digest="".join(read_strings("model")),
        )
