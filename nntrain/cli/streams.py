"""Writing results to stdout, and messages to stderr."""

import json
import logging
import os
import shlex
import sys
from pathlib import Path
from typing import Any

import click
from typing_extensions import override

# The key of the --json flag in `click.Context.meta`.
JSON_FLAG_KEY = "nntrain.json"


def print_message(text: str) -> None:
    """Print a message to stderr. A closed stream does not stop the command."""
    try:
        click.echo(text, err=True)
    except OSError:
        discard_output(sys.stderr.fileno())


class MessageHandler(logging.Handler):
    """Prints log records as plain messages."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


def discard_output(file_descriptor: int) -> None:
    """Redirect a broken stream to the null device, so that flushing it at exit cannot fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), file_descriptor)


def is_json_requested() -> bool:
    """Return whether the current command was given `--json`."""
    return bool(click.get_current_context().meta[JSON_FLAG_KEY])


def print_result(json_value: Any, text: str) -> None:
    """Print a command's result to stdout: `json_value` with `--json`, otherwise `text`."""
    click.echo(json.dumps(json_value, allow_nan=False) if is_json_requested() else text)


def quote_path(path: str | os.PathLike[str]) -> str:
    """Quote a path for a shell command that the user may copy."""
    return shlex.quote(Path(path).as_posix())
