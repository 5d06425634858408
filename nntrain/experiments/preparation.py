"""Turning a user's config into everything that training starts from."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from nntrain.config.loading import ConfigOrigin
from nntrain.config.overrides import parse_key_path
from nntrain.config.resolver import resolve_config
from nntrain.config.schema import Config, ResolvedConfig
from nntrain.data.datasets import Dataset
from nntrain.data.pipeline import DataRequest, LoadedData, ModelData, load_data, reload_data
from nntrain.data.readers.catalog import NAMED_DATASETS, fetch_dataset
from nntrain.experiments.fine_tuning import inherit_parent_config
from nntrain.models.backbone import (
    create_backbone_layers,
    list_frozen_paths,
    load_backbone_tensors,
)
from nntrain.models.head import TaskHead
from nntrain.models.metadata import TrainingMetadata
from nntrain.models.model import AnyModel
from nntrain.models.weight_import import import_matlab_weights, import_parent_weights
from nntrain.nn.initializers import create_initial_weights
from nntrain.nn.network import LayerShapeError, Network
from nntrain.tasks.configurator import Configurator
from nntrain.tasks.definition import get_task
from nntrain.tasks.loading import get_model_type, load
from nntrain.training.resume import inherit_saved_config, list_defaulted_keys
from nntrain.training.setup import TrainingSetup, estimate_training_memory
from nntrain.training.watcher import Watcher
from nntrain.utils.limits import require_memory
from nntrain.utils.settings import KeyPath


def prepare_training(
    config: Config,
    origin: ConfigOrigin,
    core_count: int,
    watcher: Watcher,
    *,
    saved: AnyModel | None = None,
    metadata_only: bool = False,
) -> TrainingSetup:
    """Load the data, resolve the config, and build and initialize the model.

    Args:
        config: The user's config.
        origin: Where its values came from, for error messages.
        core_count: The default for `train.threads`.
        watcher: Receives notes about the data, and download progress.
        saved: The last model of the run to resume. The result has that run's splits and resolved
            defaults, but not yet its weights.
        metadata_only: Skip the work that the defaults do not depend on, such as decoding every
            image. The result cannot be trained.

    Raises:
        InputError: If the data cannot be read or the config does not suit it.
    """
    task = get_task(config.task)
    configurator = task.configurator
    _fetch_named_datasets(config, watcher)
    parent = None
    if saved is not None:
        defaulted_keys = saved.metadata.defaulted_keys
        config = inherit_saved_config(config, saved)
        data = reload_data(config.data, config.pair_file, _get_model_data(saved))
    else:
        defaulted_keys = list_defaulted_keys(config)
        if config.model.weights and not config.model.has_matlab_weights:
            parent = load(config.model.weights)
            config = inherit_parent_config(config, parent, configurator)
        data = _load_new_data(config, configurator, parent, metadata_only=metadata_only)

    notes = list(data.notes)
    data = replace(data, splits=configurator.check_splits(config, data.splits))
    train_dataset = configurator.select_training_data(config, data, notes.append)
    resolved = resolve_config(
        config,
        configurator.choose_defaults(config, data.preprocessor, train_dataset),
        data.section,
        epoch_size=train_dataset.epoch_size,
        core_count=core_count,
        is_resumed=saved is not None,
    )
    for note in notes:
        watcher.note(note)

    base_model = saved or parent
    head = configurator.create_head(resolved, data, base_model.head if base_model else None)
    try:
        network = _build_network(resolved, head, data, train_dataset, base_model)
        configurator.check_network(head, network)
    except LayerShapeError as error:
        raise origin.create_error([_locate_layer_error(error)]) from None
    errors = [*task.schema.find_config_errors(resolved), *_find_errors(resolved, data, network)]
    if errors:
        raise origin.create_error(errors)
    training_task = task.create_training_task(resolved)
    require_memory(
        estimate_training_memory(resolved, training_task, network),
        f"training {network.trainable_size:,} parameters on batches of "
        f"{resolved.train.batch_size:,}",
        "use smaller layers, a smaller data.shape or a smaller train.batch_size",
    )

    model = _create_model(resolved, head, network, data, train_dataset, defaulted_keys)
    if saved is None:
        _load_pretrained_weights(model, resolved, parent, watcher.note, metadata_only=metadata_only)
    return TrainingSetup(
        config=resolved,
        task=training_task,
        splits=data.splits,
        train_dataset=train_dataset,
        model=model,
    )


def _fetch_named_datasets(config: Config, watcher: Watcher) -> None:
    for source in config.data.get_sources().values():
        if source.path in NAMED_DATASETS:
            fetch_dataset(source.path, watcher.create_download_bar)


def _get_model_data(model: AnyModel) -> ModelData:
    return ModelData(
        preprocessor=model.preprocessor, manifest=model.manifest, classes=model.classes
    )


def _load_new_data(
    config: Config, configurator: Configurator, parent: AnyModel | None, *, metadata_only: bool
) -> LoadedData:
    request = DataRequest(
        section=config.data,
        pair_file=config.pair_file,
        seed=config.seed,
        choose_split_rule=configurator.choose_split_rule,
        parent=_get_model_data(parent) if parent else None,
        labels_are_text=configurator.labels_are_text,
        expects_raw_values=config.model.has_matlab_weights,
        metadata_only=metadata_only,
        hints=configurator.get_preprocessing_hints(config),
        needs_validation=bool(config.train.patience),
    )
    return load_data(request)


def _build_network(
    config: ResolvedConfig,
    head: TaskHead,
    data: LoadedData,
    train_dataset: Dataset,
    base_model: AnyModel | None,
) -> Network:
    """Lay out the backbone, the config's layers, the head's layers and the loss's layers."""
    frozen_paths = [str(path) for path in config.model.frozen]
    backbone_layers = []
    if config.model.backbone:
        # A checkpoint contains its backbone, so the original weights file may be gone.
        backbone_layers = list(base_model.network.backbone) if base_model else []
        backbone_layers = backbone_layers or create_backbone_layers(config.model.backbone)
        frozen_paths += list_frozen_paths(config.model.backbone, backbone_layers)
    class_sizes = np.bincount(train_dataset.labels, minlength=len(train_dataset.classes))
    return Network(
        config.model.layers + head.create_layers(),
        data.preprocessor.input_shape,
        frozen=frozen_paths,
        loss_layers=config.loss.create_layers(class_sizes),
        backbone=backbone_layers,
    )


