"""Running a whole sweep: its directory, its jobs and the test of the best trial."""

import contextlib
import json
from functools import partial
from pathlib import Path
from typing import Any

from nntrain.config.loading import ConfigOrigin, load_config
from nntrain.config.overrides import Overrides
from nntrain.config.schema import Config
from nntrain.experiments.preparation import prepare_training
from nntrain.experiments.sweep.result import SweepResult, TrialResult
from nntrain.experiments.sweep.search_space import SearchSpace
from nntrain.experiments.sweep.trials import (
    SweepPlan,
    enqueue_trials,
    get_last_attempts,
    run_trials,
)
from nntrain.models.checkpoint_file import LAST_CHECKPOINT
from nntrain.models.labeled_data import load_held_out_split
from nntrain.parallel.jobs import run_jobs
from nntrain.parallel.mpi import Communicator
from nntrain.tasks.definition import TASK_SCHEMAS
from nntrain.tasks.loading import load
from nntrain.training.run_directory import (
    METRICS_FILE,
    SWEEP_BEST_CONFIG_FILE,
    SWEEP_JOURNAL_FILE,
    SWEEP_RESULT_FILE,
    SWEEP_SEARCH_FILE,
    choose_run_directory,
    lock_run_directory,
    write_config,
    write_json,
)
from nntrain.training.task import MonitoredMetric
from nntrain.training.watcher import Watcher
from nntrain.utils.errors import CheckError, InputError, Interrupted

# A directory with any of these files belongs to a sweep or to a run.
_OCCUPIED_MARKERS = (
    SWEEP_SEARCH_FILE,
    SWEEP_RESULT_FILE,
    SWEEP_BEST_CONFIG_FILE,
    SWEEP_JOURNAL_FILE,
    LAST_CHECKPOINT,
)


