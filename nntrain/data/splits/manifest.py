"""The record of each split's samples. A checkpoint stores it, so splits are never recomputed."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nntrain.data.dataset_builder import build_dataset
from nntrain.data.datasets import Dataset, Splits
from nntrain.data.hashing import hash_names
from nntrain.data.loading import read_samples
from nntrain.data.sample_preprocessing import create_read_options, reshape_samples
from nntrain.data.samples import Samples
from nntrain.data.source import Source
from nntrain.data.source_opening import open_later_source
from nntrain.data.splits.splitting import SampleHistory
from nntrain.preprocessing.preprocessor import Preprocessor
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError

# The columns of `SplitManifest.members`.
SAMPLE_HASH_COLUMN = 0
TARGET_HASH_COLUMN = 1


@dataclass(frozen=True, eq=False)
class SplitManifest:
    """The samples in each split of a run, identified by their hashes.

    Attributes:
        sources: The source of each split.
        source_sizes: For each split, the number of samples in its source.
        members: For each split, `[samples, 2]`: sample hashes and target hashes, in split order.
        inherited_hashes: Samples outside the training split that count as trained on: those of
            parent models, and held-out near-duplicates of training samples.
        inherited_classes: Hashes of the class names that parent models were trained on.
        lists_members: False in a subclass for checkpoints that do not store `members`.
    """

    sources: Mapping[str, Source]
    source_sizes: Mapping[str, int]
    members: Mapping[str, Array]
    inherited_hashes: Array
    inherited_classes: Array
    lists_members: ClassVar[bool] = True

    @property
    def trained_hashes(self) -> Array:
        """The hashes of all samples that count as trained on."""
        return np.concatenate([self.members["train"][:, SAMPLE_HASH_COLUMN], self.inherited_hashes])

    @property
    def trained_classes(self) -> Array:
        """The hashes of the class names that this model or a parent was trained on."""
        return np.union1d(self.members["train"][:, TARGET_HASH_COLUMN], self.inherited_classes)

    def compute_digest(self) -> str:
        """Return a digest that is equal for runs with the same splits."""
        digest = hashlib.sha256()
        for name in sorted(self.members):
            digest.update(name.encode())
            digest.update(self.members[name].tobytes())
        return digest.hexdigest()

    def find_seen(self, samples: Samples, hashes: Array) -> Array:
        """Return a mask of the samples that the model was trained on.

        `samples` is for subclasses that have to compute the hashes of an earlier format.
        """
        return np.isin(hashes, self.trained_hashes)

    def is_trained_class(self, classes: Iterable[str]) -> Array:
        """Return a mask of the class names that this model or a parent was trained on."""
        return np.isin(hash_names(classes), self.trained_classes)

    def is_in_split(self, split_name: str, dataset: Dataset) -> Array:
        """Return a mask of the samples of `dataset` that are members of a split."""
        if split_name not in self.members:
            return np.zeros(len(dataset), bool)
        return np.isin(dataset.hashes, self.members[split_name][:, SAMPLE_HASH_COLUMN])

    def get_history(self, dataset: Dataset) -> Array:
        """Return how the model used each sample of `dataset`, as `SampleHistory` values."""
        history = np.full(len(dataset), SampleHistory.NEW.value)
        history[self.is_trained_class(dataset.classes)[dataset.labels]] = SampleHistory.KNOWN_CLASS
        history[self.is_in_split("validation", dataset)] = SampleHistory.VALIDATED
        history[self.is_in_split("test", dataset)] = SampleHistory.TESTED
        history[dataset.seen] = SampleHistory.TRAINED
        return history

    def build_dataset(
        self, samples: Samples, source: Source, preprocessor: Preprocessor
    ) -> Dataset:
        """Build a dataset in which `seen` marks the samples that the model was trained on."""
        return build_dataset(samples, source, preprocessor, self.find_seen)

    def restore_splits(
        self,
        sources: Mapping[str, Source],
        preprocessor: Preprocessor,
        classes: tuple[str, ...],
        *,
        require_same_size: bool = False,
    ) -> Splits:
        """Read splits again, with the same samples in the same order.

        Args:
            sources: The current source of each split to restore. Splits with the same `Source`
                object read it once.
            preprocessor: The model's preprocessor.
            classes: The model's classes.
            require_same_size: Whether a source that has gained samples is an error.

        Raises:
            InputError: A member of a split is missing or has another label.
        """
        options = create_read_options(preprocessor, labeled=True, classes=classes)
        loaded_by_id: dict[int, tuple[Samples, Dataset]] = {}
        splits = {}
        for name, source in sources.items():
            if id(source) not in loaded_by_id:
                samples = read_samples(open_later_source(source, options))
                samples = reshape_samples(preprocessor, samples, source)
                dataset = self.build_dataset(samples, source, preprocessor)
                loaded_by_id[id(source)] = (samples, dataset)
            samples, dataset = loaded_by_id[id(source)]
            indices = self.locate_split(name, samples, dataset)
            has_same_size = len(dataset) == self.source_sizes.get(name, len(dataset))
            if indices is None or (require_same_size and not has_same_size):
                raise InputError(f"{source}: the data has changed, in the {name} split")
            splits[name] = dataset.select(indices)
        return splits

    def locate_split(self, split_name: str, samples: Samples, dataset: Dataset) -> Array | None:
        """Return the indices in `dataset` of a split's members, in split order.

        Returns:
            None if a member is missing or has another label.
        """
        # The sum of the two hashes identifies a sample together with its label.
        dataset_keys = dataset.hashes + dataset.target_hashes
        dataset_order = np.argsort(dataset_keys, kind="stable")
        dataset_keys = dataset_keys[dataset_order]
        member_keys = self.members[split_name].sum(axis=1)
        member_order = np.argsort(member_keys, kind="stable")
        member_keys = member_keys[member_order]

        # The nth copy of a key among the members matches the nth copy in the dataset.
        copy_numbers = np.arange(len(member_keys)) - member_keys.searchsorted(member_keys)
        positions = dataset_keys.searchsorted(member_keys) + copy_numbers
        if positions.max() >= len(dataset_keys) or (dataset_keys[positions] != member_keys).any():
            return None
        return np.asarray(dataset_order[positions][np.argsort(member_order)])


def create_manifest(
    splits: Splits, sources: Mapping[str, Source], inherited_hashes: Array, inherited_classes: Array
) -> SplitManifest:
    """Record the members of `splits`. `SplitManifest` describes the other arguments."""
    return SplitManifest(
        sources={name: sources[name] for name in splits},
        source_sizes={name: len(split.x) for name, split in splits.items()},
        members={
            name: np.column_stack([split.hashes, split.target_hashes])
            for name, split in splits.items()
        },
        inherited_hashes=inherited_hashes,
        inherited_classes=inherited_classes,
    )
