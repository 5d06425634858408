"""Exporting with --pictures: the graph includes the preprocessing, and takes one raw image."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import nntrain
import nntrain.preprocessing.symbolic  # Registers the overrides before a test replaces one.
from nntrain.preprocessing import resizing
from nntrain.tracing.overrides import SYMBOLIC_OVERRIDES
from tests.support import forms
from tests.support.configs import create_tiny_config
from tests.support.data import load_digits
from tests.support.photos import save_as_photo

onnxruntime = pytest.importorskip("onnxruntime")

EXPORT_COMMAND = ("export", "--output", "model.onnx", "--pictures")
BORDER_GRAY_LEVEL = 50


def export_session(cli, run_directory):
    result = cli.run_json(*EXPORT_COMMAND, "--checkpoint", run_directory)
    assert result["input"] == ["height", "width", 3]
    assert result["pictures"]["agreeing"] >= 99
    return onnxruntime.InferenceSession("model.onnx")


def run_on_files(session, paths):
    """Return the graph's output for each image file, which is decoded without nntrain."""
    outputs = []
    for path in paths:
        pixels = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
        [[output]] = session.run(None, {"input": pixels})
        outputs.append(output)
    return outputs


def draw_page_with_dark_border(digit, rng):
    page = forms.create_page((150, 130), rng)
    forms.paste_digit(page, digit, left=40, top=30, side=70)
    scene = Image.new("L", (230, 200), BORDER_GRAY_LEVEL)
    scene.paste(page, (35, 30))
    rotated_scene = scene.rotate(rng.uniform(-9, 9), fillcolor=BORDER_GRAY_LEVEL)
    return forms.simulate_camera(rotated_scene, rng)


def draw_edge_cases(digits, rng):
    """Return boxed, blank, bordered, inverted, low-contrast, tiny and large images."""
    images = [
        forms.draw_boxed_digit(digit, rng, sides)
        for digit in digits[:8]
        for sides in ("lrtb", "lb")
    ]
    images += [forms.draw_blank(rng) for _ in range(8)]
    images += [draw_page_with_dark_border(digit, rng) for digit in digits[:4]]
    for pixels in (digits[0], 255 - digits[1], digits[2] // 3 + 60):
        images += [Image.fromarray(pixels).resize((side, side)) for side in (1, 28, 30, 64, 2100)]
    return images


def test_classifier_graph_matches_probabilities(cli, classifier_run):
    digits, _ = load_digits(100)
    rng = np.random.default_rng(0)
    for index, digit in enumerate(digits):
        photo_kind = "exif" if index % 2 else "jpeg"
        save_as_photo(digit, Path(str(index)), photo_kind, rng)
    photo_paths = sorted(Path().glob("*.jpg"))
    edge_case_paths = forms.save_numbered_images("edge_cases", draw_edge_cases(digits, rng))

    session = export_session(cli, classifier_run)
    model = nntrain.load(classifier_run)
    for paths in (photo_paths, edge_case_paths):
        actual = np.array(run_on_files(session, paths))
        expected = model.probabilities(paths)
        assert (actual.argmax(axis=1) == expected.argmax(axis=1)).mean() >= 0.99
        assert np.quantile(np.abs(actual - expected).max(axis=1), 0.9) < 1e-2


@pytest.mark.parametrize(
    "data_options",
    [
        {"content": "photo", "shape": [20, 24, 3], "scale": "standard"},
        {"content": "photo", "shape": [24, 20], "scale": "local"},
        {"content": "signature"},
    ],
    ids=["color", "local contrast", "signature"],
)
def test_verifier_graph_matches_embeddings(cli, data_options):
    digits, labels = load_digits(60)
    rng = np.random.default_rng(0)
    for index, (digit, label) in enumerate(zip(digits, labels, strict=True)):
        Path("identities", str(label)).mkdir(parents=True, exist_ok=True)
        image = forms.draw_digit_row([digit] * 3, rng).convert("RGB")
        image.paste((200, 190, 170), (0, 0, 2, 2))  # Makes the channels differ.
        image.save(f"identities/{label}/{index}.png")
    config = create_tiny_config("siamese", data={"train": "identities", **data_options})
    run = nntrain.fit(config, {"embedding": {"mirror": True, "whiten": True}})

    paths = sorted(Path("identities").glob("*/*.png"))[:20]
    actual = run_on_files(export_session(cli, run.folder), paths)
    np.testing.assert_allclose(actual, run.model.embed(paths), atol=0.03)


def test_recognizer_graph_matches_predicted_text(cli, monkeypatch):
    monkeypatch.setattr("nntrain.tasks.recognition.synthesis.datasets.MAX_HELD_OUT_LINES", 6)
    digits, labels = load_digits(100)
    config = {"task": "transcribe", "data": {"train": (digits, labels)}, "train": {"steps": 0}}
    run = nntrain.fit(config)

    rng = np.random.default_rng(0)
    page = forms.create_page((300, 240), rng)
    for index, digit in enumerate(digits[:12]):
        row, column = divmod(index, 4)
        forms.paste_digit(page, digit, left=20 + 60 * column, top=10 + 75 * row, side=56)
    rotated_page = page.rotate(4, fillcolor=page.getpixel((0, 0)))
    blank_page = forms.create_page((9, 9), rng)
    fields = [forms.draw_field(digits[start : start + 3], rng) for start in range(9)]
    paths = forms.save_numbered_images("lines", [page, rotated_page, blank_page, *fields])

    session = export_session(cli, run.folder)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    texts = [
        "".join(classes[index] for index, _ in itertools.groupby(scores.argmax(axis=1)))
        for scores in run_on_files(session, paths)
    ]
    assert texts == [prediction.label for prediction in run.model.predict(paths)]
    assert [text.count("\n") for text in texts[:3]] == [2, 2, 0]
    assert texts[2] == ""
    assert texts[3] != ""


def test_preprocessing_mismatch_writes_no_file(cli, monkeypatch):
    def flip_and_resize(images, shape):
        return resizing.resize_block(images[:, ::-1], shape)

    run = nntrain.fit(create_tiny_config("siamese", data={"content": "photo"}))
    monkeypatch.setitem(SYMBOLIC_OVERRIDES, resizing.resize_images, flip_and_resize)
    assert "of 100 images" in cli.run_error(*EXPORT_COMMAND, "--checkpoint", run.folder, status=1)
    assert not Path("model.onnx").exists()


def test_rejects_model_of_tabular_features(cli):
    features = np.random.default_rng(0).normal(size=(60, 3))
    run = nntrain.fit(create_tiny_config(data={"train": (features, features[:, 0] > 0)}))
    assert "--pictures needs" in cli.run_error(*EXPORT_COMMAND, "--checkpoint", run.folder)
