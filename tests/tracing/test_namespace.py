import numpy as np
import pytest

from tests.tracing.harness import MATRIX, assert_matches_numpy, assert_rejected

CALLS = {
    "len": lambda x: len(x[x > 0]) + len("abc"),
    "int": lambda x: int(x.min()) + int(2.5),
    "float": lambda x: float(len(x)) + float("0.5"),
    "number types as dtypes": lambda x: x.astype(int) + np.ones(5, float),
    "max": lambda x: max(0.0, x[0, 0], x[1, 1]),
    "min of an iterable": lambda x: min(x.shape),
    "max with a key": lambda x: max(x.min(), 1.0, key=abs),
    "min with a key": lambda x: min(x.min(), x[0, 0], key=abs),
    "max of constants": lambda x: x * max([], default=2),
    "any function of constants": lambda x: x * np.median(np.linalg.inv(np.eye(1) / np.pi)),
}

REJECTED = {
    "len of a scalar": (lambda x: len(x.max()), r"len\(\) needs an array"),
    "int of an array": (lambda x: int(x), r"int\(\) needs scalars"),
    "float of an array": (lambda x: float(x), r"float\(\) needs scalars"),
    "max of arrays": (lambda x: max(x, 0), r"max\(\) needs scalars"),
    "min of arrays": (lambda x: min(x, 0), r"min\(\) needs scalars"),
}


@pytest.mark.parametrize("name", CALLS)
def test_builtin_matches_python(name):
    assert_matches_numpy(CALLS[name], MATRIX, -MATRIX)


@pytest.mark.parametrize("name", REJECTED)
def test_rejects_unsupported_call(name):
    assert_rejected(*REJECTED[name])
