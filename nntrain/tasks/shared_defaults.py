"""The data-dependent defaults that several tasks share."""

from typing import Any

from nntrain.data.augmentation import Augmentation
from nntrain.preprocessing.preprocessor import ImagePreprocessor, Preprocessor
from nntrain.utils.arrays import Shape

HIDDEN_BLOCK = ({"dense": 256}, "batch_norm", "relu")
# Tabular features have no convolutions before the dense layers, so they get more of those.
TABLE_HIDDEN_BLOCK_COUNT = 3

# Pairs of a sample count and the batch size below it: a small dataset needs more steps per epoch.
BATCH_SIZES = ((1_000, 32), (10_000, 64), (150_000, 128))
MAX_BATCH_SIZE = 256

# An image with a shorter side, in pixels, loses too much by pooling or by strong augmentation.
SMALL_IMAGE_SIDE = 16
# Pooling stops below this side, which leaves a feature map of about 4 pixels.
MIN_POOLED_SIDE = 6
MIN_AUGMENTED_SIDE = 8
# The filter count doubles with each pooling stage, within these bounds.
INITIAL_FILTERS = 24
MAX_FILTERS = 96
SMALL_IMAGE_FILTERS = 32

# The step count is a factor times sample_count**STEP_COUNT_EXPONENT, so that a larger dataset
# gets more steps but fewer epochs. A step on tabular features is much cheaper than one on images.
STEP_COUNT_EXPONENT = 0.4
IMAGE_STEP_FACTOR = 50
TABLE_STEP_FACTOR = 200

# Neither flips, because a mirrored character can be another character (b and d).
GLYPH_AUGMENTATION = {"rotate": 10, "scale": 0.1, "shear": 0.1, "shift": 0.05, "elastic": 0.02}
PHOTO_AUGMENTATION = {
    "rotate": 12,
    "scale": 0.15,
    "shear": 0.1,
    "shift": 0.1,
    "elastic": 0.015,
    "brightness": 0.1,
}


def choose_batch_size(sample_count: int) -> int:
    """Return the default batch size for a training set of this size."""
    for max_sample_count, batch_size in BATCH_SIZES:
        if sample_count < max_sample_count:
            return batch_size
    return MAX_BATCH_SIZE


def choose_conv_layers(shape: Shape) -> list[Any]:
    """Return config entries for convolution blocks that halve an image to about 4 pixels.

    Args:
        shape: `(height, width, channels)`, or `(features,)`, which gets no convolutions.
    """
    if len(shape) != 3:
        return []
    entries: list[Any] = []
    side = min(shape[:2])
    filters = INITIAL_FILTERS
    if side < SMALL_IMAGE_SIDE:
        conv = {"filters": SMALL_IMAGE_FILTERS, "kernel": 3, "padding": "same"}
        entries += [{"conv": conv}, "batch_norm", "relu"]
        filters = 2 * SMALL_IMAGE_FILTERS
    while side >= MIN_POOLED_SIDE:
        conv = {"filters": filters, "kernel": 3 if entries else 5, "padding": "same"}
        entries += [{"conv": conv}, {"max_pool": 2}, "batch_norm", "relu"]
        side //= 2
        filters = min(2 * filters, MAX_FILTERS)
    return entries


def choose_layers(shape: Shape) -> list[Any]:
    """Return config entries for the default network: any convolutions, then hidden dense layers."""
    hidden_block_count = 1 if len(shape) == 3 else TABLE_HIDDEN_BLOCK_COUNT
    return choose_conv_layers(shape) + list(HIDDEN_BLOCK) * hidden_block_count


def choose_step_count(sample_count: int, preprocessor: Preprocessor) -> int:
    """Return the default number of training steps, as a multiple of 100."""
    factor = IMAGE_STEP_FACTOR if isinstance(preprocessor, ImagePreprocessor) else TABLE_STEP_FACTOR
    return int(round(factor * sample_count**STEP_COUNT_EXPONENT, -2))


def choose_augmentation(preprocessor: Preprocessor) -> Augmentation:
    """Return the default augmentation: none for tables, and milder for glyphs than for photos."""
    if not isinstance(preprocessor, ImagePreprocessor):
        return Augmentation()
    side = min(preprocessor.shape[:2])
    if side < MIN_AUGMENTED_SIDE:
        return Augmentation()
    if preprocessor.content in ("glyph", "signature") or side < SMALL_IMAGE_SIDE:
        return Augmentation.model_validate(GLYPH_AUGMENTATION)
    return Augmentation.model_validate(PHOTO_AUGMENTATION)
