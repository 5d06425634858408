import csv
import errno
import os
from pathlib import Path

import numpy as np
import pytest

import nntrain
from nntrain.models.labeled_data import load_held_out_split
from nntrain.training.run_directory import is_run_file, lock_run_directory, open_run_directory
from nntrain.utils.errors import InputError
from tests.support.configs import create_tiny_config, write_config
from tests.support.data import load_digits


def test_default_directories_are_numbered_and_never_overwritten(cli):
    config = write_config(create_tiny_config())
    assert "nntrain report runs/config" in cli.run_ok("fit", config)
    assert Path(cli.run_json("fit", config)["run"]) == Path("runs/config-2")
    assert "--resume" in cli.run_error("fit", config, "--output", "runs/config")
    assert Path(cli.run_json("fit", config, "--resume")["run"]) == Path("runs/config-2")
    assert "overwrite its config.yaml" in cli.run_error("fit", config, "--output", ".", "--resume")


def test_splits_csv_lists_every_sample_once():
    x, y = load_digits(200)
    config = create_tiny_config(data={"train": (x, np.where(y == 0, "=a", y))})
    run = nntrain.fit(write_config(config))
    with (run.folder / "splits.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert sorted(int(row["name"]) for row in rows) == list(range(1, 201))
    assert rows[0].keys() == {"name", "label", "split"}
    assert rows[0]["label"] == "'=a"
    test_names = sorted(load_held_out_split(nntrain.load(run)).dataset.names.tolist())
    assert [int(row["name"]) for row in rows if row["split"] == "test"] == test_names


def test_lock_is_exclusive_and_unused_directory_is_removed(tmp_path):
    directory = tmp_path / "run"
    with (
        lock_run_directory(directory),
        pytest.raises(InputError, match="in use by another nntrain process"),
        lock_run_directory(directory),
    ):
        pass
    assert not directory.exists()


@pytest.mark.skipif(os.name != "posix", reason="flock is a POSIX call")
@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK])
def test_file_system_without_flock_is_an_error(tmp_path, monkeypatch, error_number):
    def raise_unsupported(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr("fcntl.flock", raise_unsupported)
    with (
        pytest.raises(InputError, match=r"run: cannot be locked: .*--output.*flock"),
        lock_run_directory(tmp_path / "run"),
    ):
        pass


def test_tensorboard_directory_belongs_to_run(tmp_path):
    event_file = tmp_path / "tensorboard" / "events.out.tfevents.1"
    event_file.parent.mkdir()
    event_file.touch()
    assert not is_run_file(event_file)
    with (
        pytest.raises(InputError, match=r"already contains a run \(tensorboard\)"),
        open_run_directory(tmp_path, None, resume=False),
    ):
        pass

    (tmp_path / "last.h5").touch()
    assert is_run_file(event_file)
    assert not is_run_file(tmp_path / "notes.txt")
    with open_run_directory(tmp_path, None, resume=True) as directory:
        assert directory == tmp_path
