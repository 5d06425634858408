"""The command group, and the process's entry point."""

import gc
import logging
import os
import signal
import sys
from typing import NoReturn

import click
from typing_extensions import override

from nntrain.cli.commands import data, inference, training
from nntrain.cli.failures import report_failure
from nntrain.cli.signals import signal_state
from nntrain.cli.streams import MessageHandler
from nntrain.utils.plugins import load_plugin
from nntrain.utils.system import SINGLE_THREAD_BLAS_ENV
from nntrain.version import __version__

HELP_WIDTH = 100
# Imports create many objects and no garbage, so the default threshold of 700 only wastes time.
GC_THRESHOLD = 100_000


class _CommandGroup(click.Group):
    @override
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError as error:
            # click would exit with status 1, which here means that a check failed.
            return report_failure(error)


@click.group(
    cls=_CommandGroup,
    commands=[*data.COMMANDS, *training.COMMANDS, *inference.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="nntrain")
@click.option(
    "--plugin",
    "plugins",
    multiple=True,
    metavar="MODULE",
    help="First import this module or .py file, which defines custom layers or losses.",
)
def nntrain(plugins: tuple[str, ...]) -> None:
    """Train character classifiers, text recognizers and Siamese verifiers on a CPU.

    \b
    Starting from a directory with a subdirectory of images for each class, or from a CSV file:
      nntrain init my_data
      nntrain fit config.yaml
      nntrain predict --checkpoint runs/config new_image.png
    """
    for plugin in plugins:
        load_plugin(plugin)


def run(arguments: list[str] | None = None) -> int:
    """Run a command in this process, and return its exit status.

    Args:
        arguments: The command line without the program name; by default `sys.argv[1:]`.
    """
    signal_state.reset()
    logger = logging.getLogger("nntrain")
    logger.setLevel(logging.INFO)
    handler = MessageHandler()
    logger.addHandler(handler)
    try:
        status = nntrain.main(
            arguments, "nntrain", standalone_mode=False, max_content_width=HELP_WIDTH
        )
        sys.stdout.flush()
    except BaseException as error:
        return report_failure(error)
    finally:
        logger.removeHandler(handler)
    return status or 0


def main() -> NoReturn:
    """Configure the process, run the command in `sys.argv`, and exit with its status."""
    # nntrain parallelizes over its own workers, with one BLAS thread each.
    for name, value in SINGLE_THREAD_BLAS_ENV.items():
        os.environ.setdefault(name, value)
    # nntrain needs no pydantic plugin, and searching for them reads every package's metadata.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    gc.set_threshold(GC_THRESHOLD)
    for stream_name in ("stdout", "stderr"):
        if getattr(sys, stream_name) is None:  # The stream was closed before the process started.
            setattr(sys, stream_name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
        getattr(sys, stream_name).reconfigure(errors="backslashreplace")
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal_state.handle_signal)
    status = run()
    gc.freeze()  # This skips the collection at interpreter shutdown.
    sys.exit(status)
