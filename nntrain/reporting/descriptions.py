"""The records that `nntrain inspect` prints. Their field names are the JSON keys."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from nntrain.config.yaml_io import dump_yaml
from nntrain.models.model import AnyModel
from nntrain.nn.layer import swap_channel_axis
from nntrain.nn.network import Network, Node


@dataclass(frozen=True, kw_only=True)
class Description:
    """The base class of descriptions.

    Attributes:
        kind: What is described: `images`, `plain features`, `config` or `checkpoint`.
    """

    kind: str

    def to_dict(self) -> dict[str, Any]:
        """Return the description as `inspect --json` prints it."""
        return asdict(self)


@dataclass(frozen=True, kw_only=True)
class DataDescription(Description):
    """A data source.

    Attributes:
        source: Its path.
        samples: Number of samples.
        shape: The samples' own shape, if they have a common one.
        network_shape: Their default shape after preprocessing.
        content: The detected value of `data.content`.
        range: The minimum and the maximum value after preprocessing.
        classes: The number of samples of each class, or of occurrences of each character.
        duplicates: Number of samples that are exact or near-duplicates of another.
        duplicates_with_another_label: Number of those whose label differs.
        near_copies: Number of those that are not exact duplicates.
        notes: What autodetection decided.
    """

    source: str
    samples: int
    shape: list[int]
    network_shape: list[int]
    content: str | None
    range: list[float]
    classes: dict[str, int]
    duplicates: int
    duplicates_with_another_label: int
    near_copies: int
    notes: list[str]


@dataclass(frozen=True)
class LayerDescription:
    """One layer: its path with its config entry, its output shape, and its parameter count."""

    layer: str
    shape: list[int]
    parameters: int


@dataclass(frozen=True, kw_only=True)
class ModelDescription(Description):
    """The architecture of a config's or a checkpoint's model.

    Attributes:
        task: The config's task.
        classes: The classes of the training data.
        layers: The input, and then every layer.
        parameters: Number of trainable parameters.
        loss: The config's `loss` section.
    """

    task: str
    classes: list[str]
    layers: list[LayerDescription]
    parameters: int
    loss: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ConfigDescription(ModelDescription):
    """A config with its defaults resolved.

    Attributes:
        samples: The size of each split.
        optimizer: The `optimizer` section.
        augment: The `augment` section; False for none.
        batch_size: `train.batch_size`.
        steps: The total number of steps.
        memory_mb: The estimated memory for training, in megabytes.
    """

    samples: dict[str, int]
    optimizer: dict[str, Any]
    augment: dict[str, Any] | bool
    batch_size: int
    steps: int
    memory_mb: int


@dataclass(frozen=True, kw_only=True)
class CheckpointDescription(ModelDescription):
    """A checkpoint.

    Attributes:
        format_version: The file's format.
        trained_on: The number of training samples and their source.
        step: Number of steps trained.
        content: The value of `data.content`.
        scale: The value of `data.scale`.
        threshold: The threshold of a verification model.
        resumable: Whether the file contains the state for `--resume`.
    """

    format_version: int
    trained_on: str
    step: int
    content: str | None
    scale: str
    threshold: float | None
    resumable: bool


def describe_model(model: AnyModel, kind: str) -> ModelDescription:
    """Describe a model's architecture."""
    network = model.network
    input_layer = LayerDescription("input", list(network.sample_shape), parameters=0)
    return ModelDescription(
        kind=kind,
        task=model.head.task_name,
        classes=list(model.classes),
        layers=[input_layer, *(_describe_layer(network, node) for node in network.nodes)],
        parameters=network.trainable_size,
        loss=model.head.loss.to_dict(),
    )


def _describe_layer(network: Network, node: Node) -> LayerDescription:
    # A block's nested layers have their own rows.
    entry = node.layer.name if node.branches else dump_yaml(node.layer.to_config(), inline=True)
    title = f"{node.path} {entry.replace('{', '').strip('}')}"
    if network.is_frozen(node):
        title += " (frozen)"
    parameter_count = sum(
        math.prod(parameter.spec.shape)
        for parameter in network.parameters
        if parameter.node is node and parameter.spec.role != "statistic"
    )
    return LayerDescription(title, list(swap_channel_axis(node.output_shape)), parameter_count)
