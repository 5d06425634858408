"""The time that a fit spends outside its steps, and its memory use over a long run."""

import contextlib
import time
from collections import defaultdict
from unittest import mock

import psutil

import nntrain
from benchmarks.markdown_table import print_header, print_row
from nntrain.experiments import fitting
from nntrain.training.trainer import Trainer
from tests.support.paths import CONFIGS_DIRECTORY

EPOCH_COUNTS = {"digits": 20, "digits-siamese": 20, "mnist-mlp": 3, "mnist-siamese": 1}
# The function that performs each phase, as its owner and its attribute name.
PHASE_FUNCTIONS = {
    "gradient check": (fitting, "check_setup_gradients"),
    "training": (Trainer, "train"),
    "validation": (Trainer, "_validate_model"),
    "saving": (Trainer, "save_checkpoints"),
}
LONG_RUN_STEP_COUNT = 50_000
MEMORY_INTERVAL_STEPS = 10_000


class MemoryWatcher(nntrain.Watcher):
    """Prints the RSS of this process at regular intervals."""

    def stepped(self, step, loss):
        if step % MEMORY_INTERVAL_STEPS == 0:
            print(f"{psutil.Process().memory_info().rss / 1e6:.1f}", end=" ")


@contextlib.contextmanager
def record_phase_seconds():
    """Yield a dict that accumulates the time spent in each of `PHASE_FUNCTIONS`."""
    phase_seconds = defaultdict(float)

    def wrap_with_timer(phase, function):
        def call_with_timer(*args, **kwargs):
            start_time = time.perf_counter()
            try:
                return function(*args, **kwargs)
            finally:
                phase_seconds[phase] += time.perf_counter() - start_time

        return call_with_timer

    with contextlib.ExitStack() as patches:
        for phase, (owner, name) in PHASE_FUNCTIONS.items():
            wrapper = wrap_with_timer(phase, getattr(owner, name))
            patches.enter_context(mock.patch.object(owner, name, wrapper))
        yield phase_seconds


def benchmark_training_overhead():
    print_header("Config", "Fit (s)", "Gradient check (s)", "Step (ms)", "Validation", "Saving")
    for name, epoch_count in EPOCH_COUNTS.items():
        with record_phase_seconds() as phase_seconds:
            run = nntrain.fit(CONFIGS_DIRECTORY / f"{name}.yaml", {"train.epochs": epoch_count})
        unit = "epoch" if epoch_count == 1 else "epochs"
        print_row(
            f"`{name}.yaml`, {epoch_count} {unit}",
            run.seconds,
            phase_seconds["gradient check"],
            1e3 * phase_seconds["training"] / run.steps,
            f"{phase_seconds['validation'] / run.seconds:.1%}",
            f"{phase_seconds['saving'] / run.seconds:.1%}",
        )

    print(f"\nMemory (MB) every {MEMORY_INTERVAL_STEPS:,} steps:", end=" ")
    overrides = {"optimizer": "adam", "train.steps": LONG_RUN_STEP_COUNT, "train.batch_size": 32}
    nntrain.fit(CONFIGS_DIRECTORY / "ocr-sigmoid.yaml", overrides, watcher=MemoryWatcher())
    print()
