"""Records of how a model was trained. Prediction does not use them.

The field aliases are the keys of checkpoint format 2.
"""

from typing import Annotated, Any

from pydantic import Field

from nntrain.utils.settings import NonNegativeInt, PositiveInt, Settings

# One row of history.csv: the step, the epoch, the training loss and the validation metrics.
HistoryRow = dict[str, int | float]


class TensorCheck(Settings):
    """The result of the gradient check for one parameter tensor.

    Attributes:
        name: The tensor's path, such as `3/weight`.
        error: Relative difference between the numerical and the analytical derivative, in float64.
        float32_error: Relative difference between the float32 and the float64 gradient.
        numerical: The finite-difference derivative.
        analytical: The derivative from backpropagation.
        passed: Whether both errors are within tolerance.
    """

    name: str
    error: float
    float32_error: float
    numerical: float
    analytical: float
    passed: bool


class SuspectLabel(Settings):
    """A sample whose label disagrees with the prediction of a model that was not trained on it.

    Attributes:
        sample_hash: Hash of the sample's values.
        predicted: The predicted label.
        score: Confidence that the prediction, rather than the label, is correct; from 0.5 to 1.
    """

    sample_hash: Annotated[int, Field(alias="sample")]
    predicted: str
    score: float


class TrainingMetadata(Settings):
    """The config and the history of the run that produced a model.

    Attributes:
        config: The resolved config, as in the run's config.yaml. It stays a plain mapping so that
            a model loads even if this release cannot parse its config; only resuming parses it.
        defaulted_keys: The config keys whose values were defaults rather than set by the user.
        sample_count: Number of training samples.
        step: Number of steps that the weights have been trained for.
        history: One row per evaluation.
        gradcheck: The results of the gradient check that preceded training.
        suspects: The labels that cross-validation found most likely to be wrong.
    """

    config: dict[str, Any]
    defaulted_keys: Annotated[tuple[str, ...], Field(alias="defaulted")]
    sample_count: Annotated[PositiveInt, Field(alias="samples")]
    step: NonNegativeInt = 0
    history: tuple[HistoryRow, ...] = ()
    gradcheck: tuple[TensorCheck, ...] = ()
    suspects: tuple[SuspectLabel, ...] = ()


class BestState(Settings):
    """The evaluation whose weights are currently selected as the best.

    Attributes:
        step: The step of that evaluation.
        score: The best validation score so far, signed so that higher is better.
        head: `TaskHead.to_dict()` at that step, which includes its calibration.
    """

    step: NonNegativeInt
    score: float
    head: Annotated[dict[str, Any], Field(alias="task")]


class TrainerState(Settings):
    """The trainer's counters, which resuming needs in addition to the step and the history.

    Attributes:
        best: The best evaluation, or None before the first one with a validation split.
        evaluations_without_gain: The early-stopping counter.
        loss_total: Sum of the batch losses since the last evaluation.
        loss_count: Number of batches since the last evaluation.
        converged: Whether a full-batch optimizer has stopped making progress.
    """

    best: BestState | None = None
    evaluations_without_gain: NonNegativeInt = 0
    loss_total: float = 0
    loss_count: NonNegativeInt = 0
    converged: bool = False