def _locate_layer_error(error: LayerShapeError) -> tuple[KeyPath, str]:
    """Return the config key of the top-level layer that contains the error, and the message."""
    top_level_path, _, nested_path = error.path.partition("/")
    key = "model.backbone" if top_level_path == "backbone" else f"model.layers.{top_level_path}"
    message = f"layer {error.path}, {error}" if nested_path else str(error)
    return parse_key_path(key), message


def _find_errors(
    config: ResolvedConfig, data: LoadedData, network: Network
) -> Iterator[tuple[KeyPath, str]]:
    """Yield the config errors that show only once the data and the network are known."""
    if not network.trainable_size and config.train.steps != 0:
        yield ("model", "layers"), "has no trainable weights; add a dense layer"
    layer_paths = {"backbone", *(node.path for node in network.nodes)}
    for path in sorted(set(network.frozen) - layer_paths):
        yield ("model", "frozen"), f"there is no layer {path}; `nntrain inspect CONFIG` lists them"
    if config.augment and data.preprocessor.content is None:
        yield ("augment",), "applies to images, but the data is tabular features; remove it"
    if config.train.batch_size < 2 and network.has_statistics:
        yield ("train", "batch_size"), "batch_norm needs at least 2 samples; increase it"
    if config.train.patience and "validation" not in data.splits:
        yield ("train", "patience"), "needs a validation split; set data.validation"


def _create_model(
    config: ResolvedConfig,
    head: TaskHead,
    network: Network,
    data: LoadedData,
    train_dataset: Dataset,
    defaulted_keys: tuple[str, ...],
) -> AnyModel:
    metadata = TrainingMetadata(
        config=config.to_dict(), defaulted_keys=defaulted_keys, sample_count=len(train_dataset)
    )
    return get_model_type(config.task)(
        head=head,
        network=network,
        weights=create_initial_weights(network, config.model.init, config.seed, config.train.dtype),
        preprocessor=data.preprocessor,
        source=config.data.train,
        metadata=metadata,
        manifest=data.manifest,
    )


def _load_pretrained_weights(
    model: AnyModel,
    config: ResolvedConfig,
    parent: AnyModel | None,
    note: Callable[[str], None],
    *,
    metadata_only: bool,
) -> None:
    """Overwrite the random initial weights with those of `model.backbone` and `model.weights`."""
    network = model.network
    parent_has_backbone = parent is not None and bool(parent.network.backbone)
    if config.model.backbone and not parent_has_backbone and not metadata_only:
        state_dict = network.to_state_dict(model.weights)
        tensors = load_backbone_tensors(config.model.backbone, state_dict, note)
        network.load_state_dict(tensors, model.weights)
    if config.model.weights and parent is not None:
        import_parent_weights(model, parent, Path(config.model.weights), note)
    elif config.model.weights:
        import_matlab_weights(model, Path(config.model.weights))
