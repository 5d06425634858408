"""Equivalent spellings of a label are one class."""

import nntrain
from tests.data.reading import read_csv_text
from tests.support.configs import create_tiny_config
from tests.support.data import decompose_unicode, write_table


def test_integer_label_is_one_class_in_any_notation():
    samples = read_csv_text("x,label\n1,3\n2,3.0\n3,3.000000000000000000e+00\n4,010\n")
    assert samples.labels.tolist() == ["3", "3", "3", "010"]


def test_visually_identical_labels_are_one_class():
    labels = ["é", decompose_unicode("é"), "a b", "a\N{NO-BREAK SPACE}b", "2", "²"]
    samples = read_csv_text("label,u\n" + "".join(f"{label},1\n" for label in labels))
    assert samples.labels.tolist() == ["é", "é", "a b", "a b", "2", "²"]
    assert len(read_csv_text("label,u\né,1\nb,2\n", classes=[decompose_unicode("é")])) == 1


def test_rare_case_variant_of_a_label_must_be_renamed(cli):
    labels = ["rose", "iris", "a", "A"] * 10 + ["Rose"]
    write_table("table.csv", ["size", "label"], enumerate(labels))
    assert "rename: {Rose: rose}" in cli.run_error("init", "table.csv")
    source = {"path": "table.csv", "rename": {"Rose": "rose"}}
    run = nntrain.fit(create_tiny_config(data={"train": source}))
    assert sorted(nntrain.load(run).classes) == ["A", "a", "iris", "rose"]
