"""A complete fit: prepare, check the gradients, train, evaluate and save."""

import contextlib
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Literal

from nntrain.config.loading import ConfigLike, ConfigOrigin, load_config
from nntrain.config.overrides import Overrides
from nntrain.config.schema import ResolvedConfig
from nntrain.experiments.cross_validation import train_folds
from nntrain.experiments.finalization import finalize_model, find_below_chance_result
from nntrain.experiments.fit_request import FitRequest
from nntrain.experiments.preparation import prepare_training
from nntrain.experiments.resuming import load_last_checkpoint, restore_saved_model
from nntrain.experiments.run import Run
from nntrain.models.checkpoint import ResumeState
from nntrain.models.model import AnyModel
from nntrain.parallel.mpi import Communicator
from nntrain.parallel.pool import WorkerPool
from nntrain.tasks.definition import TASK_SCHEMAS
from nntrain.training.gradcheck.report import GradientReport
from nntrain.training.gradcheck.setup_check import LARGE_ACTIVATION_COUNT, check_setup_gradients
from nntrain.training.run_directory import (
    CONFIG_FILE,
    METRICS_FILE,
    is_generated_config,
    open_run_directory,
    write_config,
    write_json,
    write_splits,
)
from nntrain.training.setup import TrainingSetup
from nntrain.training.tensorboard import attach_tensorboard, require_tensorboardx
from nntrain.training.trainer import Trainer, reserve_training_workers
from nntrain.training.watcher import Watcher, WatcherLike, combine_watchers, report_below_chance
from nntrain.utils.errors import InputError, NntrainError


def fit(
    config: ConfigLike,
    overrides: Overrides | None = None,
    *,
    output: str | os.PathLike[str] | Literal[False] | None = None,
    resume: bool = False,
    folds: int | None = None,
    watcher: WatcherLike = None,
    tensorboard: bool = False,
    communicator: Communicator | None = None,
) -> Run:
    """Check the gradients of an experiment, then train, evaluate and save its model.

    Args:
        config: The path of a YAML config, or a mapping, whose sources may be data in memory.
        overrides: Values for dotted config keys, like `--set`.
        output: The run directory. None chooses one below `runs/`. False leaves no directory, and
            the model is `run.model`.
        resume: Continue the run in `output` from its last checkpoint.
        folds: Also cross-validate with this many folds.
        watcher: A `Watcher`, or a list of them, to observe or stop the run.
        tensorboard: Write event files to `tensorboard/` in the run directory.
        communicator: The MPI ranks that share the run; by default this process alone.

    Raises:
        InputError: If the config, the data or the run directory is invalid.
        CheckError: If the gradient check fails, training diverges, or the result is worse than
            chance.
        Interrupted: If a watcher stops the run.
    """
    communicator = communicator or Communicator()
    if output is False and (resume or tensorboard or communicator.size > 1):
        raise InputError("resume, tensorboard and MPI need a run directory; set output to a path")
    if tensorboard:
        require_tensorboardx()
    all_overrides = dict(overrides or {})
    if folds is not None:
        all_overrides["data.folds"] = folds
    loaded_config, origin = load_config(config, TASK_SCHEMAS, all_overrides)
    request = FitRequest(
        config=loaded_config,
        origin=origin,
        output=None if output is None or output is False else Path(output),
        resume=resume,
        evaluate_test=True,
        tensorboard=tensorboard,
    )
    if output is False:
        return _fit_without_directory(request, combine_watchers(watcher), communicator)
    return run_fit(request, combine_watchers(watcher), communicator)


def _fit_without_directory(
    request: FitRequest, watcher: Watcher, communicator: Communicator
) -> Run:
    with tempfile.TemporaryDirectory(prefix="nntrain-") as temporary_directory:
        try:
            run = run_fit(replace(request, output=Path(temporary_directory)), watcher, communicator)
        except NntrainError as error:
            error.args = error.args[:1]  # The rest names the directory, which will be deleted.
            raise
        return replace(run, folder=None, in_memory_model=replace(run.model, path=None))


