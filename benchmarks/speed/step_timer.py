"""Timing of the steps of an actual `nntrain.fit`, interleaved with the steps of baselines."""

import contextlib
import statistics
import time

import nntrain

ROUND_COUNT = 7  # Excluding the warm-up round.
MIN_ROUND_SECONDS = 0.15  # nntrain's time in the warm-up round, which sets the steps per round.
PAUSE_SECONDS = 0.03  # Lets the threads of the previous implementation stop spinning.
# More rounds cannot make a baseline the fastest once it is this much slower than another.
MAX_BASELINE_SLOWDOWN = 1.5


class StepTimer(nntrain.Watcher):
    """Times a fit in rounds. After each round, every baseline runs the same number of steps.

    Args:
        baselines: By name, a function that runs the given number of training steps.
    """

    def __init__(self, baselines):
        self._baselines = baselines
        self._step_seconds = {name: [] for name in ("nntrain", *baselines)}
        self._steps_per_round = None
        self._start_round()

    def stepped(self, step, loss):
        if step == 1:  # The first step includes one-time setup.
            self._start_round()
            return
        self._round_step_count += 1
        elapsed_seconds = time.perf_counter() - self._round_start_time
        if self._steps_per_round is None and elapsed_seconds >= MIN_ROUND_SECONDS:
            self._steps_per_round = self._round_step_count
        if self._round_step_count == self._steps_per_round:
            self._step_seconds["nntrain"].append(elapsed_seconds / self._steps_per_round)
            self._run_baselines()
            self._start_round()

    def should_stop(self):
        return len(self._step_seconds["nntrain"]) > ROUND_COUNT

    def get_median_milliseconds(self):
        """Return the step times by name, without the first round, which includes compilation."""
        return {
            name: 1e3 * statistics.median(seconds[1:])
            for name, seconds in self._step_seconds.items()
        }

    def _start_round(self):
        self._round_step_count = 0
        self._round_start_time = time.perf_counter()

    def _run_baselines(self):
        for name, run_steps in self._baselines.items():
            if self._is_too_slow(name):
                continue
            time.sleep(PAUSE_SECONDS)
            start_time = time.perf_counter()
            run_steps(self._steps_per_round)
            elapsed_seconds = time.perf_counter() - start_time
            self._step_seconds[name].append(elapsed_seconds / self._steps_per_round)
        time.sleep(PAUSE_SECONDS)

    def _is_too_slow(self, name):
        if len(self._step_seconds[name]) <= 2:
            return False
        best_seconds = {other: min(self._step_seconds[other][1:]) for other in self._baselines}
        return best_seconds[name] > MAX_BASELINE_SLOWDOWN * min(best_seconds.values())


def fit_until_stopped(config, watcher, worker_count=None):
    """Train without a run directory until `watcher` stops the fit."""
    with contextlib.suppress(nntrain.Interrupted):
        nntrain.fit(config, {"train.threads": worker_count}, output=False, watcher=watcher)
