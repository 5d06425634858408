"""Worker processes give the same results as threads, and leave no resources behind."""

import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pytest

import nntrain
from nntrain.parallel.pool import WorkerPool
from tests.support.configs import SMALL_CNN, create_tiny_config, write_config
from tests.support.data import load_digits
from tests.support.processes import NNTRAIN_COMMAND
from tests.support.training import assert_same_run, force_sharding
from tests.support.workers import has_exited, record_worker_processes, wait_until


@pytest.fixture
def worker_processes(monkeypatch):
    return record_worker_processes(monkeypatch)


def force_decoding_in_processes(monkeypatch):
    force_sharding(monkeypatch, processes=True)
    monkeypatch.setattr("nntrain.utils.system.count_physical_cores", lambda: 2)
    monkeypatch.setattr("nntrain.data.parallel_decoding.MIN_TIMED_SECONDS", 0)
    monkeypatch.setattr(WorkerPool, "is_starting", False)


@pytest.mark.parametrize(
    "config",
    [
        create_tiny_config(
            train={"steps": 6, "batch_size": 45, "average": 0.5}, model={"layers": SMALL_CNN}
        ),
        create_tiny_config("siamese", train={"steps": 6, "batch_size": 32}, loss={"l2": 1}),
        create_tiny_config(train={"steps": 4}, optimizer="lbfgs"),
        {"task": "transcribe", "data": {"train": load_digits(100)}, "train": {"steps": 2}},
    ],
    ids=["batch norm", "pairs", "full batch", "lines"],
)
def test_processes_and_threads_give_identical_runs(config, monkeypatch, worker_processes):
    monkeypatch.setattr("nntrain.tasks.recognition.synthesis.datasets.MAX_HELD_OUT_LINES", 6)
    force_sharding(monkeypatch, processes=False)
    thread_run = nntrain.fit(config, {"train.threads": 3})
    assert not worker_processes

    force_sharding(monkeypatch, processes=True)
    process_run = nntrain.fit(config, {"train.threads": 3})
    assert len(worker_processes) == 2
    assert all(process.poll() is not None for process in worker_processes)
    assert_same_run(thread_run, process_run)
    assert thread_run.metrics == process_run.metrics


@pytest.mark.parametrize("zipped", [False, True])
def test_reads_and_predicts_in_processes(
    classifier_run, image_directory, monkeypatch, worker_processes, zipped
):
    source = image_directory
    if zipped:
        source = "digits.zip"
        with zipfile.ZipFile(source, "w") as archive:
            for path in image_directory.rglob("*.png"):
                archive.write(path, path.relative_to(image_directory))
    model = nntrain.load(classifier_run)
    expected_probabilities = model.probabilities(source)
    expected_seen_count = model.evaluate(source)["seen_in_training"]
    assert expected_seen_count > 0

    force_decoding_in_processes(monkeypatch)
    np.testing.assert_allclose(model.probabilities(source), expected_probabilities, atol=1e-5)
    assert len(worker_processes) == 1, "one worker should both read and predict"
    assert model.evaluate(source)["seen_in_training"] == expected_seen_count
    assert all(process.poll() is not None for process in worker_processes)


def test_decodes_in_memory_images_in_processes(
    classifier_run, image_directory, monkeypatch, worker_processes
):
    encoded_images = [path.read_bytes() for path in image_directory.rglob("*.png")][:200]
    expected = nntrain.load(classifier_run).probabilities(encoded_images)
    force_decoding_in_processes(monkeypatch)
    actual = nntrain.load(classifier_run).probabilities(encoded_images)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert worker_processes


def test_run_resumes_identically_after_worker_dies(monkeypatch, worker_processes):
    class WorkerKiller(nntrain.Watcher):
        def stepped(self, step, loss):
            if step == 5:
                worker_processes[0].kill()

    force_sharding(monkeypatch, processes=True)
    monkeypatch.setattr("nntrain.training.checkpointing.SAVE_INTERVAL_SECONDS", (0, 0))
    config = create_tiny_config(
        train={"steps": 9, "batch_size": 32, "threads": 2}, model={"layers": SMALL_CNN}
    )
    expected_message = r"worker 1 (was killed|exited).*step 6.*--resume"
    with pytest.raises(nntrain.CheckError, match=expected_message):
        nntrain.fit(config, output="run", watcher=WorkerKiller())
    assert nntrain.load("run/last.h5").metadata.step == 5
    assert_same_run(nntrain.fit(config, output="run", resume=True), nntrain.fit(config))


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("termination", ["kill parent", "interrupt process group"])
def test_no_process_or_shared_memory_outlives_run(termination):
    config = {
        "task": "classify",
        "data": {"train": "mnist-5k"},
        "train": {"steps": 10**6, "threads": 2},
    }
    command = [*NNTRAIN_COMMAND, "fit", write_config(config), "--output", "run"]
    parent = subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True)
    try:
        wait_until(Path("run/best.h5").exists)
        [worker] = psutil.Process(parent.pid).children()
        if sys.platform == "linux":
            segment_paths = [
                mapping.path for mapping in worker.memory_maps() if "nntrain-" in mapping.path
            ]
            assert segment_paths
            assert all(path.startswith("/memfd:") for path in segment_paths)
        if termination == "kill parent":
            parent.kill()
            assert parent.wait(timeout=60) == -signal.SIGKILL
        else:
            os.killpg(parent.pid, signal.SIGINT)
            assert parent.wait(timeout=60) == 130
        wait_until(lambda: has_exited(worker), timeout=10)
    finally:
        parent.kill()


CUSTOM_LAYER_SCRIPT = """
from functools import partial

import numpy as np
import psutil

import nntrain
from nntrain.nn import Layer
from nntrain.parallel import pool
from nntrain.training.sharding import StepCost

class Scale(Layer):
    name = "scale"
    factor: float = 2.0

    def bind(self, context):
        context.record(
            forward=[partial(np.multiply, context.x, self.factor, context.y)],
            backward=[partial(np.multiply, context.y, self.factor, context.x)],
        )

class WorkerCounter(nntrain.Watcher):
    def stepped(self, step, loss):
        print("workers:", len(psutil.Process().children()))

print("started")
pool.PROCESS_START_SECONDS = 0
StepCost.choose_shard_count = lambda step_cost, core_count: 2
config = {"task": "classify", "data": {"train": "mnist-5k"}, "train": {"steps": 1, "threads": 2}}
nntrain.fit(config, {"model.layers": [{"dense": 8}, {"scale": 3}]}, watcher=WorkerCounter())

pool.PROCESS_START_SECONDS = 9
run = nntrain.fit(config, {"model.layers": [{"scale": 3}]}, folds=2)
print(run.metrics["folds"]["folds"])
"""


@pytest.mark.parametrize(
    "arguments", [["script.py"], ["-c", CUSTOM_LAYER_SCRIPT]], ids=["script", "notebook"]
)
def test_custom_layer_needs_no_main_guard(arguments):
    Path("script.py").write_text(CUSTOM_LAYER_SCRIPT)
    if arguments[0] == "-c":
        # Workers must not import modules from the working directory.
        Path("numpy.py").write_text("raise SystemExit(9)")
    result = subprocess.run(
        [sys.executable, "-P", *arguments], capture_output=True, text=True, timeout=120
    )
    assert result.stderr == ""
    assert result.stdout.splitlines() == ["started", "workers: 1", "2"]
