"""Exceptions for expected failures. Each message names the location, the cause and the fix."""

from typing import Any

from typing_extensions import override


class NntrainError(Exception):
    """Base class of all expected failures.

    The message is the concatenation of `args`, so that a caller can append what was saved before
    the failure.
    """

    @override
    def __str__(self) -> str:
        return "".join(map(str, self.args))


class InputError(NntrainError):
    """Invalid usage, config, data or checkpoint."""


class CheckError(NntrainError):
    """A failed check of the gradients, of a required metric or of the health of a run."""


class Interrupted(NntrainError):  # noqa: N818 - a public name, and not an error
    """Training stopped on request after saving its state."""


class MissingExtraError(InputError):
    """An optional dependency is not installed.

    Attributes:
        extra: Name of the nntrain extra that installs the dependency.
    """

    def __init__(self, extra: str) -> None:
        super().__init__(
            f"this feature requires the '{extra}' extra; "
            f'in the nntrain source directory, run: pip install ".[{extra}]"'
        )
        self.extra = extra

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        # The default would pass the message to the constructor as `extra`.
        return type(self), (self.extra,), {**vars(self), "args": self.args}
