"""Identification of image files and their pages. Known suffixes need no import of Pillow."""

from typing import IO

from nntrain.data.samples import PAGE_SEPARATOR, FileOpener

SINGLE_PAGE_SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".gif",
    ".webp",
    ".heic",
    ".heif",
    ".avif",
    ".pgm",
    ".pbm",
    ".ppm",
    ".pnm",
)
IMAGE_SUFFIXES = (*SINGLE_PAGE_SUFFIXES, ".tif", ".tiff")
NON_IMAGE_SUFFIXES = (".txt", ".csv", ".tsv", ".data", ".gz", ".json", ".xml", ".md", ".yaml")


def open_local_file(name: str) -> IO[bytes]:
    """Open a file on disk. This is the default `FileOpener`."""
    return open(name, "rb")  # noqa: PTH123 - avoids creating a Path for every image


def has_image_suffix(name: str) -> bool:
    """Return whether `name` ends with the suffix of a supported image format, in any case."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def list_pages(name: str, opener: FileOpener = open_local_file) -> list[str]:
    """Return the suffix to append to a file's name for each image in the file.

    A file with an image suffix counts as an image even if it is corrupt, so that decoding reports
    it. A file with an unknown suffix is identified by its content.

    Returns:
        `[""]` for one image, `["#page=1", ...]` for several, and `[]` for a non-image file.
    """
    lowercase_name = name.lower()
    if lowercase_name.endswith(SINGLE_PAGE_SUFFIXES):
        return [""]
    if lowercase_name.endswith(NON_IMAGE_SUFFIXES):
        return []
    from nntrain.data.images.decoding import count_pages  # Imports Pillow.

    page_count = count_pages(name, opener)
    if page_count > 1:
        return [f"{PAGE_SEPARATOR}{page}" for page in range(1, page_count + 1)]
    return [""] if page_count == 1 or has_image_suffix(name) else []
