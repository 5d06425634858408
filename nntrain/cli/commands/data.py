"""The commands that examine or download data: init, inspect and fetch."""

from pathlib import Path
from typing import Any

import click

from nntrain.cli import options
from nntrain.cli.streams import print_message, print_result, quote_path
from nntrain.tasks.registry import TASKS
from nntrain.utils.formatting import format_table

_TASK_SUMMARIES = "; ".join(f"{name} {entry.summary}" for name, entry in TASKS.items())


@click.command("init")
@click.argument("source", type=options.SOURCE)
@click.option(
    "--task",
    type=click.Choice(list(TASKS)),
    help=f"{_TASK_SUMMARIES}.  [default: detected from the data]",
)
@options.declare_output("The config file to create.", default="config.yaml", show_default=True)
@options.json_flag
def run_init(source: Any, task: str | None, output: Path) -> None:
    """Write a config that suits your data.

    SOURCE is a directory with a subdirectory of images for each class, a zip archive of one, a
    table, an array file, or a named dataset. In braces it takes options, as in a config.

    \b
    Examples:
      nntrain init my_letters
      nntrain init '{path: table.csv, label: digit}' --output table.yaml
    """
    from nntrain.cli.console import ConsoleWatcher
    from nntrain.experiments.initial_config import write_initial_config

    write_initial_config(source, task, output, ConsoleWatcher())
    text = f"wrote {output}\nnext:\n  nntrain fit {quote_path(output)}"
    print_result({"config": str(output)}, text)


@click.command("inspect")
@click.argument("target", type=options.SOURCE)
@options.overrides
@options.declare_output("Draw a contact sheet to this PNG file.")
@options.json_flag
def run_inspect(target: Any, overrides: dict[str, Any], output: Path | None) -> None:
    """Describe a data source, a config or a checkpoint.

    The contact sheet shows the network's input, for a config with its augmentation. For a
    checkpoint it shows the first layer's weights.

    \b
    Example:
      nntrain inspect mnist-5k --output sheet.png
    """
    from nntrain.cli.console import ConsoleWatcher
    from nntrain.cli.output_protection import check_output_path
    from nntrain.cli.summaries import format_description
    from nntrain.reporting.inspection import inspect_target

    if output:
        check_output_path(output, [".png"], [target])
    description = inspect_target(target, overrides, output, ConsoleWatcher()).to_dict()
    if output:
        description["sheet"] = str(output)
    print_result(description, format_description(description))


@click.command("fetch")
@click.argument("name", required=False)
@options.json_flag
def run_fetch(name: str | None) -> None:
    """Download a named dataset or a backbone, or list them.

    Datasets are stored in $NNTRAIN_DATA, or else in your cache directory. Backbones are stored in
    Hugging Face's cache.

    \b
    Example:
      nntrain fetch mnist
    """
    if name:
        directory = _download_by_name(name)
        print_result({"name": name, "folder": str(directory)}, f"{name} is in {directory}")
    else:
        _print_catalog()


def _download_by_name(name: str) -> Path:
    from nntrain.cli.console import ConsoleWatcher
    from nntrain.config.backbone import BACKBONE_BLOCKS
    from nntrain.data.readers.catalog import fetch_dataset
    from nntrain.models.backbone_download import fetch_backbone

    if name in BACKBONE_BLOCKS:
        return fetch_backbone(name, print_message).parent
    dataset_name, _, _ = name.partition(":")
    return fetch_dataset(dataset_name, ConsoleWatcher().create_download_bar, verify=True)


def _print_catalog() -> None:
    from nntrain.config.backbone import BACKBONE_BLOCKS
    from nntrain.data.readers.catalog import NAMED_DATASETS, list_missing_files
    from nntrain.models.backbone_download import find_cached_backbone

    datasets = {}
    backbones = {}
    rows = []
    for name, dataset in NAMED_DATASETS.items():
        is_present = not list_missing_files(name)
        datasets[name] = {"summary": dataset.summary, "present": is_present}
        rows.append((name, "present" if is_present else "", dataset.summary))
    for name in BACKBONE_BLOCKS:
        is_present = find_cached_backbone(name) is not None
        backbones[name] = {"present": is_present}
        rows.append((name, "present" if is_present else "", "a backbone, trained on ImageNet"))
    print_result({"sets": datasets, "backbones": backbones}, format_table(rows, "<<<"))


COMMANDS = (run_init, run_inspect, run_fetch)
