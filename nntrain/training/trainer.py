"""The training loop, for every task and every optimizer."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nntrain.data.datasets import Dataset
from nntrain.models.checkpoint import ResumeState, write_checkpoint
from nntrain.models.checkpoint_file import BEST_CHECKPOINT, LAST_CHECKPOINT
from nntrain.models.metadata import HistoryRow, TrainerState
from nntrain.models.model import AnyModel
from nntrain.models.network_outputs import OutputOverflowError
from nntrain.optim.optimizers import FullBatchOptimizer, StochasticOptimizer
from nntrain.parallel.mpi import Communicator
from nntrain.parallel.pool import WorkerPool
from nntrain.parallel.process_worker import WorkerDiedError
from nntrain.training.checkpointing import (
    CheckpointTimer,
    create_resume_state,
    restore_resume_state,
)
from nntrain.training.model_selection import ModelSelector
from nntrain.training.objective import Objective
from nntrain.training.run_directory import write_history
from nntrain.training.setup import TrainingSetup
from nntrain.training.task import ValidationResult
from nntrain.training.watcher import Watcher
from nntrain.training.weights import TrainingWeights
from nntrain.utils.arrays import Array
from nntrain.utils.errors import CheckError, Interrupted

# Fraction of a step for which a thread holds the GIL or waits to reacquire it.
STEP_GIL_FRACTION = 0.8
DIVERGENCE_HINT = "lower optimizer.lr, add a warm-up to the schedule, or check data.scale"


def reserve_training_workers(
    setup: TrainingSetup, pool: WorkerPool, communicator: Communicator
) -> int:
    """Prepare `pool` for the remaining steps, and return the shard count that all ranks use."""
    step_cost = setup.get_step_cost(setup.config.train.batch_size // communicator.size)
    shard_count = min(communicator.all_gather(step_cost.choose_shard_count(pool.size)))
    remaining_steps = setup.total_steps - setup.model.metadata.step
    pool.reserve_workers(
        shard_count,
        cpu_seconds=remaining_steps * step_cost.estimate_seconds(shard_count=1),
        gil_fraction=STEP_GIL_FRACTION,
        preload_module=Objective.__module__,
    )
    # Buffers allocated for threads are not in shared memory, so the pool must not switch later.
    pool.has_worker_state = True
    return shard_count


class Trainer:
    """Runs the steps of a fit, evaluates at intervals, and saves checkpoints.

    Under MPI, every rank runs the same loop and only rank 0 writes files.

    Args:
        setup: The run to train. The weights of its model are updated in place.
        resume_state: The state stored in `last.h5`, or None for a new run.
        run_directory: The locked directory for the checkpoints and the history.
        pool: The workers of this rank.
        communicator: The MPI ranks, or a single process.
        watcher: Receives progress events, and can stop the run.

    Attributes:
        step: Number of completed steps, including those before a resume.
    """

    def __init__(
        self,
        setup: TrainingSetup,
        resume_state: ResumeState | None,
        run_directory: Path,
        pool: WorkerPool,
        communicator: Communicator,
        watcher: Watcher,
    ) -> None:
        self._setup = setup
        self._run_directory = run_directory
        self._pool = pool
        self._communicator = communicator
        self._watcher = watcher

        model = setup.model
        self.step = model.metadata.step
        self._history = list(model.metadata.history)
        self._head = model.head
        self._uncalibrated_head = model.head.without_calibration()
        self._weights = TrainingWeights(
            model.weights, model.network, setup.config, use_shared_memory=pool.has_processes
        )
        self._selector = ModelSelector(setup.config.train.patience)

        state = TrainerState()
        if resume_state is not None:
            restore_resume_state(resume_state, model.network, self._weights, self._selector)
            state = resume_state.trainer_state
        self._converged = state.converged
        # Sum and count of the batch losses since the last evaluation.
        self._loss_total = state.loss_total
        self._loss_count = state.loss_count

        self._checkpoint_timer = CheckpointTimer()
        self._evaluation_interval = setup.evaluation_interval
        self._engine = model.create_engine(pool)

    @property
    def stopped_early(self) -> bool:
        """Whether `train.patience` evaluations have passed without an improvement."""
        return self._selector.should_stop

    def train(self, shard_count: int) -> None:
        """Run the remaining steps and save `last.h5`. The caller saves the final `best.h5`.

        Raises:
            Interrupted: If the watcher requested a stop. The run is saved first.
            CheckError: If training diverged or collapsed, or a worker process died.
        """
        self._watcher.defer_interrupts()
        self._watcher.started(self.step, self._setup.total_steps)
        try:
            objective = self._create_objective(shard_count)
            self._run_optimizer(objective)
            # A longer run would not evaluate at this step, so the state from which this run can
            # be extended is captured before the final evaluation.
            history = tuple(self._history)
            resume_state = self._collect_resume_state()
            if not history or history[-1]["step"] != self.step:
                self._run_evaluation(objective)
        except WorkerDiedError as error:
            # The weights may be partly updated, so nothing is saved.
            raise WorkerDiedError(
                f"{error}, in step {self.step + 1:,}",
                f". The last checkpoint is in {self._run_directory}; to continue, run the same "
                "command with --resume",
            ) from None
        except CheckError:
            if self._communicator.rank == 0 and self._selector.best is not None:
                self._save_best_checkpoint()
            raise
        finally:
            self._watcher.ended()
        if self._can_save():
            self._save_last_checkpoint(history, resume_state)

    def get_best_model(self) -> AnyModel:
        """Return the model that validation selected, or the latest one if there is none."""
        latest_model = self._get_latest_model(tuple(self._history))
        best = self._selector.best
        best_weights = self._selector.best_weights
        if best is None or best_weights is None:
            return latest_model
        head = type(self._head).model_validate(best.head)
        return replace(latest_model, head=head, weights=best_weights).with_metadata(step=best.step)

    def save_checkpoints(self) -> None:
        """Save `last.h5` and `history.csv`, and `best.h5` once a step has run."""
        with self._checkpoint_timer.measure_save():
            if self._can_save():
                # `last.h5` includes the best weights, so a crash after it is written loses nothing.
                self._save_last_checkpoint(tuple(self._history), self._collect_resume_state())
                if self.step > 0:
                    self._save_best_checkpoint()

    def _create_objective(self, shard_count: int) -> Objective:
        setup = self._setup
        config = setup.config
        create_update = None
        if isinstance(config.optimizer, StochasticOptimizer):
            # This is pickled for the worker processes, so it must not refer to the trainer.
            create_update = partial(
                self._weights.create_block_update,
                config.optimizer,
                config.schedule,
                setup.total_steps,
            )
        return Objective(
            setup.problem,
            self._weights.current,
            setup.create_batches(config.train.batch_size, config.train.dtype),
            batch_size=config.train.batch_size,
            shard_count=shard_count,
            pool=self._pool,
            communicator=self._communicator,
            create_update=create_update,
        )

    def _is_finished(self) -> bool:
        return self.step >= self._setup.total_steps or self._selector.should_stop or self._converged

    def _run_optimizer(self, objective: Objective) -> None:
        optimizer = self._setup.config.optimizer
        if isinstance(optimizer, StochasticOptimizer):
            self._run_stochastic_steps(objective)
        elif isinstance(optimizer, FullBatchOptimizer) and not self._is_finished():
            self._run_full_batch_iterations(objective, optimizer)

    def _run_stochastic_steps(self, objective: Objective) -> None:
        while not self._is_finished():
            loss = objective.run_step(self.step)
            self._require_finite(loss)
            objective.update_running_statistics()
            self._finish_step(objective, loss)

    def _run_full_batch_iterations(
        self, objective: Objective, optimizer: FullBatchOptimizer
    ) -> None:
        if self.step > 0:
            self._watcher.note(
                f"{optimizer.name} continues from the saved weights, without its search history"
            )

        def compute_loss_and_gradient() -> tuple[float, Array]:
            loss = objective.forward(step=0).value
            return loss, objective.backward()

        def on_iteration(loss: float) -> bool:
            self._require_finite(loss)
            # The batch is the whole training set, so its statistics are exact.
            objective.update_running_statistics(momentum=1)
            self._finish_step(objective, loss)
            return not self._is_finished()

        trainable_weights = self._weights.current[: self._setup.model.network.trainable_size]
        max_iterations = self._setup.total_steps - self.step
        optimizer.minimize(
            trainable_weights, compute_loss_and_gradient, max_iterations, on_iteration
        )
        if not self._is_finished():
            self._converged = True
            self._watcher.note(f"{optimizer.name} converged after {self.step} iterations")

    def _finish_step(self, objective: Objective, loss: float) -> None:
        """Record a completed update, then evaluate, save or stop if that is due."""
        self.step += 1
        self._loss_total += loss
        self._loss_count += 1
        self._weights.average_running_statistics(self.step)
        # A calibration is only valid for the weights on which it was fitted.
        self._head = self._uncalibrated_head
        self._watcher.stepped(self.step, loss)
        if self.step % self._evaluation_interval == 0:
            self._run_evaluation(objective)
        stop_requested = self._communicator.all_reduce_any(self._watcher.should_stop())
        if stop_requested or self._checkpoint_timer.is_due():
            self.save_checkpoints()
        if stop_requested:
            raise Interrupted(
                f"stopped after step {self.step:,}", f", and saved in {self._run_directory}"
            )

    def _run_evaluation(self, objective: Objective) -> None:
        """Check for collapse and divergence, validate, and append a row to the history."""
        self._require_no_collapse(objective)
        self._require_finite(float(np.abs(self._weights.current).max()))
        epoch = round(self.step / self._setup.steps_per_epoch, 3)
        row: HistoryRow = {"step": self.step, "epoch": epoch}
        if self._loss_count:
            row["loss"] = self._loss_total / self._loss_count
        self._loss_total = 0.0
        self._loss_count = 0

        score = None
        validation = self._setup.held_out_splits.get("validation")
        if validation:
            result = self._validate_model(validation)
            self._head = result.head
            row |= result.metrics
            metric = self._setup.task.get_monitored_metric(validation)
            score = metric.to_score(result.metrics[metric.name])
            self._selector.record_score(
                score, metric, self.step, self._head, self._weights.averaged
            )
        self._history.append(row)
        self._watcher.evaluated(row, score)

    def _validate_model(self, validation: Dataset) -> ValidationResult:
        """Compute the validation metrics, with the forward passes divided among the ranks."""
        communicator = self._communicator
        indices_by_rank = np.array_split(np.arange(len(validation)), communicator.size)
        local_outputs = self._compute_outputs(validation.select(indices_by_rank[communicator.rank]))
        if communicator.all_reduce_any(local_outputs is None):
            raise self._create_divergence_error()
        outputs = np.concatenate(communicator.all_gather(local_outputs))
        # Every rank takes rank 0's result, because their decisions must agree exactly.
        return communicator.broadcast(self._setup.task.validate(self._head, outputs, validation))

    def _compute_outputs(self, dataset: Dataset) -> Array | None:
        """Return the model's outputs, or None if they or their squares are not finite."""
        try:
            outputs = self._setup.task.compute_outputs(self._setup.model, self._engine, dataset)
        except OutputOverflowError:
            return None
        if np.issubdtype(outputs.dtype, np.floating) and not np.isfinite(np.square(outputs).sum()):
            return None
        return outputs

    def _require_no_collapse(self, objective: Objective) -> None:
        if not objective.has_outputs:
            return
        diagnosis = self._setup.task.detect_collapse(objective.outputs)
        if diagnosis:
            raise self._create_failure(f"by step {self.step:,}, {diagnosis}, or {DIVERGENCE_HINT}")

    def _require_finite(self, value: float) -> None:
        if not math.isfinite(value):
            raise self._create_divergence_error()

    def _create_divergence_error(self) -> CheckError:
        return self._create_failure(
            f"training diverged at step {self.step:,}: the loss or the weights are not finite; "
            f"{DIVERGENCE_HINT}"
        )

    def _create_failure(self, message: str) -> CheckError:
        return CheckError(message, f". The last good checkpoint is in {self._run_directory}")

    def _get_latest_model(self, history: tuple[HistoryRow, ...]) -> AnyModel:
        model = replace(self._setup.model, head=self._head)
        return model.with_metadata(step=self.step, history=history)

    def _collect_resume_state(self) -> ResumeState:
        state = TrainerState(
            best=self._selector.best,
            evaluations_without_gain=self._selector.evaluations_without_gain,
            loss_total=self._loss_total,
            loss_count=self._loss_count,
            converged=self._converged,
        )
        return create_resume_state(self._setup.model.network, state, self._weights, self._selector)

    def _can_save(self) -> bool:
        # Weights that have just diverged must not replace a good checkpoint. The next step
        # reports the divergence.
        return self._communicator.rank == 0 and self._weights.is_finite()

    def _save_last_checkpoint(
        self, history: tuple[HistoryRow, ...], resume_state: ResumeState
    ) -> None:
        model = self._get_latest_model(history)
        write_checkpoint(self._run_directory / LAST_CHECKPOINT, model, resume_state)
        write_history(self._run_directory, self._history)

    def _save_best_checkpoint(self) -> None:
        write_checkpoint(self._run_directory / BEST_CHECKPOINT, self.get_best_model())
