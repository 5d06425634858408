"""The entry points of autodetection, which dispatch on the type of a source's reader.

A format whose options need no heuristics, or that derives from `TabularReader`, adds nothing here.
"""

from functools import singledispatch

from nntrain.data.autodetect.columns import detect_missing_roles, detect_table_options
from nntrain.data.autodetect.directories import detect_directory_options
from nntrain.data.autodetect.pair_polarity import detect_pair_polarity
from nntrain.data.readers.directory import DirectoryReader
from nntrain.data.readers.reader import OpenedSource, Reader, ReadOptions
from nntrain.data.readers.registry import open_part
from nntrain.data.readers.tabular import TabularReader
from nntrain.data.source import PairSource, Source


def autodetect_source(
    source: Source, options: ReadOptions, preferred_part: str | None = None
) -> OpenedSource:
    """Open a training source, and infer the options that it leaves unset.

    Args:
        source: The source as the user specified it.
        options: The task's requirements.
        preferred_part: The part to read if the source has it and names no other.

    Raises:
        InputError: The source is invalid or ambiguous. The message shows the choices.
    """
    source, reader = open_part(source, preferred_part)
    if isinstance(source, PairSource):
        source, notes = detect_pair_polarity(source)
        return OpenedSource(source, reader, options, notes, skipped_files=[])
    source, notes = detect_options(reader, source, options)
    return OpenedSource(source, reader, options, notes, reader.list_skipped_files(source, options))


def complete_layout(reader: Reader, source: Source, options: ReadOptions) -> Source:
    """Infer what the stored options do not describe in a later source."""
    if isinstance(source, PairSource):
        source, _ = detect_pair_polarity(source)
        return source
    return detect_missing_options(reader, source, options)


@singledispatch
def detect_options(
    reader: Reader, source: Source, options: ReadOptions
) -> tuple[Source, list[str]]:
    """Return a training source with its unset options inferred, and notes for the user."""
    return source, []


@singledispatch
def detect_missing_options(reader: Reader, source: Source, options: ReadOptions) -> Source:
    """Return a readable source for a file for which `reader.apply_layout` returned None."""
    return source


detect_options.register(TabularReader, detect_table_options)
detect_options.register(DirectoryReader, detect_directory_options)
detect_missing_options.register(TabularReader, detect_missing_roles)
