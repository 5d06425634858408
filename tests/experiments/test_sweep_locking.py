"""A sweep on a file system that does not support file locks."""

import errno
import os

import pytest

from tests.support.configs import create_tiny_config, write_config


@pytest.mark.skipif(os.name != "posix", reason="flock exists only on POSIX systems")
def test_sweep_reports_missing_flock_support(cli, monkeypatch):
    def raise_no_locks_error(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    pytest.importorskip("optuna")
    monkeypatch.setattr("fcntl.flock", raise_no_locks_error)
    config_path = write_config(create_tiny_config(sweep={"space": {"seed": [1, 2]}}))
    message = cli.run_error("sweep", config_path)
    assert "cannot be locked: No locks available" in message
    assert "a file system that supports file locks" in message
