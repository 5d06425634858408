"""Loading of a run's data, from the config's `data` section to preprocessed splits.

Everything that the section leaves open is inferred here, once. The results are stored with the
model as the resolved section, the preprocessor and the split manifest.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nntrain.data.autodetect.source import autodetect_source
from nntrain.data.data_section import (
    HELD_OUT_SPLITS,
    SPLIT_NAMES,
    DataSection,
    ResolvedDataSection,
)
from nntrain.data.dataset_builder import build_dataset, build_placeholder_dataset
from nntrain.data.datasets import Dataset, Splits
from nntrain.data.hashing import hash_names
from nntrain.data.loading import read_samples
from nntrain.data.pair_samplers import FilePairs
from nntrain.data.preprocessor_fitting import (
    fit_normalization_to_split,
    fit_preprocessor_to_samples,
)
from nntrain.data.readers.named_dataset import NamedDatasetReader
from nntrain.data.readers.reader import OpenedSource, Reader, ReadOptions
from nntrain.data.readers.registry import get_reader_class, inherit_source_options
from nntrain.data.readers.table import TableReader
from nntrain.data.sample_preprocessing import (
    check_value_range,
    create_read_options,
    reorder_columns,
)
from nntrain.data.samples import ImageFiles, Samples
from nntrain.data.source import PairSource, Source
from nntrain.data.source_opening import open_later_source
from nntrain.data.splits.duplicates import mark_near_duplicates
from nntrain.data.splits.manifest import SplitManifest, create_manifest
from nntrain.data.splits.splitting import (
    SampleHistory,
    SplitBy,
    SplitRule,
    split_dataset,
    split_fold,
)
from nntrain.preprocessing.fit_inputs import FitOptions, PreprocessingHints
from nntrain.preprocessing.preprocessor import Preprocessor
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import format_list

DEFAULT_HELD_OUT_FRACTION = 0.1
# The parts of a source that its `validation` and `test` parts are held out from.
TRAINING_PARTS = (None, "train", "small1")
# Bounds the search for splits that all have the same kinds of pairs. The last attempt is kept.
MAX_SPLIT_ATTEMPTS = 30
# Keeps the attempts of one run apart from the splits of runs with nearby seeds.
SPLIT_SEED_STRIDE = 1000
# With `metadata_only`, a source with more image files than this is not decoded.
MAX_IMAGES_FOR_METADATA = 500
MAX_LISTED_FILES = 20
# A class name is taken for a typing error if another capitalization is this much more frequent.
CASE_VARIANT_RATIO = 4
# Shorter names, such as `a` and `A`, are usually distinct classes.
MIN_CASE_VARIANT_LENGTH = 3


@dataclass(frozen=True)
class ModelData:
    """What a trained model records about its data."""

    preprocessor: Preprocessor
    manifest: SplitManifest
    classes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class DataRequest:
    """The config's and the task's requirements for the data of a run.

    Attributes:
        section: The config's `data` section.
        pair_file: The config's `pairs` section, if it names a file.
        seed: Selects the splits.
        choose_split_rule: Returns the task's rule, given the training source's dataset and
            `data.split`.
        parent: The data of the model whose weights the run starts from.
        labels_are_text: Whether labels are transcriptions, as opposed to class names.
        expects_raw_values: Whether the initial weights were trained on unnormalized values.
        metadata_only: Whether the data is needed only to choose defaults, and not to train.
        hints: The task's preferences for images.
        needs_validation: Whether a validation split is needed even with cross-validation.
    """

    section: DataSection
    pair_file: FilePairs | None
    seed: int
    choose_split_rule: Callable[[Dataset, SplitBy | None], SplitRule]
    parent: ModelData | None = None
    labels_are_text: bool = False
    expects_raw_values: bool = False
    metadata_only: bool = False
    hints: PreprocessingHints = field(default_factory=PreprocessingHints)
    needs_validation: bool = False


@dataclass(frozen=True)
class LoadedData:
    """The data of a run.

    Attributes:
        section: The `data` section with the inferred values filled in.
        preprocessor: The fitted preprocessor.
        splits: The preprocessed samples of each split.
        manifest: The record of the splits, for the checkpoint.
        notes: Messages for the user on what was inferred or skipped.
    """

    section: ResolvedDataSection
    preprocessor: Preprocessor
    splits: Splits
    manifest: SplitManifest
    notes: list[str]


class _LoadedSource(NamedTuple):
    """A source that has been read.

    Attributes:
        opened: The source with all its read options filled in.
        entry: The source as the resolved `data` section records it.
        dataset: All its samples.
    """

    opened: OpenedSource
    entry: Source
    dataset: Dataset


def load_data(request: DataRequest) -> LoadedData:
    """Read the sources, fit the preprocessor, and split the samples.

    Raises:
        InputError: A source is invalid, or cannot be split as requested.
    """
    section = request.section
    fit_options = _create_fit_options(request)
    training, preprocessor, notes = _load_training_source(request, fit_options)

    held_out = _resolve_held_out_entries(request, training.opened.reader)
    fractions = _get_fractions(held_out)
    separate_sources = {
        name: _load_held_out_source(request, name, entry, training, preprocessor)
        for name, entry in held_out.items()
        if isinstance(entry, Source)
    }
    notes += _describe_skipped_files([training, *separate_sources.values()])

    rule = request.choose_split_rule(training.dataset, section.split)
    splits, split_notes = _create_splits(request, training, separate_sources, fractions, rule)
    sources = {name: separate_sources.get(name, training).opened.source for name in SPLIT_NAMES}
    if section.folds:
        # The main run splits off a fold too, so that too many folds fail before any training.
        fold = split_fold(splits["train"], rule, request.seed, section.fold or 1, section.folds)
        if section.fold:
            splits |= fold
            sources["test"] = training.opened.source

    preprocessor, normalization_notes = fit_normalization_to_split(
        preprocessor, splits["train"], training.dataset, fit_options
    )
    _require_two_classes(splits["train"], section.train)

    inferred_values = {"train": training.entry, "split": rule.by, **held_out}
    inferred_values |= {name: loaded.entry for name, loaded in separate_sources.items()}
    inferred_values |= preprocessor.get_data_options()
    return LoadedData(
        section=ResolvedDataSection.model_validate(dict(section) | inferred_values),
        preprocessor=preprocessor,
        splits=splits,
        manifest=_record_splits(splits, sources, training.dataset, request.parent),
        notes=[*notes, *split_notes, *normalization_notes],
    )


def reload_data(section: DataSection, pair_file: FilePairs | None, saved: ModelData) -> LoadedData:
    """Restore the splits of a saved run exactly, without inferring anything.

    Args:
        section: The run's resolved `data` section, with the current paths of its sources.
        pair_file: The config's `pairs` section, if it names a file.
        saved: The data record of the run's last model.

    Raises:
        InputError: The data has changed.
    """
    manifest = saved.manifest
    section_sources = {
        name: _attach_pair_file(source, name, pair_file)
        for name, source in section.get_sources().items()
    }
    if section.fold:
        section_sources["test"] = section_sources["train"]
    sources = {
        name: section_sources.get(name, section_sources["train"])
        for name in SPLIT_NAMES
        if name in manifest.sources
    }
    splits = manifest.restore_splits(
        sources, saved.preprocessor, saved.classes, require_same_size=True
    )
    _require_two_classes(splits["train"], section.train)
    return LoadedData(
        section=ResolvedDataSection.model_validate(dict(section)),
        preprocessor=saved.preprocessor,
        splits=splits,
        manifest=create_manifest(
            splits, sources, manifest.inherited_hashes, manifest.inherited_classes
        ),
        notes=[],
    )


def _create_fit_options(request: DataRequest) -> FitOptions:
    section = request.section
    return FitOptions(
        shape=section.shape,
        content=section.content,
        ink=section.ink,
        scale=section.scale,
        hints=request.hints,
        parent=request.parent.preprocessor if request.parent else None,
        labels_are_text=request.labels_are_text,
        expects_raw_values=request.expects_raw_values,
    )


def _load_training_source(
    request: DataRequest, fit_options: FitOptions
) -> tuple[_LoadedSource, Preprocessor, list[str]]:
    """Read `data.train`, and fit a preprocessor to it, except for the normalization."""
    parent_columns = request.parent.preprocessor.columns if request.parent else None
    opened = autodetect_source(
        _attach_pair_file(request.section.train, "train", request.pair_file),
        ReadOptions(columns=parent_columns, labels_are_text=request.labels_are_text),
    )
    source = opened.source
    # The parent's weights expect the features in the parent's order.
    samples = reorder_columns(read_samples(opened), parent_columns, source)
    preprocessor, notes = fit_preprocessor_to_samples(samples, source, fit_options)
    dataset = _build_requested_dataset(request, samples, source, preprocessor)
    if not request.labels_are_text:
        _reject_case_variants(dataset, source)

    entry = request.section.train if request.pair_file else source
    if isinstance(opened.reader, NamedDatasetReader):
        # With an explicit part, the entry cannot be mistaken for a directory of the same name.
        entry = entry.replace(part=entry.part or "train")
    return _LoadedSource(opened, entry, dataset), preprocessor, [*opened.notes, *notes]


def _load_held_out_source(
    request: DataRequest,
    split_name: str,
    entry: Source,
    training: _LoadedSource,
    preprocessor: Preprocessor,
) -> _LoadedSource:
    """Read a validation or test source with the training source's options and preprocessor."""
    source = inherit_source_options(entry, training.entry)
    source = _attach_pair_file(source, split_name, request.pair_file)
    options = create_read_options(preprocessor, labeled=True, classes=training.dataset.classes)
    opened = open_later_source(source, options, preferred_part=split_name)
    samples = read_samples(opened)
    check_value_range(preprocessor, samples, opened.source)
    dataset = _build_requested_dataset(request, samples, opened.source, preprocessor)
    # A `PairSource` has no form in the `data` section, so the user's entry is kept.
    resolved_entry = entry if isinstance(source, PairSource) else opened.source
    return _LoadedSource(opened, resolved_entry, dataset)


