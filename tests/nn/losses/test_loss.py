"""Custom losses that subclass `Loss` directly and define only `name` and `score`."""

import numpy as np
import pytest

import nntrain
from nntrain.nn import Loss
from nntrain.nn.losses.classification import SoftmaxLoss
from tests.support.configs import create_tiny_config
from tests.support.data import load_digits

TRAIN_SECTION = {"steps": 50, "batch_size": 32, "threads": 1}


@pytest.fixture
def custom_loss_run(isolated_registries):
    class CrossEntropyLoss(Loss):
        name = "cross_entropy"

        def score(self, outputs, targets):
            return SoftmaxLoss().score(outputs, targets)

    return nntrain.fit(create_tiny_config(train=TRAIN_SECTION, loss="cross_entropy"))


def test_custom_loss_trains_like_equivalent_built_in_loss(custom_loss_run):
    assert custom_loss_run.gradcheck.passed
    model = nntrain.load(custom_loss_run)
    reference_run = nntrain.fit(create_tiny_config(train=TRAIN_SECTION, loss="softmax"))
    reference_model = nntrain.load(reference_run)
    np.testing.assert_allclose(model.weights, reference_model.weights, atol=1e-5)

    images, labels = load_digits(200)
    expected_accuracy = reference_model.evaluate((images, labels))["accuracy"]
    assert model.evaluate((images, labels))["accuracy"] == expected_accuracy

    probabilities = model.probabilities(images)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)
    expected_labels = [model.classes[index] for index in probabilities.argmax(axis=1)]
    assert [prediction.label for prediction in model.predict(images)] == expected_labels


def test_custom_loss_exports_softmax_probabilities(custom_loss_run, cli):
    onnxruntime = pytest.importorskip("onnxruntime")
    cli.run_ok("export", "--checkpoint", custom_loss_run.checkpoint, "--output", "model.onnx")
    images, _ = load_digits(20)
    session = onnxruntime.InferenceSession("model.onnx")
    actual = session.run(None, {"input": images.astype(np.float32)})[0]
    expected = nntrain.load(custom_loss_run).probabilities(images)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
