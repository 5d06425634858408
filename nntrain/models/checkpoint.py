"""Converting between a model and the contents of a checkpoint (see docs/checkpoint.md)."""

import json
import os
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from pydantic import ValidationError

from nntrain.data.source import PairSource, Source, parse_source
from nntrain.data.splits.manifest import SplitManifest
from nntrain.models.checkpoint_file import (
    CheckpointContents,
    compute_checksum,
    locate_checkpoint,
    parse_contents,
    read_datasets,
    write_contents,
)
from nntrain.models.head import TaskHead
from nntrain.models.metadata import TrainerState, TrainingMetadata
from nntrain.models.migrations import format_1
from nntrain.models.state import ModelState
from nntrain.nn.layer import Layer, list_nested_layers
from nntrain.nn.losses.loss import Loss
from nntrain.nn.network import Network
from nntrain.preprocessing.registry import load_preprocessor
from nntrain.utils.arrays import Array, allocate_aligned
from nntrain.utils.errors import InputError
from nntrain.utils.plugins import load_installed_plugins
from nntrain.version import __version__

ModelT = TypeVar("ModelT", bound=ModelState[Any])

# What parsing raises on a file that has a valid checksum but arbitrary contents.
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
# A parse error can quote a whole stored value.
_MAX_REASON_LENGTH = 300


class ResumeState(NamedTuple):
    """What a run needs to continue training, in addition to its model.

    Attributes:
        trainer_state: The trainer's counters.
        tensors: Tensors by path. Those below `moments/<k>/`, `best/` and `unaveraged/` are laid
            out like the parameters; those below `loss/` are the loss's own parameters.
    """

    trainer_state: TrainerState
    tensors: Mapping[str, Array]

    def restore_vector(self, network: Network, name: str, out: Array) -> Array:
        """Fill the flat vector `out` from the tensors below `name`, and return it."""
        return _restore_vector(network, self.tensors, name, out)


@dataclass(frozen=True)
class Checkpoint(Generic[ModelT]):
    """A loaded checkpoint.

    Attributes:
        model: The model.
        resume_state: Present only in a run's last.h5.
        format_version: The format of the file, before any migration.
    """

    model: ModelT
    resume_state: ResumeState | None
    format_version: int


def write_checkpoint(
    path: Path, model: ModelState[Any], resume_state: ResumeState | None = None
) -> None:
    """Write a model atomically, with the state for resuming its run if that is given."""
    manifest = model.manifest
    documents: dict[str, Any] = {
        "model": _describe_model(model),
        "training": {"nntrain": __version__, **model.metadata.to_dict()},
        "splits/sources": {
            name: {"source": source.to_config(), "samples": manifest.source_sizes[name]}
            for name, source in manifest.sources.items()
        },
    }
    arrays = {
        f"params/{tensor_path}": tensor
        for tensor_path, tensor in model.network.to_state_dict(model.weights).items()
        if not tensor_path.startswith("loss/")
    }
    arrays |= {f"splits/{name}": members for name, members in manifest.members.items()}
    arrays |= {f"statistics/{name}": array for name, array in model.statistics.items()}
    arrays["splits/inherited"] = manifest.inherited_hashes
    arrays["splits/inherited_classes"] = manifest.inherited_classes
    if resume_state is not None:
        documents["resume/position"] = resume_state.trainer_state.to_dict()
        arrays |= {f"resume/{name}": tensor for name, tensor in resume_state.tensors.items()}
    write_contents(path, CheckpointContents(documents, arrays))


def _describe_model(model: ModelState[Any]) -> dict[str, Any]:
    network = model.network
    document = {
        "task": {"name": model.head.task_name, **model.head.to_dict()},
        "layers": [layer.to_config() for layer in network.layers],
        "backbone": [layer.to_config() for layer in network.backbone],
        "preparation": model.preprocessor.to_dict(),
        "source": model.source.to_config(),
    }
    components = [*list_nested_layers(network.layers), model.head.loss]
    plugin_names = {component.name: component.get_plugin_name() for component in components}
    plugins = {name: plugin for name, plugin in plugin_names.items() if plugin}
    if plugins:
        document["plugins"] = plugins
    return document


def read_checkpoint(
    location: str | os.PathLike[str], get_model_type: Callable[[str], type[ModelT]]
) -> Checkpoint[ModelT]:
    """Read a checkpoint of any released format. The file is not modified.

    Args:
        location: A checkpoint file, or a run directory for its best checkpoint.
        get_model_type: Returns the model class for a task name, or raises `ValueError`.

    Raises:
        InputError: If the file is not a valid checkpoint, or needs a plugin that is not loaded.
    """
    path = locate_checkpoint(location)
    format_version, datasets = read_datasets(path)
    load_installed_plugins()
    try:
        stored_contents = parse_contents(datasets)
        if format_version == 1:
            contents = format_1.migrate_contents(stored_contents)
            model = _build_model(contents, path, get_model_type)
            model = format_1.restore_identity(model, stored_contents, contents)
        else:
            contents = stored_contents
            model = _build_model(contents, path, get_model_type)
        return Checkpoint(model, _build_resume_state(contents), format_version)
    except _PARSE_ERRORS as error:
        raise InputError(f"{path}: is not a valid checkpoint: {_describe_error(error)}") from None


