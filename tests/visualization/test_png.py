import base64
import io

from PIL import Image

from nntrain.visualization.png import encode_png, is_generated_png, to_thumbnail_url


def test_recognizes_only_generated_files(tmp_path):
    image = Image.new("L", (4, 4))
    image.save(tmp_path / "sample.png")
    (tmp_path / "generated.png").write_bytes(encode_png(image))
    assert is_generated_png(tmp_path / "generated.png")
    assert not is_generated_png(tmp_path / "sample.png")


def test_thumbnail_is_reduced_without_modifying_the_image():
    image = Image.new("L", (512, 256))
    encoded = to_thumbnail_url(image).removeprefix("data:image/png;base64,")
    assert Image.open(io.BytesIO(base64.b64decode(encoded))).size == (128, 64)
    assert image.size == (512, 256)