def run_fit(request: FitRequest, watcher: Watcher, communicator: Communicator) -> Run:
    """Run one fit on every rank of `communicator`. Only rank 0 writes files."""
    start_time = time.perf_counter()
    with contextlib.ExitStack() as stack:
        run_directory = Path()
        if communicator.rank == 0:
            run_directory = stack.enter_context(
                open_run_directory(request.output, request.origin.path, resume=request.resume)
            )
        run_directory = communicator.broadcast(run_directory)
        saved, resume_state = load_last_checkpoint(run_directory, communicator)
        pool = stack.enter_context(WorkerPool(_choose_pool_size(request, saved, communicator)))

        with pool.prestart_workers(Trainer.__module__):
            setup = prepare_training(
                request.config, request.origin, pool.size, watcher, saved=saved
            )
        _check_batch_size(setup, communicator)
        watcher.note(_describe_setup(setup))
        if saved is not None and resume_state is not None:
            setup = restore_saved_model(setup, saved, resume_state, run_directory)
            watcher.note(f"resuming after step {saved.metadata.step:,} of {setup.total_steps:,}")

        # Worker processes start here, so that they are ready when the gradient check ends.
        shard_count = reserve_training_workers(setup, pool, communicator)
        if pool.has_processes:
            setup = setup.to_shared_memory()
        setup, gradient_report = _verify_gradients(setup, watcher)
        if resume_state is None and setup.total_steps:
            _initialize_from_data(setup, pool, communicator)
        model, step_count = _train_model(
            request, setup, resume_state, run_directory, shard_count, pool, communicator, watcher
        )

        run = None
        if communicator.rank == 0:
            results = finalize_model(
                model, setup, run_directory, pool, watcher.note, evaluate_test=request.evaluate_test
            )
            run = Run(
                task=setup.config.task,
                folder=run_directory,
                steps=step_count,
                best_step=model.metadata.step,
                seconds=time.perf_counter() - start_time,
                gradcheck=gradient_report,
                results=results,
            )
            write_json(run_directory / METRICS_FILE, run.to_dict())
        run = communicator.broadcast(run)
        assert run is not None  # It comes from rank 0.
        finding = find_below_chance_result(run.results, setup) if step_count else None
        if finding:
            report_below_chance(watcher, finding, run_directory)
        return run


def _choose_pool_size(
    request: FitRequest, saved: AnyModel | None, communicator: Communicator
) -> int:
    if request.config.train.threads:
        return request.config.train.threads
    # The worker count determines the rounding, so a resumed run keeps its own.
    core_count: int = (
        saved.metadata.config["train"]["threads"] if saved else communicator.core_count
    )
    return min(communicator.all_gather(core_count))


def _check_batch_size(setup: TrainingSetup, communicator: Communicator) -> None:
    min_samples_per_rank = 2 if setup.model.network.has_statistics else 1
    min_batch_size = min_samples_per_rank * communicator.size
    batch_size = setup.config.train.batch_size
    if batch_size < min_batch_size:
        raise InputError(
            f"train.batch_size: a batch of {batch_size} is too small for {communicator.size} "
            f"ranks; use at least {min_batch_size}, or fewer ranks"
        )


def _describe_setup(setup: TrainingSetup) -> str:
    sizes = ", ".join(f"{size:,} {name}" for name, size in setup.split_sizes.items())
    model = setup.model
    return (
        f"{sizes} samples; {len(model.classes):,} classes; "
        f"{model.network.trainable_size:,} parameters"
    )


def _verify_gradients(
    setup: TrainingSetup, watcher: Watcher
) -> tuple[TrainingSetup, GradientReport]:
    """Run the gradient check, and record its result in the model's metadata."""
    report = check_setup_gradients(setup)
    report.raise_if_failed()
    watcher.note(f"gradients verified: {len(report.tensors)} tensors")
    model = setup.model.with_metadata(gradcheck=tuple(report.tensors))
    return replace(setup, model=model), report


def _initialize_from_data(
    setup: TrainingSetup, pool: WorkerPool, communicator: Communicator
) -> None:
    model = setup.model
    setup.task.initialize_weights(model, model.create_engine(pool), setup.train_dataset)
    # Ranks on different CPUs can round differently, but must start from identical weights.
    model.weights[...] = communicator.broadcast(model.weights)


def _train_model(
    request: FitRequest,
    setup: TrainingSetup,
    resume_state: ResumeState | None,
    run_directory: Path,
    shard_count: int,
    pool: WorkerPool,
    communicator: Communicator,
    watcher: Watcher,
) -> tuple[AnyModel, int]:
    """Train any folds and then the main model, and return the best model and the step count."""
    config = setup.config
    trainer_watcher = watcher
    if request.tensorboard:
        trainer_watcher = attach_tensorboard(watcher, run_directory, communicator)
    trainer = Trainer(setup, resume_state, run_directory, pool, communicator, trainer_watcher)
    if communicator.rank == 0:
        _write_resolved_config(config, request.origin, run_directory / CONFIG_FILE)
        write_splits(run_directory, setup.splits)
        if resume_state is None:
            # A full disk fails the run now, and there is a valid checkpoint from the start.
            trainer.save_checkpoints()
    if config.data.is_cross_validated:
        train_folds(run_fit, config, request.origin, run_directory, watcher, communicator)

    trainer.train(shard_count)
    if trainer.stopped_early:
        watcher.note(f"stopped early: no improvement in {config.train.patience} evaluations")
    model = trainer.get_best_model()
    step_count = trainer.step

    # Release the training buffers, so that the final evaluation can use their memory.
    del trainer
    activation_count = model.network.activation_count * config.train.batch_size
    pool.clear_worker_state(collect_garbage=activation_count > LARGE_ACTIVATION_COUNT)
    return model, step_count


def _write_resolved_config(config: ResolvedConfig, origin: ConfigOrigin, path: Path) -> None:
    is_input_config = origin.path is not None and path.exists() and path.samefile(origin.path)
    # The input is rewritten only if nntrain generated it and --set has made it inaccurate.
    if not is_input_config or (origin.overridden_keys and is_generated_config(path)):
        write_config(path, config.to_dict())
