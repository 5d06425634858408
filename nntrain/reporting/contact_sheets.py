"""The contact sheets that `nntrain inspect --output` draws."""

import math
from collections.abc import Callable

import numpy as np
from PIL import Image

from nntrain.data.augmentation import Augmenter
from nntrain.data.datasets import Dataset, LineDataset
from nntrain.models.model import AnyModel
from nntrain.preprocessing.preprocessor import ImagePreprocessor, Preprocessor
from nntrain.training.setup import TrainingSetup
from nntrain.utils.arrays import Array, select_evenly_spaced, split_into_blocks
from nntrain.utils.errors import InputError
from nntrain.visualization.contact_sheet import render_contact_sheet
from nntrain.visualization.images import render_first_layer, render_line, render_sample

# These fit a sheet on one screen. With few classes, each gets several rows, up to MIN_ROWS in all.
MAX_ROWS = 20
MIN_ROWS = 8
IMAGES_PER_ROW = 14
UNITS_PER_ROW = 8
CANVAS_COUNT = 12
MAX_LINE_WIDTH = 700
# Each sample is shown once unchanged, followed by augmented copies: half a row in all.
COPIES_PER_SAMPLE = 7


def render_dataset_sheet(
    dataset: Dataset,
    preprocessor: Preprocessor,
    transform: Callable[[Array], Array] | None = None,
) -> Image.Image:
    """Draw preprocessed samples: a row for each class, or each text line with its transcription.

    Args:
        dataset: The samples.
        preprocessor: The preprocessor that produced them.
        transform: Replaces each class's fixed-size samples before they are drawn.
    """
    if not isinstance(preprocessor, ImagePreprocessor):
        raise InputError(
            "tabular features cannot be drawn; if they are pixels, specify their shape"
        )
    rows = []
    if isinstance(dataset, LineDataset):
        indices = select_evenly_spaced(len(dataset), MAX_ROWS)
        for label, lines in zip(dataset.labels[indices], dataset.get_inputs(indices), strict=True):
            text = dataset.classes[label]
            rows += [(text, [render_line(line.pixels, MAX_LINE_WIDTH)]) for line in lines]
        return render_contact_sheet(rows)

    labels = np.unique(dataset.labels)
    images_per_class = max(1, MIN_ROWS // len(labels)) * IMAGES_PER_ROW
    for label in labels[select_evenly_spaced(len(labels), MAX_ROWS)]:
        samples = dataset.get_inputs(np.flatnonzero(dataset.labels == label)[:images_per_class])
        if transform is not None:
            samples = transform(samples)
        images = [render_sample(sample, preprocessor.value_range) for sample in samples]
        for block in split_into_blocks(len(images), IMAGES_PER_ROW):
            rows.append((dataset.classes[label], images[block]))
    return render_contact_sheet(rows)


def render_training_sheet(setup: TrainingSetup) -> Image.Image:
    """Draw what the network receives in training, with augmentation."""
    config = setup.config
    preprocessor = setup.model.preprocessor
    if setup.train_dataset.is_packed:
        return _render_packed_inputs(setup)
    if not config.augment:
        return render_dataset_sheet(setup.train_dataset, preprocessor)

    def add_augmented_copies(samples: Array) -> Array:
        originals = samples[: max(2, len(samples) // COPIES_PER_SAMPLE)]
        copies = np.repeat(originals, COPIES_PER_SAMPLE, axis=0)
        augmenter = Augmenter(config.augment, preprocessor.shape, "float32")
        # A step that depends on the pixels gives each class different transforms.
        step = int(copies.sum()) % 2**31
        parameters = augmenter.sample_parameters(len(copies), config.seed, step)
        augmented = augmenter.apply(copies, parameters, slice(None))
        augmented[::COPIES_PER_SAMPLE] = originals
        return augmented

    return render_dataset_sheet(setup.train_dataset, preprocessor, add_augmented_copies)


def _render_packed_inputs(setup: TrainingSetup) -> Image.Image:
    canvases = np.empty((CANVAS_COUNT, *setup.model.network.sample_shape), np.float32)
    get_batch = setup.create_batches(CANVAS_COUNT, "float32")
    get_batch(0).fill(slice(None), canvases)
    # The reversed range draws the foreground dark.
    images = [render_sample(canvas[:, :MAX_LINE_WIDTH], (1, 0)) for canvas in canvases]
    return render_contact_sheet([("", [image]) for image in images])


def render_weight_sheet(model: AnyModel) -> Image.Image:
    """Draw the weights of each unit of the first layer, in a square if their number is one."""
    images = render_first_layer(model.network, model.weights)
    side = math.isqrt(len(images))
    row_length = side if side**2 == len(images) else UNITS_PER_ROW
    blocks = split_into_blocks(len(images), row_length)
    return render_contact_sheet([("", images[block]) for block in blocks])
