"""Resizing, placing and encoding digit images."""

import io

import numpy as np
from PIL import Image


def draw_digit(digit, page_size, side, position=None, foreground=0, background=255):
    """Return the pixels of a page that shows `digit`, scaled to `side` pixels.

    Args:
        page_size: (width, height).
        position: (left, top) of the digit. By default it is centered.
        foreground: A gray level, or an RGB tuple for a color page.
    """
    mode = "L" if isinstance(foreground, int) else "RGB"
    page = Image.new(mode, page_size, background)
    mask = Image.fromarray(digit).resize((side, side), Image.Resampling.BICUBIC)
    if position is None:
        position = ((page_size[0] - side) // 2, (page_size[1] - side) // 2)
    page.paste(foreground, position, mask)
    return np.asarray(page)


def resize_images(images, size):
    """Return a list of the images, resized to `size` = (width, height)."""
    return [
        np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR))
        for image in images
    ]


def encode_image(pixels, image_format="PNG"):
    """Return the bytes of an image file."""
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, image_format)
    return stream.getvalue()
