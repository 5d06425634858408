"""Checks that every registered preprocessor must pass, and the loading of stored records."""

import json
import pickle

import numpy as np
import pytest
from pydantic import ValidationError

from nntrain.preprocessing.normalization import Normalization
from nntrain.preprocessing.outlines import create_unmeasured_outlines
from nntrain.preprocessing.registry import PREPROCESSOR_CLASSES, load_preprocessor
from nntrain.utils.errors import InputError
from tests.preprocessing.examples import EXAMPLE_FACTORIES, fit_example

STORED_KEYS = (
    "shape native widens columns style lines levels depth centres widths scaling offset gain"
)
STORED_STYLE_KEYS = (
    "paper ink extent anchor centre stroke steady stretched coloured usual crops_first canvas ruled"
)
STORED_LINE_KEYS = "height width stretch spreads loosest offset"

each_example = pytest.mark.parametrize("name", list(EXAMPLE_FACTORIES))
each_image_example = pytest.mark.parametrize("name", sorted(set(EXAMPLE_FACTORIES) - {"table"}))


def test_each_registered_class_is_autodetected_for_an_example():
    for content, preprocessor_class in PREPROCESSOR_CLASSES.items():
        preprocessor, _ = fit_example(content or "table")
        assert type(preprocessor) is preprocessor_class
        assert preprocessor.content == content


@each_example
def test_round_trips_through_json(name):
    preprocessor, _ = fit_example(name)
    stored_json = json.dumps(preprocessor.to_dict())
    restored = load_preprocessor(json.loads(stored_json))
    assert restored == preprocessor
    assert restored.to_dict() == preprocessor.to_dict()


@each_example
def test_round_trips_through_pickle(name):
    preprocessor, _ = fit_example(name)
    assert pickle.loads(pickle.dumps(preprocessor)) == preprocessor


@each_example
def test_stores_the_keys_of_format_2(name):
    record = fit_example(name).preprocessor.to_dict()
    assert list(record) == STORED_KEYS.split()
    if record["style"]:
        assert list(record["style"]) == STORED_STYLE_KEYS.split()
    if record["lines"]:
        assert list(record["lines"]) == STORED_LINE_KEYS.split()


@each_example
def test_transform_gives_the_declared_shape(name):
    preprocessor, x = fit_example(name)
    transformed = preprocessor.transform(
        preprocessor.reshape_input(x, origin="x", column_major=False)
    )
    assert len(transformed) == len(x)
    if preprocessor.has_variable_width:
        heights = {line.pixels.shape[0] for lines in transformed for line in lines}
        assert heights == {preprocessor.input_shape[0]}
    else:
        assert transformed.shape[1:] == preprocessor.shape
        assert preprocessor.input_shape == preprocessor.shape


@each_example
def test_result_does_not_depend_on_the_other_samples(name):
    preprocessor, x = fit_example(name)
    np.testing.assert_equal(preprocessor.transform(x[3:4])[0], preprocessor.transform(x)[3])


@pytest.mark.parametrize("name", ["table", "photo", "glyph", "signature"])
def test_normalized_values_have_about_unit_scale(name):
    preprocessor, x = fit_example(name)
    normalized = np.empty((len(x), *preprocessor.shape), np.float32)
    preprocessor.normalize(preprocessor.transform(x), normalized)
    assert 0.1 < normalized.std() < 2


@each_example
def test_distinguishes_a_sample_from_a_batch(name):
    preprocessor, x = fit_example(name)
    assert preprocessor.is_single_sample(x[0])
    assert not preprocessor.is_single_sample(x)


@each_example
def test_rejects_values_on_another_scale(name):
    preprocessor, x = fit_example(name)
    preprocessor.check_value_range(x, "x")
    with pytest.raises(InputError, match="pass raw values"):
        preprocessor.check_value_range(x * 1000.0, "x")


@each_example
def test_rejects_rows_of_the_wrong_length(name):
    preprocessor, _ = fit_example(name)
    with pytest.raises(InputError, match="x: has 785 values per"):
        preprocessor.reshape_input(np.zeros((2, 785)), origin="x", column_major=False)


@each_example
def test_export_metadata_is_json(name):
    preprocessor, _ = fit_example(name)
    assert json.loads(json.dumps(preprocessor.get_export_metadata()))
    assert preprocessor.describe_input()


@each_image_example
def test_detects_a_blank_image(name):
    preprocessor, x = fit_example(name)
    images = np.stack([x[0], np.full_like(x[0], x[0, 0, 0, 0])])
    outlines = create_unmeasured_outlines(2)
    transformed = preprocessor.transform(images, outlines)
    is_blank = preprocessor.detect_blanks(2, transformed.__getitem__, outlines)
    assert is_blank.tolist() == [False, True]


@each_image_example
def test_renders_a_sample_at_the_input_height(name):
    preprocessor, x = fit_example(name)
    image = preprocessor.to_image(preprocessor.transform(x[:1])[0])
    assert image.height == preprocessor.input_shape[0]


def test_character_preprocessor_shares_the_normalization():
    normalization = Normalization("standard", offset=(2.0,), gain=(3.0,))
    preprocessor = fit_example("synthesized line").preprocessor.with_normalization(normalization)
    assert preprocessor.normalization == normalization
    assert preprocessor.adapt_to_characters().normalization == normalization


def test_missing_keys_get_the_defaults_of_format_1():
    preprocessor = load_preprocessor({"shape": [8, 8, 1]})
    assert preprocessor.content == "photo"
    assert preprocessor.value_range == (0, 255)
    assert preprocessor.bit_depth == 16
    assert preprocessor.normalization == Normalization()


@pytest.mark.parametrize(
    "changes",
    [
        {"shape": [0, 28, 1]},
        {"shape": [2**31, 28, 1]},
        {"shape": ["28", 28, 1]},
        {"levels": [0]},
        {"gain": [float("nan")]},
        {"scaling": "unknown"},
        {"style": {"paper": [0]}},
        {"lines": {"height": -1, "width": 576}},
        {"unknown": 1},
    ],
)
def test_rejects_invalid_records(changes):
    record = fit_example("glyph").preprocessor.to_dict() | changes
    with pytest.raises(ValidationError):
        load_preprocessor(record)
