"""Commands do not damage locked files, input data or the files of a run."""

import errno
from pathlib import Path

import pytest

import nntrain
from nntrain.utils import files
from tests.support.configs import create_tiny_config, write_config
from tests.support.data import load_digits, save_images, write_table


@pytest.fixture
def locked_names(monkeypatch):
    """Return a set of file names that cannot be replaced, like open files on Windows."""
    names = set()
    original_replace = Path.replace

    def replace_unless_locked(source, target):
        if Path(target).name in names:
            raise PermissionError(errno.EACCES, "Access is denied")
        return original_replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    monkeypatch.setattr(files, "REPLACE_TIMEOUT_SECONDS", 0)
    return names


def test_locked_run_file_is_an_error_and_run_stays_resumable(cli, locked_names):
    cli.run_ok("fit", write_config(create_tiny_config()))
    run_directory = Path("runs/config")
    paths = [run_directory / name for name in ("history.csv", "best.h5", "last.h5")]
    original_contents = [path.read_bytes() for path in paths]
    resume_command = ("fit", "config.yaml", "--resume", "--set")

    locked_names.update(path.name for path in paths)
    message = cli.run_error(*resume_command, "train.steps=20")
    assert any(f"{path.name}: cannot be replaced" in message for path in paths)
    assert "close the program that holds it" in message
    assert [path.read_bytes() for path in paths] == original_contents
    assert not list(run_directory.glob(f"*{files.PARTIAL_SUFFIX}"))
    assert nntrain.load(run_directory / "last.h5").metadata.step == 10

    locked_names.clear()
    result = cli(*resume_command, "train.steps=30")
    assert result.status == 0
    assert "resuming after step 10" in result.stderr
    assert (run_directory / "history.csv").read_text().splitlines()[-1].startswith("30,")


def test_output_cannot_replace_sample_or_run_file(cli):
    save_images("images", *load_digits(100))
    rows = [[path, path.parent.name] for path in Path("images").glob("*/*")]
    write_table("list.csv", ["file", "label"], rows)
    other_run_directory = nntrain.fit(create_tiny_config()).folder
    config_path = write_config(create_tiny_config(data={"train": "list.csv"}))
    run_directory = cli.run_json("fit", config_path)["run"]
    predict_command = ("predict", "--checkpoint", run_directory, "images")

    for output, command in (
        ("images/0/1.png", ("inspect", "config.yaml")),
        ("images/0/1.png", ("inspect", "list.csv")),
        ("images/0/1.png", ("inspect", run_directory)),
        ("list.csv", predict_command),
        (f"{run_directory}/history.csv", predict_command),
        (other_run_directory / "splits.csv", predict_command),
    ):
        original_content = Path(output).read_bytes()
        assert "choose another --output" in cli.run_error(*command, "--output", output)
        assert Path(output).read_bytes() == original_content

    # A command may replace its own earlier output.
    for _ in range(2):
        cli.run_ok("inspect", "images", "--output", "sheet.png")
