"""The parameter types and the options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from typing_extensions import override

from nntrain.cli.streams import JSON_FLAG_KEY


class _SourceType(click.ParamType[Any]):
    """A dataset name or a path; or, in braces, a YAML mapping as in a config."""

    name = "source"

    @override
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if not value.startswith("{") or Path(value).exists():
            return value
        from nntrain.config.yaml_io import parse_yaml

        return parse_yaml(value, "the source").value


def _parse_assignments(
    context: click.Context, parameter: click.Parameter, assignments: tuple[str, ...]
) -> dict[str, Any]:
    from nntrain.config.overrides import parse_overrides

    return parse_overrides(assignments)


def _store_json_flag(context: click.Context, parameter: click.Parameter, is_set: bool) -> None:
    context.meta[JSON_FLAG_KEY] = is_set


PATH = click.Path(path_type=Path)
SOURCE = _SourceType()

json_flag = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=_store_json_flag,
    help="Print one JSON object.",
)
checkpoint = click.option(
    "--checkpoint", required=True, type=PATH, help="A checkpoint file or a run directory."
)
overrides = click.option(
    "--set",
    "overrides",
    multiple=True,
    callback=_parse_assignments,
    metavar="KEY=VALUE",
    help="Override a config key, as in optimizer.lr=1e-3. The value is YAML.",
)
gallery = click.option(
    "--gallery", type=SOURCE, help="Labeled reference samples, or a file written by embed."
)
min_score = click.option(
    "--min-score",
    type=click.FloatRange(0, 1),
    help="Flag lower scores as unsure.  [default: chosen on validation data]",
)
mpi_flag = click.option("--mpi", is_flag=True, help="Divide the work among the ranks of mpiexec.")


def declare_output(help_text: str, **settings: Any) -> Callable[[Any], Any]:
    """Return the `--output` option of a command. `settings` are passed to `click.option`."""
    return click.option("--output", type=PATH, help=help_text, **settings)
