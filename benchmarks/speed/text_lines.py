"""Training and inference of the text recognizer, compared with the same network in PyTorch."""

import contextlib
from functools import partial
from pathlib import Path

import nntrain
from benchmarks.baselines.torch_recognition import create_line_predictor, create_line_trainer
from benchmarks.datasets import DATA_DIRECTORY, list_line_images
from benchmarks.markdown_table import format_ratio, print_header, print_row
from benchmarks.speed.step_timer import StepTimer
from benchmarks.speed.workloads import create_recognition_config
from benchmarks.timing import measure_median_milliseconds, measure_nntrain
from nntrain.data.inputs import iterate_preprocessed
from nntrain.nn.sequence_packing import run_packed_lines
from nntrain.parallel.pool import WorkerPool
from nntrain.utils.system import count_available_cores

DATASET_NAMES = ("fraktur", "cheque-amounts")
LINE_COUNT = 1_000
TORCH_BATCH_SIZES = (1, 4, 16)


def benchmark_text_lines():
    print_header("Time (ms)", "nntrain", "PyTorch", "`torch.compile`", "Speedup")
    for name in DATASET_NAMES:
        if not (DATA_DIRECTORY / name).exists():
            print(f"skipped: dataset '{name}' is not in NNTRAIN_DATA ({DATA_DIRECTORY})")
            continue
        run_directory = Path(f"lines-{name}")
        benchmark_training_step(name, run_directory)
        benchmark_inference(name, nntrain.load(run_directory / "last.h5"))


def benchmark_training_step(dataset_name, run_directory):
    config = create_recognition_config(dataset_name)
    baselines = {
        "eager": create_line_trainer(config),
        "compiled": create_line_trainer(config, use_compiler=True),
    }
    timer = StepTimer(baselines)
    with contextlib.suppress(nntrain.Interrupted):
        nntrain.fit(config, output=run_directory, watcher=timer)
    nntrain_time, eager_time, compiled_time = timer.get_median_milliseconds().values()
    speedup = format_ratio(min(eager_time, compiled_time) / nntrain_time)
    title = f"Training step on `{dataset_name}`"
    print_row(title, nntrain_time, eager_time, compiled_time, speedup)


def preprocess_lines(model, paths):
    """Return the `[height, width]` pixels of each text line in the image files."""
    lines = []
    for samples in iterate_preprocessed(paths, model.preprocessor, model.source):
        for sample_lines in samples.get_array():
            lines += [line.pixels for line in sample_lines]
    return lines


def benchmark_inference(dataset_name, model):
    paths = list_line_images(dataset_name, "train")[:LINE_COUNT]
    lines = preprocess_lines(model, paths)
    with WorkerPool(count_available_cores()) as pool:
        functions = {"nntrain": partial(run_packed_lines, model.create_engine(pool), lines)}
        for batch_size in TORCH_BATCH_SIZES:
            functions[f"batch size {batch_size}"] = create_line_predictor(model, lines, batch_size)
        times = measure_median_milliseconds(functions, round_count=3)
    nntrain_time = times.pop("nntrain")
    torch_time = min(times.values())
    title = f"Forward pass on {len(paths):,} `{dataset_name}` lines"
    print_row(title, nntrain_time, torch_time, "", format_ratio(torch_time / nntrain_time))

    result = measure_nntrain("predict", "--checkpoint", model.path, *paths)
    print_row("`predict` on the same files", 1e3 * result.seconds, "", "", "")
