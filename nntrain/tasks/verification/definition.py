"""The components of the verification task."""

from nntrain.tasks.definition import TaskDefinition
from nntrain.tasks.verification.calibration import VerificationCalibrator
from nntrain.tasks.verification.configurator import VerificationConfigurator
from nntrain.tasks.verification.export import VerificationExporter
from nntrain.tasks.verification.report import VerificationPresenter
from nntrain.tasks.verification.schema import VerificationSchema
from nntrain.tasks.verification.training import VerificationTraining

VERIFICATION = TaskDefinition(
    schema=VerificationSchema(),
    configurator=VerificationConfigurator(),
    create_training_task=VerificationTraining,
    calibrator=VerificationCalibrator(),
    presenter=VerificationPresenter(),
    exporter=VerificationExporter(),
)
