"""The registry of tasks. It imports a task only on use, so `nntrain --help` stays fast."""

from typing import NamedTuple


class TaskEntry(NamedTuple):
    """Where a task is implemented.

    Attributes:
        summary: What the task does, for `nntrain init --help`.
        model_type: `module:name` of its `Model` subclass, which is all that prediction imports.
        definition: `module:name` of its `TaskDefinition`.
    """

    summary: str
    model_type: str
    definition: str


# The keys are the values of `task` in a config. The first is the default of `nntrain init`.
TASKS = {
    "classify": TaskEntry(
        summary="assigns one of the training classes",
        model_type="nntrain.tasks.classification.model:ClassificationModel",
        definition="nntrain.tasks.classification.definition:CLASSIFICATION",
    ),
    "siamese": TaskEntry(
        summary="compares samples, including those of new classes",
        model_type="nntrain.tasks.verification.model:VerificationModel",
        definition="nntrain.tasks.verification.definition:VERIFICATION",
    ),
    "transcribe": TaskEntry(
        summary="reads numbers and lines of text",
        model_type="nntrain.tasks.recognition.model:RecognitionModel",
        definition="nntrain.tasks.recognition.definition:RECOGNITION",
    ),
}
