"""Sources of transcribed lines: text files, tables, file names and single characters."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nntrain
from nntrain.utils.errors import InputError
from tests.support.configs import write_config
from tests.support.data import decompose_unicode, load_digits, save_images, write_table
from tests.support.forms import draw_field
from tests.support.printed_lines import create_line_config, generate_texts, render_text, save_lines


def read_labels(run):
    """Return the label of every sample in the run's splits.csv."""
    rows = (run.folder / "splits.csv").read_text("utf-8-sig").splitlines()[1:]
    return [row.split(",")[1] for row in rows]


def generate_numbers(count):
    return [text.replace(" ", "") for text in generate_texts(count)]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("header", [None, ["path", "text"]])
def test_table_transcriptions_are_not_parsed_as_numbers(separator, header):
    texts = ["007", "1.50", "", *generate_numbers(20)]
    rows = [(f"{index}.png", text) for index, text in enumerate(texts)]
    for file_name, text in rows:
        render_text(text).save(file_name)
    table_path = write_table("lines.csv", header, rows, separator)
    run = nntrain.fit(create_line_config(table_path))
    assert sorted(read_labels(run)) == sorted(texts)


def test_transcriptions_in_file_names_require_pattern():
    Path("lines").mkdir()
    texts = generate_numbers(20)
    for index, text in enumerate(texts):
        render_text(text).save(f"lines/{text}_{index}.png")
    with pytest.raises(InputError, match="pattern"):
        nntrain.fit(create_line_config("lines"))
    run = nntrain.fit(create_line_config({"path": "lines", "pattern": r"(?P<label>\d+)_.*"}))
    assert sorted(read_labels(run)) == sorted(texts)


@pytest.mark.parametrize("template", ["\ufeff{}\r\n", "{}", "  {} \n\n"])
def test_normalizes_bom_whitespace_and_unicode_form(template):
    save_lines("lines", 20)
    Path("lines/0.gt.txt").write_bytes(template.format(decompose_unicode("é 1")).encode())
    run = nntrain.fit(create_line_config("lines", validation=0, test=0))
    assert nntrain.load(run).classes == tuple(" 0127é")


def test_image_variants_of_one_line_are_one_sample():
    save_lines("lines", 30)
    for path in sorted(Path("lines").glob("*.png")):
        shutil.copy(path, path.with_suffix(".nrm.png"))
        Image.open(path).convert("1").save(path.with_suffix(".bin.png"))
    run = nntrain.fit(create_line_config("lines"))
    assert len(read_labels(run)) == 30


def test_reports_excluded_lines_by_name(cli):
    save_lines("lines", 20)
    Path("lines/3.gt.txt").unlink()
    Path("lines/4.gt.txt").write_text("1" * 300, "utf-8")
    render_text("").save("lines/5.png")
    result = cli("fit", write_config(create_line_config("lines", validation=0, test=0)))
    assert result.status == 0
    output = result.stdout + result.stderr
    assert "3.png (has no text)" in output
    assert "too long for their width" in output
    assert "4.png" in output
    assert "no visible text" in output
    assert "5.png" in output


def test_synthesizes_training_lines_from_single_characters():
    images, labels = load_digits(600)
    images = images[labels < 2]
    labels = labels[labels < 2]
    directory = save_images("characters", 255 - images[::2], labels[::2])
    run = nntrain.fit(create_line_config(directory, steps=350))
    assert run.metrics["test"]["seen_in_training"] == 0

    model = nntrain.load(run)
    rng = np.random.default_rng(0)
    # The images at odd indices are not in the training directory.
    field_indices = rng.integers(len(images) // 2, size=(20, 3)) * 2 + 1
    predictions = model.predict([draw_field(images[indices], rng) for indices in field_indices])
    targets = ["".join(map(str, labels[indices])) for indices in field_indices]
    correct_count = sum(
        prediction.label == target for prediction, target in zip(predictions, targets, strict=True)
    )
    assert correct_count >= 15
    [blank_prediction] = model.predict(draw_field([None] * 4, rng))
    assert blank_prediction.label == ""
