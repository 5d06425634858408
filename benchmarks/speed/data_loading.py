"""The time to load MNIST from a CSV file and from PNG files, compared with pandas and Pillow."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.datasets import load_digits, open_source, write_digit_table
from benchmarks.markdown_table import print_comparison, print_comparison_header
from benchmarks.timing import measure_median_seconds
from nntrain.data.dataset_builder import build_dataset
from nntrain.data.loading import read_samples
from nntrain.preprocessing.photo import PhotoPreprocessor


def write_image_directory(directory, images, labels):
    for label in set(labels):
        Path(directory, str(label)).mkdir(parents=True)
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        Image.fromarray(image).save(f"{directory}/{label}/{index}.png")


def load_with_nntrain(path, preprocessor):
    opened = open_source(path)
    return build_dataset(read_samples(opened), opened.source, preprocessor)


def load_with_pillow(directory):
    paths = sorted(Path(directory).glob("*/*.png"))
    return np.array([np.asarray(Image.open(path).convert("L")) for path in paths])


def benchmark_data_loading():
    images, labels = load_digits(part="train")
    print_comparison_header(f"Loading {len(images):,} digits from", "s")
    write_digit_table("mnist.csv", images, labels)
    write_image_directory("mnist-png", images, labels)
    preprocessor = PhotoPreprocessor(shape=(28, 28, 1))
    for title, path, baseline_name, load_with_baseline in [
        ("A CSV file", "mnist.csv", "pandas", pd.read_csv),
        ("A directory of PNG files", "mnist-png", "a Pillow loop", load_with_pillow),
    ]:
        functions = {
            "nntrain": partial(load_with_nntrain, path, preprocessor),
            baseline_name: partial(load_with_baseline, path),
        }
        print_comparison(title, measure_median_seconds(functions, round_count=3))
