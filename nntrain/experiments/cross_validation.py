"""Cross-validation: one run per fold, in subdirectories of the main run."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from typing_extensions import override

from nntrain.config.loading import ConfigOrigin
from nntrain.config.schema import Config, ResolvedConfig
from nntrain.experiments.fit_request import FitRequest
from nntrain.parallel.jobs import NoteCallback, StopCallback, run_jobs
from nntrain.parallel.mpi import Communicator
from nntrain.parallel.pool import WorkerPool
from nntrain.tasks.calibrator import EvaluationOutputs
from nntrain.tasks.loading import load
from nntrain.training.setup import TrainingSetup
from nntrain.training.watcher import Watcher
from nntrain.utils.errors import InputError, Interrupted

# `fitting.run_fit`, which is passed in because it calls this module.
FitFunction = Callable[[FitRequest, Watcher, Communicator], object]


def get_fold_directory(run_directory: Path, fold: int) -> Path:
    """Return the run directory of a fold, numbered from 1."""
    return run_directory / f"fold-{fold}"


class _FoldWatcher(Watcher):
    """Forwards a fold's progress, but not its notes, which would repeat those of the main run."""

    def __init__(self, progress_watcher: Watcher, should_stop: StopCallback) -> None:
        self._progress_watcher = progress_watcher
        self._should_stop = should_stop

    @override
    def started(self, step: int, steps: int) -> None:
        self._progress_watcher.started(step, steps)

    @override
    def stepped(self, step: int, loss: float) -> None:
        self._progress_watcher.stepped(step, loss)

    @override
    def ended(self) -> None:
        self._progress_watcher.ended()

    @override
    def should_stop(self) -> bool:
        return self._should_stop()


@dataclass
class _FoldJob:
    """Trains every `job_count`-th fold, one after another."""

    run_fit: FitFunction
    config: Config
    origin: ConfigOrigin
    run_directory: Path
    fold_count: int
    job_count: int
    cores_per_job: int
    progress_watcher: Watcher

    def __getstate__(self) -> dict[str, object]:
        # Only the job in the calling process reports progress; a watcher need not be picklable.
        return vars(self) | {"progress_watcher": Watcher()}

    def __call__(self, job_index: int, note: NoteCallback, should_stop: StopCallback) -> None:
        watcher = _FoldWatcher(self.progress_watcher, should_stop)
        for fold in range(job_index + 1, self.fold_count + 1, self.job_count):
            start_time = time.perf_counter()
            try:
                self.run_fit(self._create_request(fold), watcher, Communicator(self.cores_per_job))
            except Interrupted:
                return  # `train_folds` reports the interruption once, for all jobs.
            except InputError as error:
                raise InputError(f"fold {fold} of {self.fold_count}: {error}") from None
            note(f"fold {fold} of {self.fold_count} took {time.perf_counter() - start_time:.1f} s")
            if should_stop():
                return

    def _create_request(self, fold: int) -> FitRequest:
        return FitRequest(
            config=self.config.replace(data=self.config.data.replace(fold=fold)),
            origin=self.origin,
            output=get_fold_directory(self.run_directory, fold),
            resume=True,
            evaluate_test=False,
        )


def train_folds(
    run_fit: FitFunction,
    config: ResolvedConfig,
    origin: ConfigOrigin,
    run_directory: Path,
    watcher: Watcher,
    communicator: Communicator,
) -> None:
    """Train all folds with the main run's resolved config, dividing its threads among them.

    Each fold resumes from its own directory, so finished folds are not trained again.

    Raises:
        Interrupted: If the watcher asks to stop.
    """
    fold_count = config.data.folds or 0
    local_job_count = min(config.train.threads, math.ceil(fold_count / communicator.size))
    local_job_count = min(communicator.all_gather(local_job_count))
    # Without `train.threads`, each fold uses the cores of its job.
    fold_config = config.to_user_config()
    fold_config = fold_config.replace(train=fold_config.train.replace(threads=None))
    job = _FoldJob(
        run_fit=run_fit,
        config=fold_config,
        origin=origin,
        run_directory=run_directory,
        fold_count=fold_count,
        job_count=local_job_count * communicator.size,
        cores_per_job=config.train.threads // local_job_count,
        progress_watcher=watcher,
    )
    watcher.note(f"{fold_count} folds, {min(fold_count, job.job_count)} at a time")
    watcher.defer_interrupts()
    first_job = communicator.rank * local_job_count
    run_jobs(job, range(first_job, first_job + local_job_count), watcher.note, watcher.should_stop)
    if communicator.all_reduce_any(watcher.should_stop()):
        raise Interrupted("stopped during the folds", f", and saved in {run_directory}")


def compute_out_of_fold_outputs(
    setup: TrainingSetup, run_directory: Path, pool: WorkerPool
) -> list[EvaluationOutputs]:
    """Run each fold's model on those samples of the training split that it held out."""
    train_split = setup.splits["train"]
    folds = []
    for fold in range(1, (setup.config.data.folds or 0) + 1):
        model = load(get_fold_directory(run_directory, fold))
        evaluator = model.create_evaluator()
        held_out_indices = np.flatnonzero(model.manifest.is_in_split("test", train_split))
        dataset = evaluator.prepare_dataset(train_split.select(held_out_indices))
        folds.append(EvaluationOutputs(model, dataset, evaluator.run_model(dataset, pool)))
    return folds
