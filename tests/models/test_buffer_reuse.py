"""A model keeps its inference buffers between calls."""

import gc
import weakref

import numpy as np

import nntrain
from tests.support.data import load_digits


def test_later_calls_reuse_buffers_and_model_is_collectable(classifier_run, monkeypatch):
    model = nntrain.load(classifier_run)
    images = load_digits(300)[0]
    model.probabilities(images[:1])
    model.probabilities(images[:9])
    expected = model.probabilities(images[:150])

    # Any attempt to allocate another plan now fails.
    monkeypatch.setattr("nntrain.nn.inference.ExecutionPlan", None)
    np.testing.assert_array_equal(model.probabilities(images[:150]), expected)
    np.testing.assert_allclose(model.probabilities(images[149::-1])[::-1], expected, atol=1e-6)

    model_reference = weakref.ref(model)
    del model
    gc.collect()
    assert model_reference() is None
