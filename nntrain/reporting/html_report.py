"""Rendering the HTML report, which is one self-contained file."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from nntrain.config.writing import format_config
from nntrain.reporting.comparison_page import ComparisonPage, build_comparison_page
from nntrain.reporting.run_page import RunPage, build_run_page
from nntrain.reporting.run_records import list_completed_trials
from nntrain.tasks.definition import get_task
from nntrain.tasks.loading import load
from nntrain.utils.files import open_atomic
from nntrain.utils.formatting import format_metric, format_percent
from nntrain.version import __version__
from nntrain.visualization.charts import PALETTE

COMPARISON_TEMPLATE = "reporting/templates/comparison.html"


def write_report(runs: Sequence[Path], output: Path) -> None:
    """Write the report of one run, or a comparison of several.

    Args:
        runs: Run directories, checkpoints, or sweep directories, which stand for their best trials.
        output: The HTML file to write.
    """
    models = [load(path) for run in runs for path in _expand_sweep(run)]
    page: RunPage | ComparisonPage
    if len(models) == 1:
        template_name = get_task(models[0].head.task_name).presenter.report_template
        page = build_run_page(models[0])
    else:
        template_name = COMPARISON_TEMPLATE
        page = build_comparison_page(models, sweep_directory=runs[0] if len(runs) == 1 else None)
    template = _create_environment().get_template(template_name)
    html = template.render(version=__version__, **vars(page))
    with open_atomic(output, text=True) as file:
        # A file name may contain surrogates, which UTF-8 cannot encode.
        file.write(html.encode(errors="replace").decode())


def _expand_sweep(run: Path) -> list[Path]:
    """Return as many of a sweep's best trials as there are colors, or else `run` itself."""
    trials = list_completed_trials(run)[: len(PALETTE)]
    return [trial.directory for trial in trials] or [run]


def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nntrain", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "thousands": "{:,}".format,
        "percent": format_percent,
        "metric": format_metric,
        "yaml": format_config,
    }
    return environment
