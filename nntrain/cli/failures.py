"""Converting exceptions to error messages and exit statuses."""

import re
import signal
import traceback

import click

from nntrain.cli.signals import SignalExit, signal_state
from nntrain.cli.streams import discard_output, print_message
from nntrain.utils.errors import CheckError, Interrupted, NntrainError

# Status 1 is a failed check or a bug, and status 2 is invalid input or usage.
CHECK_FAILED_STATUS = 1
INVALID_INPUT_STATUS = 2
# By the shell's convention, a process that a signal ends has this status plus the signal number.
SIGNAL_STATUS_BASE = 128
BROKEN_PIPE_STATUS = SIGNAL_STATUS_BASE + 13  # SIGPIPE, which Windows does not define.
STDOUT_DESCRIPTOR = 1


def get_exit_status(error: BaseException) -> int:
    """Return the exit status for an exception."""
    match error:
        case Interrupted() | SignalExit() | click.Abort():
            return SIGNAL_STATUS_BASE + (signal_state.last_signal or signal.SIGINT)
        case SystemExit(code=int(status)):
            return status
        case CheckError():
            return CHECK_FAILED_STATUS
        case NntrainError() | click.ClickException() | OSError() | MemoryError():
            return INVALID_INPUT_STATUS
    return CHECK_FAILED_STATUS


def report_failure(error: BaseException) -> int:
    """Print the message for an exception, and return the exit status."""
    match error:
        case BrokenPipeError():
            discard_output(STDOUT_DESCRIPTOR)
            return BROKEN_PIPE_STATUS
        case SystemExit():
            pass
        case click.ClickException():
            error.show()
        case Interrupted():
            print_message(str(error))
        case SignalExit() | click.Abort():
            print_message("interrupted")
        case NntrainError():
            # Each line is a separate error, unless it is indented.
            print_message(re.sub(r"(?m)^(?=\S)", "error: ", str(error)))
        case OSError():
            _report_os_error(error)
        case MemoryError():
            print_message(
                "error: out of memory; use less data, smaller images, or a smaller model or batch"
            )
        case _:
            traceback.print_exception(error)
    return get_exit_status(error)


def _report_os_error(error: OSError) -> None:
    print_message(f"error: {error.filename or 'output'}: {error.strerror or error}")
    if error.filename is None:  # Writing to stdout failed, as it does on a full disk.
        discard_output(STDOUT_DESCRIPTOR)
