"""Reading of an opened source, with the options that all formats share."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nntrain.data.labels import normalize_label
from nntrain.data.readers.pair_file import read_pair_samples
from nntrain.data.readers.reader import OpenedSource, ReadOptions
from nntrain.data.samples import ImageFiles, Samples, concatenate_samples
from nntrain.data.source import PairSource, Source
from nntrain.preprocessing.pixel_rows import reshape_rows
from nntrain.utils import limits
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import format_list, suggest_name

# Querying the usable memory takes system calls, so it is not done for every block.
BLOCKS_PER_MEMORY_CHECK = 64
# A longer last axis cannot be the channels, which are at most RGBA.
MAX_CHANNELS = 4


def iterate_samples(opened: OpenedSource) -> Iterator[Samples]:
    """Yield the selected samples in nonempty blocks, with names, and with channels last.

    Labels are as in the file: `source.rename` is applied only to select `source.classes`.

    Raises:
        InputError: The data is invalid, or lacks the requested rows or classes.
    """
    source = opened.source
    blocks = _select_rows(opened.reader.read(source, opened.options), source)
    if source.classes is not None:
        blocks = _select_classes(blocks, source, source.classes)
    for samples in blocks:
        if len(samples) == 0:
            continue
        if isinstance(samples.x, ImageFiles):
            yield samples
        else:
            yield replace(samples, x=_to_channels_last(samples.x, source))


def read_samples(opened: OpenedSource) -> Samples:
    """Return all the samples of `iterate_samples`, or those that a pair file lists.

    Raises:
        InputError: The data is invalid, has no samples, or does not fit in memory.
    """
    source = opened.source
    if isinstance(source, PairSource):
        return read_pair_samples(source, _read_class_directories(opened))
    blocks = []
    byte_count = 0
    for block in iterate_samples(opened):
        blocks.append(block)
        if not isinstance(block.x, ImageFiles):
            byte_count += block.x.nbytes
        if len(blocks) % BLOCKS_PER_MEMORY_CHECK == 0:
            # Concatenation makes a second copy.
            limits.require_memory(2 * byte_count, str(source), "select fewer rows")
    if not blocks:
        raise InputError(f"{source}: has no samples")
    return concatenate_samples(blocks) if len(blocks) > 1 else blocks[0]


def _read_class_directories(opened: OpenedSource) -> Samples | None:
    if not opened.reader.has_class_directories:
        return None
    return next(iterate_samples(opened._replace(options=ReadOptions(labeled=False))), None)


def _select_rows(blocks: Iterator[Samples], source: Source) -> Iterator[Samples]:
    """Number the samples that have no names, and then apply `source.rows`."""
    row_count = 0
    for samples in blocks:
        offset = row_count
        row_count += len(samples)
        if samples.names is None:
            samples = replace(samples, names=np.arange(offset + 1, row_count + 1))
        if source.rows:
            first, end = source.rows
            samples = samples[max(0, first - offset) : max(0, end - offset)]
        yield samples
    if source.rows and source.rows[1] > row_count:
        raise InputError(
            f"{source}: rows asks for {source.rows[1]:,} rows, but there are {row_count:,}"
        )


def _select_classes(
    blocks: Iterator[Samples], source: Source, classes: tuple[str, ...]
) -> Iterator[Samples]:
    selected_classes = set(classes)
    present_classes = set()
    for samples in blocks:
        if samples.labels is None:
            raise InputError(f"{source}: has no labels to select classes by; remove classes")
        names = [normalize_label(source.rename.get(label, label)) for label in samples.labels]
        present_classes.update(names)
        yield samples[np.array([name in selected_classes for name in names], bool)]
    missing_classes = [name for name in classes if name not in present_classes]
    if missing_classes:
        fix = suggest_name(missing_classes[0], sorted(present_classes))
        raise InputError(f"{source}: has no class {format_list(missing_classes)}; {fix}")


def _to_channels_last(x: Array, source: Source) -> Array:
    """Return `[samples, height, width, channels]`, or rows if they have no `source.shape`."""
    if x.ndim == 2:
        if source.shape is None:
            return x
        return reshape_rows(
            x, source.shape, origin=str(source), column_major=source.is_column_major
        )
    if x.ndim == 3:
        x = x[..., None]
    if x.shape[3] > MAX_CHANNELS and x.shape[1] in (1, 3):  # PyTorch's layout.
        x = np.moveaxis(x, 1, 3)
    return x.swapaxes(1, 2) if source.order == "F" else x
