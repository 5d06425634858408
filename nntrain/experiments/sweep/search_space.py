"""The values that a sweep tries."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nntrain.config.schema import SweepSection
from nntrain.utils.rng import RandomStream, create_rng

# Enough for Optuna's TPE sampler to get past its 10 random start-up trials.
DEFAULT_TRIAL_COUNT = 30
MAX_TRIAL_COUNT = 10_000


@dataclass(frozen=True)
class SearchSpace:
    """A config's `sweep` section.

    Each entry of `section.space` maps a dotted config key to a list of values, to
    `{range: [low, high]}` or to `{log: [low, high]}`. Optuna sees a list entry as an index into
    the list, because a value may itself be a list or a mapping.
    """

    section: SweepSection

    @property
    def is_grid(self) -> bool:
        """Whether every entry is a list, so that the combinations can be enumerated."""
        return all(isinstance(entry, list) for entry in self.section.space.values())

    @property
    def trial_count(self) -> int:
        """The number of trials to run."""
        if not self.is_grid:
            return self.section.trials or DEFAULT_TRIAL_COUNT
        grid_size = math.prod(len(values) for values in self.section.space.values())
        return min(grid_size, self.section.trials or grid_size)

    def find_errors(self) -> dict[str, str]:
        """Return a message for each malformed entry by key; the key "" is the whole space."""
        errors = {}
        for key, entry in self.section.space.items():
            message = _check_entry(entry)
            if message:
                errors[key] = message
        if self.trial_count > MAX_TRIAL_COUNT:
            errors[""] = f"gives more than {MAX_TRIAL_COUNT:,} trials; set sweep.trials lower"
        return errors

    def iterate_extremes(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield overrides that together use every listed value and both ends of every range.

        Yields:
            A key, and overrides that vary that key and have the first value of every other key.
        """
        values_by_key = {
            key: entry if isinstance(entry, list) else next(iter(entry.values()))
            for key, entry in self.section.space.items()
        }
        first_values = {key: values[0] for key, values in values_by_key.items()}
        for key, values in values_by_key.items():
            for value in values:
                yield key, first_values | {key: value}

    def list_fixed_parameters(self, seed: int) -> list[dict[str, int]]:
        """Return each trial's predetermined parameters: all of them in a grid, otherwise none."""
        if not self.is_grid:
            return [{} for _ in range(self.trial_count)]
        # The order is random, so that fewer trials than grid points still cover the grid evenly.
        rng = create_rng(seed, RandomStream.ORDER)
        axis_lengths = [len(values) for values in self.section.space.values()]
        distinct_points: dict[tuple[int, ...], None] = {}
        while len(distinct_points) < self.trial_count:
            distinct_points[tuple(rng.integers(axis_lengths).tolist())] = None
        return [dict(zip(self.section.space, point, strict=True)) for point in distinct_points]

    def suggest_overrides(self, trial: Any) -> dict[str, Any]:
        """Ask an Optuna trial for a value of each key."""
        overrides = {}
        for key, entry in self.section.space.items():
            if isinstance(entry, list):
                overrides[key] = entry[trial.suggest_categorical(key, range(len(entry)))]
                continue
            [(scale, (low, high))] = entry.items()
            is_integer = type(low) is int and type(high) is int
            suggest = trial.suggest_int if is_integer else trial.suggest_float
            overrides[key] = suggest(key, low, high, log=scale == "log")
        return overrides


def _check_entry(entry: Any) -> str | None:
    """Return the error message for a malformed entry, or None."""
    match entry:
        case [_, *_]:
            return None
        case {"range": [low, high]} | {"log": [low, high]} if len(entry) == 1:
            if {type(low), type(high)} <= {int, float}:
                is_valid = low < high and ("log" not in entry or low > 0)
                return None if is_valid else "should run from low to high, and above 0 for log"
    return "should be a list of values, {range: [low, high]} or {log: [low, high]}"
