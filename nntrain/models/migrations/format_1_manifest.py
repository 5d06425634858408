"""The splits of a format 1 checkpoint.

Format 1 stored no list of each split's samples. It split the data again and compared a
fingerprint. Its hashing and splitting are therefore reproduced here, and must stay frozen whatever
happens to their counterparts in `nntrain.data`.
"""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from typing_extensions import override

from nntrain.data.data_section import HELD_OUT_SPLITS
from nntrain.data.datasets import Dataset, PairDataset
from nntrain.data.labels import encode_labels
from nntrain.data.samples import ImageFiles, Samples
from nntrain.data.source import Source
from nntrain.data.splits.manifest import SplitManifest
from nntrain.preprocessing.preprocessor import Preprocessor
from nntrain.utils.arrays import Array, as_read_only, split_into_blocks

# The image files that format 1 read from a directory. It read only the first page of each.
_SUPPORTED_IMAGE_NAME = re.compile(
    r"\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|p[bgnp]m)(#page=1)?$", re.IGNORECASE
)
# A larger sample was hashed with SHA-256 instead of a table of random factors.
_MAX_LINEAR_HASH_BYTES = 2**16
# Bounds the size of the temporary arrays; it does not affect the hashes.
_HASH_BLOCK_BYTES = 2**18
_MIN_HELD_OUT_CLASSES = 4
_EXCLUDED = -1


@dataclass(frozen=True, eq=False, kw_only=True)
class Format1Manifest(SplitManifest):
    """A manifest that finds a split by repeating format 1's splitting.

    Attributes:
        metadata: The checkpoint's original `metadata` document.
    """

    lists_members = False

    metadata: dict[str, Any]

    @override
    def compute_digest(self) -> str:
        return json.dumps(self.metadata["fingerprints"])

    @override
    def find_seen(self, samples: Samples, hashes: Array) -> Array:
        return np.isin(_hash_samples(samples, hashes), self.inherited_hashes)

    @override
    def build_dataset(
        self, samples: Samples, source: Source, preprocessor: Preprocessor
    ) -> Dataset:
        if isinstance(samples.x, np.ndarray):
            # Preprocessing overwrites a writable array, but `_hash_samples` needs the raw values.
            samples = replace(samples, x=as_read_only(samples.x))
        return super().build_dataset(samples, source, preprocessor)

    @override
    def locate_split(self, split_name: str, samples: Samples, dataset: Dataset) -> Array | None:
        hashes = _hash_samples(samples, dataset.hashes)
        dataset = _restore_labels_and_groups(samples, dataset)
        indices = np.arange(len(dataset))
        if isinstance(samples.x, ImageFiles) and samples.pairs is None:
            was_read = [bool(_SUPPORTED_IMAGE_NAME.search(name)) for name in samples.x.names]
            indices = indices[was_read]
        has_separate_source = split_name in list_splits_with_source(self.metadata["config"])
        if split_name == "train" or not has_separate_source:
            indices = self._select_split(split_name, dataset, hashes, indices)
        fingerprint = self._compute_fingerprint(
            split_name, dataset.select(indices), hashes[indices]
        )
        return indices if fingerprint == self.metadata["fingerprints"][split_name] else None

    def _select_split(
        self, split_name: str, dataset: Dataset, hashes: Array, indices: Array
    ) -> Array:
        """Split the training source's samples at `indices`, and return those of one split."""
        config = self.metadata["config"]
        splits_with_source = list_splits_with_source(config)
        fractions = {
            name: config["data"][name]
            for name in HELD_OUT_SPLITS
            if name not in splits_with_source and config["data"][name]
        }
        order, split_numbers = _assign_splits(
            dataset.select(indices),
            hashes[indices],
            list(fractions.values()),
            split_by=config["data"]["split"],
            seed=config["seed"],
        )
        members: Array = indices[order][split_numbers == ["train", *fractions].index(split_name)]
        if split_name == "train":
            return members
        unseen_members: Array = members[~np.isin(hashes[members], self.inherited_hashes)]
        return unseen_members if len(unseen_members) else members

    def _compute_fingerprint(self, split_name: str, split: Dataset, hashes: Array) -> str:
        if self.metadata["config"]["task"] == "classify":
            split = split.with_classes(self.metadata["classes"], split_name)
        present_labels, label_codes = np.unique(split.labels, return_inverse=True)
        class_names = "\0".join(split.classes[label] for label in present_labels)
        digest = hashlib.sha256(class_names.encode(errors="replace"))
        digest.update(hashes.astype("<u8").tobytes())
        digest.update(label_codes.astype("<u8").tobytes())
        if isinstance(split, PairDataset):
            digest.update(split.pairs.astype("<u8").tobytes())
        return digest.hexdigest()


def list_splits_with_source(config: dict[str, Any]) -> list[str]:
    """Return the splits for which a stored config names a source rather than a fraction."""
    return [
        name for name in ("train", *HELD_OUT_SPLITS) if isinstance(config["data"][name], str | dict)
    ]


