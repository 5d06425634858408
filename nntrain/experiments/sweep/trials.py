"""A sweep's Optuna study, and the job that runs its trials.

Every trial is queued in Optuna's journal file before any job starts, with its own number in the
user attribute `number`. Jobs on any host take the next waiting trial. An interrupted trial is
queued again with the same number and parameters, and resumes from its run directory.
"""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import filelock
from typing_extensions import override

from nntrain.config.loading import load_config
from nntrain.config.overrides import Overrides
from nntrain.config.yaml_io import dump_yaml
from nntrain.experiments.fit_request import FitRequest
from nntrain.experiments.fitting import run_fit
from nntrain.experiments.sweep.search_space import SearchSpace
from nntrain.models.metadata import HistoryRow
from nntrain.parallel.jobs import NoteCallback, StopCallback
from nntrain.parallel.mpi import Communicator
from nntrain.parallel.process_worker import WorkerDiedError
from nntrain.tasks.definition import TASK_SCHEMAS
from nntrain.training.run_directory import SWEEP_JOURNAL_FILE
from nntrain.training.task import MonitoredMetric
from nntrain.training.watcher import Watcher
from nntrain.utils.errors import CheckError, InputError, Interrupted, MissingExtraError

try:
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage
    from optuna.trial import FrozenTrial, TrialState
except ImportError:
    raise MissingExtraError("sweep") from None

TrialStatus = Literal["complete", "pruned", "diverged", "failed"]
# A failed trial runs again when the sweep is continued, since the cause may have been fixed.
FINAL_STATUSES = ("complete", "pruned", "diverged")

# Trials of any length are compared at tenths of their steps.
STAGE_COUNT = 10
# A trial is pruned if, from the third stage on, it is behind 75% of at least five finished trials.
PRUNING_PERCENTILE = 75
PRUNING_MIN_TRIALS = 5
PRUNING_FIRST_STAGE = 3
# Spaces out the sampler seeds, so that no two jobs of any invocation propose the same values.
SAMPLER_SEED_STRIDE = 1_000


@dataclass(frozen=True, kw_only=True)
class SweepPlan:
    """What every job of a sweep needs to know.

    Attributes:
        config_path: The absolute path of the config.
        overrides: The user's `--set` values.
        space: The search space.
        seed: The config's seed.
        metric: The validation metric that ranks the trials.
        directory: The sweep directory.
    """

    config_path: Path
    overrides: Overrides
    space: SearchSpace
    seed: int
    metric: MonitoredMetric
    directory: Path

    def get_trial_directory(self, number: int) -> Path:
        """Return the run directory of a trial."""
        return self.directory / f"trial-{number:03}"

    def open_study(self, seed_offset: int = 0) -> optuna.Study:
        """Open or create the study in the sweep's journal file."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        journal_path = str(self.directory / SWEEP_JOURNAL_FILE)
        # Unlike Optuna's own lock, flock is released when a job is killed.
        lock: Any = filelock.FileLock(f"{journal_path}.flock", fallback_to_soft=False)
        sampler_seed = (self.seed + seed_offset) % 2**32
        return optuna.create_study(
            storage=JournalStorage(JournalFileBackend(journal_path, lock)),
            study_name="sweep",
            direction="maximize",
            sampler=optuna.samplers.TPESampler(seed=sampler_seed, constant_liar=True),
            pruner=optuna.pruners.PercentilePruner(
                PRUNING_PERCENTILE,
                n_startup_trials=PRUNING_MIN_TRIALS,
                n_warmup_steps=PRUNING_FIRST_STAGE,
            ),
            load_if_exists=True,
        )


def get_last_attempts(study: optuna.Study) -> dict[int, FrozenTrial]:
    """Return the most recent Optuna trial for each trial number of the sweep."""
    trials = study.get_trials(deepcopy=False)
    return {trial.user_attrs["number"]: trial for trial in trials if "number" in trial.user_attrs}


def enqueue_trials(plan: SweepPlan) -> int:
    """Queue every unfinished trial, and return their number. No job may be running."""
    _truncate_partial_line(plan.directory / SWEEP_JOURNAL_FILE)
    study = plan.open_study()
    for trial in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(trial.number, state=TrialState.FAIL)
    last_attempts = get_last_attempts(study)
    waiting_count = 0
    for number, parameters in enumerate(plan.space.list_fixed_parameters(plan.seed)):
        attempt = last_attempts.get(number)
        if attempt is not None and attempt.user_attrs.get("state") in FINAL_STATUSES:
            continue
        waiting_count += 1
        if attempt is None:
            study.enqueue_trial(parameters, user_attrs={"number": number})
        elif attempt.state != TrialState.WAITING:
            previous_parameters = attempt.system_attrs.get("fixed_params", {}) | attempt.params
            study.enqueue_trial(previous_parameters, user_attrs={"number": number})
    return waiting_count


def _truncate_partial_line(journal_path: Path) -> None:
    """Remove an incomplete last line, which a killed job may have left."""
    if journal_path.exists():
        with journal_path.open("r+b") as file:
            file.truncate(file.read().rfind(b"\n") + 1)


class _TrialWatcher(Watcher):
    """Reports a trial's validation scores to Optuna, and stops the trial if Optuna prunes it."""

    def __init__(self, trial: optuna.Trial, should_stop: StopCallback, *, can_prune: bool) -> None:
        self.is_pruned = False
        self._trial = trial
        self._should_stop = should_stop
        self._can_prune = can_prune
        self._total_steps = 1
        self._last_stage = 0

    @override
    def started(self, step: int, steps: int) -> None:
        self._total_steps = steps or 1

    @override
    def evaluated(self, row: HistoryRow, score: float | None) -> None:
        stage = int(STAGE_COUNT * row["step"] / self._total_steps)
        if self._can_prune and score is not None and self._last_stage < stage < STAGE_COUNT:
            self._last_stage = stage
            self._trial.report(score, stage)
            self.is_pruned = self._trial.should_prune()

    @override
    def should_stop(self) -> bool:
        return self.is_pruned or self._should_stop()


