"""Restoring a run from its last checkpoint."""

from dataclasses import replace
from pathlib import Path

from nntrain.models.checkpoint import ResumeState
from nntrain.models.checkpoint_file import LAST_CHECKPOINT
from nntrain.models.model import AnyModel
from nntrain.parallel.mpi import Communicator
from nntrain.tasks.loading import load_checkpoint
from nntrain.training.resume import find_resume_conflicts
from nntrain.training.setup import TrainingSetup
from nntrain.utils.errors import InputError


def load_last_checkpoint(
    run_directory: Path, communicator: Communicator
) -> tuple[AnyModel, ResumeState] | tuple[None, None]:
    """Return the model and the resume state in the run's last.h5, if that file exists."""
    path = run_directory / LAST_CHECKPOINT
    # Rank 0 decides, because a slower rank could see the file that rank 0 is about to create.
    if not communicator.broadcast(path.exists()):
        return None, None
    checkpoint = load_checkpoint(path)
    if checkpoint.resume_state is None:
        raise InputError(
            f"{path}: contains a model but no training state, so it cannot be resumed; "
            "start a new run with it as model.weights"
        )
    return checkpoint.model, checkpoint.resume_state


def restore_saved_model(
    setup: TrainingSetup, saved: AnyModel, resume_state: ResumeState, run_directory: Path
) -> TrainingSetup:
    """Give the model of `setup` the saved weights, head, step and history.

    Raises:
        InputError: If the config differs from the saved one in a way that changes the run.
    """
    conflicts = find_resume_conflicts(saved, setup.config, setup.steps_per_epoch)
    if conflicts:
        details = "".join(f"\n  {conflict}" for conflict in conflicts)
        raise InputError(
            f"{run_directory}: cannot be resumed; revert these changes or start a new run:{details}"
        )
    model = setup.model
    state_dict = saved.network.to_state_dict(saved.weights) | dict(resume_state.tensors)
    model.network.load_state_dict(state_dict, model.weights)
    model = model.with_metadata(step=saved.metadata.step, history=saved.metadata.history)
    return replace(setup, model=model.with_head(saved.head))
