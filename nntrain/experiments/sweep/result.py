"""The result of a finished sweep."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from nntrain.models.evaluation_result import EvaluationResult


@dataclass(frozen=True, kw_only=True)
class TrialResult:
    """One finished trial. The field names are its JSON keys.

    Attributes:
        number: The trial's number, from 0.
        run: Its run directory.
        state: `complete`, `pruned`, `diverged` or `failed`.
        score: The value of the monitored validation metric, if the trial is complete.
        params: The trial's overrides, by dotted config key.
        reason: The error message of a trial that diverged or failed.
    """

    number: int
    run: str
    state: str
    score: float | None
    params: dict[str, Any]
    reason: str


@dataclass(frozen=True, kw_only=True)
class SweepResult:
    """The ranked trials of a sweep.

    Attributes:
        directory: The sweep directory.
        task: The config's task.
        metric_name: The validation metric that ranks the trials.
        trials: The trials, best first.
        best_config_path: A config that repeats the best trial.
        best_metrics: The `metrics` entry of the best trial's metrics.json.
        best_test_result: The best trial's result on the test split, if there is one.
    """

    directory: Path
    task: str
    metric_name: str
    trials: list[TrialResult]
    best_config_path: Path
    best_metrics: dict[str, Any]
    best_test_result: EvaluationResult | None

    def to_dict(self) -> dict[str, Any]:
        """Return the result as `sweep --json` prints it."""
        best_trial = self.trials[0]
        return {
            "folder": str(self.directory),
            "task": self.task,
            "metric": self.metric_name,
            "trials": [asdict(trial) for trial in self.trials],
            "best": {
                "run": best_trial.run,
                "params": best_trial.params,
                "score": best_trial.score,
                "config": str(self.best_config_path),
                "metrics": self.best_metrics,
            },
        }
