"""Opening of a later source: one that is read for validation, testing or prediction.

Such a source has inherited the training source's options (`inherit_source_options`), and these are
applied to it. The training source itself is opened by `nntrain.data.autodetect.source`.
"""

import logging

from nntrain.data.readers.reader import OpenedSource, Reader, ReadOptions
from nntrain.data.readers.registry import open_part
from nntrain.data.source import PairSource, Source

logger = logging.getLogger("nntrain")


def open_later_source(
    source: Source, options: ReadOptions, preferred_part: str | None = None
) -> OpenedSource:
    """Open a source by applying its stored options and the model's requirements.

    Args:
        source: A stored source, or a new one that has inherited the training source's options.
        options: The model's requirements.
        preferred_part: The part to read if the source has it and names no other.

    Raises:
        InputError: The source is missing, or does not match its options or the model.
    """
    source, reader = open_part(source, preferred_part)
    if isinstance(source, PairSource):
        return OpenedSource(
            _detect_unknown_layout(reader, source, options), reader, options, [], []
        )
    resolved = reader.apply_layout(source, options)
    if resolved is None:
        resolved = _detect_unknown_layout(reader, source, options)
    return OpenedSource(resolved, reader, options, [], reader.list_skipped_files(resolved, options))


def _detect_unknown_layout(reader: Reader, source: Source, options: ReadOptions) -> Source:
    """Handle the only case of autodetection after training: a file with a layout of its own.

    This is a table with columns that the training source did not have, such as a CSV of pixels
    with an ID and a label for a model that was trained on images; or a pair file for evaluation.
    """
    # Imported here so that prediction on any other input never loads the heuristics.
    from nntrain.data.autodetect.source import complete_layout

    return complete_layout(reader, source, options)


def log_skipped_files(opened: OpenedSource) -> None:
    """Log each skipped file. The command line shows the log, and a program may subscribe to it."""
    for description in opened.skipped_files:
        logger.info("skipped: %s", description)
