"""Inference of the content, the shape and the value range from the training data."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

import nntrain
from nntrain.data.images import decoding
from nntrain.data.pipeline import MAX_IMAGES_FOR_METADATA
from tests.support.configs import create_tiny_config, write_config
from tests.support.data import load_digits, save_images, write_table
from tests.support.training import load_weights


def test_faces_are_photos_and_are_only_resized(real_data):
    face_path = real_data("att-faces") / "s1/1.pgm"
    model = nntrain.load(nntrain.fit(create_tiny_config("siamese", data={"train": "att-faces"})))
    with Image.open(face_path) as face:
        face.resize((184, 224), Image.Resampling.BICUBIC).save("large.png")
    enlarged_distance = model.verify(face_path, "large.png").distance
    other_photo_distance = model.verify(face_path, face_path.with_name("2.pgm")).distance
    assert model.preprocessor.content == "photo"
    assert enlarged_distance < 0.05 * other_photo_distance


def test_shaded_objects_on_white_are_photos(cli):
    rng = np.random.default_rng(0)
    oval = Image.new("L", (92, 112))
    ImageDraw.Draw(oval).ellipse((0, 0, 91, 111), fill=255)
    images = []
    for index in range(40):
        page = Image.new("L", (130 + index % 6, 160 + index % 5), 250)
        shading = Image.fromarray(rng.integers(20, 220, (7, 6), np.uint8))
        page.paste(shading.resize(oval.size, Image.Resampling.BICUBIC), (20, 24), oval)
        images.append(np.asarray(page))
    summary = cli.run_json("inspect", save_images("set", images, np.arange(40) % 4))
    assert summary["content"] == "photo"
    assert min(summary["network_shape"]) == 48


@pytest.mark.parametrize(
    "encoding", ["0 and 1", "booleans", "0 to 1", "0 and 1 in files", "12 bits"]
)
def test_other_value_ranges_train_the_same_model_as_8_bit_images(encoding):
    images, labels = load_digits(200)
    images = np.kron(images, np.ones((2, 2), np.uint8))
    if encoding not in ("12 bits", "0 to 1"):
        images = (images > 127) * np.uint8(255)
    create_source = {
        "0 and 1": lambda: (images // 255, labels),
        "booleans": lambda: (images > 0, labels),
        "0 to 1": lambda: (images / 255, labels),
        "0 and 1 in files": lambda: save_images("set", images // 255, labels),
        "12 bits": lambda: save_images("set", images.astype(np.uint16) * 16, labels),
    }[encoding]
    run = nntrain.fit(create_tiny_config(data={"train": create_source()}, optimizer="sgd"))
    expected_run = nntrain.fit(
        create_tiny_config(data={"train": (images, labels)}, optimizer="sgd")
    )
    tolerance = 1e-3 if encoding == "0 to 1" else 1e-5
    np.testing.assert_allclose(load_weights(run), load_weights(expected_run), atol=tolerance)


def test_init_decodes_only_a_subset_of_many_images(cli, monkeypatch):
    decoded_names = []
    decode_image = decoding.decode_image

    def record_and_decode(name, *args, **kwargs):
        decoded_names.append(name)
        return decode_image(name, *args, **kwargs)

    monkeypatch.setattr(decoding, "decode_image", record_and_decode)
    cli.run_ok("init", save_images("set", *load_digits(2 * MAX_IMAGES_FOR_METADATA)))
    assert 0 < len(decoded_names) < 100
    split_sizes = cli.run_json("inspect", "config.yaml")["samples"]
    assert split_sizes == {"train": 800, "validation": 100, "test": 100}


def test_each_inferred_option_is_reported_and_stored(cli):
    images, labels = load_digits(200)
    header = ["No", "writer", *(f"p{index}" for index in range(784)), "digit"]
    rows = [
        [index + 1, index // 3, *pixels.ravel(), label]
        for index, (pixels, label) in enumerate(zip(images, labels, strict=True))
    ]
    write_table("t.csv", header, rows)
    stderr = cli("fit", write_config(create_tiny_config(data={"train": "t.csv"}))).stderr
    assert "a header" in stderr
    assert "label is column 'digit'" in stderr
    assert "'writer' is the group" in stderr
    assert "not features: 'No'" in stderr
    assert "28×28 image" in stderr
    assert "glyphs, in light ink" in stderr
    assert "scale: unit" in stderr

    data = nntrain.load("runs/config").metadata.config["data"]
    expected_options = {"header": True, "label": "digit", "group": "writer", "id": "No"}
    assert data["train"].items() >= expected_options.items()
    assert data["content"] == "glyph"
    assert data["ink"] == "light"
    assert data["shape"] == [28, 28, 1]
    assert data["split"] == "groups"
