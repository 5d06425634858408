"""Scalars follow the YAML 1.2 core schema."""

from nntrain.config.yaml_io import dump_yaml, parse_yaml


def test_parses_yaml_1_2_numbers_and_tags():
    values = parse_yaml("[0x10, 0o17, -.inf, !!str 5, !!float 2, !!int '3', 010]", "text").value
    assert values == [16, 15, float("-inf"), "5", 2.0, 3, 10]
    assert type(values[4]) is float


def test_strings_that_resemble_numbers_round_trip():
    assert parse_yaml(dump_yaml(["0x10", ".inf"]), "text").value == ["0x10", ".inf"]


def test_reports_value_that_contradicts_its_tag():
    assert parse_yaml("!!int five", "text").errors
