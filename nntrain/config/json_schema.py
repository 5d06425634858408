"""The JSON Schema of a config file, which editors use for completion and validation."""

from collections.abc import Mapping

from nntrain.config.schema import Config
from nntrain.config.task_schema import TaskSchema
from nntrain.utils.plugins import load_installed_plugins
from nntrain.utils.settings import JsonSchema


def build_json_schema(tasks: Mapping[str, TaskSchema]) -> JsonSchema:
    """Return the schema, with every task, layer, loss and optimizer that is registered."""
    load_installed_plugins()
    schema = Config.model_json_schema()
    schema["properties"]["task"] = {"enum": list(tasks), "title": "Task"}
    return schema
