"""Commands whose optional dependency is not installed."""

import sys

import pytest

from tests.support.processes import spawn_process


@pytest.mark.parametrize(
    ("module_name", "extra", "arguments"),
    [
        ("optuna", "sweep", ["sweep", "config.yaml"]),
        ("mpi4py", "mpi", ["fit", "--mpi"]),
        ("onnx", "onnx", ["export", "--checkpoint=run", "--output=model"]),
    ],
)
def test_error_gives_install_command(module_name, extra, arguments):
    script = (
        f"import sys; sys.modules['{module_name}'] = None; from nntrain.cli import main; main()"
    )
    process = spawn_process(*arguments, program=[sys.executable, "-c", script])
    _, stderr = process.communicate(timeout=60)
    assert f'pip install ".[{extra}]"' in stderr
    assert process.returncode == 2
