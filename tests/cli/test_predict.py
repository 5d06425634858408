"""The output of the predict and embed commands."""

import csv
from pathlib import Path

import numpy as np
import pytest

import nntrain
from tests.support.configs import create_tiny_config
from tests.support.data import load_digits
from tests.support.processes import spawn_process

SIGPIPE_EXIT_STATUS = 141


def test_keeps_input_order_and_sorts_top_classes(cli, classifier_run, image_directory):
    inputs = [image_directory / name for name in ("7/210.png", "0", "1/30.png")]
    result = cli.run_json("predict", "--checkpoint", classifier_run, *inputs, "--top", 3)
    predictions = result["predictions"]
    assert len(predictions) == 32
    assert [predictions[index]["label"] for index in (0, 1, -1)] == ["7", "0", "1"]
    scores = [candidate["score"] for candidate in predictions[0]["top"]]
    assert len(scores) == 3
    assert scores == sorted(scores, reverse=True)
    assert sum(scores) <= 1.0001


def test_writes_kaggle_submission(cli, classifier_run):
    images, _ = load_digits(10)
    header = ",".join(f"pixel{index}" for index in range(784))
    np.savetxt("test.csv", images[:2].reshape(2, -1), "%d", ",", header=header, comments="")
    command = ("predict", "--checkpoint", classifier_run, "test.csv")

    cli.run_ok(*command, "--output", "predictions.csv")
    assert Path("predictions.csv").read_text().startswith("name,label,score,review\n1,0,")
    cli.run_ok(*command, "--output", "submission.csv", "--columns", "ImageId,Label")
    assert Path("submission.csv").read_text() == "ImageId,Label\n1,0\n2,1\n"


@pytest.mark.parametrize(
    ("task", "command"), [("classify", ["predict", "--top", 5]), ("siamese", ["embed"])]
)
def test_escapes_spreadsheet_formulas_in_csv(cli, task, command):
    images, labels = load_digits(200)
    class_names = np.array(["=1+1", "-1", "+", "@x", "-2+3"])
    np.savez("digits.npz", x=images, y=class_names[labels % 5])
    run = nntrain.fit(create_tiny_config(task, data={"train": "digits.npz"}))
    cli.run_ok(*command, "--checkpoint", run.folder, "digits.npz", "--output", "output.csv")
    rows = csv.reader(Path("output.csv").read_text().splitlines())
    cells = {cell for row in rows for cell in row}
    assert {"'=1+1", "-1", "+", "'@x", "'-2+3"} <= cells
    assert "=1+1" not in cells


def test_closed_stdout_exits_without_traceback(classifier_run):
    process = spawn_process("predict", "--checkpoint", classifier_run, "mnist-5k")
    process.stdout.close()
    assert process.wait(timeout=120) == SIGPIPE_EXIT_STATUS
    assert process.stderr.read() == ""
