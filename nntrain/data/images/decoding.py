"""Decoding of an image file to the pixels that an image viewer would show."""

import contextlib
import io
import re
import struct
import warnings
import zipfile
import zlib
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from nntrain.data.file_signatures import describe_unsupported_format
from nntrain.data.samples import FileOpener, split_page_suffix
from nntrain.utils import limits
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError

PILLOW_FORMATS = ("PNG", "JPEG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "AVIF")
# The numbers of significant bits that scanners and cameras produce.
BIT_DEPTHS = (1, 8, 10, 12, 14, 16)
# A foreground above this gray level would be invisible on a white background.
MIN_LIGHT_GRAY_LEVEL = 200
# Testing every 16th row first rejects most color images without reading all their pixels.
GRAY_TEST_ROW_STRIDE = 16
SIGNATURE_BYTES = 64

_HEIF_SIGNATURE = re.compile(rb"(?s)....ftyp(hei|hev|mif1)")
# The exceptions that Pillow's decoders raise on a corrupt file.
_PILLOW_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, struct.error)
_READ_ERRORS = (*_PILLOW_ERRORS, zipfile.BadZipFile, zlib.error)


class UnreadableImageError(InputError):
    """A file is missing, corrupt, too large, or not an image."""


def count_pages(name: str, opener: FileOpener) -> int:
    """Return the number of images in a file, or 0 if it is not a readable image file.

    Raises:
        InputError: The file has more than `limits.MAX_PAGES` pages.
    """
    try:
        with opener(name) as stream:
            image = _open_image(stream)
            page_count = 1
            with contextlib.suppress(EOFError):
                while image.format == "TIFF" and page_count <= limits.MAX_PAGES:
                    image.seek(page_count)
                    page_count += 1
    except (*_READ_ERRORS, Image.DecompressionBombError):
        return 0
    if page_count > limits.MAX_PAGES:
        raise InputError(f"{name}: has more than {limits.MAX_PAGES:,} pages; split the file")
    return page_count


def decode_image(name: str, opener: FileOpener, bit_depth: int | None = 8) -> Array:
    """Decode one image, with its EXIF orientation applied and without transparency.

    Args:
        name: The file's name, with a page suffix if it has several pages.
        opener: Opens the file.
        bit_depth: The number of significant bits in the training images, by which deeper images
            are scaled to 8 bits. With None, their integers are returned unscaled, as float32.

    Returns:
        uint8 pixels `[height, width, 1 or 3]`.

    Raises:
        UnreadableImageError: The file cannot be decoded.
    """
    file_name, page = split_page_suffix(name)
    first_bytes = b""
    try:
        with opener(file_name) as stream:
            first_bytes = stream.read(SIGNATURE_BYTES)
            stream.seek(0)
            image = _open_image(stream)
            image.seek(page - 1)
            if image.width * image.height > limits.MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            _apply_exif_orientation(image)
            return _to_pixels(image, bit_depth)
    except Image.DecompressionBombError:
        reason = f"it has more than {limits.MAX_IMAGE_PIXELS:,} pixels; scale it down"
    except UnidentifiedImageError:
        description = describe_unsupported_format(first_bytes)
        reason = f"it is {description or 'not an image in a known format; convert or remove it'}"
    except FileNotFoundError:
        reason = "there is no such file (a path in a table is relative to the table's directory)"
    except _READ_ERRORS as error:
        reason = f"{error}; replace or remove it"
    raise UnreadableImageError(f"{name}: cannot be read: {reason}")


def encode_as_file(image: Image.Image) -> bytes:
    """Return the bytes of a file that decodes to the same pixels as the file of `image` would.

    The result is empty for a corrupt image, so that only that sample is reported as unreadable.
    """
    try:
        image.load()
    except (*_PILLOW_ERRORS, AttributeError, AssertionError):  # The last two: its file is closed.
        return b""
    if not _is_high_depth(image):
        image = image.copy()  # The caller's image must not be rotated.
        _apply_exif_orientation(image)
        pixels = _to_pixels(image, bit_depth=8)
        image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    stream = io.BytesIO()
    image.save(stream, "TIFF", compression="raw")
    return stream.getvalue()


def get_bit_depth(pixels: Array) -> int:
    """Return the smallest of `BIT_DEPTHS` that can represent the maximum of `pixels`."""
    max_value = pixels.max()
    return next((depth for depth in BIT_DEPTHS if max_value < 2**depth), BIT_DEPTHS[-1])


def remove_transparency(image: Image.Image) -> Image.Image:
    """Convert to mode L or RGB, on a white background, or on black if the foreground is white."""
    if image.has_transparency_data:
        image = image.convert("RGBA")
        gray, alpha = np.moveaxis(np.asarray(image.convert("LA")), 2, 0)
        is_partly_transparent = alpha.any() and not alpha.all()
        is_light = is_partly_transparent and gray[alpha > 0].min() > MIN_LIGHT_GRAY_LEVEL
        background = Image.new("RGBA", image.size, "black" if is_light else "white")
        return Image.alpha_composite(background, image).convert("RGB")
    if image.mode in ("L", "RGB"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def _open_image(stream: IO[bytes]) -> Image.Image:
    """Parse the header without decoding the pixels."""
    is_heif = _HEIF_SIGNATURE.match(stream.read(SIGNATURE_BYTES))
    stream.seek(0)
    if not is_heif:
        return Image.open(stream, formats=PILLOW_FORMATS)
    import pillow_heif

    pillow_heif.register_heif_opener()
    return Image.open(stream, formats=(*PILLOW_FORMATS, "HEIF"))


def _apply_exif_orientation(image: Image.Image) -> None:
    """Rotate a loaded image in place."""
    if "exif" not in image.info:
        return
    # Pillow rotates the pixels and then rewrites the tags, which fails if one of them is malformed.
    # In place, the rotation survives that failure.
    with contextlib.suppress(*_PILLOW_ERRORS), warnings.catch_warnings(action="ignore"):
        ImageOps.exif_transpose(image, in_place=True)


def _is_high_depth(image: Image.Image) -> bool:
    """Return whether pixels are floats or integers of over 8 bits, which `convert` would clip."""
    return image.mode[0] in "IF"


def _to_pixels(image: Image.Image, bit_depth: int | None) -> Array:
    if _is_high_depth(image):
        return _scale_to_8_bits(image, bit_depth)
    image = remove_transparency(image)
    pixels = np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)
    # Some formats store a gray image in three channels.
    if image.mode != "L" and _is_gray(pixels[::GRAY_TEST_ROW_STRIDE]) and _is_gray(pixels):
        pixels = pixels[..., :1]
    if bit_depth == 1 and pixels.max() == 1:
        return pixels * np.uint8(255)
    return pixels


def _is_gray(pixels: Array) -> bool:
    return bool((pixels == pixels[..., :1]).all())


def _scale_to_8_bits(image: Image.Image, bit_depth: int | None) -> Array:
    values: Array = np.nan_to_num(np.asarray(image, np.float32))[..., None]
    if image.mode == "F":
        if values.max() <= 1:
            values *= 255
    elif bit_depth is None:
        return values
    else:
        values /= _get_depth_divisor(max(bit_depth, get_bit_depth(values)))
    return np.rint(values).clip(0, 255).astype(np.uint8)


def _get_depth_divisor(bit_depth: int) -> float:
    if bit_depth == 1:
        return 1 / 255
    if bit_depth == 16:
        return 257  # 65,535 / 255, which inverts the standard expansion of 8 bits to 16.
    return float(2 ** (bit_depth - 8))