class _TrialOutcome(NamedTuple):
    status: TrialStatus
    metric_value: float | None = None
    reason: str = ""


def run_trials(
    plan: SweepPlan, core_count: int, job_index: int, note: NoteCallback, should_stop: StopCallback
) -> None:
    """Run waiting trials on `core_count` cores, until none is left or `should_stop` is true."""
    attempt_count = len(plan.open_study().trials)
    study = plan.open_study(seed_offset=SAMPLER_SEED_STRIDE * attempt_count + job_index)
    while not should_stop() and study.get_trials(deepcopy=False, states=[TrialState.WAITING]):
        trial = study.ask()
        number = trial.user_attrs.get("number")
        if number is None:  # Another job took the last waiting trial, so Optuna made a new one.
            study.tell(trial, state=TrialState.FAIL)
            return
        trial_overrides = plan.space.suggest_overrides(trial)
        trial.set_user_attr("params", trial_overrides)
        watcher = _TrialWatcher(trial, should_stop, can_prune=not plan.space.is_grid)
        outcome = _run_trial(plan, number, trial_overrides, watcher, core_count)
        if outcome is None:
            return
        _record_outcome(study, trial, outcome, plan.metric)
        summary: str = outcome.status
        if outcome.metric_value is not None:
            summary = f"{plan.metric.name} {outcome.metric_value:.4f}"
        note(f"trial {number}: {summary} with {dump_yaml(trial_overrides, inline=True)}")


def _run_trial(
    plan: SweepPlan,
    number: int,
    trial_overrides: Overrides,
    watcher: _TrialWatcher,
    core_count: int,
) -> _TrialOutcome | None:
    """Train one trial. Return None if the whole sweep was interrupted."""
    try:
        config, origin = load_config(
            plan.config_path, TASK_SCHEMAS, plan.overrides, trial_overrides
        )
        request = FitRequest(
            config=config,
            origin=origin,
            output=plan.get_trial_directory(number),
            resume=True,
            evaluate_test=False,
        )
        run = run_fit(request, watcher, Communicator(core_count))
    except Interrupted:
        return _TrialOutcome("pruned") if watcher.is_pruned else None
    except (InputError, WorkerDiedError) as error:
        return _TrialOutcome("failed", reason=str(error))
    except CheckError as error:
        return _TrialOutcome("diverged", reason=str(error))
    if "validation" not in run.metrics:
        return _TrialOutcome("failed", reason="it has no validation split to be ranked on")
    return _TrialOutcome("complete", metric_value=run.metrics["validation"][plan.metric.name])


def _record_outcome(
    study: optuna.Study, trial: optuna.Trial, outcome: _TrialOutcome, metric: MonitoredMetric
) -> None:
    trial.set_user_attr("reason", outcome.reason)
    trial.set_user_attr("score", outcome.metric_value)
    # The state marks the trial as finished, so it is written after the other attributes.
    trial.set_user_attr("state", outcome.status)
    if outcome.metric_value is not None:
        study.tell(trial, metric.to_score(outcome.metric_value))
    elif outcome.status == "pruned":
        study.tell(trial, state=TrialState.PRUNED)
    else:
        study.tell(trial, state=TrialState.FAIL)
