"""Adapters that fit a preprocessor to `Samples`, and its normalization to a `Dataset`."""

from functools import partial

import numpy as np

from nntrain.data.datasets import Dataset
from nntrain.data.image_probing import probe_images
from nntrain.data.labels import map_forgeries_to_writers
from nntrain.data.samples import ImageFiles, Samples
from nntrain.data.source import Source
from nntrain.preprocessing.autodetect import fit_preprocessor
from nntrain.preprocessing.fit_inputs import FitOptions, FitSamples, ImageProbe, TrainingValues
from nntrain.preprocessing.normalization_fitting import fit_normalization
from nntrain.preprocessing.preprocessor import Preprocessor


def fit_preprocessor_to_samples(
    samples: Samples, source: Source, options: FitOptions
) -> tuple[Preprocessor, list[str]]:
    """Choose and fit a preprocessor, except for its normalization.

    Returns:
        The preprocessor, and notes for the user on what was inferred.
    """
    x = samples.x
    fit_samples = FitSamples(
        x=None if isinstance(x, ImageFiles) else x,
        sample_count=len(samples),
        labels=samples.labels,
        columns=samples.columns,
        origin=str(source),
        column_major=source.is_column_major,
        # Each of these two scans all labels, so it is computed only if it can affect the choice.
        are_characters=options.labels_are_text and samples.are_characters,
        has_forgeries=options.hints.detect_signatures and _has_forgeries(samples),
        probe_files=partial(_probe_files, x) if isinstance(x, ImageFiles) else None,
    )
    return fit_preprocessor(fit_samples, options)


def fit_normalization_to_split(
    preprocessor: Preprocessor, train: Dataset, full_dataset: Dataset, options: FitOptions
) -> tuple[Preprocessor, list[str]]:
    """Fit the normalization to the training split alone.

    Args:
        preprocessor: The result of `fit_preprocessor_to_samples`.
        train: The training split.
        full_dataset: The dataset that `train` was selected from. The notes name its outliers.
        options: The options that `preprocessor` was fitted with.

    Returns:
        The complete preprocessor, and notes for the user on what was inferred.
    """
    training_values = TrainingValues(
        x=full_dataset.x,
        train_rows=train.row_indices,
        train_labels=train.labels,
        names=full_dataset.names,
        is_placeholder=train.is_placeholder,
    )
    return fit_normalization(preprocessor, training_values, options)


def _probe_files(files: ImageFiles, max_count: int, shrink: bool) -> ImageProbe:
    return probe_images(files, max_count, shrink=shrink)


def _has_forgeries(samples: Samples) -> bool:
    if samples.labels is None:
        return False
    classes = sorted(set(samples.labels.tolist()))
    return bool((map_forgeries_to_writers(classes) != np.arange(len(classes))).any())
