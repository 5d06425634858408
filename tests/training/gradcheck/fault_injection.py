"""Deliberate gradient errors, which the gradient check must detect."""

import numpy as np

ERROR_FACTOR = 1.01


def inject_layer_error(monkeypatch, layer_class, target):
    """Make a layer's gradient 1% too large, for its "input" or for the tensor named `target`."""
    original_bind = layer_class.bind

    def bind_with_error(layer, context, *args, **kwargs):
        if context.training:
            gradient = context.x if target == "input" else context.gradients[target]
            context.record(backward=[lambda: np.multiply(gradient, ERROR_FACTOR, out=gradient)])
        original_bind(layer, context, *args, **kwargs)

    monkeypatch.setattr(layer_class, "bind", bind_with_error)


def inject_loss_error(monkeypatch, loss_class):
    """Make a loss's gradient 1% too large."""
    original_score = loss_class.score_with_fixed_divisor

    def score_with_error(*args):
        output = original_score(*args)
        return output._replace(gradient=ERROR_FACTOR * output.gradient)

    monkeypatch.setattr(loss_class, "score_with_fixed_divisor", score_with_error)
