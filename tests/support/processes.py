"""Running nntrain commands in subprocesses."""

import subprocess
import sys
import time

NNTRAIN_COMMAND = [sys.executable, "-m", "nntrain"]
POLL_INTERVAL_SECONDS = 0.005


def spawn_process(*arguments, program=NNTRAIN_COMMAND, **popen_options):
    """Start `program`. By default, stdout and stderr are text pipes."""
    defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [*program, *map(str, arguments)]
    return subprocess.Popen(command, **(defaults | popen_options))


def wait_until(condition, process, timeout=60):
    """Poll `condition()` until it is true. Fail if `process` exits or `timeout` seconds pass."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert process.poll() is None, process.communicate(timeout=timeout)
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(POLL_INTERVAL_SECONDS)
