"""Custom layers and losses, end to end.

Every command runs in a subprocess, because a plugin's classes stay registered once imported.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.configs import create_tiny_config, write_config
from tests.support.paths import PROJECT_ROOT
from tests.support.processes import NNTRAIN_COMMAND

MODULE_NAME = "gain_plugin"
FILE_NAME = f"{MODULE_NAME}.py"
SIGINT_EXIT_STATUS = 130

# The plugin creates a marker file in the working directory per process that imports or runs it.
PLUGIN_SOURCE = '''
import os
from pathlib import Path

import numpy as np

from nntrain.nn import Layer, LayerContext, Loss, LossOutput, TensorSpec

Path(f"imported-{os.getpid()}").touch()


class Gain(Layer):
    """Multiplies each feature by a trainable factor."""

    name = "gain"

    def tensors(self, shape):
        return {"weight": TensorSpec(shape, "weight")}

    def bind(self, context: LayerContext):
        Path(f"bound-{os.getpid()}").touch()
        x = context.x
        y = context.y
        weight = context.tensors["weight"][..., None]
        gradients = context.gradients

        def forward():
            np.multiply(x, weight, out=y)

        def backward():
            np.sum(x * y, axis=-1, out=gradients["weight"])
            np.multiply(y, weight, out=x)

        context.record([forward], [backward])


class SquaredError(Loss):
    name = "squared_error"

    def score(self, outputs, targets):
        residuals = outputs.copy()
        residuals[np.arange(len(targets)), targets] -= 1
        value = float(np.square(residuals).sum()) / (2 * len(targets))
        return LossOutput(value, residuals / len(targets))
'''

# The cost model would train such a small network in one thread.
FORCE_SHARDING = """
import pytest
from tests.support.training import force_sharding
force_sharding(pytest.MonkeyPatch(), processes={processes})
"""

INTERRUPT_AT_STEP_7 = """
import signal
from nntrain import ConsoleWatcher

def interrupt_at_step_7(watcher, step, loss):
    if step == 7:
        signal.raise_signal(signal.SIGINT)

