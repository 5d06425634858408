"""YAML parsing of arbitrary text."""

import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st

from nntrain.config.yaml_io import dump_yaml, parse_yaml
from nntrain.utils.errors import InputError


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("ab1.e-:{}[],&*!|>'\"#\n \t?<"), st.text(st.characters(codec="utf-8"), min_size=1))
def test_any_text_parses_or_raises_input_error_and_names_round_trip(text, name):
    with contextlib.suppress(InputError):
        parse_yaml(text, "text")
    value = {"classes": [name], "label": name}
    assert parse_yaml(dump_yaml(value), "text").value == value
