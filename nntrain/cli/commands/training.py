"""The commands that take a config: fit, gradcheck, sweep and schema."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nntrain.cli import options
from nntrain.cli.failures import get_exit_status, report_failure
from nntrain.cli.signals import signal_state
from nntrain.cli.streams import is_json_requested, print_message, print_result
from nntrain.utils.errors import Interrupted

if TYPE_CHECKING:
    from nntrain.parallel.mpi import Communicator
    from nntrain.training.watcher import Watcher

# A failed rank sleeps for rank * ABORT_STAGGER_SECONDS, so that the lowest failed rank reports its
# error and aborts the others.
ABORT_STAGGER_SECONDS = 0.1


@contextlib.contextmanager
def _start_job(*, use_mpi: bool) -> Iterator[tuple["Communicator", "Watcher"]]:
    """Yield this process's communicator and watcher. Only rank 0 shows progress.

    If any rank fails, all ranks exit and one of them reports the error.
    """
    from nntrain.cli.console import ConsoleWatcher, SignalWatcher
    from nntrain.parallel.mpi import Communicator, MpiCommunicator
    from nntrain.training.watcher import WatcherList

    communicator = MpiCommunicator() if use_mpi else Communicator()
    is_main_rank = communicator.rank == 0
    watcher = WatcherList([SignalWatcher(), ConsoleWatcher()]) if is_main_rank else SignalWatcher()
    try:
        yield communicator, watcher
    except BaseException as error:
        if isinstance(communicator, MpiCommunicator) and not communicator.wait_for_all_failures():
            # Some ranks have not failed, and would wait for this one forever.
            time.sleep(ABORT_STAGGER_SECONDS * communicator.rank)
            print_message(f"rank {communicator.rank} failed:")
            communicator.abort(report_failure(error))
        if not is_main_rank:
            raise SystemExit(get_exit_status(error)) from None
        raise
    finally:
        signal_state.is_deferred = False


@click.command("fit")
@click.argument("config", type=options.PATH, default="config.yaml")
@options.overrides
@options.declare_output("The run directory.  [default: runs/<name of the config>]")
@click.option("--resume", is_flag=True, help="Continue the run from its last.h5.")
@click.option(
    "--folds",
    type=click.IntRange(2),
    metavar="K",
    help="Cross-validate, and list probable label errors.",
)
@click.option(
    "--tensorboard", is_flag=True, help="Write event files to tensorboard/ in the run directory."
)
@options.mpi_flag
@options.json_flag
def run_fit(
    config: Path,
    overrides: dict[str, Any],
    output: Path | None,
    resume: bool,
    folds: int | None,
    tensorboard: bool,
    mpi: bool,
) -> None:
    """Check the gradients, train, evaluate and save.

    CONFIG defaults to config.yaml. Ctrl-C saves the run, and --resume continues it.

    \b
    Examples:
      nntrain fit configs/digits.yaml --set train.epochs=5
      nntrain fit configs/digits.yaml --folds 5
    """
    from nntrain.cli.summaries import format_run
    from nntrain.experiments.fitting import fit

    with _start_job(use_mpi=mpi) as (communicator, watcher):
        try:
            run = fit(
                config,
                overrides,
                output=output,
                resume=resume,
                folds=folds,
                watcher=watcher,
                tensorboard=tensorboard,
                communicator=communicator,
            )
        except Interrupted as error:
            raise Interrupted(f"{error}; to continue, run the same command with --resume") from None
    if communicator.rank == 0:
        print_result(run.to_dict(), format_run(run))


@click.command("gradcheck")
@click.argument("config", type=options.PATH, required=False)
@options.overrides
@click.option("--all", "every_weight", is_flag=True, help="Check every weight separately (slow).")
@options.json_flag
def run_gradcheck(config: Path | None, overrides: dict[str, Any], every_weight: bool) -> None:
    """Compare backpropagation with numerical gradients.

    With a CONFIG it checks that experiment, as fit does. Without one, it checks every layer and
    every loss.

    \b
    Example:
      nntrain gradcheck configs/ocr-sigmoid.yaml --all
    """
    from nntrain.cli.summaries import format_gradient_report
    from nntrain.experiments.gradient_check import gradcheck

    report = gradcheck(config, overrides, every_weight)
    print_result(report.to_dict(), format_gradient_report(report))
    report.raise_if_failed()


@click.command("sweep")
@click.argument("config", type=options.PATH)
@options.overrides
@click.option("--jobs", type=click.IntRange(1), default=1, help="Number of concurrent trials.")
@options.declare_output("The sweep directory.  [default: runs/<name of the config>]")
@options.mpi_flag
@options.json_flag
def run_sweep(
    config: Path, overrides: dict[str, Any], jobs: int, output: Path | None, mpi: bool
) -> None:
    """Search the hyperparameters in a config's sweep section.

    Trials are ranked on validation data, and only the best one is tested. To continue an
    interrupted sweep, run the same command again.

    \b
    Example:
      nntrain sweep configs/ocr-sweep.yaml --jobs 2
    """
    from nntrain.cli.summaries import format_sweep
    from nntrain.experiments.sweep import runner

    with _start_job(use_mpi=mpi) as (communicator, watcher):
        result = runner.run_sweep(config, overrides, output, jobs, watcher, communicator)
    if result is not None:  # Only rank 0 has a result.
        print_result(result.to_dict(), format_sweep(result))


@click.command("schema")
@options.json_flag
def run_schema() -> None:
    """Print the JSON Schema of a config, for editors.

    \b
    Example:
      nntrain schema > nntrain.schema.json
    """
    from nntrain.config.json_schema import build_json_schema
    from nntrain.tasks.definition import TASK_SCHEMAS

    indent = None if is_json_requested() else 2
    click.echo(json.dumps(build_json_schema(TASK_SCHEMAS), indent=indent))


COMMANDS = (run_fit, run_gradcheck, run_sweep, run_schema)
