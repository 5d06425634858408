"""Arrays and lists of images that a caller passes in Python."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from typing_extensions import override

from nntrain.data.images.in_memory import remove_image_number
from nntrain.data.labels import normalize_transcription, to_string_array
from nntrain.data.readers.array_samples import create_samples, to_labels
from nntrain.data.readers.reader import Reader, ReadOptions
from nntrain.data.samples import ImageFiles, Samples
from nntrain.data.source import IN_MEMORY_PATH, Source
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError


class InMemoryReader(Reader):
    """Reads the samples in `Source.x` and the labels in `Source.y`."""

    supported_options = ("x", "y", "shape", "order")
    cross_format_options = ()
    requires_file = False

    @classmethod
    @override
    def can_read(cls, source: Source) -> bool:
        return source.path == IN_MEMORY_PATH

    @override
    def read(self, source: Source, options: ReadOptions) -> Iterator[Samples]:
        x = get_in_memory_data(source)
        y = None if source.y is None or isinstance(source.y, str) else np.asarray(source.y)
        if y is None and options.labeled:
            raise InputError("the arrays have no labels; pass (x, y)")
        if isinstance(x, ImageFiles):
            yield _create_image_samples(x, y, options)
        else:
            yield create_samples(x, y, groups=None, origin="the arrays")


def get_in_memory_data(source: Source) -> Any:
    """Return `source.x`, or raise `InputError` for a source that was loaded from a checkpoint."""
    if source.x is None or isinstance(source.x, str):
        raise InputError("the samples were arrays in memory, which are not saved; pass data")
    return source.x


def _create_image_samples(images: ImageFiles, y: Array | None, options: ReadOptions) -> Samples:
    names = to_string_array([remove_image_number(name) for name in images.names])
    if y is None:
        return Samples(images, names=names)
    if options.labels_are_text and y.shape == (len(images),):
        labels = to_string_array([normalize_transcription(str(text)) for text in y])
    else:
        labels = to_labels(y, len(images), origin="the images")
    return Samples(images, labels, names, is_transcribed=options.labels_are_text)
