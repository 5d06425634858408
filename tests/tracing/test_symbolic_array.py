import math

import numpy as np
import pytest

from nntrain.tracing.symbolic_array import SymbolicArray
from tests.tracing.harness import MATRIX, assert_matches_numpy, assert_rejected

ROW = np.linspace(1, 2, 5, dtype=np.float32)

OPERATORS = {
    "add": lambda x: x + x[0],
    "reflected add": lambda x: ROW + x,
    "subtract": lambda x: x - 1,
    "reflected subtract": lambda x: 1 - x,
    "multiply": lambda x: x * (x > 0),
    "reflected multiply": lambda x: np.float32(2) * x,
    "divide": lambda x: x.astype(int) / 2,
    "reflected divide": lambda x: 1 / x,
    "power": lambda x: x**3,
    "reflected power": lambda x: 2**x,
    "remainder": lambda x: x.astype(int) % 3,
    "remainder by a negative": lambda x: x.astype(int) % -3,
    "reflected remainder": lambda x: -7 % (abs(x).astype(int) + 1),
    "floor divide": lambda x: x.astype(int) // 2,
    "reflected floor divide": lambda x: -7 // (abs(x).astype(int) + 1),
    "matrix product": lambda x: x @ x.T,
    "matrix times vector": lambda x: x @ ROW,
    "reflected matrix product": lambda x: ROW @ x.T,
    "broadcast matrix product": lambda x: (x[None, None] @ np.ones((3, 5, 2))).sum(axis=1),
    "less": lambda x: x.astype(int) < 1,
    "less or equal": lambda x: x.astype(int) <= 1,
    "greater": lambda x: x.astype(int) > 1,
    "greater or equal": lambda x: x.astype(int) >= 1,
    "equal": lambda x: x.astype(int) == 1,
    "not equal": lambda x: (x > 0) != (x > 1),
    "and": lambda x: (x > 0) & (x < 2),
    "reflected and": lambda x: (ROW > 1.4) & (x < 2),
    "or": lambda x: (x < 0) | (x > 2),
    "reflected or": lambda x: False | (x > 2),
    "not": lambda x: ~(x > 0),
    "negate": lambda x: -x,
    "abs": lambda x: abs(x),
    "round": lambda x: round(x[0, 0]),
    "floor": lambda x: math.floor(x.min()),
    "ceil": lambda x: math.ceil(x.min()),
    "iterate": lambda x: sum(row for row in x.reshape(2, -1)),
}

METHODS = {
    "shape": lambda x: np.array(x.shape),
    "size": lambda x: x.size,
    "T": lambda x: x.T,
    "T of booleans": lambda x: (x > 0).T,
    "T of integers": lambda x: x.astype(int).T,
    "transpose": lambda x: x[None].transpose(2, 0, 1),
    "transpose by a tuple": lambda x: x[None].transpose((-1, 1, 0)),
    "transpose by default": lambda x: x[None].transpose(),
    "reshape": lambda x: x.reshape(-1, 2, x.shape[1]),
    "reshape by a tuple": lambda x: x.reshape((10, 2)),
    "ravel": lambda x: x.ravel(),
    "astype int": lambda x: x.astype(np.int32),
    "astype uint8": lambda x: abs(x).astype(np.uint8),
    "astype bool": lambda x: x.astype(int).astype(bool),
    "astype float": lambda x: (x > 0).astype(float),
    "view": lambda x: (x > 0).view(np.uint8),
    "copy": lambda x: x.copy(),
    "clip": lambda x: x.clip(-1, 2),
    "clip below": lambda x: x.clip(0),
    "clip above": lambda x: x.clip(max=x[0]),
    "clip in place": lambda x: x.clip(0, 1, out=x),
    "sum": lambda x: x.sum(),
    "sum over an axis": lambda x: x.sum(axis=-1),
    "sum over axes": lambda x: x[None].sum(axis=(0, 2)),
    "sum over no axes": lambda x: x.sum(axis=()),
    "sum of booleans": lambda x: (x > 0).sum(0),
    "sum as integers": lambda x: x.sum(1, np.int32),
    "sum as floats": lambda x: (x > 0).sum(dtype=np.float32),
    "mean": lambda x: (x > 0).mean(),
    "mean over an axis": lambda x: x.mean(0, np.float32),
    "max": lambda x: x.max(),
    "max of integers": lambda x: x.astype(int).max(axis=0),
    "min": lambda x: x.min(axis=1),
    "min of booleans": lambda x: (x > -3).min(axis=1),
    "any": lambda x: (x > 3).any(axis=0),
    "any of values that cancel": lambda x: (x[:1, :2] * 0 + np.array([1, -1])).any(),
    "all": lambda x: (x > -3).all(axis=1),
    "all of integers": lambda x: x.astype(int).all(axis=0),
    "argmax": lambda x: x.argmax(),
    "argmax of ties": lambda x: (x > 0).argmax(axis=-1),
    "argmin": lambda x: x.argmin(),
    "argmin of ties": lambda x: (x > 0).argmin(axis=0),
    "cumsum": lambda x: x.cumsum(),
    "cumsum of booleans": lambda x: (x > 0).cumsum(axis=-1),
    "cumsum as integers": lambda x: x.cumsum(0, int),
    "nonzero": lambda x: np.stack((x > 0).nonzero()),
}

