"""Writing a config that suits a data source, for `nntrain init`."""

from pathlib import Path

from nntrain.config.loading import ConfigOrigin, load_config
from nntrain.config.schema import Config
from nntrain.config.writing import format_initial_config
from nntrain.data.autodetect.directories import LabelsInFileNamesError
from nntrain.data.inputs import Input, to_source
from nntrain.experiments.preparation import prepare_training
from nntrain.tasks.definition import TASK_SCHEMAS, get_task
from nntrain.tasks.registry import TASKS
from nntrain.training.setup import TrainingSetup
from nntrain.training.watcher import Watcher
from nntrain.utils.errors import InputError
from nntrain.utils.files import open_atomic
from nntrain.utils.system import count_available_cores


def write_initial_config(
    source: Input, task_name: str | None, path: Path, watcher: Watcher
) -> None:
    """Autodetect the layout of a source, and write a config with the defaults for it.

    Args:
        source: The training data.
        task_name: The task; None detects it from the data.
        path: The config file to create.
        watcher: Receives a note for each detected property.
    """
    if path.exists():
        raise InputError(f"{path}: already exists; choose another --output")
    task_name = task_name or _detect_task(source)
    config, origin = load_config({"task": task_name, "data": {"train": source}}, TASK_SCHEMAS)
    setup = _prepare_with_detected_labels(config, origin, watcher)
    backbone = get_task(task_name).configurator.suggest_backbone(setup.model.preprocessor)
    if backbone:
        watcher.note(
            f"backbone: {backbone['name']}, which fit downloads once; "
            "remove it to train from scratch"
        )
    text = format_initial_config(
        setup.config,
        TASK_SCHEMAS,
        sample_count=sum(len(split) for split in setup.splits.values()),
        directory=path.resolve().parent,
        backbone=backbone,
    )
    with open_atomic(path, text=True) as file:
        file.write(text)


def _detect_task(source: Input) -> str:
    parsed_source = to_source(source)
    for task_name in TASKS:
        if get_task(task_name).configurator.matches_source(parsed_source):
            return task_name
    return next(iter(TASKS))


def _prepare_with_detected_labels(
    config: Config, origin: ConfigOrigin, watcher: Watcher
) -> TrainingSetup:
    """Prepare the run, and accept a proposed file name pattern, which `fit` only suggests."""
    core_count = count_available_cores()
    try:
        return prepare_training(config, origin, core_count, watcher, metadata_only=True)
    except LabelsInFileNamesError as error:
        pattern = error.pattern
    watcher.note(f"the labels appear to be in the file names, so the config has pattern: {pattern}")
    data = config.data.replace(train=config.data.train.replace(pattern=pattern))
    config = config.replace(data=data)
    return prepare_training(config, origin, core_count, watcher, metadata_only=True)
