"""Run the named speed and memory benchmarks, or all of them. The machine must otherwise be idle.

Usage: python benchmarks/run.py [NAME...]

Environment variables:
    ISA: `native` removes the restriction to AVX2 on x86.
    SEED: The seed of the random convolutional networks.
"""

import compileall
import pkgutil
import platform
import sys
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # For `benchmarks` and `tests`.

from threadpoolctl import threadpool_info

from benchmarks.instruction_set import configure_instruction_set
from nntrain.utils.system import count_available_cores
from tests.support.paths import PROJECT_ROOT

# Each is `module:function` in benchmarks.speed, and is imported only when it runs.
BENCHMARKS = {
    "lenet": "training_steps:benchmark_lenet",
    "mlps": "training_steps:benchmark_dense_networks",
    "convnets": "training_steps:benchmark_random_convnets",
    "defaults": "training_steps:benchmark_default_networks",
    "two": "multicore:benchmark_two_cores",
    "many": "multicore:estimate_many_core_speedup",
    "commands": "commands:benchmark_command_time",
    "memory": "commands:benchmark_peak_memory",
    "inference": "inference:benchmark_lenet_and_augmentation",
    "backbone": "inference:benchmark_backbone",
    "reading": "data_loading:benchmark_data_loading",
    "processes": "multiprocess:benchmark_two_processes",
    "lines": "text_lines:benchmark_text_lines",
    "tesseract": "tesseract:compare_with_tesseract",
    "growth": "dataset_scaling:benchmark_dataset_scaling",
    "overheads": "training_overhead:benchmark_training_overhead",
}


def print_hardware():
    blas = threadpool_info()[0]
    core_count = count_available_cores()
    print(core_count, "cores", platform.machine(), blas["internal_api"], blas.get("architecture"))


def main(names):
    for name in names:
        if name not in BENCHMARKS:
            sys.exit(f"unknown benchmark '{name}'; choose from {', '.join(BENCHMARKS)}")

    configure_instruction_set()
    # This loads NumPy and its BLAS, which read the instruction set from the environment.
    from benchmarks.datasets import use_scratch_directory

    warnings.simplefilter("ignore")
    compileall.compile_dir(PROJECT_ROOT / "nntrain", quiet=1)  # pip did this for the baselines.
    print_hardware()
    with use_scratch_directory():
        for name in names or BENCHMARKS:
            run_benchmark = pkgutil.resolve_name(f"benchmarks.speed.{BENCHMARKS[name]}")
            run_benchmark()


if __name__ == "__main__":
    main(sys.argv[1:])
