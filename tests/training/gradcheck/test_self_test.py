import subprocess
import sys
import textwrap
from unittest.mock import Mock

import pytest

from nntrain.nn import Layer, Loss
from nntrain.nn.kernels import conv_winograd
from nntrain.training.gradcheck.self_test import run_self_test
from tests.training.gradcheck.fault_injection import inject_layer_error, inject_loss_error


def list_failed_tensors():
    return [tensor.name for tensor in run_self_test().tensors if not tensor.passed]


@pytest.mark.parametrize("name", Layer.get_registry())
def test_detects_one_percent_error_in_each_layer(name, monkeypatch):
    inject_layer_error(monkeypatch, Layer.get_registry()[name], "input")
    assert f"{name}: 0.conv.weight" in list_failed_tensors()


@pytest.mark.parametrize("tensor", ["weight", "bias"])
@pytest.mark.parametrize("name", ["conv", "dense", "batch_norm"])
def test_detects_one_percent_error_in_each_tensor(name, tensor, monkeypatch):
    inject_layer_error(monkeypatch, Layer.get_registry()[name], tensor)
    assert f"{name}: 1.{name}.{tensor}" in list_failed_tensors()


@pytest.mark.parametrize("name", Loss.get_registry())
def test_detects_one_percent_error_in_each_loss(name, monkeypatch):
    inject_loss_error(monkeypatch, Loss.get_registry()[name])
    assert any(tensor.startswith(f"{name} loss:") for tensor in list_failed_tensors())


def test_covers_winograd_convolution(monkeypatch):
    bind_spy = Mock(wraps=conv_winograd.bind_convolution)
    monkeypatch.setattr(conv_winograd, "bind_convolution", bind_spy)
    assert run_self_test().passed
    assert bind_spy.called


def run_with_plugin(plugin_source, statement):
    """Run `statement` in a new interpreter, so that this one's registries stay unchanged."""
    imports = """
        import numpy as np
        from nntrain.nn import Layer, Loss
        from nntrain.nn.losses.loss import LossOutput
        from nntrain.training.gradcheck.self_test import run_self_test
    """
    script = "\n".join(textwrap.dedent(part) for part in (imports, plugin_source, statement))
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )


PLUGIN_TEMPLATE = """
    class Scale(Layer):
        name = "scale"

        def bind(self, context):
            context.record(
                forward=[lambda: np.multiply(context.x, 2, context.y)],
                backward=[lambda: np.multiply(context.y, {gradient_factor}, context.x)],
            )

    class SquaredError(Loss):
        name = "squared_error"
        example = dict(target_value=1.0)
        target_value: float

        def score(self, outputs, targets):
            one_hot = np.eye(outputs.shape[1], dtype=outputs.dtype)[targets]
            residuals = outputs - self.target_value * one_hot
            value = float(np.square(residuals).sum()) / len(outputs)
            return LossOutput(value, {gradient_factor} * residuals / len(outputs))
"""


@pytest.mark.parametrize(("gradient_factor", "expected"), [(2, "passed"), (2.02, "failed")])
def test_covers_plugin_layer_and_loss(gradient_factor, expected):
    result = run_with_plugin(
        PLUGIN_TEMPLATE.format(gradient_factor=gradient_factor),
        """
        for tensor in run_self_test().tensors:
            print(tensor.name, "passed" if tensor.passed else "failed")
        """,
    )
    assert result.stderr == ""
    assert f"scale: 0.conv.weight {expected}" in result.stdout.splitlines()
    assert f"squared_error loss: 2.dense.bias {expected}" in result.stdout.splitlines()


def test_reports_plugin_without_example():
    plugin_source = """
        class Shift(Layer):
            name = "shift"
            offset: float
    """
    result = run_with_plugin(plugin_source, "run_self_test()")
    assert "InputError: cannot create the layer 'shift'" in result.stderr
    assert "`example`" in result.stderr
