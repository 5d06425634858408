"""Exporting a graph whose input is a batch of preprocessed samples."""

import json
from pathlib import Path

import numpy as np
import pytest

import nntrain
from nntrain.nn.layer import Layer, list_nested_layers
from tests.support.configs import create_tiny_config
from tests.support.data import load_digits
from tests.support.networks import create_random_architecture

onnxruntime = pytest.importorskip("onnxruntime")

ARCHITECTURE_SEEDS = range(30)
TASKS_AND_LOSSES = [("classify", "softmax"), ("classify", "sigmoid"), ("siamese", "contrastive")]


def export_metadata(cli, run_directory):
    result = cli.run_json("export", "--checkpoint", run_directory, "--output", "model.onnx")
    assert result["input"] == ["batch", 28, 28]
    return onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map


@pytest.mark.parametrize("seed", ARCHITECTURE_SEEDS)
def test_onnx_runtime_matches_model_on_random_architecture(seed, cli):
    rng = np.random.default_rng(seed)
    layer_entries, shape = create_random_architecture(rng)
    samples = rng.integers(256, size=(60, *shape), dtype=np.uint8)
    if shape[2:] == (1,):
        samples = samples[..., 0]
    class_count = 2 + seed % 2
    data = {
        "train": (samples, np.arange(60) % class_count),
        "scale": str(rng.choice(["unit", "standard"])),
    }
    if len(shape) == 3:
        data["shape"] = shape
    task, loss = TASKS_AND_LOSSES[seed % len(TASKS_AND_LOSSES)]
    run = nntrain.fit(
        create_tiny_config(task, data=data, model={"layers": layer_entries}, loss=loss)
    )
    cli.run_ok("export", "--checkpoint", run.folder, "--output", "model.onnx")

    model = nntrain.load(run)
    session = onnxruntime.InferenceSession("model.onnx")
    output_name = "embeddings" if task == "siamese" else "probabilities"
    compute_expected = model.embed if task == "siamese" else model.probabilities
    for batch in (samples[:1], samples[:7]):
        [actual] = session.run([output_name], {"input": batch.astype(np.float32)})
        np.testing.assert_allclose(actual, compute_expected(batch), atol=1e-4)


def test_random_architectures_cover_every_layer():
    layers = []
    for seed in ARCHITECTURE_SEEDS:
        layer_entries, _ = create_random_architecture(np.random.default_rng(seed))
        layers += [Layer.parse(entry) for entry in layer_entries]
    assert {layer.name for layer in list_nested_layers(layers)} == set(Layer.get_registry())


def test_classifier_metadata_has_classes_and_preprocessing(cli, classifier_run):
    metadata = export_metadata(cli, classifier_run)
    _, labels = load_digits(10)
    assert json.loads(metadata["classes"]) == [str(label) for label in labels]
    assert json.loads(metadata["preparation"])["content"] == "glyph"


def test_verifier_metadata_has_threshold(cli, verifier_run):
    metadata = export_metadata(cli, verifier_run)
    assert float(metadata["threshold"]) == nntrain.load(verifier_run).threshold


def test_parity_failure_writes_no_file(cli, classifier_run, monkeypatch):
    def export_as_elu(layer, graph, *args):
        graph.apply("Elu")

    monkeypatch.setattr(Layer.lookup_class("relu"), "export", export_as_elu)
    command = ("export", "--checkpoint", classifier_run, "--output", "model.onnx")
    assert "differs" in cli.run_error(*command, status=1)
    assert not Path("model.onnx").exists()
