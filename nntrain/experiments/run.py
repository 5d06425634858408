"""The result of a finished fit."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from nntrain.models.checkpoint_file import BEST_CHECKPOINT
from nntrain.models.evaluation_result import EvaluationResult
from nntrain.models.model import AnyModel
from nntrain.tasks.loading import load
from nntrain.training.gradcheck.report import GradientReport
from nntrain.utils.errors import InputError


@dataclass(frozen=True)
class TrainingScore:
    """The main metrics on a subset of the training samples, which reveal overfitting.

    Attributes:
        sample_count: Number of samples scored.
        metrics: The loss and the task's main metrics, by JSON key.
    """

    sample_count: int
    metrics: Mapping[str, float | None]

    def to_dict(self) -> dict[str, Any]:
        """Return the `train` entry of metrics.json."""
        return {"data": "train", "samples": self.sample_count, **self.metrics}


@dataclass(frozen=True)
class RunResults:
    """All measurements of a run's final model.

    Attributes:
        train: The score on training samples.
        held_out: The results under `folds`, `validation` and `test`, for those that exist.
    """

    train: TrainingScore
    held_out: Mapping[str, EvaluationResult]

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """Return the `metrics` entry of metrics.json."""
        held_out = {name: result.to_dict() for name, result in self.held_out.items()}
        return {"train": self.train.to_dict(), **held_out}


@dataclass(frozen=True, kw_only=True)
class Run:
    """A finished fit. It is path-like for its run directory, so `nntrain.load(run)` works.

    Attributes:
        task: The config's task.
        folder: The run directory; None after `fit(output=False)`.
        steps: Number of steps trained.
        best_step: The step whose weights were kept.
        seconds: Wall-clock duration of the fit.
        gradcheck: The result of the gradient check.
        results: The measurements of the final model; `metrics` is their JSON form.
        in_memory_model: The final model, if there is no run directory to load it from.
    """

    task: str
    folder: Path | None
    steps: int
    best_step: int
    seconds: float
    gradcheck: GradientReport = field(repr=False)
    results: RunResults = field(repr=False)
    in_memory_model: AnyModel | None = field(default=None, repr=False)

    @cached_property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """The metrics under `train`, and under `folds`, `validation` and `test` if they exist."""
        return self.results.to_dict()

    @property
    def model(self) -> AnyModel:
        """The final model."""
        return load(self)

    @property
    def checkpoint(self) -> Path:
        """The path of the final model's checkpoint."""
        return Path(self, BEST_CHECKPOINT)

    def __fspath__(self) -> str:
        if self.folder is None:
            raise InputError(
                "this run has no directory, because output was False; use run.model, "
                "or write it with run.model.save(path)"
            )
        return os.fspath(self.folder)

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of metrics.json, which `fit --json` also prints."""
        return {
            "run": str(self.folder),
            "checkpoint": str(self.checkpoint),
            "steps": self.steps,
            "best_step": self.best_step,
            "seconds": self.seconds,
            "gradcheck": self.gradcheck.to_dict(),
            "metrics": self.metrics,
        }
