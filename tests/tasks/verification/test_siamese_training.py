"""Training Siamese models: splits, losses and pair files."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import nntrain
from nntrain.models.labeled_data import load_held_out_split
from tests.support.configs import create_tiny_config, write_config
from tests.support.data import load_digits, save_images


def create_identity_features(identity_count=24, samples_per_identity=6):
    """Return `(features, labels)` with one Gaussian cluster per identity."""
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(identity_count), samples_per_identity)
    centers = rng.normal(size=(identity_count, 10))
    return centers[labels] + 0.2 * rng.normal(size=(len(labels), 10)), labels


def write_signature_pairs():
    """Write 20 writers with forgeries to set/, and pairs.csv with both kinds of path separator."""
    images, _ = load_digits(600)
    rows = ["A;B;Same"]
    for writer in range(20):
        labels = [f"w{writer}"] * 4 + [f"w{writer}_forged"] * 2
        save_images("set", images[30 * writer : 30 * writer + 6], labels)
        genuine_paths = [f"set/w{writer}/{index}.png" for index in range(4)]
        forgery_paths = [f"set\\w{writer}_forged\\{index}.png" for index in (4, 5)]
        rows += [f"{a};{b};1" for a, b in itertools.combinations(genuine_paths, 2)]
        rows += [f"{a};{b};0" for a, b in itertools.product(genuine_paths, forgery_paths)]
    Path("pairs.csv").write_text("\n".join(rows))


def test_many_classes_are_split_by_class_and_summary_reports_it(cli, verifier_run):
    config = create_tiny_config("siamese", data={"train": create_identity_features()})
    assert "none of them seen in training" in cli.run_ok("fit", write_config(config))
    metrics = cli.run_json("eval", "--checkpoint", "runs/config")
    assert metrics["class_count"] == 4
    assert metrics["classes_seen_in_training"] == 0
    assert metrics["tar_at_far"]["0.001"] is None
    assert "all of them seen in training" in cli.run_ok("eval", "--checkpoint", verifier_run)


@pytest.mark.parametrize(
    ("loss", "pairs", "norm_order"),
    [
        ("exponential", "balanced", 1),
        ("exponential", "batch", 1),
        ("triplet", "batch", 2),
        ("contrastive", "random", 2),
    ],
)
def test_loss_learns_and_determines_distance_metric(loss, pairs, norm_order):
    images, labels = load_digits(1000)
    config = create_tiny_config(
        "siamese",
        train={"steps": 300},
        data={"train": (images, labels)},
        loss=loss,
        pairs=pairs,
        augment=False,
    )
    run = nntrain.fit(config, {"model.layers": [{"dense": 32}, "elu", {"dense": 8}, "tanh"]})
    model = nntrain.load(run)
    assert run.metrics["test"]["eer"] < 0.25

    first_embedding, second_embedding = model.embed(images[[0, 500]])
    expected = np.linalg.norm(first_embedding - second_embedding, norm_order)
    assert model.verify(images[0], images[500]).distance == pytest.approx(expected, rel=1e-4)
    prediction = model.predict(images[0], gallery=(images[[500]], labels[[500]]))[0]
    assert prediction.score == pytest.approx(expected, rel=1e-4)


def test_pair_file_is_split_by_identity_including_forgeries(cli):
    write_signature_pairs()
    pairs = {"name": "file", "path": "pairs.csv"}
    run = nntrain.fit(create_tiny_config("siamese", data={"train": "set"}, pairs=pairs))
    model = nntrain.load(run)
    test_metrics = run.metrics["test"]
    assert test_metrics["genuine_pairs"] == 12
    assert test_metrics["impostor_pairs"] == 16
    assert test_metrics["classes_seen_in_training"] == 0
    test_names = load_held_out_split(model).dataset.names
    assert len({Path(name).parent.name for name in test_names}) == 4
    assert model.evaluate() == test_metrics

    command = ("eval", "--checkpoint", run.folder, "--pairs")
    metrics = cli.run_json(*command, "pairs.csv")
    assert metrics["genuine_pairs"] == 120
    assert metrics["impostor_pairs"] == 160
    assert metrics["seen_in_training"] == 96
    assert metrics["classes_seen_in_training"] > 0
    assert "EER" in cli.run_ok(*command, "pairs.csv")

    Path("inverted.csv").write_text("a,b,forged\nset/w0/0.png,set/w0/1.png,0\n")
    assert "a,b,same" in cli.run_error(*command, "inverted.csv")


def test_rotated_classes_are_added_only_to_training_split():
    run = nntrain.fit(create_tiny_config("siamese", data={"turned_classes": True}))
    assert nntrain.load(run).metadata.sample_count == 4 * 160
    assert run.metrics["test"]["samples"] == 20


def test_loss_option_does_not_change_default_loss():
    config = create_tiny_config("siamese", data={"train": create_identity_features()})
    run = nntrain.fit(config, {"loss.margin": 0.3})
    assert nntrain.load(run).head.loss.to_config() == {"name": "triplet", "l2": 0, "margin": 0.3}
