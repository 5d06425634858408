"""The time of a training step, compared with PyTorch and JAX."""

import statistics
from functools import partial

from benchmarks.baselines import jax_training, torch_training
from benchmarks.markdown_table import format_ratio, print_header, print_row
from benchmarks.speed import workloads
from benchmarks.speed.step_timer import StepTimer, fit_until_stopped

TRAINER_FACTORIES = {
    "PyTorch": torch_training.create_trainer,
    "`torch.compile`": partial(torch_training.create_trainer, use_compiler=True),
    "JAX": jax_training.create_trainer,
}


def measure_step_times(workload):
    """Return the milliseconds per step of nntrain and of each baseline, by name."""
    factories = dict(TRAINER_FACTORIES)
    if any("adaptive_pool" in entry for entry in workload.layers):
        del factories["JAX"]  # The JAX baseline does not implement this layer.
    timer = StepTimer({name: create(workload) for name, create in factories.items()})
    fit_until_stopped(workload.create_config(), timer)
    return timer.get_median_milliseconds()


def benchmark_workloads(workloads_by_title):
    """Print a table of step times, and return each speedup over the fastest baseline."""
    print_header("Step time (ms)", "nntrain", *TRAINER_FACTORIES, "Speedup")
    speedups = []
    for title, workload in workloads_by_title.items():
        times = measure_step_times(workload)
        nntrain_time = times.pop("nntrain")
        speedup = min(times.values()) / nntrain_time
        baseline_cells = [times.get(name, "") for name in TRAINER_FACTORIES]
        print_row(title, nntrain_time, *baseline_cells, format_ratio(speedup))
        speedups.append(speedup)
    return speedups


def benchmark_lenet():
    benchmark_workloads({"Siamese LeNet, 256 images": workloads.create_lenet_workload()})


def benchmark_dense_networks():
    benchmark_workloads(workloads.create_dense_workloads())


def benchmark_default_networks():
    benchmark_workloads(workloads.create_default_workloads())


def benchmark_random_convnets():
    speedups = benchmark_workloads(workloads.create_convnet_workloads())
    print_row("Geometric mean", "", "", "", "", format_ratio(statistics.geometric_mean(speedups)))
    print(f"\nSeed {workloads.CONVNET_SEED}; minimum speedup {format_ratio(min(speedups))}")
