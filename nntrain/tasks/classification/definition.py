"""The components of the classification task."""

from nntrain.tasks.classification.calibration import ClassificationCalibrator
from nntrain.tasks.classification.configurator import ClassificationConfigurator
from nntrain.tasks.classification.export import ClassificationExporter
from nntrain.tasks.classification.report import ClassificationPresenter
from nntrain.tasks.classification.schema import ClassificationSchema
from nntrain.tasks.classification.training import ClassificationTraining
from nntrain.tasks.definition import TaskDefinition

CLASSIFICATION = TaskDefinition(
    schema=ClassificationSchema(),
    configurator=ClassificationConfigurator(),
    create_training_task=ClassificationTraining,
    calibrator=ClassificationCalibrator(),
    presenter=ClassificationPresenter(),
    exporter=ClassificationExporter(),
)