ConsoleWatcher.stepped = interrupt_at_step_7
"""


def run_nntrain(*arguments, status=0, setup_code=None, python_path=None, cwd=None):
    """Run a command in a subprocess, assert its exit status, and return the `CompletedProcess`.

    Args:
        setup_code: Python source to execute in that process before the command.
        python_path: A directory to add to PYTHONPATH.
    """
    program = NNTRAIN_COMMAND
    search_paths = [python_path, os.environ.get("PYTHONPATH")]
    if setup_code:
        program = [sys.executable, "-c", f"{setup_code}\nfrom nntrain.cli import main\nmain()"]
        search_paths.append(PROJECT_ROOT)
    result = subprocess.run(
        [*program, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, search_paths)))},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def run_json(*arguments, **options):
    return json.loads(run_nntrain(*arguments, "--json", **options).stdout)


def count_processes(marker):
    """Return the number of processes in which the plugin was "imported" or "bound"."""
    return len(list(Path().glob(f"{marker}-*")))


def read_weights(run_directory):
    """Return the tensors of last.h5 by name. Loading the model would require the plugin."""
    tensors = {}

    def collect_tensor(name, node):
        if isinstance(node, h5py.Dataset):
            tensors[name] = node[()]

    with h5py.File(Path(run_directory, "last.h5")) as file:
        file["params"].visititems(collect_tensor)
    assert tensors
    return tensors


def assert_same_weights(first_run, second_run):
    np.testing.assert_equal(read_weights(first_run), read_weights(second_run))


@pytest.fixture(scope="module")
def plugin_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / FILE_NAME
    path.write_text(PLUGIN_SOURCE)
    return path


@pytest.fixture(scope="module")
def config_path(tmp_path_factory):
    config = create_tiny_config(
        train={"steps": 100, "batch_size": 32, "threads": 1},
        model={"layers": [{"dense": 32}, "gain", "tanh"]},
        loss="squared_error",
    )
    return write_config(config, tmp_path_factory.mktemp("config") / "config.yaml")


@pytest.fixture(scope="module")
def fit_result(tmp_path_factory, plugin_path, config_path):
    """The JSON result of an uninterrupted fit with the plugin."""
    directory = tmp_path_factory.mktemp("fit")
    command = ("--plugin", plugin_path, "fit", config_path, "--output", directory / "run")
    return run_json(*command, cwd=directory)


@pytest.fixture
def run_directory(fit_result):
    return fit_result["run"]


def test_fit_trains_custom_layer_with_custom_loss(fit_result):
    assert fit_result["gradcheck"]["passed"]
    assert any("gain" in tensor["name"] for tensor in fit_result["gradcheck"]["tensors"])
    assert fit_result["metrics"]["train"]["accuracy"] > 0.7


def test_worker_processes_match_worker_threads(plugin_path, config_path):
    command = ("--plugin", plugin_path, "fit", config_path, "--set", "train.threads=2")
    run_nntrain(*command, "--output", "processes", setup_code=FORCE_SHARDING.format(processes=True))
    assert count_processes("bound") == 2
    run_nntrain(*command, "--output", "threads", setup_code=FORCE_SHARDING.format(processes=False))
    assert count_processes("bound") == 3
    assert_same_weights("processes", "threads")


def test_cross_validation_loads_plugin_in_job_processes(plugin_path, config_path):
    command = ("--plugin", plugin_path, "fit", config_path, "--set", "train.threads=2")
    fold_metrics = run_json(*command, "--folds", 2)["metrics"]["folds"]
    assert fold_metrics["folds"] == 2
    assert fold_metrics["accuracy"] > 0.3
    assert count_processes("bound") >= 2


def test_gradcheck_with_config_checks_custom_layer(plugin_path, config_path):
    report = run_json("--plugin", plugin_path, "gradcheck", config_path)
    assert report["passed"]
    assert any("gain" in tensor["name"] for tensor in report["tensors"])


def test_gradcheck_without_config_checks_custom_layer_and_loss(plugin_path):
    report = run_json("--plugin", plugin_path, "gradcheck")
    assert report["passed"]
    case_names = {tensor["name"].partition(": ")[0] for tensor in report["tensors"]}
    assert {"gain", "squared_error loss"} <= case_names


def test_gradcheck_detects_wrong_custom_gradient(config_path):
    Path(FILE_NAME).write_text(PLUGIN_SOURCE.replace("np.sum(x * y,", "np.sum(y,"))
    result = run_nntrain("--plugin", FILE_NAME, "gradcheck", config_path, status=1)
    assert "the gradient check failed" in result.stderr
    assert "gain" in result.stderr


def test_eval_reproduces_test_metrics(plugin_path, fit_result, run_directory):
    metrics = run_json("--plugin", plugin_path, "eval", "--checkpoint", run_directory)
    expected = fit_result["metrics"]["test"]
    assert metrics["accuracy"] == expected["accuracy"]
    assert metrics["loss"] == pytest.approx(expected["loss"])


def test_predict_labels_training_images(plugin_path, config_path, run_directory):
    data_path = config_path.with_suffix(".npz")
    result = run_json("--plugin", plugin_path, "predict", "--checkpoint", run_directory, data_path)
    predicted_labels = np.array([int(entry["label"]) for entry in result["predictions"]])
    with np.load(data_path) as archive:
        assert (predicted_labels == archive["y"]).mean() > 0.6


def test_resumed_run_matches_uninterrupted_run(plugin_path, config_path, run_directory):
    command = ("--plugin", plugin_path, "fit", config_path, "--output", "resumed")
    run_nntrain(*command, setup_code=INTERRUPT_AT_STEP_7, status=SIGINT_EXIT_STATUS)
    interrupted_weights = read_weights("resumed")
    run_nntrain(*command, "--resume")
    assert_same_weights("resumed", run_directory)
    for name, tensor in read_weights("resumed").items():
        assert not np.array_equal(tensor, interrupted_weights[name]), name


def test_loads_module_name_from_python_path(plugin_path, config_path, run_directory):
    command = ("--plugin", MODULE_NAME, "fit", config_path, "--output", "run")
    run_nntrain(*command, python_path=plugin_path.parent)
    assert_same_weights("run", run_directory)


def test_loads_entry_point_without_option(tmp_path, config_path, run_directory):
    site_directory = tmp_path / "site"
    metadata_directory = site_directory / "gain_plugin-1.0.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Name: gain-plugin\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text(
        f"[nntrain.plugins]\ngain = {MODULE_NAME}\n"
    )
    (site_directory / FILE_NAME).write_text(PLUGIN_SOURCE)

    run_nntrain("fit", config_path, "--output", "run", python_path=site_directory)
    assert_same_weights("run", run_directory)
    run_nntrain("eval", "--checkpoint", "run", python_path=site_directory)


def test_checkpoint_names_missing_plugin_and_does_not_import_it(plugin_path, run_directory):
    command = ("eval", "--checkpoint", run_directory)
    result = run_nntrain(*command, python_path=plugin_path.parent, status=2)
    assert f"nntrain --plugin {FILE_NAME}" in result.stderr
    assert count_processes("imported") == 0


def test_config_error_suggests_option_and_does_not_import_plugin(plugin_path, config_path):
    result = run_nntrain("fit", config_path, python_path=plugin_path.parent, status=2)
    assert "unknown name 'gain'" in result.stderr
    assert "--plugin" in result.stderr
    assert count_processes("imported") == 0
