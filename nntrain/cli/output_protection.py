"""Checking that a command's `--output` does not overwrite anything valuable."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from nntrain.data.source import Source
from nntrain.models.checkpoint_file import is_checkpoint
from nntrain.training.run_directory import OUTPUT_HINT, is_run_file
from nntrain.utils.errors import InputError
from nntrain.visualization.png import is_generated_png


def check_output_path(output: Path, suffixes: Sequence[str], inputs: Iterable[Any]) -> None:
    """Raise `InputError` if `output` is a protected file, or has none of the allowed suffixes.

    Args:
        output: The path that the command will write.
        suffixes: The allowed suffixes, in lowercase. A device or a pipe may have any name.
        inputs: The paths and the sources that the command reads; None entries are ignored.
    """
    reason = _find_protection_reason(output, inputs) if output.is_file() else None
    if reason:
        raise InputError(f"{output}: {reason}; {OUTPUT_HINT}")
    is_stream = output.is_char_device() or output.is_fifo()
    if output.suffix.lower() not in suffixes and not is_stream:
        raise InputError(f"{output}: the output's name should end in {' or '.join(suffixes)}")


def _find_protection_reason(output: Path, inputs: Iterable[Any]) -> str | None:
    target = output.resolve()
    if any(path.exists() and output.samefile(path) for path in _iterate_input_paths(inputs)):
        return "is an input or training data"
    if is_run_file(target):
        return "is one of a run's files"
    if is_checkpoint(output):
        return "is a checkpoint"
    # Any image could be listed as a sample in some table.
    if target.suffix.lower() == ".png" and not is_generated_png(target):
        return "is an image that nntrain did not generate, and may be a sample"
    return None


def _iterate_input_paths(inputs: Iterable[Any]) -> Iterator[Path]:
    for item in inputs:
        if isinstance(item, Source | dict):
            source_options = dict(item)
            paths = [source_options.get("path"), source_options.get("pairs")]
        else:
            paths = [item]
        yield from (Path(path).expanduser() for path in paths if path)
