"""Importing nntrain leaves the state of the interpreter unchanged."""

import subprocess
import sys

IMPORT_TIMEOUT_SECONDS = 120
IMPORT_ALL_MODULES_SCRIPT = """
import importlib
import pkgutil
import sys
import warnings
from unittest import mock

import nntrain


def reject_nntrain_caller(*args, **kwargs):
    caller_module = sys._getframe(1).f_globals["__name__"]
    assert not caller_module.startswith("nntrain"), caller_module


with mock.patch.multiple(
    warnings, filterwarnings=reject_nntrain_caller, simplefilter=reject_nntrain_caller
):
    for module in pkgutil.walk_packages(nntrain.__path__, "nntrain."):
        importlib.import_module(module.name)
"""


def test_importing_changes_no_warning_filter():
    command = [sys.executable, "-c", IMPORT_ALL_MODULES_SCRIPT]
    result = subprocess.run(command, capture_output=True, text=True, timeout=IMPORT_TIMEOUT_SECONDS)
    assert result.returncode == 0, result.stderr
