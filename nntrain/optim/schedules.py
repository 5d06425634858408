"""Learning rate schedules."""

import math

from typing_extensions import override

from nntrain.utils.settings import Fraction, NamedSettings


class Schedule(NamedSettings):
    """The `schedule` section of a config. A subclass is registered under its `name`."""

    def get_lr_factor(self, step: int, total_steps: int) -> float:
        """Return the multiplier of the learning rate at a zero-based step."""
        raise NotImplementedError


class ConstantSchedule(Schedule):
    """A constant learning rate."""

    name = "constant"

    @override
    def get_lr_factor(self, step: int, total_steps: int) -> float:
        return 1.0


class DecaySchedule(Schedule):
    """A linear warm-up followed by a decay to zero.

    Attributes:
        warmup: Fraction of the steps that the warm-up takes.
    """

    warmup: Fraction = 0

    def get_decay_factor(self, progress: float) -> float:
        """Return the multiplier when the fraction `progress` of the decay has elapsed."""
        raise NotImplementedError

    @override
    def get_lr_factor(self, step: int, total_steps: int) -> float:
        warmup_steps = int(self.warmup * total_steps)
        if step < warmup_steps:
            return (step + 1) / warmup_steps
        return self.get_decay_factor((step - warmup_steps) / (total_steps - warmup_steps))


class CosineSchedule(DecaySchedule):
    """A decay along half a cosine period."""

    name = "cosine"

    @override
    def get_decay_factor(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


class LinearSchedule(DecaySchedule):
    """A linear decay."""

    name = "linear"

    @override
    def get_decay_factor(self, progress: float) -> float:
        return 1 - progress
