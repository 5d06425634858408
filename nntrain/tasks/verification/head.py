"""The stored options and the threshold of a verification model."""

from typing import Annotated, Any, Self

from pydantic import Field
from typing_extensions import override

from nntrain.metrics.calibration import ThresholdCalibration
from nntrain.models.head import TaskHead
from nntrain.nn.losses.embedding import EmbeddingLoss
from nntrain.utils.settings import PositiveInt, parse_by_name


class VerificationHead(TaskHead):
    """A head without layers: the last layer of the config gives the embedding.

    Attributes:
        far: The false accept rate that the threshold is chosen for; None for the equal error rate.
        calibration: The threshold; None if the run had no validation data.
        mirror: Whether the embedding adds the outputs for the sample's mirror image.
        whiten: Whether the embedding is whitened with the model's statistics.
        reference_count: Number of genuine samples that evaluation compares each sample with.
    """

    task_name = "siamese"
    description = "a Siamese model"

    loss: Annotated[EmbeddingLoss, parse_by_name(EmbeddingLoss)]
    far: float | None = None
    calibration: ThresholdCalibration | None = None
    mirror: bool = False
    whiten: bool = False
    reference_count: Annotated[PositiveInt, Field(alias="references")] = 1

    @property
    def threshold(self) -> float | None:
        """The maximum distance of a pair that is accepted as genuine."""
        return self.calibration.threshold if self.calibration else None

    @override
    def without_calibration(self) -> Self:
        return self.replace(calibration=None)

    @override
    def get_digest_options(self) -> list[Any]:
        return [True] if self.mirror else []
