"""Images are recognized in every form that a trained model accepts."""

import contextlib

import numpy as np
import pytest
from PIL import Image

import nntrain
from nntrain.utils.errors import InputError
from tests.support.configs import fit_with_defaults
from tests.support.data import load_digits, save_images
from tests.support.images import draw_digit


@pytest.fixture(scope="module")
def digit_model(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("digit_model")):
        return nntrain.load(fit_with_defaults(load_digits(1000)))


def predict_labels(model, inputs):
    return [prediction.label for prediction in model.predict(inputs)]


def measure_accuracy(model, inputs, labels):
    return np.mean(predict_labels(model, inputs) == labels.astype(str))


@pytest.mark.parametrize("divisor", [2, 5])
@pytest.mark.parametrize("use_files", [False, True])
def test_low_contrast_is_restored(digit_model, divisor, use_files):
    images, labels = load_digits(100)
    if use_files:
        inputs = save_images("low_contrast", 255 - images // divisor, labels)
    else:
        inputs = (images // divisor, labels)
    assert measure_accuracy(digit_model, inputs, labels) > 0.85


def test_image_files_of_zeros_and_ones_are_black_and_white(digit_model):
    images, labels = load_digits(100)
    bits = (images > 100).astype(np.uint8)
    bit_directory = save_images("bits", bits, labels)
    byte_directory = save_images("bytes", bits * 255, labels)
    expected = digit_model.probabilities(byte_directory)
    assert (digit_model.probabilities(bit_directory) == expected).all()
    with pytest.raises(InputError, match="values range from 0 to 1"):
        digit_model.evaluate((bits, labels))


def test_distant_noise_is_not_part_of_the_glyph(digit_model):
    images, labels = load_digits(60)
    pages = np.array([draw_digit(image, (200, 200), 50) for image in images])
    pages[:, 5:8, 190:193] = 0
    assert measure_accuracy(digit_model, pages, labels) > 0.85


def test_pillow_images_and_rgba_arrays_match_gray_arrays(digit_model):
    images, _ = load_digits(10)
    expected = predict_labels(digit_model, images)
    assert predict_labels(digit_model, [Image.fromarray(image) for image in images]) == expected
    rgba_images = np.stack([images, images, images, np.full_like(images, 255)], axis=3)
    assert predict_labels(digit_model, rgba_images) == expected


def test_gray_training_samples_are_recognized_in_rgb(digit_model):
    images, labels = load_digits(1000)
    rgb_images = np.repeat(images[..., None], 3, axis=3)
    assert digit_model.evaluate((rgb_images, labels))["seen_in_training"] == 800


def test_single_image_array_is_one_sample(classifier_run):
    model = nntrain.load(classifier_run)
    seven = load_digits(10)[0][7]
    rgb_image = draw_digit(seven, (90, 100), 70, foreground="navy", background="white")
    rgba_image = np.dstack([np.zeros_like(rgb_image), 255 - rgb_image[..., 0]])
    gray_images = [draw_digit(seven, (side, side), side) for side in (64, 70, 784)]
    for image in (rgb_image, rgba_image, *gray_images):
        assert predict_labels(model, image) == ["7"]
    assert len(model.predict(load_digits(100)[0].reshape(100, -1))) == 100
    assert model.probabilities([]).shape == (0, 10)
    assert model.predict(np.empty((0, 28, 28))) == []


@pytest.mark.parametrize(("offset", "gain"), [(33, 1 / 78), (127.5, 1 / 127.5), (0, 257)])
def test_rejects_normalized_array_with_both_ranges(classifier_run, offset, gain):
    images = (load_digits(10)[0] - float(offset)) * gain
    with pytest.raises(InputError, match=r"range from .* trained on 0 to 255"):
        nntrain.load(classifier_run).predict(images)
