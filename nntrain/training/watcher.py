"""Callbacks that observe a training run and can stop it."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from typing_extensions import override

from nntrain.models.metadata import HistoryRow
from nntrain.utils.errors import CheckError, InputError


class Watcher:
    """Base class of training callbacks. Every hook does nothing by default.

    The public hooks are `note`, `started`, `stepped`, `evaluated`, `should_stop` and `ended`. A
    run calls `started` once; then, for each step, `stepped`, `evaluated` if an evaluation is due,
    and `should_stop`; and finally `ended`. `note` may be called at any time. Under
    cross-validation, each fold that trains in the calling process also calls `started`, `stepped`
    and `ended`, before the main run does.

    Hooks are called with positional arguments in the process that called `fit`, and under MPI on
    every rank. An exception from a hook propagates to the caller of `fit`.
    """

    def note(self, text: str) -> None:
        """Receive an informational message, such as the split sizes or a warning about the data."""

    def started(self, step: int, steps: int) -> None:
        """Handle the start of the training loop, after the gradient check has passed.

        Args:
            step: Number of steps already completed: 0, unless the run is resumed.
            steps: Planned total number of steps, including those already completed.
        """

    def stepped(self, step: int, loss: float) -> None:
        """Handle a completed weight update. This runs at every step, so keep it cheap.

        Args:
            step: Number of steps completed, so 1 after the first update.
            loss: Mean loss of the step's batch, including any L2 penalty.
        """

    def evaluated(self, row: HistoryRow, score: float | None) -> None:
        """Handle an evaluation. One runs at regular intervals, and one after the last step.

        Args:
            row: The new row of `history.csv`, which must not be modified. It has `step`, `epoch`,
                `loss` (the mean training loss since the previous evaluation, if any step ran) and
                the validation metrics.
            score: The monitored validation metric, signed so that higher is better. None if the
                run has no validation split.
        """

    def should_stop(self) -> bool:
        """Return True to save the run and make `fit` raise `Interrupted`.

        This is queried after every step, and periodically while folds are training.
        """
        return False

    def ended(self) -> None:
        """Handle the end of the training loop, whether it completed, was stopped or failed.

        The final checkpoints and the test metrics are written after this call.
        """

    def create_download_bar(self, file_name: str) -> Any:
        """Return a tqdm-like progress bar for a dataset download, or None. Internal hook."""
        return None

    def defer_interrupts(self) -> None:
        """Defer signals from here on, and report them through `should_stop`. Internal hook.

        This is called, possibly more than once, when an immediate exit would lose work.
        """

    def handle_below_chance(self, finding: str, run_directory: Path) -> bool:
        """Handle a finished, saved run that scores worse than chance. Internal hook.

        Args:
            finding: Description of the metric and the split.
            run_directory: Directory in which the run is saved.

        Returns:
            True to accept the run. If no watcher accepts it, `fit` raises `CheckError`.
        """
        return False


WatcherLike: TypeAlias = Watcher | Sequence[Watcher] | None


class WatcherList(Watcher):
    """A watcher that forwards every call to each of several watchers, in order.

    Queries do not short-circuit: every watcher is asked, and one True decides the result.
    """

    def __init__(self, watchers: Iterable[Watcher]) -> None:
        self.watchers = tuple(watchers)

    @override
    def note(self, text: str) -> None:
        for watcher in self.watchers:
            watcher.note(text)

    @override
    def started(self, step: int, steps: int) -> None:
        for watcher in self.watchers:
            watcher.started(step, steps)

    @override
    def stepped(self, step: int, loss: float) -> None:
        for watcher in self.watchers:
            watcher.stepped(step, loss)

    @override
    def evaluated(self, row: HistoryRow, score: float | None) -> None:
        for watcher in self.watchers:
            watcher.evaluated(row, score)

    @override
    def should_stop(self) -> bool:
        stop_requests = [watcher.should_stop() for watcher in self.watchers]
        return any(stop_requests)

    @override
    def ended(self) -> None:
        # Watchers release their resources here, so one that raises must not skip the others.
        with contextlib.ExitStack() as stack:
            for watcher in reversed(self.watchers):
                stack.callback(watcher.ended)

    @override
    def create_download_bar(self, file_name: str) -> Any:
        candidates = [watcher.create_download_bar(file_name) for watcher in self.watchers]
        bars = [bar for bar in candidates if bar is not None]
        return _DownloadBarList(bars) if bars else None

    @override
    def defer_interrupts(self) -> None:
        for watcher in self.watchers:
            watcher.defer_interrupts()

    @override
    def handle_below_chance(self, finding: str, run_directory: Path) -> bool:
        accepted = [
            watcher.handle_below_chance(finding, run_directory) for watcher in self.watchers
        ]
        return any(accepted)


class _DownloadBarList:
    """Several progress bars behind the subset of tqdm's interface that pooch uses."""

    def __init__(self, bars: Sequence[Any]) -> None:
        self._bars = bars

    @property
    def total(self) -> Any:
        return self._bars[0].total

    @total.setter
    def total(self, byte_count: int) -> None:
        for bar in self._bars:
            bar.total = byte_count

    def update(self, byte_count: int) -> None:
        for bar in self._bars:
            bar.update(byte_count)

    def reset(self) -> None:
        for bar in self._bars:
            bar.reset()

    def close(self) -> None:
        for bar in self._bars:
            bar.close()


def combine_watchers(watcher: WatcherLike) -> Watcher:
    """Convert the `watcher` argument of `fit` to a single watcher.

    Raises:
        InputError: If `watcher` is not None, a `Watcher` or a sequence of them.
    """
    if watcher is None:
        return Watcher()
    if isinstance(watcher, Watcher):
        return watcher
    is_sequence = isinstance(watcher, Sequence) and not isinstance(watcher, str)
    watchers = list(watcher) if is_sequence else [watcher]
    return WatcherList(_require_watcher(item) for item in watchers)


def _require_watcher(value: object) -> Watcher:
    if not isinstance(value, Watcher):
        raise InputError(
            f"watcher: {value!r} is not an instance of nntrain.Watcher; "
            "pass an instance of a subclass, or a list of them"
        )
    return value


def report_below_chance(watcher: Watcher, finding: str, run_directory: Path) -> None:
    """Report a run that scores worse than chance.

    Raises:
        CheckError: Unless `watcher` accepts the run.
    """
    if not watcher.handle_below_chance(finding, run_directory):
        raise CheckError(
            f"{finding}. Check whether its labels are reversed, or mean something different from "
            "the training labels",
            f". The model is saved in {run_directory}",
        )
