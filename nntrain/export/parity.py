"""The parity check: comparing ONNX Runtime's outputs with nntrain's before a file is written."""

from typing import Any

import numpy as np
import onnxruntime

from nntrain.export.synthetic_images import draw_test_image
from nntrain.models.model import AnyModel
from nntrain.parallel.pool import WorkerPool
from nntrain.preprocessing.preprocessor import ImagePreprocessor
from nntrain.tasks.exporter import Exporter
from nntrain.utils.arrays import Array
from nntrain.utils.errors import CheckError
from nntrain.utils.rng import RandomStream, create_rng

TEST_SAMPLE_COUNT = 16
# Allows for float32 sums in a different order.
SAMPLE_TOLERANCE = 1e-4

TEST_IMAGE_COUNT = 100
# Preprocessing rounds the pixels, and a value right at one of its thresholds can go either way.
IMAGE_TOLERANCE = 0.05
MAX_DISAGREEING_IMAGES = 1
# A model may give one label to every test image, so most outputs must also be numerically close.
MIN_CLOSE_FRACTION = 0.8


def check_sample_parity(model: AnyModel, exporter: Exporter, serialized_graph: bytes) -> float:
    """Run a graph for preprocessed samples on random input, and return its relative difference.

    Raises:
        CheckError: If the difference exceeds `SAMPLE_TOLERANCE`.
    """
    rng = create_rng(0, RandomStream.METRICS)
    samples = exporter.create_random_samples(model, TEST_SAMPLE_COUNT, rng)
    with WorkerPool(1) as pool:
        expected = exporter.compute_expected_outputs(model, model.create_engine(pool), samples)
    if samples.shape[3:] == (1,):
        samples = samples[..., 0]  # The graph's input has no axis for a single channel.
    [actual] = _create_session(serialized_graph).run(None, {"input": samples.astype(np.float32)})
    difference = _compute_relative_difference(expected, actual)
    if not difference <= SAMPLE_TOLERANCE:  # NaN fails too.
        raise CheckError(
            f"ONNX Runtime differs from the checkpoint by {difference:.1e}; nothing was written"
        )
    return difference


def check_image_parity(
    model: AnyModel, preprocessor: ImagePreprocessor, exporter: Exporter, serialized_graph: bytes
) -> int:
    """Run a graph for raw images, and count the images with close outputs or the same label.

    Raises:
        CheckError: If too few of the `TEST_IMAGE_COUNT` images agree.
    """
    images = [draw_test_image(preprocessor, index) for index in range(TEST_IMAGE_COUNT)]
    with WorkerPool(1) as pool:
        engine = model.create_engine(pool)
        expected_outputs = exporter.compute_expected_image_outputs(model, engine, images)
    session = _create_session(serialized_graph)
    close_count = 0
    agreeing_count = 0
    for image, expected in zip(images, expected_outputs, strict=True):
        [[actual]] = session.run(None, {"input": image})
        is_close = (
            expected.shape == actual.shape
            and _compute_relative_difference(expected, actual) <= IMAGE_TOLERANCE
        )
        if is_close:
            close_count += 1
        if is_close or exporter.is_same_prediction(expected, actual):
            agreeing_count += 1
    if (
        agreeing_count < TEST_IMAGE_COUNT - MAX_DISAGREEING_IMAGES
        or close_count < MIN_CLOSE_FRACTION * TEST_IMAGE_COUNT
    ):
        raise CheckError(
            f"ONNX Runtime differs from the checkpoint on {TEST_IMAGE_COUNT - close_count} of "
            f"{TEST_IMAGE_COUNT} images; nothing was written"
        )
    return agreeing_count


def _create_session(serialized_graph: bytes) -> Any:
    return onnxruntime.InferenceSession(serialized_graph, providers=["CPUExecutionProvider"])


def _compute_relative_difference(expected: Array, actual: Array) -> float:
    return float(np.abs(actual - expected).max() / max(1, np.abs(expected).max()))
