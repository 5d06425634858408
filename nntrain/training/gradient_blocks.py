"""The partition of the gradient into blocks that one shard reduces and then applies."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nntrain.nn.execution_plan import ExecutionPlan
from nntrain.nn.layer import Operation
from nntrain.utils.arrays import Array, split_into_blocks

# Small enough that a block's gradient and optimizer state stay in cache together.
WEIGHTS_PER_BLOCK = 2**15


class GradientBlock(NamedTuple):
    """A range of the trainable weights.

    Attributes:
        span: The range in the flat weight vector.
        reductions: Calls that combine the results of all shards into the gradient. The gradient
            of `span` is complete once these and those of all earlier blocks have run.
    """

    span: slice
    reductions: Sequence[Operation]


def plan_gradient_blocks(plan: ExecutionPlan, gradient: Array) -> list[GradientBlock]:
    """Return the blocks that belong to the shard of `plan`.

    The blocks of all shards cover the trainable weights exactly once.

    Args:
        plan: One shard's execution plan.
        gradient: The buffer for the gradient of the whole batch, `[trainable weights]`.
    """
    blocks: list[GradientBlock] = []
    summed_spans = []
    offset = 0
    for span, output_gradient, inputs in sorted(
        plan.deferred_gradients, key=lambda item: item[0].start
    ):
        blocks += _iter_product_blocks(plan, gradient, span, output_gradient, inputs)
        summed_spans.append(slice(offset, span.start))
        offset = span.stop
    summed_spans.append(slice(offset, len(gradient)))
    blocks += _iter_sum_blocks(plan, gradient, summed_spans)
    return blocks


def _iter_product_blocks(
    plan: ExecutionPlan, gradient: Array, span: slice, output_gradient: Array, inputs: Array
) -> Iterator[GradientBlock]:
    """Yield this shard's blocks of a dense weight whose gradient is `output_gradient @ inputs.T`.

    The two factors cover the whole batch, with shapes `[units, samples]` and `[inputs, samples]`.
    """
    input_count = len(inputs)
    units = plan.shard.get_local_slice(len(output_gradient))
    local_span = slice(
        span.start + units.start * input_count, span.start + units.stop * input_count
    )
    local_gradient = gradient[local_span].reshape(-1, input_count)
    multiply = partial(np.matmul, output_gradient[units], inputs.T, local_gradient)
    for index, block in enumerate(split_into_blocks(local_span, WEIGHTS_PER_BLOCK)):
        # One matrix product, attached to the first block, computes all of them.
        yield GradientBlock(block, [multiply] if index == 0 else [])


def _iter_sum_blocks(
    plan: ExecutionPlan, gradient: Array, spans: Sequence[slice]
) -> Iterator[GradientBlock]:
    """Yield this shard's blocks of the `spans` whose gradient is a sum over the shards."""
    shard = plan.shard
    ones = np.ones(shard.count, gradient.dtype)
    # The shard's partition is a range of the concatenated spans, and `offset` is an index in them.
    partition = shard.get_local_slice(sum(span.stop - span.start for span in spans))
    offset = 0
    for span in spans:
        start = min(span.stop, span.start + max(0, partition.start - offset))
        stop = min(span.stop, span.start + max(0, partition.stop - offset))
        offset += span.stop - span.start
        for block in split_into_blocks(slice(start, stop), WEIGHTS_PER_BLOCK):
            sum_shards = partial(np.matmul, ones, plan.shard_gradients[:, block], gradient[block])
            # A single shard writes directly into `gradient`.
            yield GradientBlock(block, [sum_shards] if shard.count > 1 else [])
