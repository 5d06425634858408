"""The character error rate (CER) that nntrain and Tesseract reach in the same training time."""

import shutil
import time

import nntrain
from benchmarks.baselines.tesseract_training import train_and_evaluate
from benchmarks.datasets import DATA_DIRECTORY, list_line_images
from benchmarks.markdown_table import print_header, print_row


def compare_with_tesseract(dataset_name="fraktur"):
    """Give `lstmtraining` the same lines, and the duration of nntrain's whole fit."""
    dataset_directory = DATA_DIRECTORY / dataset_name
    if not shutil.which("lstmtraining") or not dataset_directory.exists():
        print(f"skipped: requires Tesseract's lstmtraining, and '{dataset_name}' in NNTRAIN_DATA")
        return
    print_header(f"`{dataset_name}`, from scratch", "Time (s)", "Test CER")
    start_time = time.perf_counter()
    run = nntrain.fit({"task": "transcribe", "data": {"train": str(dataset_directory)}})
    seconds = time.perf_counter() - start_time
    print_row("nntrain", seconds, f"{run.metrics['test']['cer']:.2%}")

    train_paths = list_line_images(dataset_name, "train")
    test_paths = list_line_images(dataset_name, "test")
    tesseract_cer = train_and_evaluate(train_paths, test_paths, training_seconds=seconds)
    print_row("Tesseract", seconds, f"{tesseract_cer:.2%}")
