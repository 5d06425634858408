"""Error rates of the rule that accepts a pair whose distance is at most a threshold.

FAR is the false accept rate of impostor pairs, FRR is the false reject rate of genuine pairs,
TAR is 1 - FRR, and EER is the rate at which FAR and FRR are equal.
"""

import bisect
import math
from typing import Literal, NamedTuple, Self

import numpy as np

from nntrain.utils.arrays import Array, split_into_blocks

Side = Literal["left", "right"]

# Number of distances that are ranked at once, which bounds the size of the index array.
AUC_BLOCK_SIZE = 2**20


class ErrorRates(NamedTuple):
    """The false accept rate and the false reject rate at one threshold."""

    far: float
    frr: float


class PairDistances(NamedTuple):
    """The distances of genuine and of impostor pairs. Both arrays are sorted and not empty."""

    genuine: Array
    impostor: Array

    @classmethod
    def from_pairs(cls, distances: Array, is_genuine: Array) -> Self:
        """Partition and sort the distances of labeled pairs. Both arrays are `[pairs]`."""
        return cls(np.sort(distances[is_genuine == 1]), np.sort(distances[is_genuine == 0]))

    def compute_error_rates(self, threshold: float, side: Side = "right") -> ErrorRates:
        """Return the FAR and the FRR at a threshold.

        Args:
            threshold: The decision threshold.
            side: "right" accepts a distance equal to the threshold, and "left" rejects it.
        """
        return ErrorRates(
            far=_count_below(self.impostor, threshold, side) / len(self.impostor),
            frr=1 - _count_below(self.genuine, threshold, side) / len(self.genuine),
        )

    def compute_eer(self) -> float:
        """Return the equal error rate of the linearly interpolated ROC curve."""
        crossing = self._find_crossing()
        below = self.compute_error_rates(crossing, "left")
        above = self.compute_error_rates(crossing, "right")
        gap_below = below.frr - below.far
        total_gap = gap_below + above.far - above.frr
        return below.far + (above.far - below.far) * gap_below / total_gap

    def compute_auc(self) -> float:
        """Return the probability that a genuine pair is closer than an impostor pair.

        A tie counts as one half.
        """
        # The two sides together count a closer impostor twice and a tie once.
        doubled_inversions = 0
        for block in split_into_blocks(len(self.genuine), AUC_BLOCK_SIZE):
            genuine = self.genuine[block]
            doubled_inversions += int(self.impostor.searchsorted(genuine, "left").sum())
            doubled_inversions += int(self.impostor.searchsorted(genuine, "right").sum())
        return 1 - doubled_inversions / (2 * len(self.genuine) * len(self.impostor))

    def compute_tar_at_far(self, far: float) -> float | None:
        """Return the true accept rate at `far`, or None if there are too few impostor pairs."""
        allowed_count = self._count_allowed_impostors(far)
        if allowed_count == 0:
            return None
        return 1 - self.compute_error_rates(float(self.impostor[allowed_count]), "left").frr

    def choose_threshold(self, far: float | None) -> float:
        """Return a threshold midway between two observed distances.

        Args:
            far: Maximum false accept rate, or None to bring FAR and FRR as close as possible.
        """
        if far is not None:
            first_rejected = float(self.impostor[self._count_allowed_impostors(far)])
            return self._find_gap_midpoint(first_rejected, "left")
        crossing = self._find_crossing()
        below = self.compute_error_rates(crossing, "left")
        above = self.compute_error_rates(crossing, "right")
        if abs(below.far - below.frr) < abs(above.far - above.frr):
            return self._find_gap_midpoint(crossing, "left")
        return self._find_gap_midpoint(crossing, "right")

    def _find_crossing(self) -> float:
        """Return the smallest observed distance at which FAR >= FRR."""

        def has_crossed(distance: float) -> bool:
            far, frr = self.compute_error_rates(distance)
            return far >= frr

        candidates = []
        for distances in (self.genuine, self.impostor):
            index = bisect.bisect_left(distances, True, key=has_crossed)
            if index < len(distances):
                candidates.append(float(distances[index]))
        return min(candidates)

    def _count_allowed_impostors(self, far: float) -> int:
        # The epsilon keeps a product that should be an integer from being rounded down.
        return min(math.floor(far * len(self.impostor) + 1e-9), len(self.impostor) - 1)

    def _find_gap_midpoint(self, distance: float, side: Side) -> float:
        """Return the midpoint between `distance` and the next observed distance on one side."""
        lower_neighbors = []
        upper_neighbors = []
        for distances in (self.genuine, self.impostor):
            index = _count_below(distances, distance, side)
            if index > 0:
                lower_neighbors.append(distances[index - 1])
            if index < len(distances):
                upper_neighbors.append(distances[index])
        low = max(lower_neighbors, default=np.float32(0))
        high = min(upper_neighbors, default=low)
        midpoint = (low + high) / 2
        # The midpoint of two adjacent floats can round up to `high`, which must stay rejected.
        return float(midpoint if midpoint < high else low)


def _count_below(sorted_distances: Array, threshold: float, side: Side) -> int:
    """Count the distances below a threshold, including equal ones if `side` is "right"."""
    return int(sorted_distances.searchsorted(sorted_distances.dtype.type(threshold), side))
