"""The registry of data formats, and the selection of a source's reader."""

import difflib
from pathlib import Path
from typing import TypeVar

from nntrain.data.readers.array_file import ArrayFileReader
from nntrain.data.readers.catalog import NAMED_DATASETS
from nntrain.data.readers.dataframe import DataFrameReader
from nntrain.data.readers.directory import DirectoryReader
from nntrain.data.readers.idx import IdxReader
from nntrain.data.readers.image_file import ImageFileReader
from nntrain.data.readers.in_memory_arrays import InMemoryReader
from nntrain.data.readers.named_dataset import NamedDatasetReader
from nntrain.data.readers.parquet import ParquetReader
from nntrain.data.readers.reader import COMMON_OPTIONS, Reader
from nntrain.data.readers.table import TableReader
from nntrain.data.readers.unsupported import reject_unsupported_file
from nntrain.data.source import DATAFRAME_PATH, IN_MEMORY_PATH, Source
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import format_list, suggest_name

ReaderT = TypeVar("ReaderT", bound=Reader)

# The first reader that accepts a source reads it. `TableReader` accepts every source.
BUILTIN_READERS: tuple[type[Reader], ...] = (
    NamedDatasetReader,
    InMemoryReader,
    DataFrameReader,
    ParquetReader,
    IdxReader,
    DirectoryReader,
    ArrayFileReader,
    ImageFileReader,
    TableReader,
)
_plugin_readers: list[type[Reader]] = []


def register_reader(reader_class: type[ReaderT]) -> type[ReaderT]:
    """Add a plugin's format, with precedence over all earlier ones. Usable as a decorator."""
    _plugin_readers.insert(0, reader_class)
    return reader_class


def get_reader_class(source: Source) -> type[Reader]:
    """Return the reader of a source's format. The source's path need not exist."""
    reader_classes = (*_plugin_readers, *BUILTIN_READERS)
    return next(reader_class for reader_class in reader_classes if reader_class.can_read(source))


def locate_source(source: Source, base: Path | None = None) -> Source:
    """Distinguish a dataset name such as `mnist:test` from a path, and normalize either.

    Args:
        source: The source as the user wrote it.
        base: The directory that a relative path starts from. If given, the path becomes absolute.

    Raises:
        InputError: The name is also an existing path, or the dataset has no such part.
    """
    if source.path in (IN_MEMORY_PATH, DATAFRAME_PATH):
        return source
    name, _, part = source.path.partition(":")
    if name in NAMED_DATASETS:
        return _locate_named_dataset(source, name, part or source.part, base or Path())
    path = Path(source.path).expanduser()
    if base:
        path = (base / path).resolve()
    # `Path` drops the `./` that distinguishes a directory named `mnist` from the dataset.
    if str(path) == source.path or str(path) in NAMED_DATASETS:
        return source
    return source.replace(path=str(path))


def _locate_named_dataset(source: Source, name: str, part: str | None, base: Path) -> Source:
    if not part and (base / name).exists():
        raise InputError(
            f"'{name}' is both a named dataset and an existing path; "
            f"write ./{name} for the path, or {name}:train for the dataset"
        )
    parts = NAMED_DATASETS[name].parts
    if part and part not in parts:
        raise InputError(f"{name} has no part '{part}'; {suggest_name(part, parts)}")
    return source.replace(path=name, part=part or None)


def inherit_source_options(source: Source, training_source: Source) -> Source:
    """Fill the unset options of a later source with those of the training source that apply."""
    reader_class = get_reader_class(source)
    if not reader_class.inherited_options:
        return source
    if reader_class is get_reader_class(training_source):
        return reader_class.inherit_options(source, training_source)
    return source.inherit_options(training_source, reader_class.cross_format_options)


def open_reader(source: Source) -> Reader:
    """Create the reader of a source.

    Raises:
        InputError: The path does not exist, or is a file in an unsupported format.
    """
    reader_class = get_reader_class(source)
    path = Path(source.path)
    if reader_class.requires_file:
        _require_path(path)
        if reader_class in BUILTIN_READERS:  # A plugin may support one of the rejected formats.
            reject_unsupported_file(path)
    return reader_class(path)


def open_part(source: Source, preferred_part: str | None) -> tuple[Source, Reader]:
    """Create the reader of a source, validate the source's options, and select its part.

    Args:
        source: The source to open.
        preferred_part: The part to read if the source has it and names no other part or array.

    Returns:
        The source with its `part` set, and the reader.
    """
    reader = open_reader(source)
    _check_options(source, reader)
    can_choose_part = source.part is None and source.x is None
    if preferred_part and can_choose_part and preferred_part in reader.list_parts():
        source = source.replace(part=preferred_part)
    reader.select_part(source.part)
    return source, reader


def _require_path(path: Path) -> None:
    if path.exists():
        return
    message = f"{path}: there is no such file or directory"
    similar_names = difflib.get_close_matches(path.name.lower(), NAMED_DATASETS, n=1)
    if similar_names and not path.suffix:
        message += f"; did you mean the named dataset {similar_names[0]}?"
    raise InputError(message)


def _check_options(source: Source, reader: Reader) -> None:
    valid_options = (*COMMON_OPTIONS, *reader.supported_options)
    invalid_options = [name for name in source.list_set_options() if name not in valid_options]
    if invalid_options:
        choices = ", ".join(name for name in valid_options if name != "path")
        raise InputError(
            f"{source.path}: {format_list(invalid_options)} cannot apply to this source; "
            f"remove it. The valid options are {choices}"
        )
    if not source.part:
        return
    parts = reader.list_parts()
    if source.part not in parts:
        fix = suggest_name(source.part, parts) if parts else "it is not divided, so remove part"
        raise InputError(f"{source.path}: has no part '{source.part}'; {fix}")
