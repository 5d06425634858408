"""Reading a subprocess's progress messages while it runs."""

import threading


def read_stderr_until(process, predicate, timeout=120):
    """Consume stderr and return the first line that satisfies `predicate`, or None at its end.

    After `timeout` seconds, the process is killed and the test fails.
    """
    timed_out = threading.Event()

    def kill_process():
        timed_out.set()
        process.kill()

    timer = threading.Timer(timeout, kill_process)
    timer.start()
    try:
        line = next(filter(predicate, process.stderr), None)
    finally:
        timer.cancel()
    assert not timed_out.is_set(), f"no matching line on stderr after {timeout} s"
    return line
