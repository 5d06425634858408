"""The data that makes up a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

from nntrain.data.source import Source
from nntrain.data.splits.manifest import SplitManifest
from nntrain.models.head import TaskHead
from nntrain.models.metadata import TrainingMetadata
from nntrain.nn.inference import InferenceEngine
from nntrain.nn.layer import Layer
from nntrain.nn.network import Network
from nntrain.parallel.pool import WorkerPool
from nntrain.preprocessing.preprocessor import Preprocessor
from nntrain.utils.arrays import Array

HeadT = TypeVar("HeadT", bound=TaskHead, covariant=True)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelState(Generic[HeadT]):
    """Everything that a checkpoint stores about a model.

    `Model` adds the public methods. The code behind those methods (checkpoints, evaluators)
    depends only on this class, so it does not import `Model`.

    Attributes:
        head_type: The class of `head`.
        head: The classes, the loss and the calibration.
        network: The layers and the layout of their parameters.
        weights: All parameters, as one flat vector in the layout of `network`.
        preprocessor: Converts raw samples to the network's input.
        source: The training source. Later files of the same format are read with its options.
        metadata: The config and the history of the training run.
        manifest: The samples of each split.
        statistics: Arrays fitted to the training data after training, by name.
        digest: A hash that is equal for checkpoints with equal outputs. Empty until the model has
            been loaded from a checkpoint.
        path: The checkpoint that the model was loaded from, if any.
    """

    head_type: ClassVar[type[TaskHead]]

    head: HeadT
    network: Network
    weights: Array
    preprocessor: Preprocessor
    source: Source
    metadata: TrainingMetadata
    manifest: SplitManifest
    statistics: Mapping[str, Array] = field(default_factory=dict)
    digest: str = ""
    path: Path | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes of the training data, in the order of the model's outputs."""
        return self.head.classes

    @property
    def body_layers(self) -> tuple[Layer, ...]:
        """The layers that the config lists: all except the backbone and the head's layers."""
        layers = self.network.layers
        return layers[: len(layers) - len(self.head.create_layers())]

    def with_head(self, head: TaskHead) -> Self:
        """Return a copy with another head of the same task, such as a recalibrated one."""
        return replace(self, head=cast(HeadT, head))

    def with_metadata(self, **changes: Any) -> Self:
        """Return a copy with new values for some fields of `metadata`."""
        return replace(self, metadata=self.metadata.replace(**changes))

    def create_engine(self, pool: WorkerPool, *, fixed_weights: bool = False) -> InferenceEngine:
        """Create an engine that runs the network on the workers of `pool`.

        Args:
            pool: The worker pool.
            fixed_weights: Promise that `weights` will not be modified, so that the engine can
                keep the values that it derives from them between calls.
        """
        network = self.head.get_inference_network(self.network)
        return InferenceEngine(network, self.weights, pool, fixed_weights=fixed_weights)
