"""Delimited text tables."""

import gzip
from pathlib import Path

import numpy as np
import pytest

import nntrain
from nntrain.data.readers import table_view
from nntrain.utils.errors import InputError
from tests.data.reading import read_csv_text
from tests.support.configs import create_tiny_config, fit_with_defaults
from tests.support.data import load_digits, write_table

ROWS = "1.5,2,a\n3.25,4,b\n5,6.5,#c\n"
HEADER = "width,height,label\n"
VARIANTS = {
    "header": HEADER + ROWS,
    "no header": ROWS,
    "BOM": "\ufeff" + ROWS,
    "CRLF": (HEADER + ROWS).replace("\n", "\r\n"),
    "tabs": (HEADER + ROWS).replace(",", "\t"),
    "spaces": ROWS.replace(",", "   "),
    "padded": (HEADER + ROWS).replace(",", " , "),
    "decimal commas": (HEADER + ROWS).replace(",", ";").replace(".", ","),
    "decimal commas, no header": ROWS.replace(",", ";").replace(".", ","),
    "title": "Measurements of 2024\n\n" + HEADER + ROWS,
    "padded title": "Measurements,,\n,,\n" + HEADER + ROWS,
    "title with a number": "Batch,7\n" + HEADER + ROWS,
    "title, no header": "Measurements\n" + ROWS,
    "empty rows": "\n" + HEADER + "\n" + ROWS.replace("\n", "\n,,\n"),
    "index": "," + HEADER + "0,1.5,2,a\n1,3.25,4,b\n2,5,6.5,#c\n",
    "R's row names": '"width","height","label"\n"1",1.5,2,"a"\n"2",3.25,4,"b"\n"3",5,6.5,"#c"\n',
    "trailing commas": (HEADER + ROWS).replace("\n", ",\n"),
    "upper case": HEADER.upper() + ROWS,
    "label first": "a,1.5,2\nb,3.25,4\n#c,5,6.5\n",
    "numbered header": "0,1,label\n" + ROWS,
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_every_variant_gives_the_same_samples(text):
    samples = read_csv_text(text)
    assert samples.x.tolist() == [[1.5, 2], [3.25, 4], [5, 6.5]]
    assert samples.labels.tolist() == ["a", "b", "#c"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,,a", "row 3, column 'height' is empty"),
        ("1,tall,a", "row 3, column 'height' is 'tall'"),
        ("nan,1,a", "row 3, column 'width' is 'nan'"),
        ("1,1e99,a", "row 3, column 'height'"),
        ("1,2,", "row 3, column 'label' is empty"),
        ("1,2,a,4", "row 3 has 4 columns"),
        ('"1,234",2,a', "may or may not mark thousands"),
    ],
)
def test_invalid_cell_is_located(row, message):
    with pytest.raises(InputError, match=message):
        read_csv_text(f"{HEADER}7,8,a\n{row}\n1,2,b\n3,4,b\n")


def test_suggested_fix_addresses_the_cause_and_keeps_the_options():
    text = "a,b,note,kind\n" + "1,2,x,p\n" * 3
    with pytest.raises(InputError, match=r"row 5, column 'b' is empty; .* delete the row$"):
        read_csv_text(text + "1,,x,p\n", label="kind", ignore=["note"])
    with pytest.raises(InputError, match=r"label: kind.*ignore: \[a, note\]"):
        read_csv_text(text, label="kind", ignore=["a"])


@pytest.mark.parametrize("first_row", ["1,,a", "1,a", "x,2,a"])
def test_malformed_first_row_is_not_skipped_as_a_title(first_row):
    with pytest.raises(InputError, match="row 1"):
        read_csv_text(f"{first_row}\n{ROWS}")


def test_detects_numeric_header_with_a_label_title():
    samples = read_csv_text("Label,400,410\n" + "a,1,2\nb,3,4\n" * 2)
    assert samples.labels.tolist() == ["a", "b", "a", "b"]
    assert len(read_csv_text("400,410,420,430,species\n" + "1,2,3,9,a\n2,3,1,9,b\n" * 3)) == 6
    assert len(read_csv_text("target,1,2\nclutter,3,4\ntarget,5,6\nclutter,7,8\n")) == 4


