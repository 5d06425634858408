"""The default loss, network and hyperparameters of a classifier."""

from typing import Any

import numpy as np

from nntrain.config.resolver import TaskDefaults
from nntrain.config.schema import Config
from nntrain.data.augmentation import Augmentation
from nntrain.data.datasets import Dataset
from nntrain.metrics.classification import is_imbalanced
from nntrain.nn.losses.classification import MIN_CLASS_SIZE, SoftmaxLoss
from nntrain.preprocessing.preprocessor import ImagePreprocessor, Preprocessor
from nntrain.tasks import shared_defaults
from nntrain.utils.arrays import Array

# Tabular data has no augmentation, so label smoothing regularizes it instead.
TABLE_LABEL_SMOOTHING = 0.05

# Fine-tuning a pretrained backbone takes few steps at a low learning rate.
BACKBONE_LABEL_SMOOTHING = 0.1
BACKBONE_BATCH_SIZE = 32
BACKBONE_STEP_FACTOR = 19
MIN_BACKBONE_STEPS = 60
BACKBONE_AUGMENTATION = {"rotate": 15, "scale": 0.25, "shift": 0.1}
BACKBONE_OPTIMIZER = {"lr": 2e-3, "weight_decay": 0.02}
BACKBONE_AVERAGING_FRACTION = 0.3


def choose_defaults(
    config: Config, preprocessor: Preprocessor, train_dataset: Dataset
) -> TaskDefaults:
    """Choose the defaults for a run, from its class sizes and its kind of content."""
    class_sizes = np.bincount(train_dataset.labels)
    imbalanced = is_imbalanced(class_sizes)
    loss = {
        "name": SoftmaxLoss.name,
        "label_smoothing": _choose_label_smoothing(config, preprocessor, imbalanced=imbalanced),
        "balanced": imbalanced,
    }
    sample_count = len(train_dataset)
    if config.model.backbone:
        return _choose_backbone_defaults(sample_count, loss)
    effective_count = _count_effective_samples(class_sizes) if imbalanced else sample_count
    return TaskDefaults(
        layers=shared_defaults.choose_layers(preprocessor.shape),
        batch_size=shared_defaults.choose_batch_size(sample_count),
        steps=shared_defaults.choose_step_count(effective_count, preprocessor),
        augment=shared_defaults.choose_augmentation(preprocessor),
        loss=loss,
    )


def _choose_label_smoothing(
    config: Config, preprocessor: Preprocessor, *, imbalanced: bool
) -> float:
    if imbalanced:
        return 0  # Smoothing would give a rare class more probability than it ever has.
    if config.model.backbone:
        return BACKBONE_LABEL_SMOOTHING
    return 0 if isinstance(preprocessor, ImagePreprocessor) else TABLE_LABEL_SMOOTHING


def _count_effective_samples(class_sizes: Array) -> int:
    """Return the harmonic mean of the class sizes, at most the sample count.

    It shortens the training on imbalanced data, which would otherwise memorize the rare classes.
    """
    clipped_sizes = np.maximum(class_sizes, MIN_CLASS_SIZE)
    return min(int(class_sizes.sum()), int(len(clipped_sizes) / np.mean(1 / clipped_sizes)))


def _choose_backbone_defaults(sample_count: int, loss: dict[str, Any]) -> TaskDefaults:
    steps = round(BACKBONE_STEP_FACTOR * sample_count**shared_defaults.STEP_COUNT_EXPONENT, -1)
    return TaskDefaults(
        layers=[{"adaptive_pool": 1}],
        batch_size=BACKBONE_BATCH_SIZE,
        steps=max(MIN_BACKBONE_STEPS, int(steps)),
        augment=Augmentation.model_validate(BACKBONE_AUGMENTATION),
        loss=loss,
        optimizer=BACKBONE_OPTIMIZER,
        average=BACKBONE_AVERAGING_FRACTION,
    )
