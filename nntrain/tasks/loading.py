"""Loading a checkpoint as the model class of its task."""

import os
import pkgutil

from nntrain.models.checkpoint import Checkpoint, read_checkpoint
from nntrain.models.model import AnyModel
from nntrain.tasks.registry import TASKS


def get_model_type(task_name: str) -> type[AnyModel]:
    """Return the `Model` subclass of a task, or raise `ValueError` if there is no such task."""
    if task_name not in TASKS:
        raise ValueError(f"there is no task '{task_name}'")
    model_type: type[AnyModel] = pkgutil.resolve_name(TASKS[task_name].model_type)
    return model_type


def load_checkpoint(location: str | os.PathLike[str]) -> Checkpoint[AnyModel]:
    """Load a checkpoint file, or the best checkpoint of a run directory, with any resume state."""
    return read_checkpoint(location, get_model_type)


def load(path: str | os.PathLike[str]) -> AnyModel:
    """Load a trained model.

    Args:
        path: A checkpoint file; or a run directory or the result of `fit`, for its best model.

    Returns:
        A `ClassificationModel`, `VerificationModel` or `RecognitionModel`.

    Raises:
        InputError: If `path` is not a valid checkpoint.
    """
    # A run from `fit(output=False)` has no directory and holds its model.
    in_memory_model: AnyModel | None = getattr(path, "in_memory_model", None)
    return in_memory_model or load_checkpoint(path).model
