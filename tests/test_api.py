"""The public Python API."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import nntrain
from tests.support.configs import create_tiny_config
from tests.support.data import load_digits
from tests.support.processes import NNTRAIN_COMMAND

TASK_SPECIFIC_MEMBERS = {
    "Model": set(),
    "ClassificationModel": {"probabilities"},
    "VerificationModel": {"embed", "gallery", "threshold", "verify"},
    "RecognitionModel": set(),
}
COMMON_METHODS = {"as_seen", "evaluate", "predict", "predictions", "save"}


def get_process_state():
    return {
        "thread_counts": {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()},
        "sigint_handler": signal.getsignal(signal.SIGINT),
        "sigterm_handler": signal.getsignal(signal.SIGTERM),
        "numpy_error_handling": np.geterr(),
        "numpy_buffer_size": np.getbufsize(),
    }


def test_star_import_exports_all_public_names():
    namespace = {}
    exec("from nntrain import *", namespace)
    del namespace["__builtins__"]
    assert set(namespace) == set(nntrain.__all__)
    assert dir(nntrain) == sorted(nntrain.__all__)


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="has no attribute 'train'"):
        _ = nntrain.train


@pytest.mark.parametrize("class_name", TASK_SPECIFIC_MEMBERS)
def test_model_class_has_no_methods_of_other_tasks(class_name):
    model_class = getattr(nntrain, class_name)
    members = set(dir(model_class))
    all_task_members = set().union(*TASK_SPECIFIC_MEMBERS.values())
    assert issubclass(model_class, nntrain.Model)
    assert members >= COMMON_METHODS
    assert members & all_task_members == TASK_SPECIFIC_MEMBERS[class_name]


def test_top_level_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", *NNTRAIN_COMMAND[1:], "--help"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    assert "Usage: nntrain" in result.stdout
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported_modules
    assert "numpy" not in imported_modules


@pytest.mark.parametrize("optimizer", ["adam", "lbfgs"])
def test_prints_nothing_and_restores_process_state(capfd, optimizer):
    import scipy.optimize  # noqa: F401  (It loads SciPy's separate BLAS library.)

    images, _ = load_digits(10)
    with threadpool_limits(3, "blas"):
        initial_state = get_process_state()
        run = nntrain.fit(create_tiny_config(optimizer=optimizer), {"train.threads": 2})
        nntrain.load(run).predict(images)
        assert get_process_state() == initial_state
    assert capfd.readouterr() == ("", "")


def test_model_is_thread_safe(verifier_run):
    model = nntrain.load(verifier_run)
    images, _ = load_digits(1000)
    batches = [images[start:] for start in range(0, 960, 40)]
    with ThreadPoolExecutor(6) as executor:
        initial_thread_pools = threadpool_info()
        concurrent_embeddings = list(executor.map(model.embed, batches, timeout=120))
        assert threadpool_info() == initial_thread_pools
        # No thread may retain control of the BLAS thread count.
        with threadpool_limits(3, "blas"):
            blas_pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
            assert {pool["num_threads"] for pool in blas_pools} == {3}
    for batch, embeddings in zip(batches, concurrent_embeddings, strict=True):
        assert (model.embed(batch) == embeddings).all()


def test_equivalent_input_types_give_same_probabilities(classifier_run, image_directory):
    model = nntrain.load(classifier_run)
    images = load_digits(300)[0][:2]
    expected = model.probabilities(images)
    for inputs in (
        images[..., None],
        images.reshape(2, -1),
        images.astype(float),
        images.tolist(),
        [images[0], image_directory / "0/1.png"],
    ):
        np.testing.assert_allclose(model.probabilities(inputs), expected, atol=1e-5)


def test_rejects_rows_of_wrong_length(classifier_run):
    rows = load_digits(300)[0][:2].reshape(2, -1)
    with pytest.raises(nntrain.InputError, match="783 values per row"):
        nntrain.load(classifier_run).predict(rows[:, 1:])


def test_evaluate_requires_data_after_training_on_arrays():
    model = nntrain.load(nntrain.fit(create_tiny_config()))
    with pytest.raises(nntrain.InputError, match="arrays in memory"):
        model.evaluate()
    assert model.evaluate(load_digits(200))["samples"] == 200
