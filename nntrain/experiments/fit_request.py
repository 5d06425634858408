"""The arguments of one training run."""

from dataclasses import dataclass
from pathlib import Path

from nntrain.config.loading import ConfigOrigin
from nntrain.config.schema import Config


@dataclass(frozen=True, kw_only=True)
class FitRequest:
    """What to train and where: a main run, one of its folds, or a sweep's trial.

    Attributes:
        config: The config.
        origin: Where its values came from, for error messages.
        output: The run directory; None chooses one below `runs/`.
        resume: Continue from the directory's last.h5 if there is one.
        evaluate_test: False leaves the test split unseen.
        tensorboard: Write TensorBoard event files.
    """

    config: Config
    origin: ConfigOrigin
    output: Path | None
    resume: bool
    evaluate_test: bool
    tensorboard: bool = False
