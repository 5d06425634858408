"""Test images that exercise the branches of image preprocessing, for the parity check."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from nntrain.preprocessing.preprocessor import ImagePreprocessor
from nntrain.utils.arrays import Array
from nntrain.utils.rng import RandomStream, create_rng

MAX_LINE_COUNT = 3
DIGITS_PER_LINE = 5


def draw_test_image(preprocessor: ImagePreprocessor, index: int) -> Array:
    """Draw printed digits as a uint8 `[height, width, 3]` image that depends only on `index`.

    The index selects the variations in turn, so that any 60 consecutive images combine them: a
    box around the text, a dark surround, the training images' own size, uneven lighting with
    noise, and inverted polarity.
    """
    rng = create_rng(0, RandomStream.METRICS, index)
    is_text_line = preprocessor.has_variable_width
    line_count = 1 + index % MAX_LINE_COUNT if is_text_line else 1
    image, font_size = _draw_digits(line_count, DIGITS_PER_LINE if is_text_line else 1, rng, index)
    if index % 10 == 2:
        # Cropping beyond the edges adds a black surround.
        image = image.crop(
            (-font_size, -font_size, image.width + font_size, image.height + font_size)
        )
    if index % 10 == 4 and preprocessor.native_shape and not is_text_line:
        native_height, native_width = preprocessor.native_shape[:2]
        image = image.resize((native_width, native_height))
    image = image.rotate(rng.uniform(-2, 2), fillcolor=image.getpixel((0, 0)))

    pixels = np.asarray(image, float)
    if index % 3:
        illumination = np.linspace(rng.uniform(0.7, 1), rng.uniform(0.7, 1), image.width)
        pixels *= illumination[:, None]
        pixels += rng.normal(0, 2, pixels.shape)
    if index % 4 == 0:
        pixels = 255 - pixels
    return pixels.clip(0, 255).astype(np.uint8)


def _draw_digits(
    line_count: int, line_length: int, rng: "np.random.Generator", index: int
) -> tuple[Image.Image, int]:
    """Return dark digits on a light background with random margins, and their font size."""
    lines = ["".join(map(str, rng.integers(10, size=line_length))) for _ in range(line_count)]
    font_size = int(rng.integers(24, 150))
    text_size = np.array([0.6 * line_length + 0.4, 1.3 * line_count])  # In units of the font size.
    width, height = (rng.uniform(0, 1.2, 2) + text_size) * font_size
    image = Image.new("RGB", (int(width), int(height)), tuple(rng.integers(200, 256, 3)))
    canvas = ImageDraw.Draw(image)
    canvas.text(
        (width / 2, height / 2),
        "\n".join(lines),
        fill=tuple(rng.integers(90, size=3)),
        font=ImageFont.load_default(font_size),
        anchor="mm",
    )
    if index % 5 == 1:
        canvas.rectangle((2, 2, width - 4, height - 4), outline="black", width=1 + font_size // 60)
    return image, font_size
