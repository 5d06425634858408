import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.configs import create_tiny_config, write_config
from tests.support.data import load_digits
from tests.support.paths import CONFIGS_DIRECTORY


def test_help_does_not_import_numpy():
    script = (
        "import sys\n"
        "from nntrain import cli\n"
        "cli.run(['fit', '-h'])\n"
        "sys.exit('numpy' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("config_name", "metric"), [("digits", "accuracy"), ("digits-siamese", "precision_at_1")]
)
def test_quick_start_config_trains_and_evaluates(cli, config_name, metric):
    config = CONFIGS_DIRECTORY / f"{config_name}.yaml"
    result = cli.run_json("fit", config, "--set", "train.epochs=4")
    run_directory = Path("runs", config_name)
    assert result["gradcheck"]["passed"]
    assert result["metrics"]["test"][metric] > 0.9
    assert json.loads((run_directory / "metrics.json").read_text()) == result
    with (run_directory / "history.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 4
    assert cli.run_json("eval", "--checkpoint", run_directory) == result["metrics"]["test"]


def test_eval_enforces_requirements(cli, classifier_run):
    command = ("eval", "--checkpoint", classifier_run, "--require")
    output = cli.run_ok(*command, "accuracy>=0.9", "--require", "per_class.1.recall > 80%")
    for expected in ("test split", "95% interval", "recall", "predicted as"):
        assert expected in output
    assert "accuracy>=0.9999 is required" in cli.run_error(*command, "accuracy>=0.9999", status=1)
    assert "'accuracy'" in cli.run_error(*command, "acuracy>=0.5")
    assert "in quotes" in cli.run_error(*command, "accuracy")


def test_eval_uses_original_test_samples_or_fails(cli):
    result = cli.run_json("fit", write_config(create_tiny_config()))
    command = ("eval", "--checkpoint", result["run"])
    x, y = load_digits(300)
    np.savez("config.npz", x=x[::-1], y=y[::-1])  # More samples, in a different order.
    assert cli.run_json(*command) == result["metrics"]["test"]
    assert cli.run_json(*command, "--data", "config.npz")["seen_in_training"] == 160
    for modified_arrays in ({"x": x // 2, "y": y}, {"x": x, "y": 9 - y}):
        np.savez("config.npz", **modified_arrays)
        assert "has changed" in cli.run_error(*command)


def test_eval_reports_fallback_to_validation_split(cli):
    run = cli.run_json("fit", write_config(create_tiny_config(data={"test": 0})))["run"]
    assert cli.run_ok("eval", "--checkpoint", run).startswith("validation split")
