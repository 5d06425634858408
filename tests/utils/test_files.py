"""Atomic file output."""

import errno
import os
from pathlib import Path

import pytest

from nntrain.utils import files
from nntrain.utils.errors import InputError
from nntrain.utils.files import open_atomic


@pytest.fixture
def existing_path(tmp_path):
    path = tmp_path / "output" / "result.txt"
    path.parent.mkdir()
    path.write_text("old")
    return path


def write_text(path, text):
    with open_atomic(path, text=True) as file:
        file.write(text)


def inject_permission_errors(monkeypatch, failure_count):
    """Make the first calls of `Path.replace` fail, as on Windows while the target is open."""
    original_replace = Path.replace
    attempts = []

    def replace_unless_locked(source, target):
        attempts.append(target)
        if len(attempts) <= failure_count:
            raise PermissionError(errno.EACCES, "Access is denied")
        return original_replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)


def test_file_is_replaced_only_on_exit(existing_path):
    with open_atomic(existing_path) as file:
        file.write(b"new")
        file.flush()
        assert existing_path.read_text() == "old"
    assert existing_path.read_text() == "new"
    assert list(existing_path.parent.iterdir()) == [existing_path]


def test_creates_parent_directories_and_writes_utf8(tmp_path):
    path = tmp_path / "a" / "b" / "result.txt"
    write_text(path, "é\n\udcff")
    assert path.read_bytes() == b"\xc3\xa9\n\\udcff"


def test_failure_keeps_old_file(existing_path):
    with pytest.raises(ValueError, match="injected"), open_atomic(existing_path) as file:
        file.write(b"new")
        raise ValueError("injected")
    assert existing_path.read_text() == "old"
    assert list(existing_path.parent.iterdir()) == [existing_path]


def test_locked_file_is_an_error_and_stays_intact(existing_path, monkeypatch):
    inject_permission_errors(monkeypatch, failure_count=1)
    monkeypatch.setattr(files, "REPLACE_TIMEOUT_SECONDS", 0)
    with pytest.raises(InputError, match=r"result\.txt: cannot be replaced.*close the program"):
        write_text(existing_path, "new")
    assert existing_path.read_text() == "old"
    assert list(existing_path.parent.iterdir()) == [existing_path]


def test_briefly_locked_file_is_replaced(existing_path, monkeypatch):
    inject_permission_errors(monkeypatch, failure_count=2)
    monkeypatch.setattr(files, "REPLACE_TIMEOUT_SECONDS", 60)
    write_text(existing_path, "new")
    assert existing_path.read_text() == "new"


def test_unwritable_path_is_an_input_error(existing_path):
    with pytest.raises(InputError, match=r"child\.txt: cannot be written"):
        write_text(existing_path / "child.txt", "new")


@pytest.mark.skipif(os.name != "posix", reason="creates a symbolic link")
def test_symbolic_link_is_followed(existing_path, tmp_path):
    link = tmp_path / "link.txt"
    link.symlink_to(existing_path)
    write_text(link, "new")
    assert link.is_symlink()
    assert existing_path.read_text() == "new"


@pytest.mark.skipif(os.name != "posix", reason="creates a named pipe")
def test_pipe_is_written_directly(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_text(path, "new")
        assert reader.read() == b"new"
    assert path.is_fifo()
