"""A small training set for each registered preprocessor."""

import functools
from typing import NamedTuple

import numpy as np

from nntrain.preprocessing.autodetect import fit_preprocessor
from nntrain.preprocessing.fit_inputs import (
    FitOptions,
    FitSamples,
    PreprocessingHints,
    TrainingValues,
)
from nntrain.preprocessing.normalization_fitting import fit_normalization
from nntrain.preprocessing.preprocessor import Preprocessor
from tests.support.data import load_digits

SAMPLE_COUNT = 20


class FittedExample(NamedTuple):
    preprocessor: Preprocessor
    x: np.ndarray  # Raw and read-only.


def create_table():
    x = np.random.default_rng(0).normal(size=(SAMPLE_COUNT, 3))
    x[0, 0] = 1e6  # This selects the robust normalization.
    return FitSamples(x, SAMPLE_COUNT, columns=("a", "b", "c")), FitOptions()


def create_photos():
    x = np.random.default_rng(0).integers(256, size=(SAMPLE_COUNT, 60, 80, 3), dtype=np.uint8)
    return FitSamples(x, SAMPLE_COUNT), FitOptions(scale="local")


def create_glyphs(options=None):
    images, labels = load_digits(SAMPLE_COUNT)
    samples = FitSamples(images[..., None], SAMPLE_COUNT, labels.astype(str), are_characters=True)
    return samples, options or FitOptions()


def create_characters_for_lines():
    return create_glyphs(FitOptions(labels_are_text=True))


def create_digit_rows(options):
    """Return dark-on-light images of five digits each, with their transcriptions."""
    images, labels = load_digits(5 * SAMPLE_COUNT)
    rows = [np.hstack(images[index::SAMPLE_COUNT]) for index in range(SAMPLE_COUNT)]
    texts = ["".join(labels[index::SAMPLE_COUNT].astype(str)) for index in range(SAMPLE_COUNT)]
    x = 255 - np.pad(rows, ((0, 0), (12, 12), (4, 4)))[..., None]
    return FitSamples(x, SAMPLE_COUNT, np.array(texts)), options


def create_signatures():
    return create_digit_rows(FitOptions(hints=PreprocessingHints(detect_signatures=True)))


def create_lines():
    return create_digit_rows(FitOptions(labels_are_text=True))


EXAMPLE_FACTORIES = {
    "table": create_table,
    "photo": create_photos,
    "glyph": create_glyphs,
    "signature": create_signatures,
    "line": create_lines,
    "synthesized line": create_characters_for_lines,
}


@functools.cache
def fit_example(name):
    """Autodetect and fit a preprocessor, with its normalization, for one of the examples."""
    samples, options = EXAMPLE_FACTORIES[name]()
    x = samples.x.view()
    x.flags.writeable = False
    preprocessor, _ = fit_preprocessor(samples, options)
    rows = np.arange(SAMPLE_COUNT)
    transformed = preprocessor.adapt_to_characters().transform(x)
    training = TrainingValues(transformed, train_rows=rows, train_labels=rows % 2, names=rows)
    preprocessor, _ = fit_normalization(preprocessor, training, options)
    return FittedExample(preprocessor, x)
