"""Helpers that read a source without training a model."""

from pathlib import Path

from nntrain.data.autodetect.source import autodetect_source
from nntrain.data.loading import read_samples
from nntrain.data.readers.reader import ReadOptions
from nntrain.data.source import Source


def read_source(path, **options):
    """Autodetect a training source, and return its samples."""
    return read_samples(autodetect_source(Source(path=str(path), **options), ReadOptions()))


def read_csv_text(text, **options):
    """Save `text` as table.csv with its line endings unchanged, and return its samples."""
    Path("table.csv").write_bytes(text.encode())
    return read_source("table.csv", **options)
