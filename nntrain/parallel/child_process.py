"""Child interpreters, and the channels between a child and its parent.

A child is a new interpreter that never imports the parent's script. Unlike with `multiprocessing`,
the script therefore needs no `__main__` guard, and it may be a notebook. A child ignores SIGINT and
SIGTERM, which a terminal or a scheduler sends to the whole process group: the parent handles them
and decides when the child stops.

The parent sends payloads through the child's standard input, and the file descriptors of their
shared memory through a Unix socket. The child replies with pickles on its standard output.
"""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from nntrain.parallel.payload import Payload
from nntrain.parallel.shared_memory import NO_DESCRIPTOR, SharedSegment
from nntrain.utils import plugins

# Windows cannot pass descriptors, and finds shared memory by its key instead.
CAN_PASS_DESCRIPTORS = sys.platform != "win32"
STDOUT_DESCRIPTOR = 1
STDERR_DESCRIPTOR = 2

# The child's program. The garbage collection threshold is raised because imports create many
# objects and no garbage.
_BOOTSTRAP_SOURCE = f"""
import gc, pickle, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
gc.set_threshold(100_000)
sys.path[:] = pickle.load(sys.stdin.buffer)
from {__name__} import run_child
run_child()
"""


class ConnectionClosedError(Exception):
    """The process at the other end of a channel has exited."""


class _StartMessage(NamedTuple):
    """What a child needs before it can receive a payload."""

    main: Callable[["ParentConnection"], None]
    parent_pid: int
    socket_descriptor: int | None
    plugins: tuple[str, ...]


def can_start_processes() -> bool:
    """Return False if Python is frozen or embedded in another program, such as a web server."""
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    return is_python and not getattr(sys, "frozen", False)


def describe_exit_status(status: int) -> str:
    """Describe a `Popen.returncode` as a predicate, such as "exited with status 3"."""
    if status >= 0:
        return f"exited with status {status}"
    signal_name = signal.Signals(-status).name
    if signal_name == "SIGKILL":
        return "was killed by SIGKILL, which can mean that the system ran out of memory"
    return f"was killed by {signal_name}"


class ChildProcess:
    """The parent's handle on a child interpreter. The constructor starts the child.

    Args:
        main: Module-level function of nntrain that the child calls, after loading the plugins that
            the parent has loaded.
        environment: Variables to set in the child, in addition to the parent's.

    Attributes:
        process: The running interpreter.
    """

    def __init__(
        self,
        main: Callable[["ParentConnection"], None],
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._socket: socket.socket | None = None
        socket_descriptor = None
        with contextlib.ExitStack() as stack:
            if CAN_PASS_DESCRIPTORS:
                self._socket, child_socket = socket.socketpair()
                socket_descriptor = stack.enter_context(child_socket).fileno()
            self.process = subprocess.Popen(
                # -P keeps the working directory off sys.path.
                [sys.executable, "-P", "-c", _BOOTSTRAP_SOURCE],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                # pydantic's search for its own plugins reads the metadata of every package.
                env={"PYDANTIC_DISABLE_PLUGINS": "1", **os.environ, **(environment or {})},
                pass_fds=() if socket_descriptor is None else (socket_descriptor,),
            )
        self._input = cast(IO[bytes], self.process.stdin)
        self._output = cast(IO[bytes], self.process.stdout)
        self._write_message(sys.path)
        self._write_message(
            _StartMessage(main, os.getpid(), socket_descriptor, plugins.get_loaded_plugins())
        )

    def send(self, payload: Payload) -> None:
        """Send a payload. If the child has died, do nothing: its exit status reports that.

        On Windows, the caller must keep `payload` alive until the child has received it.
        """
        segment_sizes = {segment.key: len(segment) for segment in payload.segments}
        self._write_message((segment_sizes, payload.data))
        if self._socket is not None:
            with contextlib.suppress(OSError):
                for segment in payload.segments:
                    # A descriptor can only be sent along with at least one byte.
                    socket.send_fds(self._socket, [b"\0"], [segment.descriptor])

    def receive(self) -> Any:
        """Wait for the child's next reply.

        Raises:
            ConnectionClosedError: If the child exits first.
        """
        return _read_message(self._output)

    def close(self) -> int:
        """Close the channels, wait for the child to exit, and return its exit status."""
        self._output.close()
        with contextlib.suppress(OSError):  # Closing flushes, which fails if the child has died.
            self._input.close()
        if self._socket is not None:
            self._socket.close()
        return self.process.wait()

    def _write_message(self, message: Any) -> None:
        with contextlib.suppress(OSError):
            pickle.dump(message, self._input)
            self._input.flush()


class ParentConnection:
    """A child's end of the channels to its parent."""

    def __init__(self, parent_pid: int, socket_descriptor: int | None) -> None:
        self._parent_pid = parent_pid
        self._socket = None
        if socket_descriptor is not None:
            self._socket = socket.socket(fileno=socket_descriptor)
        # Anything that the child prints goes to stderr, where it cannot corrupt a reply.
        self._output = os.fdopen(os.dup(STDOUT_DESCRIPTOR), "wb")
        os.dup2(STDERR_DESCRIPTOR, STDOUT_DESCRIPTOR)

    def receive(self) -> Any:
        """Wait for the parent's next payload and return its value.

        Raises:
            ConnectionClosedError: If the parent exits first.
        """
        segment_sizes, data = _read_message(sys.stdin.buffer)
        segments = [
            SharedSegment.attach(key, byte_count, self._receive_descriptor())
            for key, byte_count in segment_sizes.items()
        ]
        return Payload(data, segments).deserialize()

    def send(self, reply: Any) -> None:
        """Send a reply. If the parent has died, do nothing: `is_parent_alive` reports that."""
        data = pickle.dumps(reply)
        with contextlib.suppress(OSError):
            self._output.write(data)
            self._output.flush()

    def is_parent_alive(self) -> bool:
        """Return whether the process that started this one is still running."""
        if sys.platform == "win32":
            import psutil

            return psutil.pid_exists(self._parent_pid)
        return os.getppid() == self._parent_pid  # An orphan gets a new parent.

    def close(self) -> None:
        """Close the channels."""
        with contextlib.suppress(OSError):  # Closing flushes, which fails if the parent has died.
            self._output.close()
        if self._socket is not None:
            self._socket.close()

    def _receive_descriptor(self) -> int:
        if self._socket is None:
            return NO_DESCRIPTOR
        _, descriptors, _, _ = socket.recv_fds(self._socket, bufsize=1, maxfds=1)
        if not descriptors:
            raise ConnectionClosedError
        return descriptors[0]


def run_child() -> None:
    """Run the main function that the parent passed to `ChildProcess`. This is the entry point."""
    message: _StartMessage = pickle.load(sys.stdin.buffer)
    parent = ParentConnection(message.parent_pid, message.socket_descriptor)
    with contextlib.closing(parent), contextlib.suppress(ConnectionClosedError):
        # A payload may refer to a plugin's classes, so the plugins are loaded first.
        for plugin in message.plugins:
            plugins.load_plugin(plugin)
        message.main(parent)


def _read_message(pipe: IO[bytes]) -> Any:
    try:
        return pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):  # The latter means a truncated message.
        raise ConnectionClosedError from None
