"""The default network and hyperparameters of a text recognizer.

The length of training is measured in pixel columns, since a step's cost is proportional to them.
"""

from typing import Any, NamedTuple

import numpy as np

from nntrain.config.resolver import TaskDefaults
from nntrain.config.schema import Config
from nntrain.data.augmentation import Augmentation
from nntrain.data.datasets import Dataset, LineDataset
from nntrain.nn.losses.ctc import CtcLoss
from nntrain.preprocessing.line_format import MARGIN
from nntrain.preprocessing.preprocessor import Preprocessor
from nntrain.tasks.recognition.synthesis.datasets import SYNTHESIS_AUGMENTATION

OPTIMIZER = {"lr": 0.012, "weight_decay": 0.1, "beta2": 0.98}
PIXEL_COLUMNS_PER_STEP = 3_000
MIN_STEPS = 300
# A model that starts from `model.weights` has less to learn.
FINE_TUNING_LENGTH_FACTOR = 0.6

# The horizontal stride of the default layers.
DEFAULT_STRIDE = 4
FILTERS = (16, 32, 64, 128)
# Lines synthesized from this many characters are varied enough to train a wider network.
WIDE_FILTERS = (24, 48, 96, 160)
MIN_SAMPLES_FOR_WIDE_NETWORK = 20_000
# From this many transcribed characters, a larger receptive field can learn spelling and spacing.
MIN_CHARACTERS_FOR_LONG_CONTEXT = 30_000

# Real lines get COLUMN_BUDGET / (columns + COLUMN_OFFSET) epochs, so more data gets fewer epochs.
COLUMN_BUDGET = 15e6
COLUMN_OFFSET = 115_000
MIN_EPOCHS = 7
# Rare characters are learned last, so a small dataset trains on this many columns, unless that
# takes more than the maximum number of epochs.
MIN_TOTAL_COLUMNS = 6.2e6
MAX_EPOCHS = 140

# Regularization grows with the number of epochs, since repeated lines are memorized. Augmentation
# reaches full strength at this many epochs, and dropout keeps growing after its start epoch.
FULL_AUGMENTATION_EPOCHS = 30
BASE_DROPOUT = 0.1
DROPOUT_START_EPOCH = 20
EPOCHS_PER_UNIT_DROPOUT = 480
FIXED_AUGMENTATION = {"shift": 0.05, "brightness": 0.25}
SCALED_AUGMENTATION = {"rotate": 3, "scale": 0.12, "shear": 0.25, "elastic": 0.025}
# Those magnitudes are also scaled by the spread of the character widths, which is small for print
# and large for handwriting: BASE + GAIN * min(spread, MAX).
BASE_AUGMENTATION_STRENGTH = 0.7
WIDTH_SPREAD_GAIN = 3.5
MAX_WIDTH_SPREAD = 0.4

# Synthesized lines never repeat, so their number grows more slowly than the character count.
SYNTHESIS_REFERENCE_COLUMNS = 6.5e6
SYNTHESIS_REFERENCE_SAMPLES = 4_000
SYNTHESIS_LENGTH_EXPONENT = 0.68


class _TrainingPlan(NamedTuple):
    total_columns: float
    layers: list[Any]
    augmentation: Augmentation


def choose_defaults(
    config: Config, preprocessor: Preprocessor, train_dataset: Dataset
) -> TaskDefaults:
    """Choose the defaults for real lines, or for lines synthesized from single characters."""
    height, width, _ = preprocessor.input_shape
    if isinstance(train_dataset, LineDataset):
        plan = _plan_real_lines(train_dataset, height, width)
    else:
        plan = _plan_synthesized_lines(len(train_dataset), height)
    total_columns = plan.total_columns
    if config.model.weights:
        total_columns *= FINE_TUNING_LENGTH_FACTOR
    # An even number of canvases divides equally between two workers.
    batch_size = 2 * max(1, round(PIXEL_COLUMNS_PER_STEP / width / 2))
    return TaskDefaults(
        layers=plan.layers,
        batch_size=batch_size,
        steps=max(MIN_STEPS, int(round(total_columns / (batch_size * width), -2))),
        augment=plan.augmentation,
        loss={"name": CtcLoss.name},
        optimizer=OPTIMIZER,
    )


