"""Glyph preprocessing in trained models: what is redrawn, and what is preserved."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

import nntrain
from nntrain.models.labeled_data import load_held_out_split
from nntrain.preprocessing.resizing import resize_images as resize_stack
from tests.support.configs import create_tiny_config, fit_with_defaults
from tests.support.data import load_digits, save_images
from tests.support.images import draw_digit, resize_images
from tests.support.photos import save_photos


def evaluate_on_files(run, images, labels, directory="new"):
    return nntrain.load(run).evaluate(save_images(directory, images, labels))["accuracy"]


@pytest.fixture(scope="module")
def sized_zeros():
    """260 images of zeros and their labels. The classes differ only in size, as o and O do."""
    labels = np.resize(["small", "big"], 260)
    sides = np.where(labels == "big", 60, 36).tolist()
    zeros = load_digits(2600)[0][:260]
    images = [draw_digit(zero, (64, 64), side) for zero, side in zip(zeros, sides, strict=True)]
    return images, labels


def test_photos_are_classified_as_accurately_as_the_originals(classifier_run, tmp_path):
    model = nntrain.load(classifier_run)
    test_split = load_held_out_split(model).dataset
    images = test_split.get_inputs(slice(300))[..., 0]
    labels = test_split.labels[:300]
    original_accuracy = model.evaluate((images, labels))["accuracy"]
    photo_accuracy = model.evaluate(save_photos(tmp_path, images, labels))["accuracy"]
    assert photo_accuracy >= original_accuracy - 0.015


@pytest.mark.parametrize("scene", ["thin pen", "tight crop", "shadow and dirt", "chalk", "table"])
def test_recognizes_a_seven_in_difficult_images(classifier_run, scene):
    image = Image.new("L", (1500, 1100), 40 if scene == "chalk" else 210)
    draw = ImageDraw.Draw(image)
    if scene == "shadow and dirt":
        draw.rectangle((1000, 0, 1500, 1100), fill=150)
        draw.ellipse((80, 900, 92, 912), fill=20)
    if scene == "table":
        draw.rectangle((0, 0, 1500, 1100), fill=60)
        draw.polygon([(150, 60), (900, 100), (860, 1000), (110, 950)], fill=215)
    stroke_level = 230 if scene == "chalk" else 30
    stroke_width = 5 if scene == "thin pen" else 50
    points = [(300, 200), (600, 200), (420, 680)]
    draw.line(points, fill=stroke_level, width=stroke_width, joint="curve")
    if scene == "tight crop":
        image = image.crop((300, 176, 625, 690))
    image.save("seven.png")
    assert nntrain.load(classifier_run).predict("seven.png")[0].label == "7"


def test_blank_image_has_finite_probabilities(classifier_run):
    Image.new("L", (50, 1), 200).save("blank.png")
    assert np.isfinite(nntrain.load(classifier_run).probabilities("blank.png")).all()


def test_only_another_size_or_polarity_is_corrected(classifier_run):
    model = nntrain.load(classifier_run)
    images, labels = load_digits(100)
    shifted = np.roll(images, 4, axis=2)
    file_probabilities = model.probabilities(save_images("shifted", shifted, labels))
    np.testing.assert_allclose(file_probabilities, model.probabilities(shifted), atol=1e-6)
    assert model.evaluate((shifted, labels))["accuracy"] < 0.9
    assert model.evaluate(save_images("inverted", 255 - images, labels))["accuracy"] > 0.9


def test_size_distinguishes_lowercase_from_uppercase_o():
    zeros = load_digits(1000)[0][:100]
    half_size_zeros = resize_stack(zeros[..., None], (14, 14, 1))[..., 0]
    small_zeros = np.pad(half_size_zeros, ((0, 0), (7, 7), (7, 7)))
    images = 255 - np.concatenate([zeros, small_zeros])
    save_images("set", images, np.repeat(["capital", "small"], 100))
    run = nntrain.fit(create_tiny_config(train={"steps": 150}, data={"train": "set"}))
    assert nntrain.load(run).preprocessor.content == "glyph"
    assert run.metrics["test"]["accuracy"] == 1


def test_trains_on_photos_of_mixed_sizes(tmp_path):
    images, labels = load_digits(200)
    directory = save_photos(tmp_path / "set", images, labels)
    run = nntrain.fit(create_tiny_config(train={"steps": 300}, data={"train": directory}))
    assert nntrain.load(run).preprocessor.shape == (28, 28, 1)
    assert evaluate_on_files(run, images, labels) > 0.7


def test_rejects_arrays_on_another_scale(classifier_run):
    images, _ = load_digits(10)
    with pytest.raises(nntrain.InputError, match="trained on 0 to 255"):
        nntrain.load(classifier_run).predict(images / 255)


def test_gray_background_gets_the_training_contrast():
    images, labels = load_digits(200)
    config = create_tiny_config(train={"steps": 100}, data={"train": (255 - images, labels)})
    model = nntrain.load(nntrain.fit(config))
    directory = save_images("gray", (170 - 0.4 * images).astype(np.uint8), labels)
    expected = model.probabilities(255 - images)
    np.testing.assert_allclose(model.probabilities(directory), expected, atol=0.03)


@pytest.mark.parametrize("stray_size", [(65, 64), (300, 200), (20, 64)])
def test_one_training_image_of_another_size_does_not_cause_redrawing(sized_zeros, stray_size):
    images, labels = sized_zeros
    training_images = resize_images(images[:1], stray_size) + images[1:200]
    run = fit_with_defaults(save_images("set", training_images, labels[:200]), steps=300)
    assert evaluate_on_files(run, images[200:], labels[200:]) == 1


def test_similar_sizes_and_other_resolutions_are_only_resized(sized_zeros):
    images, labels = sized_zeros
    sizes = [(64, 64), (66, 63), (128, 128)]
    images = [resize_images([image], sizes[index % 3])[0] for index, image in enumerate(images)]
    run = fit_with_defaults(save_images("set", images[:200], labels[:200]))
    assert evaluate_on_files(run, images[200:], labels[200:]) == 1


def test_image_that_matches_after_resizing_is_not_redrawn(sized_zeros):
    images, labels = sized_zeros
    run = fit_with_defaults(save_images("set", images[:200], labels[:200]))
    test_images = images[200:]
    variants = {
        "shorter": [image[:63] for image in test_images],
        "doubled": resize_images(test_images, (128, 128)),
        "negative": resize_images([255 - image for image in test_images], (96, 96)),
        "gray": resize_images([image // 2 + 60 for image in test_images], (100, 96)),
    }
    for name, variant_images in variants.items():
        assert evaluate_on_files(run, variant_images, labels[200:], name) == 1, name


@pytest.mark.parametrize("has_mixed_sizes", [False, True])
def test_preserves_color_that_varies_in_training(has_mixed_sizes):
    digits, _ = load_digits(200)
    colors = np.resize(["red", "blue"], 200).tolist()
    images = []
    for index, (digit, color) in enumerate(zip(digits, colors, strict=True)):
        width = 32 + index % 7 * 9 if has_mixed_sizes else 32
        images.append(draw_digit(digit, (width, 32), 32, foreground=color, background="white"))
    run = fit_with_defaults(save_images("set", images, colors), steps=60)

    for page_size, side in (((64, 64), 64), ((300, 200), 80)):
        test_images = [
            draw_digit(digit, page_size, side, (0, 0), foreground=color, background="white")
            for digit, color in zip(digits[::7], colors[::7], strict=True)
        ]
        assert evaluate_on_files(run, test_images, colors[::7], f"new-{side}") == 1


@pytest.mark.parametrize("is_stretched", [False, True])
def test_digits_that_fill_their_frame_are_glyphs(is_stretched):
    def crop_tightly(digit):
        image = Image.fromarray(digit)
        image = image.crop(image.getbbox())
        if not is_stretched:
            side = max(image.size)
            left, top = ((length - side) // 2 for length in image.size)
            image = image.crop((left, top, left + side, top + side))
        return np.asarray(image.resize((16, 16), Image.Resampling.BILINEAR))

    digits, labels = load_digits(2000)
    is_test = np.arange(2000) % 20 == 0
    images = np.array([crop_tightly(digit) for digit in digits[~is_test]]) / np.float32(255)
    run = fit_with_defaults((images, labels[~is_test]), steps=400)
    photos = [
        draw_digit(digit, (320, 240), 150, (index, index * 7 % 80), foreground=35, background=215)
        for index, digit in enumerate(digits[is_test])
    ]
    assert nntrain.load(run).preprocessor.content == "glyph"
    assert evaluate_on_files(run, photos, labels[is_test]) >= 0.9


@pytest.mark.parametrize("short_strip_length", [15, 6])
def test_wide_strips_keep_their_strokes(short_strip_length):
    digits, _ = load_digits(600)
    strips = []
    for index in range(40):
        length = short_strip_length if index % 2 else 15
        strips.append(255 - np.hstack(resize_images(digits[index::40][:length], (40, 40))))
    save_images("set", strips, np.arange(40) % 2)
    model = nntrain.load(fit_with_defaults("set", steps=0))
    held_out_split = load_held_out_split(model).dataset
    intensity = model.preprocessor.style.compute_intensity(held_out_split.x)
    assert model.preprocessor.shape[0] == 32
    assert 0.03 < (intensity > 0.5).mean() < 0.25


def test_fine_tuning_on_negatives_keeps_the_parent_polarity(classifier_run):
    images, labels = load_digits(300)
    negatives = (255 - images, labels)
    config = {
        "task": "classify",
        "data": {"train": negatives},
        "model": {"weights": classifier_run},
    }
    run = nntrain.fit(config, {"train.steps": 0})
    assert nntrain.load(run).evaluate(negatives)["accuracy"] > 0.9
