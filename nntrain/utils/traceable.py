"""The decorator for functions that `export --pictures` records into an ONNX graph."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

# Set during tracing. The tracer is called as `tracer(function, args, kwargs)`.
active_tracer: ContextVar[Callable[..., Any] | None] = ContextVar("active_tracer", default=None)


def traceable(function: Callable[P, R]) -> Callable[P, R]:
    """Route calls of `function` through the active tracer, if there is one.

    The function may branch on the values of its arrays but must not modify them in place.
    `nntrain.tracing` defines the NumPy operations that it may use.
    """

    @functools.wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        tracer = active_tracer.get()
        if tracer is None:
            return function(*args, **kwargs)
        result: R = tracer(function, args, kwargs)
        return result

    return call_function