def create_line_layers(
    height: int, *, dropout: float = 0, long_context: bool = False, wide: bool = False
) -> list[Any]:
    """Return config entries: convolutions that reduce the height to 1, then residual 1-D blocks.

    Args:
        height: The line height in pixels.
        dropout: The dropout rate in and after the residual blocks.
        long_context: Use more and wider residual blocks.
        wide: Use more filters.
    """

    def create_conv(filters: int, kernel: Any, padding: Any = "same") -> dict[str, Any]:
        return {"conv": {"filters": filters, "kernel": kernel, "padding": padding}}

    *stage_filters, sequence_filters = WIDE_FILTERS if wide else FILTERS
    layers: list[Any] = []
    for filters, pool_size in zip(stage_filters, (2, 2, [2, 1]), strict=True):
        layers += [create_conv(filters, 3), {"max_pool": pool_size}, "batch_norm", "relu"]
    pooled_height = max(1, height // 8)
    layers += [create_conv(sequence_filters, [pooled_height, 3], [0, 1]), "batch_norm", "relu"]

    dropout_layers = [{"dropout": dropout}] if dropout > 0 else []
    sequence_conv = create_conv(sequence_filters, [1, 5 if long_context else 3])
    residual_block = {"residual": [*dropout_layers, sequence_conv, "batch_norm", "relu"]}
    block_count = 3 if long_context else 2
    return layers + [residual_block] * block_count + dropout_layers


def _plan_real_lines(dataset: LineDataset, height: int, width: int) -> _TrainingPlan:
    epoch_columns = dataset.epoch_size * width
    total_columns = max(
        epoch_columns * max(MIN_EPOCHS, COLUMN_BUDGET / (epoch_columns + COLUMN_OFFSET)),
        min(MIN_TOTAL_COLUMNS, MAX_EPOCHS * epoch_columns),
    )
    epoch_count = total_columns / epoch_columns
    repetition = min(1, (epoch_count / FULL_AUGMENTATION_EPOCHS) ** 0.5)
    dropout = max(
        BASE_DROPOUT * repetition, (epoch_count - DROPOUT_START_EPOCH) / EPOCHS_PER_UNIT_DROPOUT
    )
    width_spread = min(_measure_width_spread(dataset), MAX_WIDTH_SPREAD)
    strength = repetition * (BASE_AUGMENTATION_STRENGTH + WIDTH_SPREAD_GAIN * width_spread)
    magnitudes = {key: round(value * strength, 3) for key, value in SCALED_AUGMENTATION.items()}
    character_count = sum(len(text) * count for text, count in dataset.count_classes().items())
    layers = create_line_layers(
        height,
        dropout=round(dropout, 2),
        long_context=character_count > MIN_CHARACTERS_FOR_LONG_CONTEXT,
    )
    augmentation = Augmentation.model_validate(FIXED_AUGMENTATION | magnitudes)
    return _TrainingPlan(total_columns, layers, augmentation)


def _plan_synthesized_lines(sample_count: int, height: int) -> _TrainingPlan:
    relative_size = sample_count / SYNTHESIS_REFERENCE_SAMPLES
    return _TrainingPlan(
        total_columns=SYNTHESIS_REFERENCE_COLUMNS * relative_size**SYNTHESIS_LENGTH_EXPONENT,
        layers=create_line_layers(height, wide=sample_count >= MIN_SAMPLES_FOR_WIDE_NETWORK),
        augmentation=Augmentation.model_validate(SYNTHESIS_AUGMENTATION),
    )


def _measure_width_spread(dataset: LineDataset) -> float:
    """Return a robust standard deviation of the log of each line's width per character."""
    samples = dataset.get_inputs(slice(None))
    widths = np.array([line.pixels.shape[1] - 2 * MARGIN for (line,) in samples])
    text_lengths = np.array([len(text) for text in dataset.classes])[dataset.labels]
    has_text = text_lengths > 0
    log_widths = np.sort(np.log(widths[has_text] / text_lengths[has_text]))
    line_count = len(log_widths)
    if not line_count:
        return 0
    # The 1/6 and 5/6 quantiles of a normal distribution are two standard deviations apart.
    return float(log_widths[line_count * 5 // 6] - log_widths[line_count // 6]) / 2
