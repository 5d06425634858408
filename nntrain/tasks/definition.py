"""The components that make up a task, and their lookup by task name."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from nntrain.config.schema import ResolvedConfig
from nntrain.config.task_schema import TaskSchema
from nntrain.tasks.calibrator import Calibrator
from nntrain.tasks.configurator import Configurator
from nntrain.tasks.exporter import Exporter
from nntrain.tasks.presenter import Presenter
from nntrain.tasks.registry import TASKS
from nntrain.training.task import TrainingTask


@dataclass(frozen=True, kw_only=True)
class TaskDefinition:
    """One implementation of each interface that a run uses, in the order in which it uses them.

    Attributes:
        schema: Validates a config before any data is read.
        configurator: Checks the data, chooses the defaults and creates the model's head.
        create_training_task: Creates the trainer's view of the task for one run.
        calibrator: Fits statistics and thresholds after the last training step.
        presenter: Formats the metrics for the console and the HTML report.
        exporter: Builds the ONNX graph.
    """

    schema: TaskSchema
    configurator: Configurator
    create_training_task: Callable[[ResolvedConfig], TrainingTask]
    calibrator: Calibrator
    presenter: Presenter
    exporter: Exporter


def get_task(task_name: str) -> TaskDefinition:
    """Return the definition of a registered task."""
    definition: TaskDefinition = pkgutil.resolve_name(TASKS[task_name].definition)
    return definition


class _LazySchemas(Mapping[str, TaskSchema]):
    """Imports a task only when its schema is looked up."""

    def __getitem__(self, task_name: str) -> TaskSchema:
        return get_task(task_name).schema

    def __iter__(self) -> Iterator[str]:
        return iter(TASKS)

    def __len__(self) -> int:
        return len(TASKS)


# The `tasks` argument of the functions in `nntrain.config`.
TASK_SCHEMAS: Mapping[str, TaskSchema] = _LazySchemas()
