"""The time and memory of each command on MNIST, and on ten times as many images."""

import itertools
import shutil
from pathlib import Path

import numpy as np

import nntrain
from benchmarks.datasets import load_digits, write_digit_table
from benchmarks.markdown_table import print_header, print_row
from benchmarks.timing import measure_nntrain
from tests.support.paths import CONFIGS_DIRECTORY

SCALES = (1, 10)
# In pixels. Copies with these shifts are distinct, but still centered like MNIST digits.
COPY_SHIFTS = [*itertools.product((0, 1, -1), repeat=2), (0, 2)]
SUBSET_STRIDE = 6  # Selects 10,000 of the 60,000 images.
OFF_CENTER_SHIFT = 8  # In pixels. It moves many digits across the image border.

# The order matters: `report` and the last `predict` read the outputs of earlier commands.
COMMANDS = {
    "`inspect`, CSV of 60,000": "inspect {scale}.csv",
    "`init`, npz of 60,000": "init {scale}.npz --output={scale}.yaml",
    "`fit`, 100 steps on 60,000": (
        "fit digits.yaml --set=train.steps=100 --set=data.train={scale}.npz --output=fit-{scale}"
    ),
    "`report` on that run": "report fit-{scale}",
    "`predict`, CSV of 60,000": "predict --checkpoint=digits {scale}.csv --output=predictions.csv",
    "`eval`, classifier, 10,000": "eval --checkpoint=digits --data=subset-{scale}.npz",
    "`eval`, Siamese, 10,000": "eval --checkpoint=digits-siamese --data=subset-{scale}.npz",
    "`embed`, 10,000": (
        "embed --checkpoint=digits-siamese subset-{scale}.npz --output=gallery-{scale}.npz"
    ),
    "`embed`, 10,000 that extend past the image border": (
        "embed --checkpoint=digits-siamese off-center-{scale}.npz --output=embeddings.npz"
    ),
    "`predict`, 5,000 against a gallery of 10,000": (
        "predict --checkpoint=digits-siamese mnist-5k --gallery=gallery-{scale}.npz"
    ),
}


def write_datasets():
    """Write the data files that `COMMANDS` read, at each scale."""
    images, labels = load_digits(part="train")
    write_digit_table("digits.csv", images, labels)
    header, rows = Path("digits.csv").read_bytes().split(b"\n", 1)
    for scale in SCALES:
        with Path(f"{scale}.csv").open("wb") as file:
            file.write(header + b"\n")
            file.writelines(itertools.repeat(rows, scale))
        copies = [np.roll(images, shift, axis=(1, 2)) for shift in COPY_SHIFTS[:scale]]
        x = np.concatenate(copies)
        y = np.tile(labels, scale)
        subset = x[::SUBSET_STRIDE]
        np.savez(f"{scale}.npz", x=x, y=y)
        np.savez(f"subset-{scale}.npz", x=subset, y=y[::SUBSET_STRIDE])
        np.savez(f"off-center-{scale}.npz", x=np.roll(subset, OFF_CENTER_SHIFT, axis=2))


def benchmark_dataset_scaling():
    print_header("Command", "Time (s)", "Memory (MB)", "Time for 10× (s)", "Memory for 10× (MB)")
    write_datasets()
    for name in ("digits", "digits-siamese"):
        nntrain.fit(CONFIGS_DIRECTORY / f"{name}.yaml", output=name)
    shutil.copy(CONFIGS_DIRECTORY / "digits.yaml", "digits.yaml")
    for title, command in COMMANDS.items():
        cells = []
        for scale in SCALES:
            result = measure_nntrain(*command.format(scale=scale).split())
            cells += [result.seconds, round(result.megabytes)]
        print_row(title, *cells)
