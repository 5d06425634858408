"""TensorBoard logging, through the optional tensorboardX package.

Events are written synchronously with tensorboardX's `EventsWriter`. Its `SummaryWriter` would add
a thread that competes with training for the GIL, and in which a write error would go unreported.
"""

import contextlib
import struct
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from typing_extensions import override

from nntrain.models.metadata import HistoryRow
from nntrain.parallel.mpi import Communicator
from nntrain.training.run_directory import TENSORBOARD_DIRECTORY
from nntrain.training.watcher import Watcher, WatcherList
from nntrain.utils.errors import InputError, MissingExtraError

LOSS_TAG = "train/loss"
HISTORY_TAG_PREFIX = "history/"
# Steps averaged into one loss event. An event per step would measurably slow down a small network.
LOSS_WINDOW_STEPS = 10
# A flush includes an fsync, so it is limited to one per interval, plus one at the end.
FLUSH_INTERVAL_SECONDS = 1.0

# An event file is a sequence of TFRecords: payload length, its checksum, payload, its checksum.
_RECORD_HEADER = struct.Struct("<QI")
_RECORD_FOOTER = struct.Struct("<I")


def require_tensorboardx() -> Any:
    """Import and return tensorboardX.

    Raises:
        MissingExtraError: If the `tensorboard` extra is not installed.
    """
    try:
        import tensorboardX
    except ImportError:
        raise MissingExtraError("tensorboard") from None
    return tensorboardX


def attach_tensorboard(
    watcher: Watcher, run_directory: Path, communicator: Communicator
) -> Watcher:
    """Return `watcher` combined with a `TensorBoardWatcher`, or unchanged on ranks other than 0."""
    if communicator.rank != 0:
        return watcher
    return WatcherList([watcher, TensorBoardWatcher(run_directory)])


class TensorBoardWatcher(Watcher):
    """A watcher that writes scalars to `tensorboard/` in the run directory.

    `train/loss` is the mean training loss over each window of `LOSS_WINDOW_STEPS` steps, and
    `history/<column>` is a column of `history.csv`. A resumed run first discards the events after
    its checkpoint, so no tag has two values for one step.

    Raises:
        MissingExtraError: If the `tensorboard` extra is not installed.
    """

    def __init__(self, run_directory: Path) -> None:
        self._tensorboardx = require_tensorboardx()
        # tensorboardX would take a relative path that starts with "s3:" or "gs:" for a URL.
        self._directory = (run_directory / TENSORBOARD_DIRECTORY).absolute()
        self._writer: Any = None
        self._step = 0
        self._window_losses: list[float] = []
        self._last_evaluation_step: int | None = None
        self._next_flush_time = 0.0

    @override
    def started(self, step: int, steps: int) -> None:
        with self._translate_write_errors():
            self._directory.mkdir(exist_ok=True)
            event_files = sorted(self._directory.glob("events.out.tfevents.*"))
            for path in event_files:
                self._discard_events_after(path, step)
            # File names have a resolution of one second; the suffix makes them unique.
            self._writer = self._tensorboardx.event_file_writer.EventsWriter(
                str(self._directory / "events"), f".{len(event_files):04}"
            )
            if event_files:
                self._write_restart_event(step + 1)

    @override
    def stepped(self, step: int, loss: float) -> None:
        self._step = step
        self._window_losses.append(loss)
        if step % LOSS_WINDOW_STEPS == 0:
            self._write_window_loss()

    @override
    def evaluated(self, row: HistoryRow, score: float | None) -> None:
        step = int(row["step"])
        if step == self._last_evaluation_step:
            return  # Resuming a finished run repeats its final evaluation.
        scalars = {HISTORY_TAG_PREFIX + name: row[name] for name in row if name != "step"}
        self._write_scalars(step, scalars)

    @override
    def ended(self) -> None:
        if self._writer is None:
            return
        with self._translate_write_errors(), contextlib.closing(self._writer):
            if self._window_losses:
                self._write_window_loss()
        self._writer = None

    def _discard_events_after(self, path: Path, step: int) -> None:
        """Truncate an event file at its first incomplete record or first event after `step`."""
        kept_bytes = 0
        for payload, end_offset in _iter_records(path.read_bytes()):
            event = self._tensorboardx.proto.event_pb2.Event.FromString(payload)
            if event.step > step:
                break
            kept_bytes = end_offset
            if any(value.tag.startswith(HISTORY_TAG_PREFIX) for value in event.summary.value):
                self._last_evaluation_step = max(event.step, self._last_evaluation_step or 0)
        with path.open("r+b") as file:
            file.truncate(kept_bytes)

    def _write_restart_event(self, first_step: int) -> None:
        """Tell a running TensorBoard to drop the events that it has loaded from `first_step` on."""
        session_log = self._tensorboardx.proto.event_pb2.SessionLog
        self._write_event(first_step, session_log=session_log(status=session_log.START))

    def _write_window_loss(self) -> None:
        mean_loss = sum(self._window_losses) / len(self._window_losses)
        self._window_losses.clear()
        self._write_scalars(self._step, {LOSS_TAG: mean_loss})

    def _write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        summary = self._tensorboardx.proto.summary_pb2.Summary()
        for tag, value in scalars.items():
            summary.value.add(tag=tag, simple_value=value)
        self._write_event(step, summary=summary)

    def _write_event(self, step: int, **fields: Any) -> None:
        event = self._tensorboardx.proto.event_pb2.Event(wall_time=time.time(), step=step, **fields)
        with self._translate_write_errors():
            self._writer.write_event(event)
            if time.monotonic() >= self._next_flush_time:
                self._writer.flush()
                self._next_flush_time = time.monotonic() + FLUSH_INTERVAL_SECONDS

    @contextlib.contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = error.strerror or error
            raise InputError(f"{self._directory}: cannot be written: {reason}") from None


def _iter_records(data: bytes) -> Iterator[tuple[bytes, int]]:
    """Yield the payload and the end offset of each complete TFRecord in `data`."""
    offset = 0
    while offset + _RECORD_HEADER.size <= len(data):
        payload_size, _ = _RECORD_HEADER.unpack_from(data, offset)
        payload_start = offset + _RECORD_HEADER.size
        offset = payload_start + payload_size + _RECORD_FOOTER.size
        if offset <= len(data):
            yield data[payload_start : payload_start + payload_size], offset
