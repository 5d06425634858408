"""Mirror averaging, whitening, lighting normalization and the initial class centers."""

import numpy as np
import pytest

import nntrain
from nntrain.preprocessing.local_contrast import normalize_local_contrast
from nntrain.tasks.verification.embedding import imprint_class_centers
from tests.tasks.verification.synthetic_faces import create_faces


def fit_photos(images, labels, steps):
    data = {"train": (images, labels), "content": "photo"}
    return nntrain.fit({"task": "siamese", "data": data, "train": {"steps": steps}})


def test_default_face_model_is_mirror_invariant_and_exports(cli):
    pytest.importorskip("onnxruntime")
    images, labels = create_faces(24)
    run = fit_photos(images, labels, steps=3)
    model = nntrain.load(run)
    assert model.head.loss.name == "cosface"
    assert "whitening" in model.statistics
    assert not any(parameter.path.startswith("loss") for parameter in model.network.parameters)
    np.testing.assert_allclose(model.embed(images[:5]), model.embed(images[:5, :, ::-1]), atol=1e-5)
    export_result = cli.run_json("export", "--checkpoint", run.folder, "--output", "model.onnx")
    assert export_result["difference"] < 1e-4


def test_local_contrast_is_chosen_only_for_uneven_lighting():
    images, labels = create_faces(24)
    slopes = np.random.default_rng(0).normal(0, 1.2, (len(images), 2))
    log_gains = np.einsum("nk,khw->nhw", slopes, np.indices((48, 48)) / 24 - 1)
    gains = np.exp(log_gains - log_gains.max(axis=(1, 2), keepdims=True))
    unevenly_lit_images = (images * gains).astype(np.uint8)

    for training_images, expected_method in [(images, "unit"), (unevenly_lit_images, "local")]:
        model = nntrain.load(fit_photos(training_images, labels, steps=0))
        assert model.preprocessor.normalization.method == expected_method


def test_local_contrast_is_nearly_independent_of_brightness():
    images, _ = create_faces(24)
    difference = normalize_local_contrast(images / 255) - normalize_local_contrast(images / 510)
    assert np.abs(difference).mean() < 0.05


def test_imprinting_points_centers_at_their_classes_and_keeps_their_norms():
    rng = np.random.default_rng(0)
    labels = np.arange(30) % 3
    outputs = 50 + np.eye(8)[labels] + 0.1 * rng.normal(size=(30, 8))
    initial_centers = rng.normal(size=(4, 8))
    centers = initial_centers.copy()

    imprint_class_centers(centers, [outputs], labels)

    np.testing.assert_array_equal(centers[:3].argmax(axis=1), [0, 1, 2])
    np.testing.assert_array_equal(centers[3], initial_centers[3])  # Class 3 has no samples.
    np.testing.assert_allclose(
        np.linalg.norm(centers, axis=1), np.linalg.norm(initial_centers, axis=1)
    )
