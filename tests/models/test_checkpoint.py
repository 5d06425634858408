"""Writing checkpoints, and reading damaged or malformed ones."""

import shutil
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nntrain
from nntrain.data.labels import normalize_label
from nntrain.models.checkpoint import write_checkpoint
from nntrain.models.checkpoint_file import FORMAT_VERSION
from nntrain.tasks.loading import load_checkpoint
from tests.support.configs import create_tiny_config, write_config
from tests.support.data import load_digits
from tests.support.networks import create_random_architecture
from tests.support.paths import FIXTURES_DIRECTORY

FORMAT_1_CLASSIFIER = FIXTURES_DIRECTORY / "format-1" / "classify.h5"
BIAS_PATH = "params/0/bias"


def compute_outputs(model):
    images, _ = load_digits(10)
    return (
        model.probabilities(images) if model.head.task_name == "classify" else model.embed(images)
    )


@pytest.mark.parametrize("format_version", [1, 2])
def test_damaged_file_is_rejected_or_gives_same_outputs(format_version):
    if format_version == 1:
        path = FORMAT_1_CLASSIFIER
    else:
        path = nntrain.fit(create_tiny_config("siamese")).checkpoint
    original_bytes = path.read_bytes()
    expected = compute_outputs(nntrain.load(path))
    rng = np.random.default_rng(0)
    rejected_count = 0
    for trial in range(500):
        damaged_bytes = bytearray(original_bytes)
        offset = rng.integers(len(original_bytes))
        if trial % 5 == 0:
            del damaged_bytes[offset:]
        else:
            damaged_bytes[offset] ^= 1 << rng.integers(8)
        Path("damaged.h5").write_bytes(damaged_bytes)
        try:
            model = nntrain.load("damaged.h5")
        except nntrain.InputError as error:
            assert str(error).startswith("damaged.h5: ")
            rejected_count += 1
        else:
            assert (compute_outputs(model) == expected).all()
    assert rejected_count > 400


def write_malformed_checkpoint(path, defect):
    """Write a copy of a valid checkpoint in which the first bias is removed or replaced."""
    shutil.copy(FORMAT_1_CLASSIFIER, path)
    with h5py.File(path, "r+") as file:
        bias = file[BIAS_PATH][...]
        del file[BIAS_PATH]
        with h5py.File("other.h5", "w") as other_file:
            other_file["bias"] = bias
        match defect:
            case "external_link":
                file[BIAS_PATH] = h5py.ExternalLink("other.h5", "bias")
            case "external_storage":
                bias.tofile("raw.bin")
                storage = [("raw.bin", 0, bias.nbytes)]
                file.create_dataset(BIAS_PATH, bias.shape, bias.dtype, external=storage)
            case "virtual_dataset":
                layout = h5py.VirtualLayout(bias.shape, bias.dtype)
                layout[:] = h5py.VirtualSource("other.h5", "bias", bias.shape)
                file.create_virtual_dataset(BIAS_PATH, layout)
            case "oversized_dataset":
                file.create_dataset(BIAS_PATH, (10**6, 10**6), "f4", chunks=(100, 100))
            case "edited_values":
                file[BIAS_PATH] = bias + 1
            case "group_cycle":
                file[BIAS_PATH] = file["params"]
            case "newer_format":
                file.attrs["format_version"] = FORMAT_VERSION + 1


@pytest.mark.parametrize(
    ("defect", "expected_message"),
    [
        ("external_link", "links are not followed"),
        ("external_storage", "another file"),
        ("virtual_dataset", "another file"),
        ("oversized_dataset", "cannot contain"),
        ("edited_values", "checksum"),
        ("group_cycle", "more than 5,000 objects"),
        ("newer_format", "upgrade nntrain"),
    ],
)
def test_rejects_malformed_checkpoint(cli, defect, expected_message):
    write_malformed_checkpoint("malformed.h5", defect)
    assert expected_message in cli.run_error("predict", "--checkpoint", "malformed.h5", "mnist-5k")


@pytest.mark.parametrize(
    ("defect", "expected_message"),
    [
        ("external_link", "links are not followed"),
        ("external_storage", "another file"),
        ("virtual_dataset", "another file"),
        ("oversized_dataset", "more than the file can contain"),
    ],
)
def test_rejects_malformed_hdf5_data_file(cli, defect, expected_message):
    write_malformed_checkpoint("malformed.h5", defect)
    source = f"{{path: malformed.h5, x: {BIAS_PATH}}}"
    assert expected_message in cli.run_error("predict", "--checkpoint", FORMAT_1_CLASSIFIER, source)


def test_rejects_pickled_objects_in_array_file(cli):
    np.savez("objects.npz", x=np.zeros((2, 3)), y=np.array([{}, {}]))
    assert "Python objects" in cli.run_error("inspect", "objects.npz")


@settings(derandomize=True, deadline=None, max_examples=20)
@given(
    seed=st.integers(0, 999),
    dtype=st.sampled_from(["float32", "float64"]),
    class_names=st.sets(
        st.text("aé字=<' 0", min_size=1).map(normalize_label).filter(bool), min_size=2, max_size=3
    ),
)
def test_round_trip_preserves_model_and_resume_state(seed, dtype, class_names):
    rng = np.random.default_rng(seed)
    layers, shape = create_random_architecture(rng)
    data = {"train": (rng.normal(size=(30, *shape)), np.resize(sorted(class_names), 30))}
    if len(shape) == 3:
        data["shape"] = shape
    config = create_tiny_config(
        train={"steps": 2, "dtype": dtype}, data=data, model={"layers": layers}
    )
    with tempfile.TemporaryDirectory() as directory:
        nntrain.fit(config, output=directory)
        original = load_checkpoint(Path(directory, "last.h5"))
        write_checkpoint(Path(directory, "copy.h5"), original.model, original.resume_state)
        restored = load_checkpoint(Path(directory, "copy.h5"))

    assert set(original.model.classes) == class_names
    assert original.model.weights.dtype == dtype
    for attribute in ("head", "preprocessor", "source", "metadata", "digest"):
        assert getattr(restored.model, attribute) == getattr(original.model, attribute), attribute
    assert restored.model.manifest.compute_digest() == original.model.manifest.compute_digest()
    assert (restored.model.weights == original.model.weights).all()
    assert restored.resume_state.trainer_state == original.resume_state.trainer_state
    for path, tensor in original.resume_state.tensors.items():
        assert (restored.resume_state.tensors[path] == tensor).all(), path


def test_prediction_does_not_depend_on_stored_training_config(cli):
    model = nntrain.load(nntrain.fit(write_config(create_tiny_config())))
    write_checkpoint(Path("model.h5"), model.with_metadata(config={"obsolete_key": 1}))
    assert (compute_outputs(nntrain.load("model.h5")) == compute_outputs(model)).all()
    assert cli.run_json("eval", "--checkpoint", "model.h5") == model.evaluate()
