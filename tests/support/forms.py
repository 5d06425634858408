"""Synthetic photos of form fields.

They are drawn with Pillow alone, so that they share no code with nntrain's own line synthesis.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

PEN_GRAY_LEVEL = 30
NOISE_DOT_GRAY_LEVEL = 60


def paste_digit(page, digit, left, top, side, color=PEN_GRAY_LEVEL):
    mask = Image.fromarray(digit).resize((side, side), Image.Resampling.BICUBIC)
    page.paste(color, (round(left), round(top)), mask)


def create_page(size, rng):
    return Image.new("L", size, int(rng.integers(200, 256)))


def simulate_camera(page, rng):
    """Apply blur, an illumination gradient and noise to a grayscale page."""
    pixels = np.asarray(page.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.8))), float)
    pixels *= np.linspace(*rng.uniform(0.85, 1, 2), page.width)
    pixels += rng.normal(0, rng.choice([0, 2, 5]), pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def draw_field(digits, rng):
    """Return a color image of a row of boxes, one per digit. `None` leaves a box empty."""
    box_height = int(rng.integers(48, 90))
    margin = int(rng.integers(8, 50))
    box_width = round(box_height * rng.uniform(0.75, 1))
    pitch = box_width + int(rng.choice([0, box_height // 8]))
    background = tuple(rng.integers(215, 256, 3).tolist())
    pen_color = (15, 20, int(rng.integers(20, 140)))
    line_color = (int(rng.integers(0, 130)),) * 3
    line_width = int(rng.integers(1, 4))

    page_size = (2 * margin + len(digits) * pitch, 2 * margin + box_height)
    page = Image.new("RGB", page_size, background)
    for index, digit in enumerate(digits):
        box_left = margin + index * pitch
        box = (box_left, margin, box_left + box_width, margin + box_height)
        ImageDraw.Draw(page).rectangle(box, outline=line_color, width=line_width)
        if digit is None:
            continue
        side = round(box_height * rng.uniform(0.8, 1.05))
        shift_x, shift_y = rng.integers(-box_height // 16, box_height // 16 + 1, 2).tolist()
        left = box_left + (box_width - side) // 2 + shift_x
        top = margin + (box_height - side) // 2 + shift_y
        paste_digit(page, digit, left, top, side, pen_color)

    page = page.rotate(rng.uniform(-1.5, 1.5), Image.Resampling.BICUBIC, fillcolor=background)
    pixels = np.asarray(page.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1))), float)
    pixels *= np.linspace(*rng.uniform(0.8, 1, 2), page.width)[:, None]
    pixels += rng.normal(0, 3, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def save_fields(directory, images, labels, count, length=5, seed=0):
    """Save `count` fields of `length` random digits as `INDEX.jpg` and `INDEX.gt.txt`."""
    rng = np.random.default_rng(seed)
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    for index, digit_indices in enumerate(rng.integers(len(images), size=(count, length))):
        draw_field(images[digit_indices], rng).save(directory / f"{index}.jpg", quality=85)
        text = "".join(map(str, labels[digit_indices]))
        (directory / f"{index}.gt.txt").write_text(text, encoding="utf-8")
    return directory


def draw_boxed_digit(digit, rng, sides="lrtb"):
    """Return an image of `digit` in a box, or of an empty box if `digit` is None.

    `sides` selects the edges to draw: left, right, top and bottom.
    """
    box_height = int(rng.integers(48, 160))
    margin = int(rng.choice([0, 2, 6, 20]))
    box_width = round(box_height * rng.uniform(0.8, 1.1))
    line_width = int(rng.integers(1, 2 + box_height // 45))
    padding = 2 * margin + line_width
    page = create_page((box_width + padding, box_height + padding), rng)
    background = page.getpixel((0, 0))
    line_gray_level = int(rng.integers(0, 130))

    left, top, right, bottom = np.array([0, 0, box_width, box_height]) + margin
    edges = {
        "l": (left, top, left, bottom),
        "r": (right, top, right, bottom),
        "t": (left, top, right, top),
        "b": (left, bottom, right, bottom),
    }
    for edge_name in sides:
        x0, y0, x1, y1 = edges[edge_name]
        rectangle = (x0, y0, x1 + line_width - 1, y1 + line_width - 1)
        ImageDraw.Draw(page).rectangle(rectangle, fill=line_gray_level)

    if digit is not None:
        side = round(box_height * rng.uniform(0.7, 1.05))
        shift = rng.uniform(-1, 1, 2) * box_height / 14
        digit_left, digit_top = (np.array(page.size) - side) / 2 + shift
        paste_digit(page, digit, digit_left, digit_top, side)

    angle = rng.uniform(-2, 2)
    if margin <= 2:
        angle = 0  # A rotation would move the corners of the box off the page.
    page = page.rotate(angle, Image.Resampling.BICUBIC, fillcolor=background)
    return simulate_camera(page, rng)


def draw_blank(rng):
    """Return an image without writing: an empty box, a few noise dots, or only background."""
    kind = ("box", "dots", "background")[rng.integers(3)]
    if kind == "box":
        sides = str(rng.choice(["lrtb", "lrtb", "b", "lrb", "lb"]))
        return draw_boxed_digit(None, rng, sides)
    page = create_page(tuple(rng.integers(40, 300, 2).tolist()), rng)
    dot_count = rng.integers(1, 4)
    if kind == "dots":
        diameter = min(page.size) / 60
        for x, y in rng.uniform(0.1, 0.9, (dot_count, 2)) * page.size:
            bounds = (x, y, x + diameter, y + diameter)
            ImageDraw.Draw(page).ellipse(bounds, fill=NOISE_DOT_GRAY_LEVEL)
    return simulate_camera(page, rng)


def draw_digit_row(digits, rng):
    """Return an image of the digits in one row, without boxes."""
    side = int(rng.integers(28, 100))
    margin = int(rng.integers(0, 30))
    pitch = side * rng.uniform(0.62, 1.1)
    width = round(pitch * (len(digits) - 1)) + side + 2 * margin
    page = create_page((width, side + 2 * margin), rng)
    for index, digit in enumerate(digits):
        paste_digit(page, digit, margin + index * pitch, margin, side)
    return simulate_camera(page, rng)


def save_numbered_images(directory, images):
    """Save Pillow images as `0000.png`, `0001.png` and so on, and return their paths."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    paths = []
    for index, image in enumerate(images):
        path = f"{directory}/{index:04}.png"
        image.save(path, compress_level=1)
        paths.append(path)
    return paths


def underline_digits(digits):
    """Return a copy of `[samples, height, width]` digits with a ruling line under each."""
    underlined = digits.copy()
    underlined[:, -2] = 255
    return underlined