def run_sweep(
    config_path: Path,
    overrides: Overrides,
    output: Path | None,
    max_jobs: int,
    watcher: Watcher,
    communicator: Communicator,
) -> SweepResult | None:
    """Run or continue the sweep in a config, and test the best trial.

    Args:
        config_path: A config with a `sweep` section.
        overrides: Values for dotted config keys, which apply to every trial.
        output: The sweep directory; None chooses one below `runs/`.
        max_jobs: Maximum number of concurrent trials per rank.
        watcher: Receives a note for each trial, and can stop the sweep.
        communicator: The MPI ranks that share the trials.

    Returns:
        The result on rank 0, and None on the other ranks.
    """
    config, origin = load_config(config_path, TASK_SCHEMAS, overrides)
    space = _create_search_space(config_path, overrides, config, origin)
    with contextlib.ExitStack() as stack:
        plan = None
        waiting_count = 0
        if communicator.rank == 0:
            metric, signature = _compute_signature(config, origin, space, watcher)
            directory = _choose_directory(output, config_path.stem, signature)
            stack.enter_context(lock_run_directory(directory))
            write_json(directory / SWEEP_SEARCH_FILE, signature)
            plan = SweepPlan(
                config_path=config_path.resolve(),
                overrides=overrides,
                space=space,
                seed=config.seed,
                metric=metric,
                directory=directory,
            )
            waiting_count = enqueue_trials(plan)
            watcher.note(f"{waiting_count} of {space.trial_count} trials to run, in {directory}")
        plan = communicator.broadcast(plan)
        assert plan is not None  # It comes from rank 0.

        job_count = max(1, min(max_jobs, communicator.broadcast(waiting_count)))
        job = partial(run_trials, plan, max(1, communicator.core_count // job_count))
        first_job = communicator.rank * job_count
        watcher.defer_interrupts()
        run_jobs(job, range(first_job, first_job + job_count), watcher.note, watcher.should_stop)
        if communicator.all_reduce_any(watcher.should_stop()):
            raise Interrupted(
                f"the sweep in {plan.directory} is saved; run the same command to continue it"
            )
        return _finish_sweep(plan) if communicator.rank == 0 else None


def _create_search_space(
    config_path: Path, overrides: Overrides, config: Config, origin: ConfigOrigin
) -> SearchSpace:
    """Check the whole search space up front, so that no trial fails on an invalid value."""
    if config.sweep is None:
        raise InputError(
            f"{config_path}: has no sweep section; add one such as "
            "sweep: {space: {loss.l2: [0, 1]}}"
        )
    if config.data.folds:
        message = "trials are ranked on one validation split; remove it"
        raise origin.create_error([(("data", "folds"), message)])
    space = SearchSpace(config.sweep)
    errors = space.find_errors() or _find_invalid_values(config_path, overrides, space)
    if errors:
        raise origin.create_error(
            [(("sweep", "space", key), message) for key, message in errors.items()]
        )
    return space


def _find_invalid_values(
    config_path: Path, overrides: Overrides, space: SearchSpace
) -> dict[str, str]:
    errors: dict[str, str] = {}
    for key, trial_overrides in space.iterate_extremes():
        try:
            load_config(config_path, TASK_SCHEMAS, overrides, trial_overrides)
        except InputError as error:
            _, _, reason = str(error).partition(": ")
            # An invalid first value recurs with every other key, and is reported only once.
            if not any(reason in message for message in errors.values()):
                errors.setdefault(key, f"gives an invalid config: {reason}")
    return errors


def _compute_signature(
    config: Config, origin: ConfigOrigin, space: SearchSpace, watcher: Watcher
) -> tuple[MonitoredMetric, Any]:
    """Return the ranking metric, and the JSON value that must match for a sweep to continue.

    The signature omits the number of trials, so that it can be increased.
    """
    setup = prepare_training(config, origin, 1, watcher)
    if "validation" not in setup.splits:
        message = "trials are ranked on it, so it cannot be 0; set a fraction or a source"
        raise origin.create_error([(("data", "validation"), message)])
    metric = setup.task.get_monitored_metric(setup.splits["validation"])
    signature = {
        "config": config.to_dict() | {"sweep": space.section.space},
        "data": setup.model.manifest.compute_digest(),
        "metric": [metric.name, 1 if metric.higher_is_better else -1],
    }
    # The round trip makes it comparable with a signature that is read from a file.
    return metric, json.loads(json.dumps(signature))


def _choose_directory(output: Path | None, stem: str, signature: Any) -> Path:
    def is_same_sweep(directory: Path) -> bool:
        path = directory / SWEEP_SEARCH_FILE
        return path.exists() and json.loads(path.read_text(encoding="utf-8")) == signature

    directory = choose_run_directory(output, stem, is_same_sweep)
    is_occupied = any((directory / name).exists() for name in _OCCUPIED_MARKERS)
    if is_occupied and not is_same_sweep(directory):
        raise InputError(
            f"{directory}: contains a run, or a sweep with different settings or data; "
            "choose another --output"
        )
    return directory


def _rank_trials(plan: SweepPlan) -> list[TrialResult]:
    """Return the trials, best first, or raise `CheckError` if the sweep has no usable result."""
    attempts = get_last_attempts(plan.open_study())
    unfinished_count = sum("state" not in attempt.user_attrs for attempt in attempts.values())
    if unfinished_count:
        raise CheckError(
            f"a worker died and left {unfinished_count} trials unfinished; "
            "run the same command again"
        )
    trials = [
        TrialResult(
            number=number,
            run=str(plan.get_trial_directory(number)),
            state=attempt.user_attrs["state"],
            score=attempt.user_attrs["score"],
            params=attempt.user_attrs["params"],
            reason=attempt.user_attrs["reason"],
        )
        for number, attempt in sorted(attempts.items())
    ]
    trials.sort(key=lambda trial: (trial.score is None, -plan.metric.to_score(trial.score or 0)))
    if trials[0].score is None:
        raise CheckError(f"no trial finished. The first {trials[0].state}: {trials[0].reason}")
    return trials


def _finish_sweep(plan: SweepPlan) -> SweepResult:
    """Evaluate only the best trial on the test split, and write the sweep's result files."""
    trials = _rank_trials(plan)
    best_directory = Path(trials[0].run)
    model = load(best_directory)
    run_summary = json.loads((best_directory / METRICS_FILE).read_text(encoding="utf-8"))
    test_result = None
    if "test" in model.manifest.sources:
        test_result = model.create_evaluator().evaluate(load_held_out_split(model, "test"))
        run_summary["metrics"]["test"] = test_result.to_dict()
        write_json(best_directory / METRICS_FILE, run_summary)
    result = SweepResult(
        directory=plan.directory,
        task=model.head.task_name,
        metric_name=plan.metric.name,
        trials=trials,
        best_config_path=plan.directory / SWEEP_BEST_CONFIG_FILE,
        best_metrics=run_summary["metrics"],
        best_test_result=test_result,
    )
    write_config(result.best_config_path, model.metadata.config)
    write_json(plan.directory / SWEEP_RESULT_FILE, result.to_dict())
    return result
