"""The components of the recognition task."""

from nntrain.tasks.definition import TaskDefinition
from nntrain.tasks.recognition.calibration import RecognitionCalibrator
from nntrain.tasks.recognition.configurator import RecognitionConfigurator
from nntrain.tasks.recognition.export import RecognitionExporter
from nntrain.tasks.recognition.report import RecognitionPresenter
from nntrain.tasks.recognition.schema import RecognitionSchema
from nntrain.tasks.recognition.training import RecognitionTraining

RECOGNITION = TaskDefinition(
    schema=RecognitionSchema(),
    configurator=RecognitionConfigurator(),
    create_training_task=RecognitionTraining,
    calibrator=RecognitionCalibrator(),
    presenter=RecognitionPresenter(),
    exporter=RecognitionExporter(),
)