def test_detects_default_header_of_pandas():
    assert len(read_csv_text("0,1,2,3\n" + "1.5,2.5,3.5,0\n2.5,3.5,1.5,1\n" * 3)) == 6
    assert len(read_csv_text("0,1,2,3\n" + "1,2,3,a\n2,3,1,b\n" * 3)) == 6


@pytest.mark.parametrize("label_index", [0, 784])
def test_reads_sorted_headerless_pixel_table_in_blocks(label_index, monkeypatch):
    monkeypatch.setattr(table_view, "CELLS_PER_BLOCK", 7 * 785)
    images, labels = load_digits(600)
    rows = np.insert(images.reshape(600, -1), label_index, labels, axis=1)
    with gzip.open("pixels.csv.gz", "wt") as file:
        np.savetxt(file, rows, "%d", ",")
    model = nntrain.load(nntrain.fit(create_tiny_config(data={"train": "pixels.csv.gz"})))
    assert model.preprocessor.shape == (28, 28, 1)
    assert model.classes == tuple("0123456789")
    expected = model.probabilities(images)
    assert model.probabilities("pixels.csv.gz") == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("dataset", "file_name", "sample_count", "shape", "class_count"),
    [
        ("optdigits", "optdigits.tra", 3823, [8, 8], 10),
        ("letter", "letter-recognition.data", 20000, [16], 26),
    ],
)
def test_reads_real_table(cli, real_data, dataset, file_name, sample_count, shape, class_count):
    summary = cli.run_json("inspect", real_data(dataset) / file_name)
    assert summary["samples"] == sample_count
    assert summary["shape"] == shape
    assert len(summary["classes"]) == class_count


def format_number_table(separator, cells):
    return f"label{separator}u\n" + "".join(f"a{separator}{cell}\n" for cell in cells)


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        ("\t", ["1,200", "950", "1,250,000"], [1200, 950, 1250000]),
        ("\t", ["1,200", "0,512"], [1.2, 0.512]),
        (",", ['"1,200.5"', "950"], [1200.5, 950]),
        (";", ["1.200,5", "1.300", "9"], [1200.5, 1300, 9]),
        (";", ["1,234", "2,345"], [1.234, 2.345]),
    ],
)
def test_detects_decimal_and_thousands_marks(separator, cells, expected):
    assert read_csv_text(format_number_table(separator, cells)).x.ravel().tolist() == expected


@pytest.mark.parametrize(
    ("separator", "cell", "decimal"), [("\t", "1,200", "."), (";", "1.200", ",")]
)
def test_ambiguous_mark_requires_the_decimal_option(separator, cell, decimal):
    text = format_number_table(separator, [cell, "950"])
    with pytest.raises(InputError, match=r"may or may not mark thousands.*decimal"):
        read_csv_text(text)
    assert read_csv_text(text, decimal=decimal).x.ravel().tolist() == [1200, 950]


def test_spaces_separate_thousands():
    rows = [(f"{row + 1} {101 + row}", f"{row + 1}\xa0250", "ab"[row % 2]) for row in range(40)]
    path = write_table("amounts.csv", ["u", "v", "label"], rows, ";")
    model = nntrain.load(fit_with_defaults(path, steps=0))
    assert model.preprocessor.normalization.offset[1] == pytest.approx(20_750, rel=0.2)


def test_rejects_many_three_digit_fractions_among_integers():
    rows = [(161 if row % 3 == 0 else f"{row}.375", "ab"[row % 2]) for row in range(1, 60)]
    with pytest.raises(InputError, match="may or may not mark thousands"):
        fit_with_defaults(write_table("amounts.csv", ["u", "label"], rows, "\t"), steps=0)


def test_labels_that_look_like_formulas_are_escaped_with_one_notice(cli):
    rows = [[row % 2 + row / 100, ("-ve", "+ve")[row % 2]] for row in range(40)]
    run = fit_with_defaults(write_table("table.csv", ["a", "label"], rows), steps=0)
    result = cli("predict", "--checkpoint", run.folder, "table.csv", "--output", "out.csv")
    assert result.stderr.count("leading '") == 1
    output = Path("out.csv").read_text()
    assert output.count("ve,") == 40
    assert output.count(",'") == 40
