"""The agreement of `predict` with the graphs that `export --pictures` writes."""

import itertools
import json
import time
from pathlib import Path

import numpy as np

import nntrain
from benchmarks.datasets import DATA_DIRECTORY, load_digits
from benchmarks.markdown_table import print_header, print_row
from nntrain.data.images.decoding import decode_image
from nntrain.data.images.formats import open_local_file
from tests.support import forms
from tests.support.paths import CONFIGS_DIRECTORY
from tests.support.photos import save_photos

PHOTO_COUNT = 2_000
BOXED_DIGIT_COUNT = 500
FIELD_COUNT = 300


def create_image_session(model):
    """Export a model with its preprocessing, and return an ONNX Runtime session for it."""
    # The other accuracy benchmarks do not require the onnx extra.
    import onnxruntime

    from nntrain.export.onnx_file import export_onnx

    path = Path("from-images.onnx")
    export_onnx(model, path, from_images=True)
    return onnxruntime.InferenceSession(str(path))


def predict_labels(model, paths):
    """Return the most probable label of each image, regardless of review flags."""
    if isinstance(model, nntrain.RecognitionModel):
        return [prediction.label for prediction in model.predict(paths)]
    # A classifier's `predict` gives no label for some review flags.
    return [model.classes[index] for index in model.probabilities(paths).argmax(axis=1)]


def read_rgb_image(path):
    image = decode_image(str(path), open_local_file)
    return image.repeat(3 // image.shape[2], axis=2)


def decode_output(probabilities, classes):
    """Decode greedily: join the best class of each column, without consecutive repetitions."""
    best_indices = np.ravel(probabilities.argmax(axis=-1))
    return "".join(classes[index] for index, _ in itertools.groupby(best_indices))


def measure_agreement(model, paths):
    """Return the fraction of equal labels, and the graph's milliseconds per image."""
    session = create_image_session(model)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    total_seconds = 0
    match_count = 0
    for path, expected in zip(paths, predict_labels(model, paths), strict=True):
        image = read_rgb_image(path)
        start_time = time.perf_counter()
        [outputs] = session.run(None, {"input": image})
        total_seconds += time.perf_counter() - start_time
        if decode_output(outputs[0], classes).split() == expected.split():
            match_count += 1
    return match_count / len(paths), 1e3 * total_seconds / len(paths)


def create_test_sets():
    """Return lists of image paths, by config name and then by title."""
    images, labels = load_digits(part="test", rows=(0, PHOTO_COUNT))
    rng = np.random.default_rng(0)
    photo_directory = save_photos(Path("export-photos"), images, labels)
    boxed_digits = (forms.draw_boxed_digit(image, rng) for image in images[:BOXED_DIGIT_COUNT])
    field_directory = forms.save_fields("export-fields", images, labels, FIELD_COUNT)
    real_paths = []
    for name in ("numbers", "cheque-amounts/test"):
        real_paths += (DATA_DIRECTORY / name).glob("*g")  # PNG and JPEG files.
    return {
        "digits": {
            "photographed digits": sorted(photo_directory.glob("*/*")),
            "digits in boxes": forms.save_numbered_images("export-boxes", boxed_digits),
        },
        "numbers": {
            "boxed fields": sorted(field_directory.glob("*.jpg")),
            "real numbers and check amounts": real_paths,
        },
    }


def benchmark_export():
    """Compare on the classifier and the recognizer that `make demo` trains."""
    print_header("Images", "Agreement with `predict`", "ONNX Runtime (ms per image)")
    for config_name, test_sets in create_test_sets().items():
        model = nntrain.fit(CONFIGS_DIRECTORY / f"{config_name}.yaml").model
        for title, paths in test_sets.items():
            agreement, milliseconds = measure_agreement(model, paths)
            print_row(f"{len(paths):,} {title}", f"{agreement:.2%}", f"{milliseconds:.0f}")
