"""The time and peak memory of whole commands, compared with equivalent scripts."""

import json
import sys
from functools import partial
from pathlib import Path

import torch
from PIL import Image

from benchmarks.baselines.torch_network import convert_model
from benchmarks.datasets import load_digits
from benchmarks.markdown_table import (
    format_ratio,
    print_comparison,
    print_comparison_header,
    print_header,
    print_row,
)
from benchmarks.speed.workloads import create_untrained_model
from benchmarks.timing import (
    NNTRAIN_COMMAND,
    collect_medians,
    measure_command,
    measure_nntrain,
    measure_peak_memory,
)
from nntrain.data.readers.catalog import fetch_dataset
from tests.support.paths import CONFIGS_DIRECTORY

SCRIPTS_DIRECTORY = Path(__file__).parents[1] / "baselines" / "scripts"
MLP_SCRIPTS = {"JAX": "mlp_jax.py", "PyTorch": "mlp_torch.py", "scikit-learn": "mlp_sklearn.py"}
TARGET_ACCURACY = 0.98
MEMORY_STEP_COUNT = 200


def measure_script(script_name, *arguments, measure=measure_command):
    """Run a baseline script, and return the result of `measure`."""
    command = [sys.executable, SCRIPTS_DIRECTORY / script_name, *arguments]
    return measure(*command, MNIST_DIRECTORY=str(fetch_dataset("mnist")))


def save_torchscript(module):
    """Trace a PyTorch module for digits, and return the path of the saved trace."""
    path = "module.pt"
    torch.jit.trace(module, torch.rand(4, 1, 28, 28), check_trace=False).save(path)
    return path


def benchmark_command_time():
    print_comparison_header("Command", "s")
    benchmark_mlp_fit()
    benchmark_sigmoid_fit()
    benchmark_single_prediction()


def benchmark_mlp_fit():
    fit_arguments = ["fit", CONFIGS_DIRECTORY / "mnist-mlp-fast.yaml", "--json"]
    metrics = json.loads(measure_nntrain(*fit_arguments).stdout)["metrics"]
    accuracies = {"nntrain": metrics["test"]["accuracy"]}

    def measure_baseline(name):
        result = measure_script(MLP_SCRIPTS[name])
        accuracies[name] = float(result.stdout.split()[-1])
        return result.seconds

    measurements = {"nntrain": lambda: measure_nntrain(*fit_arguments).seconds}
    measurements |= {name: partial(measure_baseline, name) for name in MLP_SCRIPTS}
    print_comparison("`mnist-mlp-fast.yaml`", collect_medians(measurements, round_count=3))
    for name, accuracy in accuracies.items():
        warning = "" if accuracy >= TARGET_ACCURACY else f"below {TARGET_ACCURACY:.0%}"
        print_row(f"Accuracy of {name}: {accuracy:.2%}", warning, "", "", "")


def benchmark_sigmoid_fit():
    config = CONFIGS_DIRECTORY / "ocr-sigmoid.yaml"
    digits_path = fetch_dataset("mnist-5k") / "mnist-5k.npz"
    measurements = {
        "nntrain": lambda: measure_nntrain("fit", config).seconds,
        "scikit-learn": lambda: measure_script("ocr_sklearn.py", digits_path).seconds,
    }
    print_comparison("`ocr-sigmoid.yaml`", collect_medians(measurements))


def benchmark_single_prediction():
    model = create_untrained_model("digits")
    trace_path = save_torchscript(convert_model(model).eval())
    images, _ = load_digits(part="test")
    image_path = "digit.png"
    Image.fromarray(images[0]).save(image_path)
    predict_arguments = ["predict", "--checkpoint", model.path, image_path]
    measurements = {
        "nntrain": lambda: measure_nntrain(*predict_arguments).seconds,
        "PyTorch": lambda: measure_script("predict_torch.py", trace_path, image_path).seconds,
    }
    print_comparison("`predict`, one image", collect_medians(measurements))


def benchmark_peak_memory():
    print_header(
        "Peak memory (MB)",
        "nntrain, two workers",
        "Each additional worker",
        "PyTorch",
        "PyTorch / nntrain",
    )
    for config in sorted(CONFIGS_DIRECTORY.glob("mnist-*.yaml")):
        model = create_untrained_model(config.stem)
        fit_command = [*NNTRAIN_COMMAND, "fit", config, f"--set=train.steps={MEMORY_STEP_COUNT}"]
        two_worker_memory = measure_peak_memory(*fit_command, "--set=train.threads=2")
        four_worker_memory = measure_peak_memory(*fit_command, "--set=train.threads=4")
        memory_per_worker = (four_worker_memory - two_worker_memory) / 2

        trace_path = save_torchscript(convert_model(model))
        batch_size = model.metadata.config["train"]["batch_size"]
        torch_memory = measure_script(
            "fit_torch.py", trace_path, batch_size, measure=measure_peak_memory
        )
        ratio = format_ratio(torch_memory / two_worker_memory)
        print_row(f"`{config.name}`", two_worker_memory, memory_per_worker, torch_memory, ratio)
