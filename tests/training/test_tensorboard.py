import collections
import struct
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from nntrain.training.tensorboard import TensorBoardWatcher, attach_tensorboard
from nntrain.training.watcher import Watcher
from nntrain.utils.errors import InputError, MissingExtraError

event_pb2 = pytest.importorskip("tensorboardX.proto.event_pb2")


def list_event_files(run_directory):
    return sorted((run_directory / "tensorboard").iterdir())


def read_scalars(run_directory):
    """Return {tag: [(step, value), ...]} for all event files, without dropping any event."""
    scalars = collections.defaultdict(list)
    for path in list_event_files(run_directory):
        with path.open("rb") as file:
            for header in iter(lambda: file.read(12), b""):
                payload_size, _ = struct.unpack("<QI", header)
                event = event_pb2.Event.FromString(file.read(payload_size))
                assert len(file.read(4)) == 4
                for value in event.summary.value:
                    scalars[value.tag].append((event.step, value.simple_value))
    return scalars


def simulate_training(run_directory, start_step, stop_step):
    """Report a loss equal to the step, and evaluate every 20 steps and at the end."""
    watcher = TensorBoardWatcher(run_directory)
    watcher.started(start_step, stop_step)
    for step in range(start_step + 1, stop_step + 1):
        watcher.stepped(step, float(step))
        if step % 20 == 0 and step < stop_step:
            watcher.evaluated({"step": step, "accuracy": 0.5}, 0.5)
    watcher.evaluated({"step": stop_step, "accuracy": 0.75}, 0.75)
    watcher.ended()


def test_writes_mean_loss_and_history(tmp_path):
    simulate_training(tmp_path, 0, 25)
    assert read_scalars(tmp_path) == {
        "train/loss": [(10, 5.5), (20, 15.5), (25, 23)],
        "history/accuracy": [(20, 0.5), (25, 0.75)],
    }


def test_resume_discards_events_after_checkpoint(tmp_path):
    simulate_training(tmp_path, 0, 45)
    simulate_training(tmp_path, 20, 50)
    simulate_training(tmp_path, 30, 50)
    scalars = read_scalars(tmp_path)
    assert scalars["train/loss"] == [(10, 5.5), (20, 15.5), (30, 25.5), (40, 35.5), (50, 45.5)]
    assert scalars["history/accuracy"] == [(20, 0.5), (40, 0.5), (50, 0.75)]


@pytest.mark.parametrize("steps", [0, 25])
def test_resuming_finished_run_adds_no_scalars(tmp_path, steps):
    simulate_training(tmp_path, 0, steps)
    expected = read_scalars(tmp_path)
    simulate_training(tmp_path, steps, steps)
    assert read_scalars(tmp_path) == expected


def test_resume_discards_incomplete_record(tmp_path):
    simulate_training(tmp_path, 0, 10)
    [path] = list_event_files(tmp_path)
    path.write_bytes(path.read_bytes()[:-7])
    simulate_training(tmp_path, 10, 20)
    assert read_scalars(tmp_path) == {
        "train/loss": [(10, 5.5), (20, 15.5)],
        "history/accuracy": [(20, 0.75)],
    }


def test_only_rank_0_writes(tmp_path):
    for rank, writes_events in [(1, False), (0, True)]:
        watcher = attach_tensorboard(Watcher(), tmp_path, SimpleNamespace(rank=rank))
        watcher.started(0, 0)
        watcher.ended()
        assert (tmp_path / "tensorboard").exists() is writes_events


def test_missing_extra_is_reported_on_construction(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(MissingExtraError, match="tensorboard"):
        TensorBoardWatcher(Path("run"))


def test_write_error_names_directory(tmp_path):
    (tmp_path / "tensorboard").touch()
    with pytest.raises(InputError, match="tensorboard: cannot be written"):
        TensorBoardWatcher(tmp_path).started(0, 10)
