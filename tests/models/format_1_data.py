"""Training data of the run directories in fixtures/format-1/, which the first release wrote.

Each run was stopped after step 12 of 20. expected.json holds that release's results. The data and
its paths must never change, because the checkpoints refer to them.
"""

import itertools
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support.data import load_digits, save_images


def write_digits_with_duplicates():
    images, labels = load_digits(200)
    save_images("rows", np.concatenate([images, images[::9]]), [*labels, *labels[::9]])
    return "rows"


def write_identities():
    images, _ = load_digits(120)
    save_images("classes", images, [f"p{index // 5}" for index in range(120)])
    return "classes"


def write_decimal_table():
    """Write a table with repeated ids, and a row counter that format 1 treated as a feature."""
    rows = ["No,writer_id,a,b,label"]
    for index in range(150):
        first_feature = index * 37 % 101 / 10
        second_feature = index % 3 + index / 700
        rows.append(f"{index},{index // 4},{first_feature},{second_feature:.4f},{index % 3}")
    Path("decimals.csv").write_text("\n".join(rows))
    return "decimals.csv"


def write_grouped_table():
    """Write a table with no header, semicolons as separators, and decimal commas."""
    rows = [
        f"{index % 11};{index * 13 % 17},5;{index % 2 + index % 7};{'ab'[index % 2]}"
        for index in range(110)
    ]
    Path("groups.csv").write_text("\n".join(rows))
    return "groups.csv"


def write_float_arrays():
    images, labels = load_digits(200)
    x = (images / 255).astype(np.float32)
    np.savez("floats.npz", x_train=x[::2], y_train=labels[::2], x_test=x[1::2], y_test=labels[1::2])
    return "floats.npz"


def write_scanned_digits():
    """Write enlarged dark digits with varying margins on a gray background."""
    images, labels = load_digits(100)
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        enlarged = np.kron(image, np.ones((3, 3), np.uint8))
        margins = ((index % 9, 20), (30, index % 13))
        page = np.pad(230 - enlarged // 2, margins, constant_values=230)
        Path("redrawn", str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(page).save(f"redrawn/{label}/{index}.png")
    return "redrawn"


def write_pairs():
    """Write 20 writers with 3 genuine samples and 1 forgery each, and pairs.csv."""
    images, _ = load_digits(600)
    rows = ["a,b,same"]
    for writer in range(20):
        labels = [f"w{writer}"] * 3 + [f"w{writer}_false"]
        save_images("pairs", images[30 * writer : 30 * writer + 4], labels)
        genuine_paths = [f"pairs/w{writer}/{index}.png" for index in range(3)]
        rows += [f"{a},{b},1" for a, b in itertools.combinations(genuine_paths, 2)]
        rows += [f"{path},pairs/w{writer}_false/3.png,0" for path in genuine_paths]
    Path("pairs.csv").write_text("\n".join(rows))
    return "pairs"


DATA_WRITERS = {
    "rows": write_digits_with_duplicates,
    "classes": write_identities,
    "decimals": write_decimal_table,
    "groups": write_grouped_table,
    "floats": write_float_arrays,
    "redrawn": write_scanned_digits,
    "pairs": write_pairs,
}
