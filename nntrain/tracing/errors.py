"""Rejection of operations and arguments that the tracer does not support."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
R = TypeVar("R")


class UnsupportedOperationError(TypeError):
    """Traced code used an operation that has no ONNX translation."""


def check_arguments(function: Callable[P, R], operation: str | None = None) -> Callable[P, R]:
    """Wrap a function so that arguments outside its signature are reported as unsupported.

    Args:
        function: A symbolic implementation that declares only the parameters that it supports.
        operation: Its name in error messages, by default the name of the function.
    """
    signature = inspect.signature(function)
    parameter_names = ", ".join(name for name in signature.parameters if name != "self")
    supported_call = f"{operation or function.__name__}({parameter_names})"

    @functools.wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            message = f"only {supported_call} can be traced: {error}"
            raise UnsupportedOperationError(message) from None
        return function(*args, **kwargs)

    return call_function


def normalize_axis(axis: object, ndim: int, operation: str) -> int:
    """Validate an `axis` argument and return it as a non-negative index."""
    if not isinstance(axis, int | np.integer) or not -ndim <= axis < ndim:
        raise UnsupportedOperationError(
            f"{operation}: axis must be a constant integer in [{-ndim}, {ndim}), got {axis!r}"
        )
    return int(axis) % ndim
