"""The interface that every data format implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, NamedTuple

from nntrain.data.samples import Samples
from nntrain.data.source import Source

# The `Source` options that apply to every format. No reader has to implement the last three.
COMMON_OPTIONS = ("path", "part", "rename", "classes", "rows")


class ReadOptions(NamedTuple):
    """What the task and the model require of the samples.

    Attributes:
        labeled: Whether missing labels are an error.
        columns: The names of the model's features.
        sample_sizes: The numbers of values that a sample may have. The first is the training
            data's.
        classes: The model's classes.
        labels_are_text: Whether labels are transcriptions, which may be empty and are never
            parsed as numbers.
    """

    labeled: bool = True
    columns: tuple[str, ...] | None = None
    sample_sizes: tuple[int, ...] = ()
    classes: tuple[str, ...] = ()
    labels_are_text: bool = False


class Reader(ABC):
    """Reads one file or directory.

    A format implements `can_read` and `read`, and is listed in `registry`. Selection of rows and
    classes, renaming, reshaping, preprocessing and splitting then apply as for any other format.

    Attributes:
        supported_options: The `Source` options that apply, in addition to `COMMON_OPTIONS`.
        inherited_options: The options that a later source takes from a training source of the
            same format.
        cross_format_options: The options that it takes from a training source of another format.
        requires_file: Whether `path` must exist in the file system.
        has_class_directories: Whether samples are image files that are labeled by their paths. A
            pair file then takes its identities from those labels.
        path: The file or directory.
    """

    supported_options: ClassVar[tuple[str, ...]] = ("shape", "order")
    inherited_options: ClassVar[tuple[str, ...]] = ("rename", "shape", "order")
    cross_format_options: ClassVar[tuple[str, ...]] = ("rename",)
    requires_file: ClassVar[bool] = True
    has_class_directories: ClassVar[bool] = False

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    @abstractmethod
    def can_read(cls, source: Source) -> bool:
        """Return whether `source` is in this format. Its path may not exist."""

    @abstractmethod
    def read(self, source: Source, options: ReadOptions) -> Iterator[Samples]:
        """Yield the samples in blocks. `source` has been autodetected or has its layout applied."""

    @classmethod
    def inherit_options(cls, source: Source, training_source: Source) -> Source:
        """Fill the unset options of `source` from a training source of the same format."""
        return source.inherit_options(training_source, cls.inherited_options)

    def list_parts(self) -> list[str]:
        """Return the names of the source's divisions, such as `train` and `test`."""
        return []

    def select_part(self, part: str | None) -> None:  # noqa: B027 - an optional hook
        """Receive the part that will be read, before the source's options are resolved."""

    def apply_layout(self, source: Source, options: ReadOptions) -> Source | None:
        """Fit the options that a later source has inherited to this file, without heuristics.

        Returns:
            The source to read, or None if its options do not describe the file.
        """
        return source

    def list_skipped_files(self, source: Source, options: ReadOptions) -> list[str]:
        """Return each file that `read` skips, as its path followed by the reason."""
        return []


class OpenedSource(NamedTuple):
    """A source that is ready to be read.

    Attributes:
        source: The source, with every option that `reader` needs set.
        reader: The reader of its format.
        options: The requirements that it was opened with.
        notes: Messages for the user on what was autodetected.
        skipped_files: The result of `Reader.list_skipped_files`.
    """

    source: Source
    reader: Reader
    options: ReadOptions
    notes: list[str]
    skipped_files: list[str]
