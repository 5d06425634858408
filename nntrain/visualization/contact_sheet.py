"""Contact sheets: grids of images with a title for each row."""

import re
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

# Layout, in pixels.
TARGET_CELL_HEIGHT = 56
CELL_GAP = 3
TITLE_PADDING = 8
FONT_SIZE = 14
# Longer titles lose their start, which is the least specific part of a path.
MAX_TITLE_LENGTH = 100
BACKGROUND_COLOR = "#dfe5ec"


def render_contact_sheet(rows: Sequence[tuple[str, Sequence[Image.Image]]]) -> Image.Image:
    """Arrange images in rows, with each row's title on its left.

    Small images are enlarged by an integer factor without interpolation, so that individual
    pixels remain visible.

    Args:
        rows: A title and at least one image for each row. All images have the same height.
    """
    titles = [_format_title(title) for title, _ in rows]
    image_rows = [images for _, images in rows]
    image_height = image_rows[0][0].height
    zoom = max(1, round(TARGET_CELL_HEIGHT / image_height))
    cell_height = image_height * zoom
    row_pitch = cell_height + CELL_GAP
    column_pitch = max(images[0].width for images in image_rows) * zoom + CELL_GAP
    column_count = max(len(images) for images in image_rows)

    font = ImageFont.load_default(FONT_SIZE)
    left_margin = CELL_GAP
    if any(titles):
        left_margin = 2 * TITLE_PADDING + int(max(font.getlength(title) for title in titles))

    sheet_size = (left_margin + column_count * column_pitch, CELL_GAP + len(rows) * row_pitch)
    sheet = Image.new("RGB", sheet_size, BACKGROUND_COLOR)
    draw = ImageDraw.Draw(sheet)
    for row_index, (title, images) in enumerate(zip(titles, image_rows, strict=True)):
        top = CELL_GAP + row_index * row_pitch
        title_position = (left_margin - TITLE_PADDING, top + cell_height // 2)
        draw.text(title_position, title, fill="black", font=font, anchor="rm")
        for column_index, image in enumerate(images):
            enlarged = image.resize((image.width * zoom, cell_height), Image.Resampling.NEAREST)
            sheet.paste(enlarged, (left_margin + column_index * column_pitch, top))
    return sheet


def _format_title(title: str) -> str:
    """Truncate a title, and write as code points the characters that the built-in font lacks."""
    ascii_title = re.sub("[^ -~]", lambda match: f"[U+{ord(match[0]):04X}]", title)
    return ascii_title[-MAX_TITLE_LENGTH:]
