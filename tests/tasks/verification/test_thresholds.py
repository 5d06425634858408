"""Choosing the verification threshold, and applying it in `verify`."""

import numpy as np
import pytest

import nntrain
from tests.support.configs import create_tiny_config, write_config
from tests.support.data import load_digits
from tests.tasks.verification.synthetic_faces import create_faces


def test_threshold_depends_only_on_validation_split():
    images, labels = load_digits(600)
    data = {"train": (images[::3], labels[::3]), "validation": (images[1::3], labels[1::3])}
    config = create_tiny_config("siamese", data=data, threshold={"far": 0.01})
    test_images = images[2::3]
    test_labels = labels[2::3]
    run = nntrain.fit(config, {"data.test": (test_images, test_labels)})
    relabeled_run = nntrain.fit(config, {"data.test": (test_images, test_labels % 2)})
    model = nntrain.load(run)
    assert model.threshold == nntrain.load(relabeled_run).threshold
    assert 0.009 < run.metrics["validation"]["far"] <= 0.01

    embeddings = model.embed(test_images)
    upper_triangle = np.triu_indices(200, 1)
    distances = np.linalg.norm(embeddings[:, None] - embeddings, axis=2)[upper_triangle]
    is_genuine = (test_labels[:, None] == test_labels)[upper_triangle]
    expected_far = (distances[~is_genuine] <= model.threshold).mean()
    expected_frr = (distances[is_genuine] > model.threshold).mean()
    impostor_costs = np.maximum(1 - np.sqrt(distances**2 + 1e-4), 0) ** 2
    expected_loss = np.where(is_genuine, distances**2, impostor_costs).mean()
    test_metrics = run.metrics["test"]
    assert test_metrics["far"] == pytest.approx(expected_far, abs=1e-3)
    assert test_metrics["frr"] == pytest.approx(expected_frr, abs=1e-3)
    assert test_metrics["loss"] == pytest.approx(expected_loss, rel=1e-4)


def test_fit_reports_identity_count_that_target_far_requires(cli):
    data = {"train": create_faces(40, 10)}
    config_path = write_config(create_tiny_config("siamese", data=data, threshold={"far": 0.002}))
    stderr = cli("fit", config_path).stderr
    expected_note = "40 identities give 134. It would take about 78 identities"
    assert stderr.index(expected_note) < stderr.index("gradients verified")
    assert "would take" not in cli("fit", config_path, "--set", "threshold.far=0.01").stderr


def test_verify_compares_distance_with_threshold(cli, verifier_run, image_directory):
    command = ("verify", "--checkpoint", verifier_run, image_directory / "1/30.png")
    impostor_path = image_directory / "0/0.png"
    assert cli.run_json(*command, image_directory / "1/31.png")["same"] is True
    assert cli.run_ok(*command, impostor_path).startswith("different")
    assert cli.run_json(*command, impostor_path, "--threshold", 9)["same"] is True
    assert "one identity with one sample" in cli.run_error(*command, image_directory)


def test_verify_requires_threshold_option_without_validation_split(cli, image_directory):
    run = nntrain.fit(create_tiny_config("siamese", data={"validation": 0}))
    image_path = image_directory / "0/0.png"
    assert "threshold" not in run.metrics["test"]
    assert "--threshold" in cli.run_error(
        "verify", "--checkpoint", run.folder, image_path, image_path
    )
