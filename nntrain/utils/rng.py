"""Random number generators that are derived from the seed and the point of use."""

import enum

import numpy as np


class RandomStream(enum.IntEnum):
    """The independent random streams of a run. Changing a value changes all seeded results."""

    WEIGHTS = 0
    ORDER = 1
    CLASSES = 2
    AUGMENT = 3
    DROPOUT = 4
    GRADCHECK = 5
    METRICS = 7


# The return type is quoted because evaluating `np.random` imports that subpackage.
def create_rng(seed: int, stream: RandomStream, *position: int) -> "np.random.Generator":
    """Create the generator for one position in a stream.

    The generator depends only on the arguments, so a checkpoint needs no generator state.

    Args:
        seed: Seed of the run.
        stream: What the random numbers are used for.
        *position: Indices within the stream, such as the step and the layer.
    """
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *position)))
