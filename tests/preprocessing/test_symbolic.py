"""The symbolic overrides and the traced preprocessors, compared with NumPy in ONNX Runtime."""

import numpy as np
import pytest

import nntrain.preprocessing.symbolic  # noqa: F401 (registers the overrides)
from nntrain.nn.onnx_graph import OnnxGraph
from nntrain.preprocessing import filters
from nntrain.preprocessing.line_segmentation import crop_line, segment_page
from nntrain.preprocessing.resizing import resize_planes
from tests.preprocessing.examples import fit_example
from tests.support.data import load_digits
from tests.support.forms import draw_blank, draw_boxed_digit, draw_digit_row
from tests.tracing.harness import assert_matches_numpy, create_session

IMAGE = np.random.default_rng(0).random((23, 31), np.float32)
FILTERS = {
    "quantile": lambda image: filters.compute_quantile(image, 0.3),
    "reduce": lambda image: filters.reduce_image(image, 4),
    "shear": lambda image: filters.shear_image(image, 0.1, -2.3, 27),
    "strip": lambda image: filters.resize_strip(image, float(image[0, 0]) - 2, 18.2, 8, 40),
    "resize": lambda image: resize_planes(image, 9, 50),
}


def draw_test_images():
    """Return `[height, width, 1]` images of a boxed digit, a row of digits and a blank."""
    rng = np.random.default_rng(0)
    digits, _ = load_digits(10)
    images = [draw_boxed_digit(digits[3], rng), draw_digit_row(digits[:4], rng), draw_blank(rng)]
    return [np.asarray(image)[..., None] for image in images]


@pytest.mark.parametrize("name", list(FILTERS))
def test_filter_override_matches_numpy(name):
    assert_matches_numpy(FILTERS[name], IMAGE, IMAGE.T.copy(), tolerance=1e-4)


def test_region_labeling_finds_the_same_components():
    def compare_labels(image):
        # The label values differ, so the result is whether each pair of pixels is connected.
        labels = filters.label_regions(image > 0.45).ravel()
        return labels[:, None] == labels

    assert_matches_numpy(compare_labels, IMAGE)


@pytest.mark.parametrize("name", ["photo", "glyph", "signature"])
def test_traced_transform_matches_numpy(name):
    preprocessor, _ = fit_example(name)

    def transform_image(image):
        rgb_image = image[..., [0, 0, 0]]
        return preprocessor.transform(rgb_image[None], from_files=True) / 255

    assert_matches_numpy(transform_image, *draw_test_images(), tolerance=2 / 255)


def test_traced_line_extraction_matches_numpy():
    preprocessor, _ = fit_example("line")

    def extract_first_line(image):
        page = segment_page(image[..., [0, 0, 0]])
        if page is None:
            return np.zeros((1, 1), np.float32)
        line = crop_line(page, page.line_bounds[0])
        return preprocessor.line_format.render_line(line).pixels / 255

    assert_matches_numpy(extract_first_line, *draw_test_images(), tolerance=2 / 255)


@pytest.mark.parametrize("name", ["table", "photo", "glyph"])
def test_normalization_nodes_match_numpy(name):
    preprocessor, x = fit_example(name)
    samples = preprocessor.transform(x).astype(np.float32)
    expected = np.empty_like(samples)
    preprocessor.normalize(samples, expected)
    graph = OnnxGraph()
    preprocessor.add_onnx_nodes(graph)
    [actual] = create_session(graph, samples, np.float32, samples.ndim).run(
        None, {"input": samples}
    )
    np.testing.assert_allclose(np.moveaxis(actual, 1, -1), expected, atol=1e-4)
