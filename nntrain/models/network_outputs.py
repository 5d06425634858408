"""Running a model's network on preprocessed samples and on streams of user inputs."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from nntrain.data.inputs import Inputs, iterate_preprocessed
from nntrain.data.samples import Samples
from nntrain.models.state import ModelState
from nntrain.nn.inference import InferenceEngine, OutputReader
from nntrain.parallel.pool import WorkerPool
from nntrain.utils.arrays import Array
from nntrain.utils.blas import configure_numerics
from nntrain.utils.errors import InputError
from nntrain.utils.system import count_available_cores

# Returns the preprocessed samples at the given indices.
InputGetter = Callable[[slice | Array], Array]
OutputsT = TypeVar("OutputsT")

# The engine of each model's last call, whose buffers make the next call cheap. A caller removes
# the engine while it is in use, so concurrent callers never share buffers.
_idle_engines = weakref.WeakKeyDictionary[ModelState[Any], InferenceEngine]()


class OutputOverflowError(InputError):
    """The network's outputs contain infinity or NaN."""


def require_finite_outputs(outputs: Array) -> Array:
    """Return `outputs`, or raise `OutputOverflowError` if any value is not finite."""
    if not np.isfinite(outputs).all():
        raise OutputOverflowError(
            "the network's outputs overflow, because the input values are far outside the range "
            "of the training data; pass raw values on the same scale"
        )
    return outputs


def compute_network_outputs(
    model: ModelState[Any],
    engine: InferenceEngine,
    sample_count: int,
    get_inputs: InputGetter,
    read_outputs: OutputReader | None = None,
) -> Array:
    """Normalize fixed-size samples and run the network on them.

    Args:
        model: The model whose preprocessor normalizes the samples.
        engine: An engine from `model.create_engine`.
        sample_count: Number of samples.
        get_inputs: Returns the preprocessed samples of a batch. It is sent to the workers.
        read_outputs: Extracts one row per sample after each forward pass. By default, the rows
            are the outputs of the last layer.

    Returns:
        `[samples, outputs]`.
    """
    # The closure is sent to worker processes, so it must not capture the whole model.
    normalize = model.preprocessor.normalize

    def fill_batch(batch: slice, out: Array) -> None:
        normalize(get_inputs(batch), out)

    return require_finite_outputs(engine.run(sample_count, fill_batch, read_outputs))


def iterate_outputs(
    model: ModelState[Any],
    inputs: Inputs,
    compute_block: Callable[[InferenceEngine, Array], OutputsT],
    *,
    preferred_part: str | None = None,
    skip_unreadable: bool = False,
) -> Iterator[tuple[Samples, OutputsT]]:
    """Read, preprocess and run any inputs one block at a time, in bounded memory.

    Args:
        model: The model.
        inputs: Files, directories, tables, images or arrays.
        compute_block: Computes the outputs for a block's preprocessed values.
        preferred_part: The part to read from a source that has parts and names none.
        skip_unreadable: Record an unreadable image in `Samples.errors` instead of raising.

    Yields:
        Each block of preprocessed samples with its outputs.
    """
    with contextlib.closing(WorkerPool(count_available_cores())) as pool:
        engine = _idle_engines.pop(model, None) or model.create_engine(pool, fixed_weights=True)
        engine.pool = pool
        blocks = iterate_preprocessed(
            inputs,
            model.preprocessor,
            model.source,
            preferred_part=preferred_part,
            skip_unreadable=skip_unreadable,
            pool=pool,
        )
        for samples in blocks:
            # The context ends before the yield, so that the caller's code keeps its BLAS settings.
            with configure_numerics():
                outputs = compute_block(engine, samples.get_array())
            yield samples, outputs
        # The buffers of worker processes disappear with the pool.
        if not pool.has_processes:
            _idle_engines[model] = engine
