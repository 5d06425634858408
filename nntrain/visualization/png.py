"""PNG encoding, and data URLs for embedding images in HTML."""

import base64
import io
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

# Maximum size of a sample image in a report, which bounds the size of the HTML file.
THUMBNAIL_SIZE = (128, 128)
# The Software text chunk identifies the files that nntrain may overwrite. It directly follows the
# PNG header, so only the start of a file has to be searched.
SOFTWARE_NAME = "nntrain"
SOFTWARE_CHUNK = b"tEXtSoftware\0" + SOFTWARE_NAME.encode()
HEADER_SEARCH_BYTES = 100


def encode_png(image: Image.Image) -> bytes:
    """Encode an image as a PNG file that `is_generated_png` recognizes."""
    info = PngInfo()
    info.add_text("Software", SOFTWARE_NAME)
    stream = io.BytesIO()
    image.save(stream, "PNG", pnginfo=info)
    return stream.getvalue()


def is_generated_png(path: Path) -> bool:
    """Return whether a file was written by `encode_png`."""
    with path.open("rb") as file:
        return SOFTWARE_CHUNK in file.read(HEADER_SEARCH_BYTES)


def to_data_url(content: bytes, subtype: str) -> str:
    """Return a data URL for an image file with the media type `image/<subtype>`."""
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"


def to_thumbnail_url(image: Image.Image) -> str:
    """Return a PNG data URL of an image, reduced to fit `THUMBNAIL_SIZE`."""
    thumbnail = image.copy()
    thumbnail.thumbnail(THUMBNAIL_SIZE)
    return to_data_url(encode_png(thumbnail), "png")
