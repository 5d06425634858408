"""Training progress on stderr: a bar on a terminal, and one line per evaluation."""

import sys
from typing import Any

from typing_extensions import override

from nntrain.cli.signals import signal_state
from nntrain.cli.streams import print_message
from nntrain.models.metadata import HistoryRow
from nntrain.training.watcher import Watcher

BAR_FORMAT = "{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} steps, {remaining} left{postfix}"
# The bar shows a moving average over about 20 steps, since single batch losses flicker.
LOSS_SMOOTHING = 0.95


class ConsoleWatcher(Watcher):
    """Shows a run's notes and progress on stderr, as `nntrain fit` does."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._smoothed_loss: float | None = None

    @override
    def note(self, text: str) -> None:
        if self._bar is None:
            print_message(text)
        else:
            self._bar.write(text, file=sys.stderr)

    @override
    def create_download_bar(self, file_name: str) -> Any:
        self.note(f"downloading {file_name}")
        return _create_progress_bar(total=1, unit="B", unit_scale=True)

    @override
    def started(self, step: int, steps: int) -> None:
        self._bar = _create_progress_bar(
            initial=step, total=steps, bar_format=BAR_FORMAT, dynamic_ncols=True
        )

    @override
    def stepped(self, step: int, loss: float) -> None:
        if self._bar is None:
            return
        previous_loss = loss if self._smoothed_loss is None else self._smoothed_loss
        self._smoothed_loss = LOSS_SMOOTHING * previous_loss + (1 - LOSS_SMOOTHING) * loss
        self._bar.set_postfix_str(f"loss {self._smoothed_loss:.4f}", refresh=False)
        self._bar.update()

    @override
    def evaluated(self, row: HistoryRow, score: float | None) -> None:
        metrics = [
            f"{key} {value:.4f}" for key, value in row.items() if key not in ("step", "epoch")
        ]
        self.note(f"epoch {row['epoch']:<5.4g} step {row['step']:<6}  {'  '.join(metrics)}")

    @override
    def ended(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


class SignalWatcher(Watcher):
    """Defers SIGINT and SIGTERM to the end of a step, so that the run can be saved."""

    @override
    def defer_interrupts(self) -> None:
        signal_state.is_deferred = True

    @override
    def should_stop(self) -> bool:
        return bool(signal_state.last_signal)


def _create_progress_bar(**options: Any) -> Any:
    """Return a tqdm bar that disappears when it is closed, or None if stderr is not a terminal."""
    if not sys.stderr.isatty():
        return None
    from tqdm import tqdm  # Slow to import.

    return tqdm(leave=False, **options)
