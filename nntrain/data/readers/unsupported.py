"""Rejection of files in unsupported formats, before a reader fails on them obscurely."""

from pathlib import Path

from nntrain.data.file_signatures import describe_unsupported_format
from nntrain.utils.errors import InputError

SIGNATURE_BYTES = 2**10
# An ARFF file can start with a long comment.
ARFF_SIGNATURE_BYTES = 2**16


def reject_unsupported_file(path: Path) -> None:
    """Raise `InputError`, with the fix, if `path` is a file in a known but unsupported format."""
    if not path.is_file():
        return
    byte_count = ARFF_SIGNATURE_BYTES if path.suffix == ".arff" else SIGNATURE_BYTES
    with path.open("rb") as file:
        description = describe_unsupported_format(file.read(byte_count))
    if description:
        raise InputError(f"{path}: is {description}")
