"""Quoting in text tables."""

import csv
import io

import pytest

from nntrain.utils.errors import InputError
from tests.data.reading import read_csv_text


def create_rows(labels):
    return [["label", "u", "v"], *([label, str(row % 5), "1"] for row, label in enumerate(labels))]


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize(
    ("labels", "invalid_row"),
    [(list('a"b' * 4), 3), (list("ab" * 30 + '""'), 62), (['"a', 'b"', "c"] * 3, 2)],
)
def test_quotation_mark_in_a_label_must_be_escaped(labels, invalid_row, separator):
    rows = create_rows(labels)
    unescaped_text = "".join(separator.join(row) + "\n" for row in rows)
    with pytest.raises(InputError, match=f"row {invalid_row} has malformed quoting"):
        read_csv_text(unescaped_text)

    stream = io.StringIO()
    csv.writer(stream, delimiter=separator).writerows(rows)
    assert read_csv_text(stream.getvalue()).labels.tolist() == labels


@pytest.mark.parametrize(
    ("last_row", "cause"),
    [
        ('3\t"open\n', "is not closed"),
        ('3\t"open', "is not closed"),
        ('3\t"amber" brook\n', "continues after its closing quotation mark"),
    ],
)
def test_rejects_malformed_quoting_with_its_row(last_row, cause):
    with pytest.raises(InputError, match=f"row 4 has malformed quoting: .*{cause}"):
        read_csv_text(f"u\tlabel\n1\ta\n2\tb\n{last_row}")


def test_quotation_mark_inside_a_cell_is_literal():
    samples = read_csv_text('u,label\n1,5" disk\n2,say "hi"\n3, "a, b" \n')
    assert samples.labels.tolist() == ['5" disk', 'say "hi"', "a, b"]


def test_quoted_cell_may_span_lines():
    samples = read_csv_text('a,note,label\n1,"two\nlines",x\n2,,y\n', ignore=["note"])
    assert samples.x.tolist() == [[1], [2]]
