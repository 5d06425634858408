"""Atomic file output."""

import contextlib
import os
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from nntrain.utils.errors import InputError

# A file that is being written is named ".NAME.XXXXXXXX.partial", with 8 random hex digits.
PARTIAL_SUFFIX = ".partial"
# On Windows an open file cannot be replaced, and virus scanners briefly open every new file.
REPLACE_TIMEOUT_SECONDS = 2.0
REPLACE_RETRY_SECONDS = 0.05


@contextlib.contextmanager
def open_atomic(path: Path, text: bool = False) -> Iterator[IO[Any]]:
    """Open a temporary file that replaces `path` once it has been completely written to disk.

    After any failure, an existing file at `path` is unchanged. Missing parent directories are
    created and symbolic links are followed. A device or a pipe, such as /dev/stdout, is written
    to directly.

    Args:
        path: The destination.
        text: Open the file for UTF-8 text without newline translation, instead of bytes.

    Raises:
        InputError: If the file cannot be written, or another program holds `path` open.
    """
    try:
        is_special_file = path.exists() and not path.is_file()
        open_file = _open_for_writing if is_special_file else _open_replacement
        with open_file(path, text=text) as file:
            yield file
    except BrokenPipeError:
        raise  # The reader closed the pipe, as `head` does, which is not an input error.
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from None


def _open_for_writing(path: Path, *, text: bool) -> IO[Any]:
    if text:
        return path.open("w", encoding="utf-8", errors="backslashreplace", newline="")
    return path.open("wb")


@contextlib.contextmanager
def _open_replacement(path: Path, *, text: bool) -> Iterator[IO[Any]]:
    target = path.resolve()
    temporary_path = target.parent / f".{target.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with _open_for_writing(temporary_path, text=text) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        try:
            _replace_with_retries(temporary_path, target)
        except PermissionError as error:
            raise InputError(
                f"{path}: cannot be replaced ({error.strerror or error}); "
                "close the program that holds it open, or check its permissions"
            ) from None
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def _replace_with_retries(source: Path, target: Path) -> None:
    deadline = time.monotonic() + REPLACE_TIMEOUT_SECONDS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(REPLACE_RETRY_SECONDS)