def _attach_pair_file(source: Source, split_name: str, pair_file: FilePairs | None) -> Source:
    """Apply `pairs: file` to a source. A held-out table is then a list of pairs too."""
    if pair_file is None:
        return source
    if split_name == "train":
        return PairSource.from_source(source, pairs=pair_file.path, same=pair_file.same)
    if get_reader_class(source) is TableReader:
        return PairSource.from_source(source, pairs=source.path, same=pair_file.same)
    return source


def _build_requested_dataset(
    request: DataRequest, samples: Samples, source: Source, preprocessor: Preprocessor
) -> Dataset:
    has_many_files = isinstance(samples.x, ImageFiles) and len(samples) > MAX_IMAGES_FOR_METADATA
    # The defaults for text depend on the widths of the lines, so those are always decoded.
    if request.metadata_only and has_many_files and not request.labels_are_text:
        return build_placeholder_dataset(samples, source, preprocessor)
    if request.parent:
        return request.parent.manifest.build_dataset(samples, source, preprocessor)
    return build_dataset(samples, source, preprocessor)


def _resolve_held_out_entries(request: DataRequest, reader: Reader) -> dict[str, float | Source]:
    """Return each held-out split's entry: the user's, else the source's part, else a fraction."""
    section = request.section
    has_named_array = isinstance(section.train.x, str)
    can_use_parts = section.train.part in TRAINING_PARTS and not has_named_array
    entries: dict[str, float | Source] = {}
    for name in HELD_OUT_SPLITS:
        if getattr(section, name) is not None:
            entries[name] = getattr(section, name)
        elif can_use_parts and name in reader.list_parts():
            entries[name] = section.train.replace(part=name, rows=None)
        else:
            entries[name] = DEFAULT_HELD_OUT_FRACTION

    if section.folds:
        # The folds replace these fractions. A separate source is still used.
        if not request.needs_validation and isinstance(entries["validation"], float):
            entries["validation"] = 0.0
        if section.test is None and isinstance(entries["test"], float):
            entries["test"] = 0.0
    return entries


