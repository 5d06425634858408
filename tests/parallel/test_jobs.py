"""Independent jobs in child processes: notes, stop requests, failures and cleanup."""

import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from nntrain.parallel.jobs import run_jobs
from nntrain.utils.errors import CheckError, InputError
from tests.support.workers import has_exited, wait_until

requires_posix = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def discard_note(text):
    pass


def is_never_stopped():
    return False


def create_waiting_job(directory, failing_index=None):
    """Return a job that runs until it is stopped, and then creates the file `stopped-INDEX`."""

    def wait_for_stop(index, note, should_stop):
        if index == failing_index:
            raise InputError(f"job {index} failed")
        note(str(os.getpid()))
        deadline = time.monotonic() + 60
        while not should_stop():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        (directory / f"stopped-{index}").touch()

    return wait_for_stop


def list_stopped_jobs(directory):
    return sorted(int(path.name.partition("-")[2]) for path in directory.glob("stopped-*"))


def test_caller_runs_first_index_and_receives_all_notes(capfd):
    def report_pid(index, note, should_stop):
        note(f"{index} {os.getpid()}")

    notes = []
    thread_count = threading.active_count()
    children = psutil.Process().children()
    run_jobs(report_pid, range(4, 7), notes.append, is_never_stopped)

    pid_by_index = dict(map(int, text.split()) for text in notes)
    assert sorted(pid_by_index) == [4, 5, 6]
    assert pid_by_index[4] == os.getpid()
    assert len(set(pid_by_index.values())) == 3
    assert threading.active_count() == thread_count
    assert psutil.Process().children() == children
    assert capfd.readouterr() == ("", "")


def test_single_job_is_not_pickled():
    lock = threading.Lock()
    run_jobs(lambda *_: lock.acquire(timeout=1), range(1), discard_note, is_never_stopped)
    assert lock.locked()


def test_child_output_goes_to_stderr(capfd):
    def print_index(index, note, should_stop):
        print(f"job {index}")

    run_jobs(print_index, range(2), discard_note, is_never_stopped)
    assert capfd.readouterr() == ("job 0\n", "job 1\n")


def test_stop_request_reaches_every_job(tmp_path):
    notes = []
    run_jobs(create_waiting_job(tmp_path), range(3), notes.append, lambda: len(notes) == 3)
    assert list_stopped_jobs(tmp_path) == [0, 1, 2]


def test_stop_request_reaches_children_after_first_job_has_returned(tmp_path):
    wait_for_stop = create_waiting_job(tmp_path)

    def wait_in_child(index, note, should_stop):
        if index > 0:
            wait_for_stop(index, note, should_stop)

    notes = []
    run_jobs(wait_in_child, range(2), notes.append, lambda: bool(notes))
    assert list_stopped_jobs(tmp_path) == [1]


@pytest.mark.parametrize(("failing_index", "stopped_indices"), [(0, [1, 2]), (1, [0, 2])])
def test_failure_stops_other_jobs_and_is_raised(tmp_path, failing_index, stopped_indices):
    job = create_waiting_job(tmp_path, failing_index)
    with pytest.raises(InputError, match=f"job {failing_index} failed"):
        run_jobs(job, range(3), discard_note, is_never_stopped)
    assert list_stopped_jobs(tmp_path) == stopped_indices


def test_failure_of_note_callback_stops_jobs(tmp_path):
    def reject_child_note(text):
        if int(text) != os.getpid():
            raise ValueError("injected")

    with pytest.raises(ValueError, match="injected"):
        run_jobs(create_waiting_job(tmp_path), range(2), reject_child_note, is_never_stopped)
    assert list_stopped_jobs(tmp_path) == [0, 1]


def test_dead_child_raises_check_error():
    def exit_in_child(index, note, should_stop):
        if index > 0:
            os._exit(3)

    with pytest.raises(CheckError, match="job 1 exited with status 3; run the same command"):
        run_jobs(exit_in_child, range(2), discard_note, is_never_stopped)


@requires_posix
def test_child_ignores_interrupt_and_termination_signals():
    def send_signals_to_self(index, note, should_stop):
        if index > 0:
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGTERM)
            note("still running")

    notes = []
    run_jobs(send_signals_to_self, range(2), notes.append, is_never_stopped)
    assert notes == ["still running"]


SCRIPT_WITHOUT_MAIN_GUARD = """
import time
from pathlib import Path
from nntrain.parallel.jobs import run_jobs

def wait_for_stop(index, note, should_stop):
    Path(f"started-{index}").touch()
    deadline = time.monotonic() + 60
    while not should_stop() and time.monotonic() < deadline:
        time.sleep(0.01)
    note("stopping")
    Path(f"stopped-{index}").write_text(str(should_stop()))

print("script started", flush=True)
run_jobs(wait_for_stop, range(2), print, lambda: False)
"""


@requires_posix
def test_child_stops_silently_when_parent_is_killed(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT_WITHOUT_MAIN_GUARD)
    with subprocess.Popen(
        [sys.executable, script],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as parent:
        try:
            wait_until((tmp_path / "started-1").exists)
            [child] = psutil.Process(parent.pid).children()
        finally:
            parent.kill()
        output = parent.communicate(timeout=60)
    wait_until(lambda: has_exited(child), timeout=10)
    assert output == ("script started\n", "")
    assert (tmp_path / "stopped-1").read_text() == "True"