REJECTED = {
    "float remainder": (lambda x: x % 2, "% and // cannot be traced for float32"),
    "float floor divide": (lambda x: x // 2, "% and // cannot be traced for float32"),
    "boolean add": (lambda x: (x > 0) + (x > 1), "Add of booleans"),
    "boolean negate": (lambda x: -(x > 0), "Neg of booleans"),
    "integer and": (lambda x: x.astype(int) & 1, "need boolean operands, got int64"),
    "integer not": (lambda x: ~x.astype(int), "need boolean operands, got int64"),
    "scalar matrix product": (lambda x: x @ 2, "at least one dimension"),
    "incompatible shapes": (lambda x: x.reshape(4, 5) + np.ones(3), "cannot be broadcast"),
    "complex operand": (lambda x: x * 1j, "dtype complex128"),
    "round to digits": (lambda x: round(x[0, 0], 1), "too many positional arguments"),
    "dynamic iteration": (lambda x: list(x), "static first dimension"),
    "array condition": (lambda x: x if x > 0 else -x, "truth value .* is ambiguous"),
    "conversion to a float": (lambda x: math.log(x[0, 0]), "needs its data"),
    "conversion to an index": (lambda x: range(len(x)), "needs its data"),
    "unknown method": (lambda x: x.std(), "ndarray.std cannot be traced"),
    "transpose with a repeated axis": (lambda x: x.transpose(0, 0), "not a permutation"),
    "reshape order": (lambda x: x.reshape(-1, order="F"), "'order'"),
    "reshape to a zero length": (lambda x: x.reshape(0, 5), "length of 0"),
    "reshape to a float length": (lambda x: x.reshape(x.size / 2, 2), "sequence of integers"),
    "ravel order": (lambda x: x.ravel("F"), "too many positional arguments"),
    "astype float16": (lambda x: x.astype(np.float16), "dtype float16"),
    "astype casting": (lambda x: x.astype(int, casting="safe"), "'casting'"),
    "view of floats": (lambda x: x.view(np.int32), "only bool as uint8"),
    "copy order": (lambda x: x.copy(order="F"), "'order'"),
    "clip into another array": (lambda x: x.clip(0, 1, out=x + 1), "out must be None or"),
    "read after clip in place": (lambda x: x.clip(0, 1, out=x) + x, "passed as out"),
    "return after clip in place": (lambda x: (x.clip(0, 1, out=x), x)[1], "passed as out"),
    "sum as uint8": (lambda x: x.sum(dtype=np.uint8), "sum: dtype=uint8"),
    "mean as integers": (lambda x: x.mean(dtype=int), "mean: dtype must be a float"),
    "argmax over axes": (lambda x: x.argmax(axis=(0, 1)), "argmax: axis must be"),
    "symbolic axis": (lambda x: x.sum(axis=x.argmax()), "sum: axis must be a constant"),
}

REDUCTIONS = ["sum", "mean", "max", "min", "any", "all", "argmax", "argmin", "cumsum"]


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("name", OPERATORS)
def test_operator_matches_numpy(name, static):
    assert_matches_numpy(OPERATORS[name], MATRIX, static=static)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("name", METHODS)
def test_method_matches_numpy(name, static):
    assert_matches_numpy(METHODS[name], MATRIX, static=static)


def test_every_public_method_has_a_case():
    public_names = {name for name in vars(SymbolicArray) if not name.startswith("_")}
    assert public_names == {name.split()[0] for name in METHODS}


def test_accepts_uint8_input():
    pixels = np.arange(0, 240, 12, dtype=np.uint8).reshape(4, 5)
    assert_matches_numpy(lambda x: x.T.max(axis=0) / 255, pixels)


@pytest.mark.parametrize("name", REJECTED)
def test_rejects_unsupported_usage(name):
    assert_rejected(*REJECTED[name])


@pytest.mark.parametrize("keyword", ["keepdims", "out", "where", "initial"])
@pytest.mark.parametrize("method", REDUCTIONS)
def test_reduction_rejects_unsupported_keyword(method, keyword):
    message = f"only {method}.*'{keyword}'"
    assert_rejected(lambda x: getattr(x, method)(axis=0, **{keyword: True}), message)


@pytest.mark.parametrize("axis", [2, -3])
@pytest.mark.parametrize("method", REDUCTIONS)
def test_reduction_rejects_axis_out_of_range(method, axis):
    assert_rejected(lambda x: getattr(x, method)(axis=axis), f"axis must be .*, got {axis}")
