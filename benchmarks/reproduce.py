"""Train models and print their test metrics.

Usage: python benchmarks/reproduce.py [NAME...]

A name is the stem of a file in configs/, or a key of `BENCHMARKS`. Without names, all configs and
`defaults` are run.

Environment variables:
    SEEDS: The maximum number of seeds per config; 1 runs only the first. It does not affect
        `review`, or the benchmarks that use `init`.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # For `benchmarks` and `tests`.

from benchmarks.accuracy import classification, init_configs, onnx_export, recognition, review
from benchmarks.accuracy.scoring import DEFAULT_SEED_COUNT, print_score_header, train_and_report
from benchmarks.datasets import use_scratch_directory
from tests.support.paths import CONFIGS_DIRECTORY

BENCHMARKS = {
    # Configs that set only the task and the data.
    "defaults": classification.benchmark_defaults,
    "fraktur": recognition.train_fraktur_model,
    "cheques": recognition.benchmark_check_amounts,
    "books": recognition.benchmark_books,
    "composed": recognition.benchmark_synthesized_lines,
    # Configs that `init` writes.
    "faces": init_configs.benchmark_faces,
    "lighting": init_configs.benchmark_lighting,
    "signatures": init_configs.benchmark_signatures,
    "flowers": init_configs.benchmark_flowers,
    # Review flags, and the agreement of exported graphs with `predict`.
    "review": review.benchmark_review_flags,
    "export": onnx_export.benchmark_export,
}
SEED_COUNTS = {"att-faces": 5, "mnist-siamese-lenet": 1}


def list_config_names():
    paths = sorted(CONFIGS_DIRECTORY.glob("*.yaml"))
    return [path.stem for path in paths if "sweep" not in path.stem]


def benchmark_config(name):
    seed_count = SEED_COUNTS.get(name, DEFAULT_SEED_COUNT)
    train_and_report(f"`{name}.yaml`", CONFIGS_DIRECTORY / f"{name}.yaml", seed_count)


def main(names):
    print_score_header()
    with use_scratch_directory():
        for name in names or [*list_config_names(), "defaults"]:
            if name in BENCHMARKS:
                BENCHMARKS[name]()
            else:
                benchmark_config(name)


if __name__ == "__main__":
    main(sys.argv[1:])
