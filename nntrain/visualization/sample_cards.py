"""Samples with their captions, as reports display them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from nntrain.preprocessing.line_format import LineImage
from nntrain.preprocessing.preprocessor import ImagePreprocessor, Preprocessor
from nntrain.utils.arrays import Array
from nntrain.visualization.images import render_line, render_sample
from nntrain.visualization.png import encode_png, to_data_url, to_thumbnail_url

# Longer text lines are cropped, which bounds the size of a report.
MAX_LINE_WIDTH = 2000


@dataclass(frozen=True)
class SampleCard:
    """A sample's caption and images.

    Attributes:
        name: A shortened file name, or the row number.
        label: The sample's class or transcription.
        url: Data URL of the image, or None for a table row or for text lines.
        line_urls: Data URL of each text line.
    """

    name: str
    label: str
    url: str | None = None
    line_urls: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the template variables."""
        return {"name": self.name, "label": self.label, "url": self.url, "rows": self.line_urls}


def create_sample_card(
    name: str | int, label: str, sample: Array | Sequence[LineImage], preprocessor: Preprocessor
) -> SampleCard:
    """Render a sample for a report.

    Args:
        name: The sample's path, or its row number.
        label: Its class or transcription.
        sample: Its preprocessed values, or its text lines.
        preprocessor: The preprocessor that produced `sample`.
    """
    caption = shorten_sample_name(name) if isinstance(name, str) else f"row {name}"
    if not isinstance(preprocessor, ImagePreprocessor):
        return SampleCard(caption, label)
    if isinstance(sample, np.ndarray):
        image = render_sample(sample, preprocessor.value_range)
        return SampleCard(caption, label, url=to_thumbnail_url(image))
    line_images = [render_line(line.pixels, MAX_LINE_WIDTH) for line in sample]
    line_urls = tuple(to_data_url(encode_png(image), "png") for image in line_images)
    return SampleCard(caption, label, line_urls=line_urls)


def shorten_sample_name(name: str) -> str:
    """Return the last two components of a path.

    Parent directories say nothing about a sample, and would disclose the author's directory
    layout in a shared report.
    """
    return "/".join(PurePath(name).parts[-2:])