def _describe_error(error: Exception) -> str:
    if isinstance(error, ValidationError):
        details = error.errors()[0]
        reason = ": ".join([*map(str, details["loc"]), details["msg"]])
    else:
        reason = str(error)
    return textwrap.shorten(reason, _MAX_REASON_LENGTH, placeholder=" ...")


def _build_model(
    contents: CheckpointContents, path: Path, get_model_type: Callable[[str], type[ModelT]]
) -> ModelT:
    document = contents.documents["model"]
    _require_plugins(document.get("plugins", {}), path)
    head_record = dict(document["task"])
    model_type = get_model_type(head_record.pop("name"))
    head = model_type.head_type.model_validate(head_record)
    preprocessor = load_preprocessor(document["preparation"])
    network = Network(
        [Layer.parse(entry) for entry in document.get("layers", ())],
        preprocessor.input_shape,
        backbone=[Layer.parse(entry) for entry in document.get("backbone", ())],
    )
    dtype = np.result_type(*contents.get_group("params").values())
    weights = allocate_aligned((network.size,), dtype)
    _restore_vector(network, contents.arrays, "params", weights)
    training_record = dict(contents.documents["training"])
    del training_record["nntrain"]  # The version that wrote the file is informational.
    return model_type(
        head=head,
        network=network,
        weights=weights,
        preprocessor=preprocessor,
        source=_parse_stored_source(document["source"]),
        metadata=TrainingMetadata.model_validate(training_record),
        manifest=_build_manifest(contents),
        statistics=contents.get_group("statistics"),
        digest=_compute_digest(contents, head),
        path=path,
    )


def _require_plugins(plugins: Mapping[str, str], path: Path) -> None:
    """Raise if a stored layer or loss is not registered. A checkpoint never triggers an import."""
    for name, plugin in plugins.items():
        if name not in Layer.get_registry() and name not in Loss.get_registry():
            raise InputError(
                f"{path}: uses '{name}' from the plugin {plugin}, which is not loaded; run "
                f"`nntrain --plugin {plugin} ...`, or in Python import the plugin first"
            )


def _restore_vector(
    network: Network, tensors: Mapping[str, Array], group_name: str, out: Array
) -> Array:
    """Fill `out` from the tensors below `group_name`, checking their shapes and values.

    `out` may be shorter than the parameter vector: optimizer state omits the frozen parameters.
    """
    state_dict = {}
    for parameter in network.parameters:
        if parameter.span.stop > len(out):
            continue
        tensor_path = f"{group_name}/{parameter.path}"
        tensor = tensors[tensor_path]
        if tensor.shape != parameter.stored_shape or not np.isfinite(tensor).all():
            raise ValueError(
                f"{tensor_path} must be a finite tensor of shape {list(parameter.stored_shape)}"
            )
        state_dict[parameter.path] = tensor
    return network.load_state_dict(state_dict, out)


def _parse_stored_source(entry: Any) -> Source:
    if isinstance(entry, dict) and "pairs" in entry:
        return PairSource.model_validate(entry)
    return parse_source(entry)


def _build_manifest(contents: CheckpointContents) -> SplitManifest:
    splits = contents.documents["splits/sources"]
    return SplitManifest(
        sources={name: _parse_stored_source(split["source"]) for name, split in splits.items()},
        source_sizes={name: split["samples"] for name, split in splits.items()},
        members={name: contents.arrays[f"splits/{name}"] for name in splits},
        inherited_hashes=contents.arrays["splits/inherited"],
        inherited_classes=contents.arrays["splits/inherited_classes"],
    )


def _compute_digest(contents: CheckpointContents, head: TaskHead) -> str:
    """Hash everything that determines the model's outputs.

    Saved galleries store this digest, so its definition must never change.
    """
    document = contents.documents["model"]
    # Integers are parsed as floats, so that 1 and 1.0 give the same digest.
    structure = json.dumps([document["layers"], document["preparation"]])
    description = [*json.loads(structure, parse_int=float), *head.get_digest_options()]
    arrays = {
        name: array
        for name, array in contents.arrays.items()
        if name.startswith(("params/", "statistics/"))
    }
    return compute_checksum({"": np.array(repr(description).encode()), **arrays}, 0)


def _build_resume_state(contents: CheckpointContents) -> ResumeState | None:
    if "resume/position" not in contents.documents:
        return None
    trainer_state = TrainerState.model_validate(contents.documents["resume/position"])
    return ResumeState(trainer_state, contents.get_group("resume"))
