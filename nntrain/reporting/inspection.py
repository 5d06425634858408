"""Describing a data source, a config or a checkpoint for `nntrain inspect`."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nntrain.config.loading import load_config
from nntrain.config.overrides import Overrides
from nntrain.data.autodetect.source import autodetect_source
from nntrain.data.dataset_builder import build_dataset
from nntrain.data.datasets import Dataset, LineDataset
from nntrain.data.inputs import to_source
from nntrain.data.labels import to_string_array
from nntrain.data.loading import read_samples
from nntrain.data.preprocessor_fitting import fit_preprocessor_to_samples
from nntrain.data.readers.catalog import NAMED_DATASETS, fetch_dataset
from nntrain.data.readers.reader import OpenedSource, ReadOptions
from nntrain.data.source import Source
from nntrain.data.splits.duplicates import mark_near_duplicates
from nntrain.experiments.preparation import prepare_training
from nntrain.models.checkpoint_file import is_checkpoint
from nntrain.preprocessing.fit_inputs import FitOptions
from nntrain.preprocessing.preprocessor import ImagePreprocessor, Preprocessor
from nntrain.reporting.contact_sheets import (
    render_dataset_sheet,
    render_training_sheet,
    render_weight_sheet,
)
from nntrain.reporting.descriptions import (
    CheckpointDescription,
    ConfigDescription,
    DataDescription,
    Description,
    describe_model,
)
from nntrain.tasks.definition import TASK_SCHEMAS, get_task
from nntrain.tasks.loading import load_checkpoint
from nntrain.tasks.registry import TASKS
from nntrain.training.setup import estimate_training_memory
from nntrain.training.watcher import Watcher
from nntrain.utils.errors import InputError
from nntrain.utils.files import open_atomic
from nntrain.utils.formatting import format_list
from nntrain.utils.plugins import load_installed_plugins
from nntrain.utils.system import count_available_cores
from nntrain.visualization.png import encode_png

CONFIG_SUFFIXES = (".yaml", ".yml")
MAX_LISTED_SKIPPED_FILES = 20
BYTES_PER_MEGABYTE = 10**6


@dataclass(frozen=True)
class _Inspection:
    """A description, and a function that draws its contact sheet, which is rarely needed."""

    description: Description
    render_sheet: Callable[[], Image.Image]


def inspect_target(
    target: str | dict[str, Any], overrides: Overrides, output: Path | None, watcher: Watcher
) -> Description:
    """Describe a data source, a config or a checkpoint.

    Args:
        target: A path, or the options of a data source.
        overrides: Config values by dotted key. They apply only to a config.
        output: If given, the contact sheet is written to this PNG file.
        watcher: Receives notes about the data, and download progress.

    Raises:
        InputError: If the target cannot be read, or has no images for a contact sheet.
    """
    load_installed_plugins()
    path = Path(target if isinstance(target, str) else target.get("path", ""))
    if path.suffix.lower() in CONFIG_SUFFIXES:
        inspection = _inspect_config(path, overrides, watcher)
    elif overrides:
        raise InputError(f"--set applies to a config, but {path} is not a config")
    elif is_checkpoint(path):
        inspection = _inspect_checkpoint(path)
    else:
        inspection = _inspect_source(to_source(target), watcher)
    if output:
        png_bytes = encode_png(inspection.render_sheet())
        with open_atomic(output) as file:
            file.write(png_bytes)
    return inspection.description


def _inspect_config(path: Path, overrides: Overrides, watcher: Watcher) -> _Inspection:
    config, origin = load_config(path, TASK_SCHEMAS, overrides)
    setup = prepare_training(config, origin, count_available_cores(), watcher)
    resolved = setup.config
    memory_bytes = estimate_training_memory(resolved, setup.task, setup.model.network)
    description = ConfigDescription(
        **vars(describe_model(setup.model, "config")),
        samples=setup.split_sizes,
        optimizer=resolved.optimizer.to_dict(),
        augment=resolved.augment.to_config(),
        batch_size=resolved.train.batch_size,
        steps=setup.total_steps,
        memory_mb=math.ceil(memory_bytes / BYTES_PER_MEGABYTE),
    )
    return _Inspection(description, partial(render_training_sheet, setup))


def _inspect_checkpoint(path: Path) -> _Inspection:
    checkpoint = load_checkpoint(path)
    model = checkpoint.model
    description = CheckpointDescription(
        **vars(describe_model(model, "checkpoint")),
        format_version=checkpoint.format_version,
        trained_on=f"{model.metadata.sample_count:,} samples of {model.source}",
        step=model.metadata.step,
        content=model.preprocessor.content,
        scale=model.preprocessor.normalization.method,
        # Only a verification head has a threshold.
        threshold=getattr(model.head, "threshold", None),
        resumable=checkpoint.resume_state is not None,
    )
    return _Inspection(description, partial(render_weight_sheet, model))


def _inspect_source(source: Source, watcher: Watcher) -> _Inspection:
    if source.path in NAMED_DATASETS:
        fetch_dataset(source.path, watcher.create_download_bar)
    opened = _open_source(source)
    samples = read_samples(opened)
    fit_options = FitOptions(labels_are_text=opened.options.labels_are_text)
    preprocessor, fit_notes = fit_preprocessor_to_samples(samples, opened.source, fit_options)
    notes = [*opened.notes, *fit_notes]
    if opened.skipped_files:
        notes.append(f"skipped: {format_list(opened.skipped_files, MAX_LISTED_SKIPPED_FILES)}")

    is_labeled = samples.labels is not None
    if not is_labeled:
        samples = replace(samples, labels=to_string_array([""] * len(samples)))
    dataset = build_dataset(samples, opened.source, preprocessor)
    class_counts = _count_classes(dataset) if is_labeled else {}
    description = _describe_dataset(dataset, preprocessor, opened.source, class_counts, notes)
    return _Inspection(description, partial(render_dataset_sheet, dataset, preprocessor))


def _open_source(source: Source) -> OpenedSource:
    """Open a source whose task is unknown, and that need not have labels."""
    configurators = [get_task(task_name).configurator for task_name in TASKS]
    labels_are_text = any(
        configurator.labels_are_text and configurator.matches_source(source)
        for configurator in configurators
    )
    requires_labels = labels_are_text or bool(source.pattern) or source.label is not None
    options = ReadOptions(labeled=requires_labels, labels_are_text=labels_are_text)
    return autodetect_source(source, options, preferred_part="train")


def _count_classes(dataset: Dataset) -> dict[str, int]:
    """Count the samples of each class or, in text lines, the occurrences of each character."""
    if isinstance(dataset, LineDataset):
        all_text = "".join(dataset.classes[label] for label in dataset.labels)
        return dict(sorted(Counter(all_text).items()))
    return {name or "(no label)": count for name, count in dataset.count_classes().items()}


def _describe_dataset(
    dataset: Dataset,
    preprocessor: Preprocessor,
    source: Source,
    class_counts: dict[str, int],
    notes: list[str],
) -> DataDescription:
    cluster_ids = mark_near_duplicates([dataset])[0].duplicate_ids
    cluster_count = len(np.unique(cluster_ids))
    # The sum of two hashes identifies the combination of a cluster and a label.
    labeled_cluster_count = len(np.unique(cluster_ids + dataset.target_hashes))
    kind, native_shape = "plain features", None
    if isinstance(preprocessor, ImagePreprocessor):
        kind, native_shape = "images", preprocessor.native_shape
    return DataDescription(
        kind=kind,
        source=str(source),
        samples=len(dataset),
        shape=_drop_single_channel(native_shape or preprocessor.shape),
        network_shape=_drop_single_channel(preprocessor.shape),
        content=preprocessor.content,
        range=list(dataset.get_value_range()),
        classes=class_counts,
        duplicates=len(dataset) - cluster_count,
        duplicates_with_another_label=labeled_cluster_count - cluster_count,
        near_copies=len(np.unique(dataset.hashes)) - cluster_count,
        notes=notes,
    )


def _drop_single_channel(shape: tuple[int, ...]) -> list[int]:
    return list(shape[:2] if shape[2:] == (1,) else shape)
