"""Migration of checkpoint format 1 (commit 72d6452) to the layout of format 2.

Format 1 stored one JSON document, `metadata`, and had only the tasks classify and siamese.
"""

import hashlib
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from nntrain.data.data_section import HELD_OUT_SPLITS
from nntrain.data.hashing import hash_names
from nntrain.data.labels import normalize_label
from nntrain.data.readers.directory import DirectoryReader
from nntrain.data.readers.reader import COMMON_OPTIONS
from nntrain.data.readers.registry import get_reader_class
from nntrain.data.readers.table import TableReader
from nntrain.data.source import Source
from nntrain.models.checkpoint_file import CheckpointContents
from nntrain.models.migrations.format_1_manifest import Format1Manifest, list_splits_with_source
from nntrain.models.state import ModelState
from nntrain.preprocessing.characters import is_plain_character

ModelT = TypeVar("ModelT", bound=ModelState[Any])
JsonObject = dict[str, Any]

# The order in which format 1 hashed each layer's tensors.
_DIGEST_TENSOR_ORDER = ("weight", "bias", "running_mean", "running_var")


def migrate_contents(contents: CheckpointContents) -> CheckpointContents:
    """Convert the contents of a format 1 file to those of a format 2 file without split members.

    The model that is built from the result must then pass through `restore_identity`.
    """
    metadata = contents.documents["metadata"]
    config = _migrate_config(metadata)
    head = _create_head_record(metadata, config)
    split_sources = _list_split_sources(metadata, config)
    documents = {
        "model": {
            "task": {"name": config["task"], **head},
            "layers": _list_layers(config, class_count=len(metadata["classes"])),
            "preparation": _migrate_preprocessor(metadata),
            "source": config["data"]["train"],
        },
        "training": _create_training_record(metadata, config),
        "splits/sources": {
            name: {"source": source, "samples": 0} for name, source in split_sources.items()
        },
    }
    if metadata.get("position"):
        documents["resume/position"] = _migrate_trainer_state(metadata["position"], head)

    arrays = dict(contents.arrays)
    arrays |= {f"splits/{name}": np.empty((0, 2), np.uint64) for name in split_sources}
    arrays["splits/inherited"] = contents.arrays["training_hashes"]
    arrays["splits/inherited_classes"] = hash_names(metadata["classes"])
    return CheckpointContents(documents, arrays)


def restore_identity(
    model: ModelT, original: CheckpointContents, migrated: CheckpointContents
) -> ModelT:
    """Give a migrated model the digest and the splits that it had under format 1."""
    metadata = original.documents["metadata"]
    manifest = Format1Manifest(
        sources=model.manifest.sources,
        source_sizes={},
        members=model.manifest.members,
        inherited_hashes=model.manifest.inherited_hashes,
        inherited_classes=model.manifest.inherited_classes,
        metadata=metadata,
    )
    layers = migrated.documents["model"]["layers"]
    digest = _compute_digest(metadata["preparation"], layers, original)
    return replace(model, manifest=manifest, digest=digest)


def _migrate_config(metadata: JsonObject) -> JsonObject:
    config: JsonObject = dict(metadata["config"])
    sources = {
        name: _migrate_source(config["data"][name], metadata["classes"])
        for name in list_splits_with_source(config)
    }
    config["data"] = config["data"] | sources
    if config["task"] == "classify":
        config["loss"] = config["loss"] | {"balanced": False}
    return config


def _migrate_source(entry: str | JsonObject, classes: list[str]) -> JsonObject:
    """Drop the options that format 1 ignored, and preserve its spelling of the class names."""
    options: dict[str, Any] = {"path": entry} if isinstance(entry, str) else dict(entry)
    reader_class = get_reader_class(Source(path=options["path"]))
    if reader_class is DirectoryReader:
        options = {key: value for key, value in options.items() if key in COMMON_OPTIONS}
    elif reader_class is not TableReader:
        options = {key: value for key, value in options.items() if key not in ("label", "ignore")}
    original_spellings = {
        normalize_label(name): name for name in classes if normalize_label(name) != name
    }
    if original_spellings:
        options["rename"] = original_spellings | options.get("rename", {})
    return options


def _create_head_record(metadata: JsonObject, config: JsonObject) -> JsonObject:
    head = {"classes": metadata["classes"], "loss": config["loss"]}
    if config["task"] != "classify":
        head["far"] = (config["threshold"] or {}).get("far")
        head["calibration"] = metadata["calibration"]
    return head


def _list_layers(config: JsonObject, class_count: int) -> list[Any]:
    """Return the config's layers, and the output layer that format 1 left implicit."""
    layers = list(config["model"]["layers"])
    if config["task"] == "classify":
        is_binary = config["loss"]["name"] == "sigmoid" and class_count == 2
        layers.append({"dense": 1 if is_binary else class_count})
    return layers


def _migrate_preprocessor(metadata: JsonObject) -> JsonObject:
    record: JsonObject = metadata["preparation"] | {"scaling": metadata["config"]["data"]["scale"]}
    if record.get("style") and all(map(is_plain_character, metadata["classes"])):
        record["style"] = record["style"] | {"ruled": True}
    return record


def _create_training_record(metadata: JsonObject, config: JsonObject) -> JsonObject:
    record = {key: metadata[key] for key in ("nntrain", "step", "history", "gradcheck")}
    record["config"] = config
    # Format 1 did not record which keys the user set. Treating all of them as defaults makes a
    # resumed run keep the stored value of any key that its config omits.
    record["defaulted"] = [*config, "embedding", "model.layers", "train.batch_size", "train.length"]
    record["samples"] = metadata["training_samples"]
    return record


def _list_split_sources(metadata: JsonObject, config: JsonObject) -> dict[str, JsonObject]:
    """Return the source that contains each split."""
    splits_with_source = list_splits_with_source(config)
    pair_file = (config["pairs"] or {}).get("path")
    sources = {}
    for name in metadata["fingerprints"]:
        is_separate = name in HELD_OUT_SPLITS and name in splits_with_source
        source = config["data"][name if is_separate else "train"]
        if pair_file and not is_separate:
            source = source | {"pairs": pair_file, "same": 1}
        elif pair_file and get_reader_class(Source(path=source["path"])) is TableReader:
            source = source | {"pairs": source["path"], "same": 1}
        sources[name] = source
    return sources


def _migrate_trainer_state(position: JsonObject, head: JsonObject) -> JsonObject:
    if not position["best"]:
        return position
    best = dict(position["best"])
    calibration = best.pop("calibration")
    best["task"] = head | {"calibration": calibration} if calibration else head
    return position | {"best": best}


def _compute_digest(
    preprocessor_record: JsonObject, layers: list[Any], contents: CheckpointContents
) -> str:
    """Compute the digest that galleries saved by format 1 contain."""
    float_fields = {
        key: [float(value) for value in preprocessor_record[key]]
        for key in ("levels", "offset", "gain")
    }
    description = repr(preprocessor_record | float_fields) + repr(layers)
    digest = hashlib.sha256(description.encode())
    for layer_index in range(len(layers)):
        for name in _DIGEST_TENSOR_ORDER:
            tensor = contents.arrays.get(f"params/{layer_index}/{name}")
            if tensor is not None:
                digest.update(tensor.tobytes())
    return digest.hexdigest()
