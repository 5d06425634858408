"""Synthetic photos of digits, in the file formats that cameras and scanners produce."""

import numpy as np
from PIL import ExifTags, Image

PHOTO_KINDS = ("jpeg", "transparent", "16-bit", "exif")
PAPER_TINT = (1, 0.98, 0.92)
EXIF_ROTATE_CLOCKWISE = 6


def _place_digit(digit, rng):
    """Return the opacity (0 to 1) of the enlarged digit at a random position on a page."""
    side = round(28 * rng.uniform(3, 12))
    height, width = (side * rng.uniform(1.05, 2.2, 2)).astype(int)
    top = rng.integers(height - side)
    left = rng.integers(width - side)
    enlarged = Image.fromarray(digit).resize((side, side), Image.Resampling.BICUBIC)
    opacity = np.zeros((height, width), np.float32)
    opacity[top : top + side, left : left + side] = np.asarray(enlarged) / 255
    return opacity


def _illuminate_page(opacity, rng):
    """Return gray levels with an illumination gradient, vignetting and sensor noise."""
    height, width = opacity.shape
    rows = np.linspace(0, 1, height)[:, None]
    columns = np.linspace(0, 1, width)
    slopes = rng.uniform(-0.15, 0.15, 2)
    squared_radius = (rows - rng.random()) ** 2 + (columns - rng.random()) ** 2
    vignetting = rng.uniform(0, 0.2) * squared_radius
    illumination = 0.85 + slopes[0] * rows + slopes[1] * columns - vignetting
    reflectance = 235 - rng.uniform(140, 215) * opacity
    noise = 3 * rng.standard_normal(opacity.shape, np.float32)
    return illumination * reflectance + noise


def save_as_photo(digit, path, kind, rng):
    """Save `digit` enlarged 3 to 12 times, dark and off-center on an unevenly lit page.

    `kind` is one of `PHOTO_KINDS`, and determines the suffix that is added to `path`.
    """
    opacity = _place_digit(digit, rng)
    if kind == "transparent":
        pixels = np.dstack([np.zeros((*opacity.shape, 3)), 255 * opacity]).astype(np.uint8)
        Image.fromarray(pixels).save(path.with_suffix(".png"), compress_level=1)
        return
    gray = _illuminate_page(opacity, rng)
    if kind == "16-bit":
        pixels = (257 * gray.clip(0, 255)).astype(np.uint16)
        Image.fromarray(pixels).save(path.with_suffix(".png"), compress_level=0)
        return
    pixels = (gray[..., None] * PAPER_TINT).clip(0, 255).astype(np.uint8)
    exif = Image.Exif()
    if kind == "exif":
        pixels = np.rot90(pixels)
        exif[ExifTags.Base.Orientation] = EXIF_ROTATE_CLOCKWISE
    Image.fromarray(pixels).save(path.with_suffix(".jpg"), quality=80, exif=exif)


def save_photos(directory, images, labels):
    """Save the digits as photos of alternating kinds, with one subdirectory per class."""
    rng = np.random.default_rng(0)
    for index, (digit, label) in enumerate(zip(images, labels, strict=True)):
        class_directory = directory / str(label)
        class_directory.mkdir(parents=True, exist_ok=True)
        kind = PHOTO_KINDS[index % len(PHOTO_KINDS)]
        save_as_photo(digit, class_directory / str(index), kind, rng)
    return directory
