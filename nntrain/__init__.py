"""Train character classifiers, text recognizers and Siamese verifiers on a CPU, in NumPy."""

import importlib
from typing import TYPE_CHECKING, Any

from nntrain.version import __version__

if TYPE_CHECKING:
    from nntrain.cli.console import ConsoleWatcher
    from nntrain.experiments.fitting import fit
    from nntrain.experiments.gradient_check import gradcheck
    from nntrain.experiments.run import Run
    from nntrain.models.model import Model
    from nntrain.tasks.classification.model import ClassificationModel
    from nntrain.tasks.loading import load
    from nntrain.tasks.recognition.model import RecognitionModel
    from nntrain.tasks.verification.model import VerificationModel
    from nntrain.training.watcher import Watcher
    from nntrain.utils.errors import CheckError, InputError, Interrupted, NntrainError

__all__ = [
    "CheckError",
    "ClassificationModel",
    "ConsoleWatcher",
    "InputError",
    "Interrupted",
    "Model",
    "NntrainError",
    "RecognitionModel",
    "Run",
    "VerificationModel",
    "Watcher",
    "__version__",
    "fit",
    "gradcheck",
    "load",
]

# Each name is imported on first use, so that `nntrain --help` does not wait for NumPy.
_DEFINING_MODULES = {
    "CheckError": "nntrain.utils.errors",
    "ClassificationModel": "nntrain.tasks.classification.model",
    "ConsoleWatcher": "nntrain.cli.console",
    "InputError": "nntrain.utils.errors",
    "Interrupted": "nntrain.utils.errors",
    "Model": "nntrain.models.model",
    "NntrainError": "nntrain.utils.errors",
    "RecognitionModel": "nntrain.tasks.recognition.model",
    "Run": "nntrain.experiments.run",
    "VerificationModel": "nntrain.tasks.verification.model",
    "Watcher": "nntrain.training.watcher",
    "fit": "nntrain.experiments.fitting",
    "gradcheck": "nntrain.experiments.gradient_check",
    "load": "nntrain.tasks.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module 'nntrain' has no attribute '{name}'")
    return getattr(importlib.import_module(_DEFINING_MODULES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
