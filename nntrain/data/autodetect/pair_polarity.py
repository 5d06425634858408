"""Detection of the target value that marks a genuine pair in a pair file."""

import os
from pathlib import Path

import numpy as np

from nntrain.data.readers.pair_file import parse_pair_file
from nntrain.data.source import PairSource
from nntrain.utils.arrays import Array, label_connected_components
from nntrain.utils.errors import InputError

# With fewer pairs of either target, a difference between the targets could be chance.
MIN_PAIRS_PER_TARGET = 5
# The fractions of same-cluster pairs must differ by more than this between the two targets.
MIN_FRACTION_DIFFERENCE = 0.5


def detect_pair_polarity(source: PairSource) -> tuple[PairSource, list[str]]:
    """Return the source with `same` set, and a note for the user.

    Raises:
        InputError: The polarity is unknown, or the images contradict the declared one.
    """
    pair_list = parse_pair_file(source)
    inferred = _infer_genuine_target(pair_list.image_paths, pair_list.pairs)
    same = source.same
    if same is None:
        same = 1 if pair_list.declares_polarity else inferred
    if same is not None and inferred in (None, same):
        return source.replace(same=same), [f"{Path(source.pairs).name}: {same} means the same"]

    problem = "it is not clear which value means the same"
    if inferred is not None:
        problem = f"{same} should mean the same, but the images indicate that {inferred} does"
    raise InputError(
        f"{source.pairs}: {problem}. Give the file the columns a,b,same with 1 for the same; "
        f"for training, you can also set pairs.same: {inferred or 0}"
    )


def _infer_genuine_target(image_paths: list[str], pairs: Array) -> int | None:
    """Return the target of the genuine pairs, or None if the evidence is weak.

    Genuine pairs tend to share a directory, and a chain of them never connects the two images of
    an impostor pair.
    """
    zero_pairs = pairs[pairs[:, 2] == 0, :2]
    one_pairs = pairs[pairs[:, 2] == 1, :2]
    if min(len(zero_pairs), len(one_pairs)) < MIN_PAIRS_PER_TARGET:
        return None

    directory_names = [os.path.split(path)[0] for path in image_paths]
    _, directories = np.unique(directory_names, return_inverse=True)
    difference = _measure_cohesion(one_pairs, directories)
    difference -= _measure_cohesion(zero_pairs, directories)
    if abs(difference) <= MIN_FRACTION_DIFFERENCE:
        zero_components = label_connected_components(zero_pairs, len(image_paths))
        one_components = label_connected_components(one_pairs, len(image_paths))
        difference = _measure_cohesion(one_pairs, zero_components)
        difference -= _measure_cohesion(zero_pairs, one_components)
    if abs(difference) <= MIN_FRACTION_DIFFERENCE:
        return None
    return 1 if difference > 0 else 0


def _measure_cohesion(pairs: Array, clusters: Array) -> float:
    """Return the fraction of the pairs whose two images are in the same cluster."""
    return float(np.mean(clusters[pairs[:, 0]] == clusters[pairs[:, 1]]))
