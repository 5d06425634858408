"""Named datasets, each of which is read by the reader of its files' format."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

from typing_extensions import override

from nntrain.data.labels import to_string_array
from nntrain.data.readers import catalog
from nntrain.data.readers.array_file import ArrayFileReader
from nntrain.data.readers.directory import DirectoryReader
from nntrain.data.readers.file_tree import ZipOpener
from nntrain.data.readers.idx import IdxReader
from nntrain.data.readers.reader import Reader, ReadOptions
from nntrain.data.samples import ImageFiles, Samples
from nntrain.data.source import Source


class NamedDatasetReader(Reader):
    """Reads a dataset of the catalog, and downloads its missing files first."""

    requires_file = False

    @classmethod
    @override
    def can_read(cls, source: Source) -> bool:
        return source.path in catalog.NAMED_DATASETS

    @override
    def list_parts(self) -> list[str]:
        return list(catalog.NAMED_DATASETS[self.path.name].parts)

    @override
    def read(self, source: Source, options: ReadOptions) -> Iterator[Samples]:
        directory = catalog.fetch_dataset(source.path)
        reader: Reader
        match source.path:
            case catalog.BUILTIN_DATASET:
                reader = ArrayFileReader(directory / "mnist-5k.npz")
            case "att-faces":
                is_extracted = (directory / catalog.EXTRACTED_ENTRIES["att_faces.zip"]).exists()
                reader = DirectoryReader(directory if is_extracted else directory / "att_faces.zip")
            case "omniglot" if source.part in catalog.OMNIGLOT_RUNS:
                return _read_one_shot_run(directory / "all_runs.zip", source.part)
            case "omniglot":
                reader = DirectoryReader(directory / "images_background_small1.zip")
            case _:
                return IdxReader(directory).read(source, options)
        # The part has selected the file, which is not divided further.
        return reader.read(source.replace(part=None), options)


def _read_one_shot_run(path: Path, part: str) -> Iterator[Samples]:
    """Yield the gallery or the test images of an Omniglot run, labeled by the gallery image."""
    run, role = part.split("-")
    with zipfile.ZipFile(path) as archive:
        answer_key = archive.read(f"{run}/class_labels.txt").decode()
    labels_by_member = {}
    for line in answer_key.splitlines():
        test_member, gallery_member = line.split()
        member = test_member if role == "test" else gallery_member
        labels_by_member[member] = f"{run}/{Path(gallery_member).stem}"
    members = sorted(labels_by_member)
    names = to_string_array([f"{path}/{member}" for member in members])
    labels = to_string_array([labels_by_member[member] for member in members])
    yield Samples(ImageFiles(names, ZipOpener(path)), labels, names)
