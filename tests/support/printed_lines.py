"""Printed text lines over a small character set, and a recognizer that learns them quickly."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont


def render_text(text, size=30):
    """Return a Pillow image of `text`, black on white, in a font of `size` pixels."""
    font = ImageFont.load_default(size)
    image = Image.new("L", (int(font.getlength(text)) + size, 2 * size), 255)
    ImageDraw.Draw(image).text((size // 2, size // 3), text, fill=0, font=font)
    return image


def generate_texts(count, characters="0127", seed=0):
    """Return `count` random texts of 1 to 3 words, each of 2 to 4 characters."""
    rng = np.random.default_rng(seed)

    def generate_word():
        return "".join(rng.choice(list(characters), rng.integers(2, 5)))

    texts = []
    for _ in range(count):
        word_count = rng.integers(1, 4)
        texts.append(" ".join(generate_word() for _ in range(word_count)))
    return texts


def save_lines(directory, count, characters="0127", seed=0):
    """Save random lines as `INDEX.png` and `INDEX.gt.txt`, and return `directory` unchanged."""
    Path(directory).mkdir(parents=True)
    for index, text in enumerate(generate_texts(count, characters, seed)):
        render_text(text).save(Path(directory, f"{index}.png"))
        Path(directory, f"{index}.gt.txt").write_text(f"{text}\n", encoding="utf-8")
    return directory


def _create_conv_block(filters, kernel, pool_size=None):
    layers = [{"conv": {"filters": filters, "kernel": kernel, "padding": "same"}}]
    if pool_size is not None:
        layers.append({"max_pool": pool_size})
    return [*layers, "batch_norm", "relu"]


def create_line_config(train, steps=2, **data):
    """Return the config of a small recognizer. `data` adds keys to the data section."""
    layers = [
        *_create_conv_block(filters=6, kernel=3, pool_size=[4, 2]),
        *_create_conv_block(filters=16, kernel=3, pool_size=2),
        *_create_conv_block(filters=24, kernel=[1, 5]),
    ]
    return {
        "task": "transcribe",
        "data": {"train": train, **data},
        "model": {"layers": layers},
        "train": {"steps": steps, "batch_size": 2, "threads": 1},
    }