def _get_fractions(entries: dict[str, float | Source]) -> dict[str, float]:
    """Return the entries that are nonzero fractions, and check that they leave training data."""
    fractions = {
        name: entry for name, entry in entries.items() if isinstance(entry, float) and entry > 0
    }
    if sum(fractions.values()) >= 1:
        raise InputError(
            f"data.validation ({entries['validation']}) and data.test ({entries['test']}) leave "
            "nothing to train on; lower these fractions"
        )
    return fractions


def _describe_skipped_files(loaded_sources: list[_LoadedSource]) -> list[str]:
    names = dict.fromkeys(name for loaded in loaded_sources for name in loaded.opened.skipped_files)
    return [f"skipped: {format_list(names, MAX_LISTED_FILES)}"] if names else []


def _create_splits(
    request: DataRequest,
    training: _LoadedSource,
    separate_sources: dict[str, _LoadedSource],
    fractions: dict[str, float],
    rule: SplitRule,
) -> tuple[Splits, list[str]]:
    """Divide the training source, and add the splits that have a separate source."""
    loaded_sources = [training, *separate_sources.values()]
    datasets = [loaded.dataset for loaded in loaded_sources]
    # The official splits of a named dataset stay as they are, for comparable results.
    are_named = all(
        get_reader_class(loaded.opened.source) is NamedDatasetReader for loaded in loaded_sources
    )
    uses_official_splits = are_named and not fractions and not request.section.folds
    if not uses_official_splits and not request.metadata_only:
        datasets = mark_near_duplicates(datasets)
    full_dataset, *separate_datasets = datasets

    splits = _split_with_retries(request, full_dataset, fractions, rule)
    notes = _describe_splits(full_dataset, splits)
    splits = {name: split for name, split in splits.items() if name == "train" or len(split) > 0}
    for name, dataset in zip(separate_sources, separate_datasets, strict=True):
        is_leaked = np.isin(dataset.duplicate_ids, splits["train"].duplicate_ids)
        splits[name] = replace(dataset, seen=dataset.seen | is_leaked)
    return {name: splits[name] for name in SPLIT_NAMES if name in splits}, notes


