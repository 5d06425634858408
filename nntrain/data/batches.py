"""Training batches. Each worker reads, augments and normalizes its own shard of a batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from nntrain.data.augmentation import Augmentation, Augmenter
from nntrain.data.datasets import Dataset
from nntrain.data.samplers import Sampler
from nntrain.preprocessing.preprocessor import Preprocessor
from nntrain.utils.arrays import Array


class Batch(NamedTuple):
    """The batch of one training step, whose inputs are produced on demand.

    Attributes:
        step: The training step.
        fill: `fill(shard, out)` writes a slice of the batch to a network's input buffer.
        targets: The targets of the whole batch, in the form that the loss takes.
    """

    step: int
    fill: Callable[[slice, Array], None]
    targets: Any


class BatchLoader:
    """Produces the batch of any training step from a dataset of fixed-shape samples.

    Args:
        dataset: The training samples.
        sampler: Selects each step's samples.
        preprocessor: Normalizes the samples after augmentation.
        augmentation: The random transforms.
        seed: The run's seed.
        dtype: Floating-point type of the network's input.
    """

    def __init__(
        self,
        dataset: Dataset,
        sampler: Sampler,
        preprocessor: Preprocessor,
        augmentation: Augmentation,
        seed: int,
        dtype: DTypeLike,
    ) -> None:
        self._get_inputs = dataset.create_input_getter()
        self._sampler = sampler
        self._preprocessor = preprocessor
        self._seed = seed
        self._augmenter = None
        if augmentation:
            self._augmenter = Augmenter(augmentation, preprocessor.shape, dtype)

    def get_batch(self, step: int) -> Batch:
        """Return the batch of training step `step`."""
        indices, targets = self._sampler(step)
        augmenter = self._augmenter
        parameters = None
        if augmenter is not None:
            # Sampled for the whole batch, so that a sample's transform is the same in any shard.
            parameters = augmenter.sample_parameters(len(indices), self._seed, step)

        def fill_shard(shard: slice, out: Array) -> None:
            inputs = self._get_inputs(indices[shard])
            if augmenter is not None and parameters is not None:
                inputs = augmenter.apply(inputs, parameters, shard)
            self._preprocessor.normalize(inputs, out)

        return Batch(step, fill_shard, targets)