def _restore_labels_and_groups(samples: Samples, dataset: Dataset) -> Dataset:
    """Number groups by name order instead of by hash, and keep forgeries as separate identities."""
    if samples.groups is not None:
        _, group_codes = encode_labels(samples.groups)
        dataset = replace(dataset, groups=group_codes)
    if samples.identities is not None:
        classes, labels = encode_labels(samples.identities)
        dataset = replace(dataset, classes=tuple(classes), labels=labels)
    return dataset


def _hash_samples(samples: Samples, current_hashes: Array) -> Array:
    """Return format 1's hashes: the current ones for image files, else of bytes or of float64."""
    x = samples.x
    if isinstance(x, ImageFiles):
        return current_hashes
    dtype = np.dtype(np.uint8 if x.dtype == np.uint8 else "<f8")
    sample_bytes = x[0].size * dtype.itemsize
    if sample_bytes > _MAX_LINEAR_HASH_BYTES:
        digests = (
            hashlib.sha256(np.ascontiguousarray(sample, dtype).data).digest() for sample in x
        )
        return np.frombuffer(b"".join(digest[:8] for digest in digests), "<u8")

    # The hash is the dot product of the sample's 32-bit words with fixed odd 64-bit factors.
    padding_bytes = -sample_bytes % 4
    word_count = (sample_bytes + padding_bytes) // 4
    random_bytes = hashlib.shake_128(b"nntrain").digest(8 * word_count)
    factors = np.frombuffer(random_bytes, "<u8") | np.uint64(1)
    hashes = np.empty(len(x), np.uint64)
    for block in split_into_blocks(len(x), max(1, _HASH_BLOCK_BYTES // sample_bytes)):
        rows = np.ascontiguousarray(x[block], dtype).reshape(-1, x[0].size).view(np.uint8)
        hashes[block] = np.pad(rows, ((0, 0), (0, padding_bytes))).view("<u4") @ factors
    return hashes


def _compute_sort_keys(values: Array, seed: int) -> Array:
    """Map integers to pseudorandom keys with SplitMix64."""
    keys = values.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(keys ^ (keys >> np.uint64(31)))


def _assign_splits(
    dataset: Dataset, hashes: Array, fractions: list[float], split_by: str, seed: int
) -> tuple[Array, Array]:
    """Shuffle the samples and assign each to a split.

    Returns:
        The shuffled order and, in that order, each sample's split: 0 for training, `i + 1` for
        `fractions[i]`, or `_EXCLUDED`.
    """
    sort_keys = _compute_sort_keys(hashes, seed)
    order = np.lexsort((dataset.labels, sort_keys))
    _, first_indices, duplicate_ids = np.unique(
        sort_keys[order], return_index=True, return_inverse=True
    )
    if split_by == "rows":
        distinct_labels = dataset.labels[order][first_indices]
        return order, _assign_stratified(distinct_labels, fractions)[duplicate_ids]

    units = dataset.labels if split_by == "classes" or dataset.groups is None else dataset.groups
    min_unit_count = _MIN_HELD_OUT_CLASSES if split_by == "classes" else 1
    split_numbers = _assign_by_unit(units[order], fractions, min_unit_count, seed)
    # Of exact duplicates in different splits, only those in the earliest split are kept.
    earliest_split = np.full(len(first_indices), len(fractions))
    np.minimum.at(earliest_split, duplicate_ids, split_numbers)
    return order, np.where(split_numbers > earliest_split[duplicate_ids], _EXCLUDED, split_numbers)


def _assign_stratified(labels: Array, fractions: list[float]) -> Array:
    """Hold out the first samples of each class, leaving at least one for training."""
    class_sizes = np.bincount(labels)
    class_starts = np.cumsum(class_sizes) - class_sizes
    rank_in_class = np.argsort(np.argsort(labels, kind="stable")) - class_starts[labels]
    split_numbers = np.zeros(len(labels), np.intp)
    start = np.zeros_like(class_sizes)
    for split_number, fraction in reversed(list(enumerate(fractions, 1))):
        quotas = np.diff(np.rint(np.cumsum(class_sizes) * fraction).astype(np.intp), prepend=0)
        stop = np.maximum(start, np.minimum(start + quotas, class_sizes - 1))
        is_selected = (rank_in_class >= start[labels]) & (rank_in_class < stop[labels])
        split_numbers[is_selected] = split_number
        start = stop
    return split_numbers


def _assign_by_unit(units: Array, fractions: list[float], min_unit_count: int, seed: int) -> Array:
    """Hold out whole classes or groups, where `units` gives each sample's class or group."""
    remaining_units = np.unique(units)
    remaining_units = remaining_units[np.argsort(_compute_sort_keys(remaining_units, seed))]
    unit_count = len(remaining_units)
    split_numbers = np.zeros(len(units), np.intp)
    for split_number, fraction in reversed(list(enumerate(fractions, 1))):
        held_out_count = max(min_unit_count, round(fraction * unit_count))
        split_numbers[np.isin(units, remaining_units[:held_out_count])] = split_number
        remaining_units = remaining_units[held_out_count:]
    return split_numbers
