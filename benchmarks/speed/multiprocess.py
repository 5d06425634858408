"""The speedup of two independent processes over one: MPI ranks, and the jobs of a sweep."""

import json
import sys
from pathlib import Path

from benchmarks.markdown_table import format_ratio, print_header, print_row
from benchmarks.timing import NNTRAIN_COMMAND, measure_command, measure_nntrain
from tests.support.paths import CONFIGS_DIRECTORY

MPI_STEP_COUNT = 400
SINGLE_WORKER_OPTION = "--set=train.threads=1"


def measure_mpi_fit(rank_count):
    """Return the seconds that the fit reports, which exclude the start-up of MPI."""
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", rank_count]
    config = CONFIGS_DIRECTORY / "mnist-siamese-lenet.yaml"
    overrides = ["--set=data.test=0", f"--set=train.steps={MPI_STEP_COUNT}", SINGLE_WORKER_OPTION]
    fit_arguments = ["fit", config, "--json", "--mpi", *overrides]
    result = measure_command(*launcher, *NNTRAIN_COMMAND, *fit_arguments)
    return json.loads(result.stdout)["seconds"]


def measure_sweep(job_count):
    config = CONFIGS_DIRECTORY / "ocr-sweep.yaml"
    options = [f"--jobs={job_count}", f"--output=sweep-{job_count}", SINGLE_WORKER_OPTION]
    return measure_nntrain("sweep", config, *options).seconds


def benchmark_two_processes():
    print_header("Time (s)", "One process", "Two processes", "Speedup")
    for title, measure in [
        (f"MPI ranks: {MPI_STEP_COUNT} steps of the LeNet", measure_mpi_fit),
        ("`--jobs`: `ocr-sweep.yaml`", measure_sweep),
    ]:
        serial_seconds = measure(1)
        parallel_seconds = measure(2)
        speedup = format_ratio(serial_seconds / parallel_seconds)
        print_row(title, serial_seconds, parallel_seconds, speedup)