def _split_with_retries(
    request: DataRequest, dataset: Dataset, fractions: dict[str, float], rule: SplitRule
) -> Splits:
    if request.parent:
        history = request.parent.manifest.get_history(dataset)
    else:
        history = np.full(len(dataset), SampleHistory.NEW.value)
    for attempt in range(MAX_SPLIT_ATTEMPTS):
        seed = request.seed + attempt * SPLIT_SEED_STRIDE
        splits = split_dataset(dataset, fractions, rule, seed, history)
        if _has_all_pair_kinds(splits, rule):
            break
    return splits


def _has_all_pair_kinds(splits: Splits, rule: SplitRule) -> bool:
    """Return whether each split lists both kinds of pairs, and has forgeries if any split does."""
    for split in splits.values():
        pair_counts = split.count_listed_pairs()
        if pair_counts is not None and min(pair_counts) == 0:
            return False
    if rule.by == "rows":
        return True
    has_forgeries = [split.is_forgery.any() for split in splits.values()]
    return all(has_forgeries) or not any(has_forgeries)


def _describe_splits(dataset: Dataset, splits: Splits) -> list[str]:
    """Return notes on the duplicates, samples, pairs and splits that splitting affected."""
    notes = []
    held_out_names = [name for name in splits if name != "train"]
    if held_out_names:
        duplicate_count = len(dataset) - len(np.unique(dataset.duplicate_ids))
        if duplicate_count:
            notes.append(
                f"duplicates and near-duplicates: {duplicate_count:,}; "
                "each stays in one split with its original"
            )

    excluded_count = len(dataset) - sum(len(split) for split in splits.values())
    if excluded_count:
        notes.append(
            f"{excluded_count:,} held-out samples are excluded: "
            "they duplicate samples of an earlier split"
        )
    excluded_pair_count = _count_pairs(dataset) - sum(map(_count_pairs, splits.values()))
    if excluded_pair_count:
        notes.append(f"{excluded_pair_count:,} pairs are excluded: they span two splits")

    samples = "samples that model.weights did not train on" if dataset.seen.any() else "samples"
    for name in held_out_names:
        if len(splits[name]) == 0:
            notes.append(f"there are too few {samples} for a {name} split")
    return notes


def _count_pairs(dataset: Dataset) -> int:
    return sum(dataset.count_listed_pairs() or ())


def _record_splits(
    splits: Splits, sources: dict[str, Source], full_dataset: Dataset, parent: ModelData | None
) -> SplitManifest:
    """Create the manifest, including everything else that counts as trained on."""
    seen_hashes = [dataset.hashes[dataset.seen] for dataset in (full_dataset, *splits.values())]
    inherited_classes = np.empty(0, np.uint64)
    if parent:
        seen_hashes.append(parent.manifest.trained_hashes)
        inherited_classes = np.union1d(parent.manifest.trained_classes, hash_names(parent.classes))
    inherited_hashes = np.unique(np.concatenate(seen_hashes))
    return create_manifest(splits, sources, inherited_hashes, inherited_classes)


def _require_two_classes(train: Dataset, source: Source) -> None:
    classes = list(train.count_classes())
    if len(classes) < 2:
        raise InputError(
            f"{source}: has only the class '{classes[0]}'; training needs at least two classes"
        )


def _reject_case_variants(dataset: Dataset, source: Source) -> None:
    """Reject a rare class, such as `Rose`, that differs only in case from a frequent one."""
    class_sizes = dataset.count_classes()
    names_by_size = sorted(class_sizes, key=lambda name: class_sizes[name])
    most_frequent_spellings = {name.casefold(): name for name in names_by_size}
    for name, size in class_sizes.items():
        frequent_name = most_frequent_spellings[name.casefold()]
        frequent_size = class_sizes[frequent_name]
        is_rare_variant = CASE_VARIANT_RATIO * size < frequent_size
        if is_rare_variant and len(name) >= MIN_CASE_VARIANT_LENGTH and name not in source.rename:
            raise InputError(
                f"{source}: '{name}' ({size:,}) and '{frequent_name}' ({frequent_size:,}) differ "
                f"only in case. Merge them with rename: {{{name}: {frequent_name}}} in the source, "
                f"or keep them apart with rename: {{{name}: {name}}}"
            )
