"""Image files decode to what a viewer shows."""

import json
import struct
import subprocess
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps

import nntrain
from nntrain.data.images.decoding import decode_image, encode_as_file
from nntrain.data.images.formats import open_local_file
from tests.support.data import load_digits
from tests.support.images import draw_digit, encode_image
from tests.support.processes import NNTRAIN_COMMAND

ROTATED_CLOCKWISE = 6


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def draw_seven():
    return draw_digit(load_digits(10)[0][7], (200, 150), 100)


def test_orientation_depth_palette_and_alpha_are_applied():
    pixels = 255 - load_digits(10)[0][3][:, 4:]
    for path in ("exif.png", "exif.tif"):
        Image.fromarray(np.rot90(pixels)).save(path, exif=create_exif(ROTATED_CLOCKWISE))
    for path in ("16_bit.png", "16_bit.pgm"):
        Image.fromarray(pixels.astype(np.uint16) * 257).save(path)
    palette_image = Image.fromarray(255 - pixels)
    palette_image.putpalette(np.repeat(range(255, -1, -1), 3).tolist())
    palette_image.save("palette.png")
    black = np.zeros_like(pixels)
    Image.fromarray(np.dstack([black, black, black, 255 - pixels])).save("transparent.png")
    for path in Path().iterdir():
        decoded = decode_image(str(path), open_local_file)
        assert np.abs(decoded - pixels[..., None].astype(int)).max() <= 1, path

    Image.fromarray(pixels > 127).save("1_bit.png")
    assert (decode_image("1_bit.png", open_local_file)[..., 0] == 255 * (pixels > 127)).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_in_memory_image_is_oriented_without_being_modified(orientation):
    pixels = np.arange(12, dtype=np.uint8).reshape(3, 4)
    Image.fromarray(pixels).save("image.png", exif=create_exif(orientation))
    with Image.open("image.png") as image:
        Path("encoded.tif").write_bytes(encode_as_file(image))
        np.testing.assert_array_equal(image, pixels)
        expected = ImageOps.exif_transpose(image)
    for path in ("image.png", "encoded.tif"):
        np.testing.assert_array_equal(decode_image(path, open_local_file)[..., 0], expected)


def test_malformed_exif_tag_does_not_prevent_rotation(classifier_run):
    header = struct.pack("<2sHIH", b"II", 42, 8, 2)
    orientation_tag = struct.pack("<HHII", 274, 3, 1, ROTATED_CLOCKWISE)
    # XResolution should be a rational number, but here it is text.
    resolution_tag = struct.pack("<HHI4sI", 282, 2, 3, b"72", 0)
    exif = b"Exif\0\0" + header + orientation_tag + resolution_tag
    Image.fromarray(np.rot90(draw_seven())).save("seven.jpg", exif=exif)
    assert decode_image("seven.jpg", open_local_file).shape == (150, 200, 1)
    assert nntrain.load(classifier_run).predict("seven.jpg")[0].label == "7"


@pytest.mark.parametrize(
    ("image_format", "suffix"),
    [("GIF", ""), ("PNG", ".scan"), ("AVIF", ".avif"), ("HEIF", ".HEIC")],
)
def test_predicts_on_less_common_formats_and_suffixes(classifier_run, image_format, suffix):
    if image_format == "HEIF":
        pillow_heif.register_heif_opener()
    Path("inbox").mkdir()
    path = Path(f"inbox/seven{suffix}")
    path.write_bytes(encode_image(draw_seven(), image_format))
    # A new process has not registered the HEIF plugin.
    command = [*NNTRAIN_COMMAND, "predict", "--checkpoint", classifier_run, "inbox", path, "--json"]
    result = subprocess.run(command, capture_output=True, check=True, timeout=60)
    predictions = json.loads(result.stdout)["predictions"]
    assert [prediction["label"] for prediction in predictions] == ["7", "7"]
