"""Training data of the run directories in fixtures/format-2/, which commit caf379a wrote.

For each run, `interrupted/` was stopped after step 12 of 20, and `finished.h5` is the best model
after resuming. expected.json holds that release's results. The stored source paths are relative.
The data must never change, because the checkpoints identify their samples by hash.
"""

from pathlib import Path

import numpy as np
from PIL import Image

from tests.support.data import load_digits


def save_image(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_glyphs():
    images, labels = load_digits(200)
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        save_image(f"glyphs/{label}/{index}.png", image)
    return "glyphs"


def write_table():
    """Write a table with an id column, and a feature that needs robust scaling."""
    rows = ["id,size,income,kind"]
    for index in range(150):
        size = index % 3 + index * 37 % 101 / 100
        income = 10 ** (index * 29 % 70 / 10)
        rows.append(f"r{index},{size:.2f},{income:.2f},{'abc'[index % 3]}")
    Path("table.csv").write_text("\n".join(rows))
    return "table.csv"


def write_photos():
    """Write 24 identities of 5 shaded color images each."""
    images, _ = load_digits(120)
    ramp = np.add.outer(np.arange(28), 2 * np.arange(28))
    for index, image in enumerate(images):
        channels = [image // 2 + ramp, image // 3 + ramp.T + index, 200 - ramp - image // 4]
        save_image(f"photos/p{index // 5}/{index}.png", np.dstack(channels).astype(np.uint8))
    return "photos"


def write_signatures():
    """Write 20 writers with 4 genuine signatures and 2 forgeries each."""
    images, _ = load_digits(600)
    for writer in range(20):
        for index in range(6):
            strokes = np.hstack(images[30 * writer + 4 * index :][:4])
            page = np.pad(np.kron(strokes, np.ones((2, 2), np.uint8)), 10)
            suffix = "_forg" if index >= 4 else ""
            save_image(f"signatures/w{writer}{suffix}/{index}.png", 255 - page)
    return "signatures"


def write_lines():
    images, labels = load_digits(500)
    for index in range(80):
        digit_indices = [(index * 53 + position * 131) % 500 for position in range(3 + index % 3)]
        save_image(f"lines/{index}.png", 255 - np.pad(np.hstack(images[digit_indices]), 4))
        Path(f"lines/{index}.gt.txt").write_text("".join(map(str, labels[digit_indices])))
    return "lines"


DATA_WRITERS = {
    "classify-glyphs": write_glyphs,
    "classify-table": write_table,
    "siamese-photos": write_photos,
    "siamese-signatures": write_signatures,
    "transcribe-lines": write_lines,
    "transcribe-synthesized": write_glyphs,
}
