"""`nntrain predict --save-inputs`."""

from pathlib import Path

import numpy as np
from PIL import Image

import nntrain
from tests.support.data import load_digits
from tests.support.photos import save_photos


def test_saved_inputs_reproduce_the_scores(cli, classifier_run):
    photo_paths = sorted(save_photos(Path("photos"), *load_digits(40)).glob("*/*"))[:5]
    command = ("predict", "--checkpoint", classifier_run, "--save-inputs", "inputs", *photo_paths)
    scores = [prediction["score"] for prediction in cli.run_json(*command)["predictions"]]

    saved_paths = sorted(Path("inputs").iterdir())
    expected_names = [f"{number:04}-{path.stem}.png" for number, path in enumerate(photo_paths, 1)]
    assert [path.name for path in saved_paths] == expected_names
    saved_images = np.array([Image.open(path) for path in saved_paths])
    probabilities = nntrain.load(classifier_run).probabilities(saved_images)
    np.testing.assert_allclose(probabilities.max(axis=1), scores, atol=1e-5)
    assert "in use" in cli.run_error(*command)
