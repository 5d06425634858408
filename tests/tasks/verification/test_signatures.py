"""Verifying the signatures of unseen writers: forgeries, several references and blank images."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import nntrain
from nntrain.data.inputs import iterate_preprocessed
from nntrain.metrics.verification import PairDistances
from nntrain.models.labeled_data import load_held_out_split
from tests.support.configs import create_tiny_config, write_config
from tests.tasks.verification.synthetic_faces import create_faces

SMALL_LAYERS = [{"avg_pool": 4}, {"dense": 24}, "batch_norm", "l2_normalize"]


def draw_signature(writer, rng, jitter, background=255, scale=1.0):
    """Return an image of a polyline whose shape depends on `writer`, with noise of std `jitter`."""
    offsets = np.random.default_rng(writer).uniform((-15, -25), (15, 25), (9, 2))
    points = offsets + np.arange(9)[:, None] * (18, 0)
    points = scale * (points + rng.normal(0, jitter, points.shape))
    points += rng.uniform((22, 40), (40, 50))
    image = Image.new("L", (230 + int(rng.integers(30)), 100), background)
    ImageDraw.Draw(image).line(points.ravel().tolist(), 20, 2)
    return image


@pytest.fixture(scope="module")
def signature_directory(tmp_path_factory):
    """Twenty writers. The forgeries have more jitter and a lighter background."""
    directory = tmp_path_factory.mktemp("signatures")
    rng = np.random.default_rng(0)
    for writer in range(20):
        for suffix, jitter, background, image_count in [("", 1, 225, 8), ("_forg", 5, 255, 4)]:
            class_directory = directory / f"w{writer}{suffix}"
            class_directory.mkdir()
            for index in range(image_count):
                image = draw_signature(writer, rng, jitter, background)
                image.save(class_directory / f"{index}.png")
    return directory


@pytest.fixture(scope="module")
def signature_run(signature_directory, tmp_path_factory):
    config = {
        "task": "siamese",
        "data": {
            "train": str(signature_directory),
            "content": "signature",
            "shape": [48, 96],
            "validation": 0.2,
            "test": 0.2,
        },
        "model": {"layers": SMALL_LAYERS},
        "embedding": {"whiten": True},
        "train": {"steps": 80, "threads": 1},
    }
    return nntrain.fit(config, output=tmp_path_factory.mktemp("signature_run"))


def compute_distances_by_pair_type(class_names, embeddings):
    """Return the distances of genuine pairs, of forgeries, and of pairs of different writers."""
    distances = {"genuine": [], "forgery": [], "different_writers": []}
    for first, second in itertools.combinations(range(len(class_names)), 2):
        pair_names = [class_names[first], class_names[second]]
        forgery_count = sum(name.endswith("_forg") for name in pair_names)
        is_same_writer = len({name.removesuffix("_forg") for name in pair_names}) == 1
        distance = np.linalg.norm(embeddings[first] - embeddings[second])
        if forgery_count == 0:
            distances["genuine" if is_same_writer else "different_writers"].append(distance)
        elif forgery_count == 1 and is_same_writer:
            distances["forgery"].append(distance)
    return distances


def test_forgeries_share_split_with_their_writer_and_are_scored_separately(signature_run):
    model = nntrain.load(signature_run)
    test_metrics = signature_run.metrics["test"]
    dataset = load_held_out_split(model).dataset
    assert model.head.loss.name == "cosface"
    assert test_metrics["class_count"] == 4
    assert test_metrics["forgeries"] == 16
    test_writers = {name.removesuffix("_forg") for name in dataset.count_classes()}
    assert test_writers.isdisjoint(model.classes)

    class_names = [dataset.classes[label] for label in dataset.labels]
    distances = compute_distances_by_pair_type(class_names, model.embed(list(dataset.names)))
    for metrics, impostor_distances in [
        (test_metrics, distances["forgery"]),
        (test_metrics["strangers"], distances["different_writers"]),
    ]:
        pairs = PairDistances(np.sort(distances["genuine"]), np.sort(impostor_distances))
        expected_far = pairs.compute_error_rates(model.threshold).far
        assert metrics["impostor_pairs"] == len(impostor_distances)
        assert metrics["eer"] == pytest.approx(pairs.compute_eer(), abs=0.01)
        assert metrics["far"] == pytest.approx(expected_far, abs=0.01)
        assert metrics["far_interval"][0] <= metrics["far"] < metrics["far_interval"][1]

    validation_metrics = signature_run.metrics["validation"]
    assert validation_metrics["far"] == pytest.approx(validation_metrics["frr"], abs=0.02)


def test_pair_file_evaluation_detects_forgeries(cli, signature_run, signature_directory):
    rows = ["a,b,same"]
    for writer in range(3):
        genuine_paths = sorted((signature_directory / f"w{writer}").iterdir())
        forgery_paths = sorted((signature_directory / f"w{writer}_forg").iterdir())
        rows += [f"{a},{b},1" for a, b in itertools.combinations(genuine_paths, 2)]
        rows += [f"{a},{b},0" for a, b in itertools.product(genuine_paths, forgery_paths)]
    Path("pairs.csv").write_text("\n".join(rows))
    model = nntrain.load(signature_run)
    classes = [f"w{writer}{suffix}" for writer in range(3) for suffix in ("", "_forg")]
    source = {"path": str(signature_directory), "classes": classes}
    command = ("eval", "--checkpoint", signature_run.folder, "--pairs", "pairs.csv")

    for reference_count in (1, 3):
        pair_metrics = cli.run_json(*command, "--references", reference_count)
        directory_metrics = model.evaluate(source, references=reference_count)
        assert pair_metrics["forgeries"] == 12
        assert pair_metrics["impostor_pairs"] == directory_metrics["impostor_pairs"]
    assert "against 12 forgeries" in cli.run_ok(*command)


def test_more_references_lower_eer(cli, signature_run, signature_directory):
    command = ("eval", "--checkpoint", signature_run.folder, "--data", signature_directory)
    single_reference_eer = cli.run_json(*command, "--references", 1)["eer"]
    assert cli.run_json(*command, "--references", 5)["eer"] < single_reference_eer
    assert "no class has more" in cli.run_error(*command, "--references", 8)


def test_verify_accepts_directory_of_references(cli, signature_run, signature_directory):
    shutil.copytree(signature_directory / "w0", "ann")
    Path("ann/7.png").rename("new.png")
    command = ("verify", "--checkpoint", signature_run.folder)
    assert cli.run_json(*command, "ann", "new.png")["same"]
    assert not cli.run_json(*command, "ann", signature_directory / "w1/0.png")["same"]
    assert "one identity's references" in cli.run_error(*command, signature_directory, "new.png")


def test_gallery_does_not_enroll_forgeries(signature_run, signature_directory):
    gallery = nntrain.load(signature_run).gallery(signature_directory)
    assert not any("forg" in name for name in gallery.classes)


def test_preprocessing_keeps_signature_size_and_removes_background(signature_run):
    model = nntrain.load(signature_run)

    def preprocess_signature(**options):
        image = draw_signature(0, np.random.default_rng(0), jitter=0, **options)
        samples = next(iterate_preprocessed(image, model.preprocessor, model.source))
        return samples.x[0, ..., 0].astype(int)

    def measure_width(scale):
        column_maxima = preprocess_signature(scale=scale).max(axis=0)
        return np.ptp(np.flatnonzero(column_maxima > 60))

    assert np.abs(preprocess_signature(background=190) - preprocess_signature()).max() <= 2
    assert measure_width(0.6) / measure_width(1) == pytest.approx(0.6, abs=0.04)


def test_blank_image_matches_no_identity(signature_run):
    images, labels = create_faces()
    data = {"train": (images, labels), "content": "photo", "split": "classes"}
    face_model = nntrain.load(nntrain.fit(create_tiny_config("siamese", data=data)))
    noise = np.random.default_rng(0).integers(4, size=(90, 120), dtype=np.uint8)
    for model in (nntrain.load(signature_run), face_model):
        for blank in (noise, 250 - noise, np.zeros_like(noise)):
            result = model.verify(blank, blank)
            assert not result.same
            assert result.distance > result.threshold

    blanks = np.zeros_like(images[:4])
    gallery = face_model.gallery((np.concatenate([images[:10], blanks[:1]]), [*labels[:10], 99]))
    [prediction] = face_model.predict(blanks[:1], gallery)
    assert prediction.label is None
    assert prediction.review == "blank"
    assert gallery.classes == ["0", "1"]

    # Two of the 42 genuine pairs consist of blank images.
    source = (np.concatenate([images[:20], blanks]), [*labels[:20], 7, 7, 8, 8])
    assert face_model.evaluate(source)["frr"] >= 2 / 42


@pytest.mark.parametrize(
    ("overrides", "expected_summary_count"),
    [([], 2), (["--set", "data.folds=3"], 1), (["--set", "data.validation=single_writer"], 2)],
)
def test_fit_when_few_writers_have_forgeries(
    cli, signature_directory, overrides, expected_summary_count
):
    writer_names = [f"w{writer}" for writer in range(12)]
    for name in [*writer_names, "w0_forg", "w1_forg", "w2_forg"]:
        shutil.copytree(signature_directory / name, f"set/{name}")
    for name in ("w19", "w19_forg"):
        shutil.copytree(signature_directory / name, f"single_writer/{name}")
    data = {"train": "set", "shape": [24, 48]}
    config_path = write_config(create_tiny_config("siamese", data=data, threshold={"far": 0.1}))

    stdout = cli.run_ok("fit", config_path, *overrides)

    assert stdout.count("forgeries:") == expected_summary_count
