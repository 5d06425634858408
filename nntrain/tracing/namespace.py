"""The replacements for `np` and for Python built-ins in the globals of traced functions.

Each replacement defers to the original unless an argument is symbolic.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from nntrain.tracing.errors import UnsupportedOperationError
from nntrain.tracing.numpy_functions import SYMBOLIC_FUNCTIONS, select_where
from nntrain.tracing.primitives import apply_arithmetic, contains_symbolic
from nntrain.tracing.symbolic_array import SymbolicArray, as_symbolic


class _NumpyProxy:
    """A NumPy module or function whose calls are dispatched on their arguments."""

    def __init__(self, target: Any, qualified_name: str) -> None:
        self._target = target
        self._qualified_name = qualified_name

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._target, name)
        is_function = callable(attribute) and not isinstance(attribute, type)
        if is_function or inspect.ismodule(attribute):
            return _NumpyProxy(attribute, f"{self._qualified_name}.{name}")
        return attribute

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not contains_symbolic([*args, *kwargs.values()]):
            return self._target(*args, **kwargs)
        if self._qualified_name not in SYMBOLIC_FUNCTIONS:
            raise UnsupportedOperationError(
                f"{self._qualified_name} cannot be traced; use a function from "
                "nntrain.tracing.numpy_functions, or register an override"
            )
        return SYMBOLIC_FUNCTIONS[self._qualified_name](*args, **kwargs)


class _NumberType:
    """The replacement for `int` or `float`. Its `dtype` lets NumPy accept it as a dtype."""

    def __init__(self, number_type: type) -> None:
        self._number_type = number_type
        self.dtype = np.dtype(number_type)

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, SymbolicArray):
            return self._number_type(value)
        _check_scalar(value, self._number_type.__name__)
        return value.astype(self.dtype)


def _check_scalar(item: Any, operation: str) -> None:
    dims = as_symbolic(item).dims
    if dims:
        raise UnsupportedOperationError(f"{operation}() needs scalars, got shape {dims}")


def _get_length(item: Any) -> Any:
    if not isinstance(item, SymbolicArray):
        return len(item)
    if item.ndim == 0:
        raise UnsupportedOperationError("len() needs an array, got a scalar")
    return item.shape[0]


def _find_extremum(
    builtin: Callable[..., Any], *args: Any, key: Callable[[Any], Any] | None = None, **kwargs: Any
) -> Any:
    """Compute the built-in `max` or `min` without a branch for each comparison."""
    items = list(args[0] if len(args) == 1 else args)
    if not contains_symbolic(items):
        return builtin(items, key=key, **kwargs)
    for item in items:
        _check_scalar(item, builtin.__name__)
    result = items[0]
    for item in items[1:]:
        if key is None:
            result = as_symbolic(apply_arithmetic("Max" if builtin is max else "Min", result, item))
        else:
            is_better = key(item) > key(result) if builtin is max else key(item) < key(result)
            result = select_where(is_better, item, result)
    return result


# For symbolic overrides, whose globals are not replaced: `import symbolic_numpy as np`.
symbolic_numpy: Any = _NumpyProxy(np, "np")

TRACED_GLOBALS: dict[str, Any] = {
    "np": symbolic_numpy,
    "len": _get_length,
    "max": functools.partial(_find_extremum, max),
    "min": functools.partial(_find_extremum, min),
    "int": _NumberType(int),
    "float": _NumberType(float),
}
