"""Construction of the right `Dataset` subclass from labeled samples."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nntrain.data.datasets import ArrayDataset, Dataset, LineDataset, PairDataset
from nntrain.data.hashing import hash_names, mix_hashes
from nntrain.data.labels import encode_labels, encode_renamed_labels, to_string_array
from nntrain.data.readers.transcripts import get_line_id
from nntrain.data.sample_preprocessing import (
    adapt_preprocessor,
    preprocess_samples,
    reshape_samples,
)
from nntrain.data.samples import ImageFiles, Samples
from nntrain.data.source import Source
from nntrain.preprocessing.preprocessor import Preprocessor
from nntrain.utils.arrays import Array

# Maps samples, before preprocessing, and their hashes to a mask of those a model was trained on.
SeenFinder = Callable[[Samples, Array], Array]


def build_dataset(
    samples: Samples,
    source: Source,
    preprocessor: Preprocessor,
    find_seen: SeenFinder | None = None,
) -> Dataset:
    """Decode, hash and preprocess labeled samples.

    Args:
        samples: All samples of `source`.
        source: Supplies the class renaming, and the name in error messages.
        preprocessor: A fitted preprocessor.
        find_seen: Computes `Dataset.seen`. If None, no sample counts as seen.
    """
    preprocessor = adapt_preprocessor(preprocessor, samples)
    samples = reshape_samples(preprocessor, samples, source)
    preprocessed = preprocess_samples(preprocessor, samples, compute_hashes=True)
    assert preprocessed.hashes is not None
    x = np.ascontiguousarray(preprocessed.get_array())
    dataset = _create_dataset(x, preprocessed.hashes, samples, source, preprocessor)
    seen = dataset.seen if find_seen is None else find_seen(samples, dataset.hashes)
    return replace(dataset, seen=seen, outlines=preprocessed.outlines)


def build_placeholder_dataset(
    samples: Samples, source: Source, preprocessor: Preprocessor
) -> Dataset:
    """Build a dataset with the real labels and shape but no pixels, enough to choose defaults."""
    x = np.broadcast_to(np.uint8(0), (len(samples), *preprocessor.shape))
    hashes = hash_names(str(index) for index in range(len(samples)))
    return _create_dataset(x, hashes, samples, source, preprocessor)


def _create_dataset(
    x: Array, hashes: Array, samples: Samples, source: Source, preprocessor: Preprocessor
) -> Dataset:
    assert samples.labels is not None
    classes, labels = encode_renamed_labels(samples.labels, source.rename)
    if samples.pairs is None:
        target_hashes = hash_names(classes)[labels]
    else:
        target_hashes = _hash_pair_targets(samples.pairs, hashes)
    fields: dict[str, Any] = {
        "x": x,
        "classes": tuple(classes),
        "row_indices": np.arange(len(x)),
        "labels": labels,
        "names": samples.get_names(),
        "hashes": hashes,
        "target_hashes": target_hashes,
        "seen": np.zeros(len(x), bool),
        "groups": _hash_groups(samples, hashes),
    }
    if preprocessor.has_variable_width:
        return LineDataset(**fields, duplicate_ids=_find_line_variants(samples, hashes))
    if samples.pairs is not None:
        return PairDataset(**fields, duplicate_ids=hashes, pairs=samples.pairs)
    return ArrayDataset(**fields, duplicate_ids=hashes)


def _hash_pair_targets(pairs: Array, hashes: Array) -> Array:
    """Hash each sample's partners and whether each is genuine.

    The class names of listed pairs are derived from file paths, which change when files move.
    """
    members = pairs[:, :2]
    partner_hashes = hashes[members[:, ::-1]]
    genuine_flags = pairs[:, 2:].astype(np.uint64)
    target_hashes = np.zeros_like(hashes)
    np.add.at(target_hashes, members, mix_hashes(partner_hashes + genuine_flags, seed=0))
    return target_hashes


def _hash_groups(samples: Samples, hashes: Array) -> Array | None:
    """Return a hash of each sample's group, or None if the source has no groups."""
    if samples.groups is None:
        return None
    group_names, group_indices = encode_labels(samples.groups)
    if samples.pairs is not None:
        # These group names are derived from file paths too, so the content identifies a group.
        return _get_group_min_hashes(hashes, group_indices)
    return np.asarray(hash_names(group_names)[group_indices])


def _find_line_variants(samples: Samples, hashes: Array) -> Array:
    """Give one duplicate ID to the variants of a line, such as NAME.bin.png and NAME.nrm.png."""
    if not isinstance(samples.x, ImageFiles):
        return hashes
    line_ids = to_string_array([get_line_id(name) for name in samples.x.names])
    _, line_indices = encode_labels(line_ids)
    return _get_group_min_hashes(hashes, line_indices)


def _get_group_min_hashes(hashes: Array, group_indices: Array) -> Array:
    """Return, for each sample, the smallest hash in its group."""
    minima = np.full(group_indices.max() + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(minima, group_indices, hashes)
    return np.asarray(minima[group_indices])
