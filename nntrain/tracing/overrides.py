"""The registry of symbolic overrides, which replace functions that cannot be traced."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

# Maps a `@traceable` function to its override.
SYMBOLIC_OVERRIDES: dict[Callable[..., Any], Callable[..., Any]] = {}


def register_override(traceable_function: Callable[..., Any]) -> Callable[[F], F]:
    """Return a decorator that registers the function to call instead during tracing.

    The override receives the same arguments. Its globals are not replaced, so it must use
    `namespace.symbolic_numpy` for NumPy functions, unless it is `@traceable` itself.

    Raises:
        TypeError: `traceable_function` is not decorated with `@traceable`.
    """
    if not hasattr(traceable_function, "__wrapped__"):
        raise TypeError(f"{traceable_function.__name__} must be decorated with @traceable")

    def add_to_registry(override: F) -> F:
        SYMBOLIC_OVERRIDES[traceable_function] = override
        return override

    return add_to_registry


def find_override(undecorated_function: Callable[..., Any]) -> Callable[..., Any] | None:
    """Return the override of the function that `@traceable` wraps, if it has one."""
    for traceable_function, override in SYMBOLIC_OVERRIDES.items():
        if getattr(traceable_function, "__wrapped__", None) is undecorated_function:
            return override
    return None
