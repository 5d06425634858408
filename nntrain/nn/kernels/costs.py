"""A cost model for choosing algorithms, in units of the time of one multiply-add.

Algorithms are chosen from shapes by this model and never by timing, so that runs are reproducible.
"""

from typing import NamedTuple

# On one core of a laptop.
MULTIPLY_ADDS_PER_SECOND = 40e9
# Moving one value of a matrix product's large operand in, or of its result out.
TRANSFER_COST = 6
# BLAS's repacking of one value of the small operand.
PACKING_COST = 16
# Copying one value, and starting on one contiguous run of values.
COPY_COST = 4
RUN_START_COST = 150
# A contiguous run of this many values is worth its own NumPy call, without a copy to gather it.
LONG_RUN_LENGTH = 192


class ConvWorkload(NamedTuple):
    """What a convolution has to compute.

    Attributes:
        channel_count: Number of input channels.
        filter_count: Number of output channels.
        batch_size: The length of the batch axis.
        needs_weight_gradient: Whether the layer is trained.
        needs_input_gradient: Whether any earlier layer is trained.
    """

    channel_count: int
    filter_count: int
    batch_size: int
    needs_weight_gradient: bool
    needs_input_gradient: bool

    @property
    def product_count(self) -> int:
        """Number of matrix products per step: one forward, and one for each gradient."""
        return 1 + int(self.needs_weight_gradient) + int(self.needs_input_gradient)


def estimate_matmul_cost(row_count: int, depth: int, column_count: int) -> float:
    """Return the cost of multiplying `[row_count, depth]` by a wide `[depth, column_count]`."""
    cost_per_column = row_count * depth + TRANSFER_COST * (row_count + depth)
    return column_count * cost_per_column + PACKING_COST * row_count * depth


def estimate_copy_cost(value_count: int, run_length: int) -> float:
    """Return the cost of copying values that lie in contiguous runs of `run_length`."""
    return value_count * (COPY_COST + RUN_START_COST / run_length)
