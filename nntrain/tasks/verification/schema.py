"""The config rules of `task: siamese`."""

from collections.abc import Iterator
from typing import Self

from pydantic import model_validator
from typing_extensions import override

from nntrain.config.schema import Config
from nntrain.config.task_schema import ConfigError, TaskSchema
from nntrain.data.pair_samplers import BatchPairs
from nntrain.nn.losses.cosface import CosFaceLoss
from nntrain.nn.losses.embedding import EmbeddingLoss, TripletLoss
from nntrain.nn.losses.loss import Loss
from nntrain.tasks.verification.head import VerificationHead
from nntrain.utils.settings import NonNegativeFloat, PositiveFloat, Settings

# Two samples give either a genuine pair or an impostor pair, but not both.
MIN_PAIR_BATCH_SIZE = 3


class EmbeddingLossOptions(Settings):
    """A `loss` section without a name: options for whichever loss suits the data."""

    l2: NonNegativeFloat = 0
    margin: PositiveFloat | None = None
    eps: PositiveFloat | None = None
    scale: PositiveFloat | None = None
    forgeries: NonNegativeFloat | None = None

    @model_validator(mode="after")
    def _check_single_loss(self) -> Self:
        if self.eps and (self.scale or self.forgeries):
            raise ValueError(
                "eps is for the contrastive loss, but scale and forgeries are for cosface; "
                "remove one"
            )
        return self


class VerificationSchema(TaskSchema):
    """The keys and the losses of a verification config."""

    name = VerificationHead.task_name
    loss_options = EmbeddingLossOptions
    config_keys = ("pairs", "threshold", "embedding", "data.turned_classes")
    layers_comment = "the last layer gives the embedding"

    @override
    def accepts_loss(self, loss_class: type[Loss]) -> bool:
        return issubclass(loss_class, EmbeddingLoss)

    @override
    def find_config_errors(self, config: Config) -> Iterator[ConfigError]:
        uses_batch_pairs = isinstance(config.pairs, BatchPairs)
        uses_other_pairs = config.pairs is not None and not uses_batch_pairs
        if isinstance(config.loss, TripletLoss) and uses_other_pairs:
            yield ("pairs",), "the triplet loss finds its triplets within a batch; use pairs: batch"
        if isinstance(config.loss, CosFaceLoss) and uses_other_pairs and not config.pair_file:
            yield ("pairs",), "cosface compares samples with class centers, not in pairs; remove it"
        batch_size = config.train.batch_size
        if uses_batch_pairs and batch_size is not None and batch_size < MIN_PAIR_BATCH_SIZE:
            message = f"pairs: batch needs at least {MIN_PAIR_BATCH_SIZE} samples; increase it"
            yield ("train", "batch_size"), message
        if config.data.turned_classes and config.pair_file:
            yield ("data", "turned_classes"), "listed pairs have no classes to rotate; remove it"
