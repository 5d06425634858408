"""A single image file as a source."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from typing_extensions import override

from nntrain.data.images.formats import has_image_suffix, list_pages, open_local_file
from nntrain.data.labels import to_string_array
from nntrain.data.readers.reader import Reader, ReadOptions
from nntrain.data.samples import ImageFiles, Samples
from nntrain.data.source import Source
from nntrain.utils.errors import InputError


class ImageFileReader(Reader):
    """Reads one image file, with one unlabeled sample per page."""

    supported_options = ()
    inherited_options = ()

    @classmethod
    @override
    def can_read(cls, source: Source) -> bool:
        path = Path(source.path)
        return has_image_suffix(path.name) or (path.is_file() and bool(list_pages(str(path))))

    @override
    def read(self, source: Source, options: ReadOptions) -> Iterator[Samples]:
        if options.labeled:
            raise InputError(
                f"{source}: a single image has no class; "
                "pass a directory with one subdirectory per class"
            )
        yield read_image_files([source.path + page for page in list_pages(source.path)])


def read_image_files(paths: Sequence[str]) -> Samples:
    """Return unlabeled samples that are named by their paths. No file is opened yet."""
    names = to_string_array(paths)
    return Samples(ImageFiles(names, open_local_file), names=names)
