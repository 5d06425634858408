"""The JSON Schema, and the configs that ship with the project."""

import json

import jsonschema
import pytest

from nntrain.config.loading import load_config
from nntrain.config.yaml_io import parse_yaml
from nntrain.tasks.definition import TASK_SCHEMAS
from tests.support.paths import CONFIGS_DIRECTORY


@pytest.mark.parametrize(
    "path", sorted(CONFIGS_DIRECTORY.glob("*.yaml")), ids=lambda path: path.name
)
def test_shipped_config_is_valid(path, cli):
    config, _ = load_config(path, TASK_SCHEMAS)
    schema = json.loads(cli.run_ok("schema"))
    jsonschema.validate(parse_yaml(path.read_text("utf-8"), "").value, schema)
    if config.task != "transcribe":  # That config demonstrates the default layers.
        assert config.model.layers


def test_schema_rejects_unknown_key(cli):
    config = {"task": "classify", "data": {"train": "x"}, "optimizer": {"name": "adam", "rate": 1}}
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config, cli.run_json("schema"))


def test_lenet_config_matches_the_nnabla_example(cli):
    path = CONFIGS_DIRECTORY / "mnist-siamese-lenet.yaml"
    summary = cli.run_json("inspect", path, "--set", "data.train=mnist-5k")
    assert summary["parameters"] == 431_102
    assert summary["steps"] == 5000
    assert summary["batch_size"] == 256
    assert summary["augment"] is False
