"""Predicting the text of line images and pages."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nntrain.preprocessing.background import fill_border_region
from nntrain.utils.errors import InputError
from tests.support.printed_lines import render_text


def predict_images(model, *images, **options):
    return model.predict([np.asarray(image) for image in images], **options)


def test_predicts_text_with_character_positions_and_scores(recognizer):
    image = render_text("100 27")
    [prediction] = predict_images(recognizer, image)
    assert prediction.label == "100 27"
    assert 0.3 < prediction.score <= 1
    assert [character["label"] for character in prediction.characters] == list("100 27")
    positions = [character["x"] for character in prediction.characters]
    assert positions == sorted(positions)
    assert positions[0] < image.width / 3 < positions[3] < image.width
    assert all(0.3 < character["score"] <= 1 for character in prediction.characters)


def test_prediction_is_independent_of_batch(recognizer):
    long_text = "12" * 200
    [single] = predict_images(recognizer, render_text("2071"))
    batch = predict_images(recognizer, *map(render_text, [long_text, "2071", "7"]))
    assert batch[0].label == long_text
    assert batch[1].label == single.label
    assert batch[1].score == pytest.approx(single.score, rel=1e-4)


def test_reads_lines_top_down_under_uneven_illumination(recognizer):
    page = Image.new("L", (900, 700), 255)
    for index, text in enumerate(["127", "70021", "11"]):
        line = render_text(text)
        enlarged_line = line.resize((2 * line.width, 2 * line.height))
        page.paste(enlarged_line, (200 + 60 * index, 90 + 170 * index))
    pixels = np.asarray(page) * np.linspace(0.6, 0.95, 900)
    for image in (pixels, 255 - pixels):
        [prediction] = predict_images(recognizer, image.astype(np.uint8))
        assert prediction.label == "127\n70021\n11"


def test_vignetting_is_not_detected_as_border_region(recognizer):
    page = Image.new("L", (640, 480), 255)
    page.paste(render_text("1270021", size=120), (20, 120))
    y, x = np.meshgrid(np.linspace(-1, 1, 480), np.linspace(-1, 1, 640), indexing="ij")
    illumination = 0.8 - 0.22 * (x**2 + (y - 0.2) ** 2)
    pixels = (np.asarray(page) * illumination).astype(np.uint8)
    np.testing.assert_array_equal(fill_border_region(pixels.astype(np.float32)), pixels)
    [prediction] = predict_images(recognizer, pixels)
    assert prediction.label == "1270021"


def test_blank_image_gives_empty_text(recognizer):
    white_image = np.full((60, 300), 255, np.uint8)
    noisy_image = np.random.default_rng(0).normal(220, 3, (60, 300)).astype(np.uint8)
    predictions = predict_images(recognizer, white_image, noisy_image)
    assert [prediction.label for prediction in predictions] == ["", ""]
    assert [prediction.characters for prediction in predictions] == [[], []]


def test_flags_text_that_cannot_match_pattern(recognizer):
    [matched] = predict_images(recognizer, render_text("1270"), pattern=r"\d{4}")
    assert matched.review is None
    [unmatched] = predict_images(recognizer, render_text("1270"), pattern=r"\d{9}")
    assert unmatched.label == "1270"
    assert unmatched.review == "unsure"


def test_rejects_invalid_pattern(recognizer):
    with pytest.raises(InputError, match="not a regular expression"):
        predict_images(recognizer, render_text("1"), pattern="(")


def test_flags_out_of_distribution_image(recognizer):
    noise = np.random.default_rng(0).integers(2, size=(8, 40), dtype=np.uint8) * 255
    noise_image = Image.fromarray(noise).resize((200, 40), Image.Resampling.NEAREST)
    text_prediction, noise_prediction = predict_images(recognizer, render_text("2071"), noise_image)
    assert text_prediction.review is None
    assert noise_prediction.review is not None


def test_flags_score_below_min_score(recognizer):
    [prediction] = predict_images(recognizer, render_text("2071"), min_score=1)
    assert prediction.review == "unsure"


def test_flags_truncated_file(recognizer):
    Path("truncated.png").write_bytes(b"\x89PNG")
    [prediction] = recognizer.predict("truncated.png")
    assert prediction.label is None
    assert prediction.review == "unreadable"
