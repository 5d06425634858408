"""In-memory inputs give the same results as the same data in files."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import nntrain
from tests.support.configs import create_tiny_config
from tests.support.data import load_digits
from tests.support.paths import PROJECT_ROOT
from tests.support.photos import save_photos
from tests.support.printed_lines import render_text

IMAGE_LOADERS = {
    "Pillow": Image.open,
    "bytes": Path.read_bytes,
    "open file": lambda path: path.open("rb"),
    "stream": lambda path: io.BytesIO(path.read_bytes()),
}
CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "Series": pd.Series,
    "DataFrame": lambda images: pd.DataFrame({"image": images}),
}


@pytest.fixture
def photo_paths():
    return sorted(save_photos(Path("photos"), *load_digits(40)).glob("*/*"))


def create_writer_frame():
    """Return 300 rows with two features, a writer, an ID and the label column `kind`."""
    features = np.random.default_rng(0).normal(size=(300, 2)).round(3)
    frame = pd.DataFrame(features, columns=["a", "b"])
    frame = frame.assign(writer=np.arange(300) // 10, id=[f"n{row}" for row in range(300)])
    return frame.assign(kind=np.where(frame.a > 0, "right", "left"))


def list_unreadable_flags(predictions):
    return [prediction.review == "unreadable" for prediction in predictions]


def test_prediction_path_does_not_import_fitting_code():
    script = "import sys, nntrain.data.inputs; print(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", script],
        cwd=PROJECT_ROOT,
        capture_output=True,
        text=True,
        timeout=60,
        check=True,
    )
    modules = result.stdout.split()
    assert "nntrain.data.inputs" in modules
    assert [name for name in modules if "autodetect" in name] == []
    assert "nntrain.data.pipeline" not in modules


@pytest.mark.parametrize("load_image", IMAGE_LOADERS.values(), ids=IMAGE_LOADERS)
@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_in_memory_images_match_their_files(classifier_run, photo_paths, load_image, container):
    model = nntrain.load(classifier_run)
    paths = photo_paths[:12]
    images = container([load_image(path) for path in paths])
    np.testing.assert_array_equal(model.probabilities(images), model.probabilities(paths))
    assert model.predict(load_image(paths[0]))[0].label == model.predict(paths[0])[0].label


def test_mixed_inputs_keep_their_names_order_and_pages(classifier_run, photo_paths):
    model = nntrain.load(classifier_run)
    pages = [Image.fromarray(image) for image in load_digits(10)[0][:2]]
    scan = io.BytesIO()
    pages[0].save(scan, "TIFF", save_all=True, append_images=pages[1:])
    inputs = [photo_paths[0].open("rb"), b"not an image", photo_paths[1], scan.getvalue()]
    predictions = model.predict(inputs)

    expected_names = [str(photo_paths[0]), "2", str(photo_paths[1]), "4#page=1", "4#page=2"]
    assert [prediction.name for prediction in predictions] == expected_names
    assert list_unreadable_flags(predictions) == [False, True, False, False, False]
    page_labels = [prediction.label for prediction in model.predict(pages)]
    assert [prediction.label for prediction in predictions[3:]] == page_labels


def test_streams_with_the_same_name_stay_distinct(classifier_run, photo_paths):
    model = nntrain.load(classifier_run)
    paths = [photo_paths[0], photo_paths[-1]]
    uploads = [io.BytesIO(path.read_bytes()) for path in paths]
    for upload in uploads:
        upload.name = "image.png"
    np.testing.assert_array_equal(model.probabilities(uploads), model.probabilities(paths))


def test_reads_open_table_and_rejects_text_stream(classifier_run):
    model = nntrain.load(classifier_run)
    np.savetxt("rows.csv", load_digits(10)[0].reshape(10, -1), fmt="%d", delimiter=",")
    with Path("rows.csv").open() as file:
        np.testing.assert_array_equal(model.probabilities(file), model.probabilities("rows.csv"))
    with pytest.raises(nntrain.InputError, match="text mode"):
        model.predict(io.StringIO("1,2"))


def test_stream_is_read_from_start_and_keeps_its_position(classifier_run, photo_paths):
    model = nntrain.load(classifier_run)
    path = photo_paths[0]
    stream = io.BytesIO()
    stream.write(path.read_bytes())
    labels = {model.predict(image)[0].label for image in (stream, stream, path)}
    assert len(labels) == 1
    assert stream.tell() == path.stat().st_size


def test_truncated_image_affects_only_its_prediction(classifier_run, photo_paths):
    content = next(path for path in photo_paths if path.suffix == ".jpg").read_bytes()
    images = [Image.open(io.BytesIO(content[:-900])), Image.open(io.BytesIO(content))]
    assert list_unreadable_flags(nntrain.load(classifier_run).predict(images)) == [True, False]


@pytest.mark.parametrize("form", ["images", "paths", "frame"])
def test_training_on_in_memory_images_matches_directory(photo_paths, form):
    labels = [path.parent.name for path in photo_paths]
    source = {
        "images": ([Image.open(path) for path in photo_paths], labels),
        "paths": (photo_paths, labels),
        "frame": pd.DataFrame({"file": [str(path) for path in photo_paths], "Label": labels}),
    }[form]
    no_held_out = {"validation": 0, "test": 0}
    memory_model = nntrain.fit(create_tiny_config(data={"train": source, **no_held_out})).model
    directory_model = nntrain.fit(create_tiny_config(data={"train": "photos", **no_held_out})).model
    assert memory_model.preprocessor.content == "glyph"
    assert memory_model.classes == directory_model.classes
    assert memory_model.evaluate("photos")["seen_in_training"] == 40
    assert directory_model.evaluate(source)["seen_in_training"] == 40


def test_in_memory_transcriptions_are_not_parsed_as_numbers():
    texts = ["007", "7", "070", "77 0"] * 5
    images = [render_text(text, size=20 + index) for index, text in enumerate(texts)]
    config = {"task": "transcribe", "data": {"train": (images, texts)}, "train": {"steps": 1}}
    assert nntrain.fit(config, output=False).model.classes == (" ", "0", "7")


def test_frame_columns_are_not_mistaken_for_files():
    frame = pd.DataFrame({"read": np.arange(60) % 7 * 1.5, "label": np.arange(60) % 2})
    model = nntrain.fit(create_tiny_config(data={"train": frame}), output=False).model
    assert len(model.predict(frame)) == 60
    config = create_tiny_config(data={"train": frame.assign(mail="ann@example.com")})
    with pytest.raises(nntrain.InputError, match="column 'mail' is missing or not a finite number"):
        nntrain.fit(config, output=False)


@pytest.mark.parametrize("has_separate_labels", [False, True])
def test_frame_and_its_csv_give_the_same_run(has_separate_labels):
    frame = create_writer_frame()
    frame.to_csv("table.csv", index=False)
    if has_separate_labels:
        source = (frame.drop(columns="kind"), frame.kind)
    else:
        source = {"x": frame, "label": "kind"}
    frame_run = nntrain.fit(create_tiny_config(data={"train": source}))
    csv_source = {"path": "table.csv", "label": "kind"}
    csv_run = nntrain.fit(create_tiny_config(data={"train": csv_source}))

    assert frame_run.model.metadata.config["data"]["split"] == "groups"
    expected_splits = (csv_run.folder / "splits.csv").read_text()
    assert (frame_run.folder / "splits.csv").read_text() == expected_splits
    np.testing.assert_array_equal(frame_run.model.weights, csv_run.model.weights)
    for model in (frame_run.model, csv_run.model):
        assert model.predict(frame) == model.predict("table.csv")
        assert model.predict(frame)[7].name == "n7"
        assert model.predict(frame[:0]) == []
        assert model.evaluate(source)["seen_in_training"] == model.metadata.sample_count
    assert frame_run.model.evaluate(frame)["samples"] == 300


@pytest.mark.parametrize(
    ("corrupt_frame", "message"),
    [
        (
            lambda frame: frame.assign(kind=frame.kind.where(frame.index != 4)),
            "row 5, column 'kind' is empty",
        ),
        (
            lambda frame: frame.assign(b=frame.b.where(frame.index != 4)),
            "row 5, column 'b' is missing",
        ),
        (lambda frame: frame.assign(day=pd.Timestamp(0)), r"'day' .* 'ignore': \['day'\]"),
        (lambda frame: frame.rename(columns={"b": "a"}), "has duplicate column names"),
        (lambda frame: frame[:0], "has no rows"),
    ],
)
def test_rejects_invalid_frame_with_its_cause(corrupt_frame, message):
    source = {"x": corrupt_frame(create_writer_frame()), "label": "kind"}
    with pytest.raises(nntrain.InputError, match=message):
        nntrain.fit(create_tiny_config(data={"train": source}))
