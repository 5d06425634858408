"""Small datasets, and the split tables that runs write."""

import csv
from pathlib import Path

import numpy as np

from nntrain.data.dataset_builder import build_dataset
from nntrain.data.labels import to_string_array
from nntrain.data.samples import Samples
from nntrain.data.source import Source
from nntrain.preprocessing.table import TablePreprocessor


def create_dataset(values, labels, groups=None, pairs=None):
    """Return a dataset with one feature per sample. With `pairs`, it is a `PairDataset`."""
    if groups is not None:
        groups = to_string_array([str(group) for group in groups])
    samples = Samples(
        x=np.array(values, np.float32)[:, None],
        labels=to_string_array([str(label) for label in labels]),
        names=np.arange(len(values)),
        groups=groups,
        pairs=None if pairs is None else np.array(pairs),
    )
    return build_dataset(samples, Source(path="memory"), TablePreprocessor(shape=(1,)))


def read_split_rows(run_directory, split_name):
    """Return `(sample name, label)` for each sample of a split, from the run's splits.csv."""
    with Path(run_directory, "splits.csv").open(encoding="utf-8", newline="") as file:
        return [(row[0], row[1]) for row in csv.reader(file) if row[2] == split_name]
