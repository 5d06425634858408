"""Helpers for the tests of run directories that earlier releases wrote."""

from typing import NamedTuple

import pytest

from nntrain.utils.blas import get_blas_kernel


class StoredRun(NamedTuple):
    """A fixture's training source, and the contents of its expected.json."""

    source: str
    expected: dict


def get_held_out_losses(run):
    return {name: metrics["loss"] for name, metrics in run.metrics.items() if name != "train"}


def assert_same_losses(losses, expected_losses):
    """Assert that a resumed run's losses equal the recorded ones. A loss may be None."""
    # Adam amplifies rounding errors, so only the kernel that recorded the losses repeats them
    # closely.
    tolerance = 1e-4 if get_blas_kernel() == "haswell" else 1e-2
    assert losses.keys() == expected_losses.keys()
    for key, expected_loss in expected_losses.items():
        if expected_loss is None:
            assert losses[key] is None, key
        else:
            assert losses[key] == pytest.approx(expected_loss, rel=tolerance), key
