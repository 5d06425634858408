import numpy as np
import pytest

from nntrain.tracing.numpy_functions import SYMBOLIC_FUNCTIONS
from tests.tracing.harness import MATRIX, assert_matches_numpy, assert_rejected

# The first word of a case's name is the function that it covers.
CALLS = {
    "np.abs": lambda x: np.abs(x),
    "np.add.reduceat": lambda x: np.add.reduceat(x[0], [0, 1, 3]),
    "np.add.reduceat with dtype": lambda x: np.add.reduceat(x[0], np.array([1, 3]), dtype=int),
    "np.all": lambda x: np.all(x > -3, axis=0),
    "np.any": lambda x: np.any(x > 3, 1),
    "np.arange": lambda x: np.arange(len(x)),
    "np.argmax": lambda x: np.argmax(x, axis=1),
    "np.argmin": lambda x: np.argmin(x),
    "np.array": lambda x: np.array([[x[0, 0], 1], [len(x), x.max()]]),
    "np.asarray": lambda x: np.asarray(x, dtype=int),
    "np.bincount": lambda x: np.bincount(abs(x).astype(int).ravel()),
    "np.bincount with weights": lambda x: np.bincount(abs(x[0]).astype(int), weights=x[1]),
    "np.broadcast_to": lambda x: np.broadcast_to(x[:, :1], (2, len(x), 3)),
    "np.clip": lambda x: np.clip(x, -1, 1),
    "np.column_stack": lambda x: np.column_stack([x[:, 0], x > 0]),
    "np.concatenate": lambda x: np.concatenate([[0], x[0]]),
    "np.concatenate along an axis": lambda x: np.concatenate([x, x[:, :2]], axis=-1),
    "np.cumsum": lambda x: np.cumsum(x, axis=1),
    "np.flatnonzero": lambda x: np.flatnonzero(x > 0),
    "np.gradient": lambda x: np.stack(np.gradient(x)),
    "np.hypot": lambda x: np.hypot(x, 2),
    "np.linalg.solve": lambda x: np.linalg.solve(x[:3, :3].reshape(3, 3), x[:3, 4]),
    "np.log": lambda x: np.log(abs(x)),
    "np.max": lambda x: np.max(x, axis=0),
    "np.maximum": lambda x: np.maximum(x, x[0]),
    "np.mean": lambda x: np.mean(x, axis=1),
    "np.min": lambda x: np.min(x),
    "np.minimum": lambda x: np.minimum(1, x.astype(int)),
    "np.ones_like": lambda x: np.ones_like(x > 0),
    "np.pad": lambda x: np.pad(x, 2),
    "np.pad by symbolic widths": lambda x: np.pad(x > 0, pad_width=((0, len(x)), (1, 2))),
    "np.ptp": lambda x: np.ptp(x),
    "np.ptp along an axis": lambda x: np.ptp(x, axis=1),
    "np.rint": lambda x: np.rint(x.astype(int) / 2),
    "np.roll": lambda x: np.roll(x, 1, axis=0),
    "np.roll backward": lambda x: np.roll(x, -2, axis=-1),
    "np.roll beyond the length": lambda x: np.roll(x, shift=7, axis=1),
    "np.roll by a symbolic shift": lambda x: np.roll(x, x.argmax(), axis=0),
    "np.rot90": lambda x: np.rot90(x),
    "np.rot90 clockwise": lambda x: np.rot90(x, k=-1),
    "np.sort": lambda x: np.sort(x),
    "np.sort along an axis": lambda x: np.sort(x.astype(int), axis=0),
    "np.sqrt": lambda x: np.sqrt(abs(x).astype(int)),
    "np.square": lambda x: np.square(x),
    "np.stack": lambda x: np.stack([x, -x]),
    "np.stack along an axis": lambda x: np.stack([x, -x], axis=-1),
    "np.sum": lambda x: np.sum(x, axis=0),
    "np.where": lambda x: np.where(x > 0, x, 0),
    "np.where of booleans": lambda x: np.where(x.astype(int), x > 2, True),
    "np.zeros_like": lambda x: np.zeros_like(x),
    "np.zeros_like of a scalar": lambda x: np.zeros_like(x.argmax()),
}

REJECTED = {
    "unknown function": (lambda x: np.median(x), "np.median cannot be traced"),
    "unknown ufunc": (lambda x: np.exp(x), "np.exp cannot be traced"),
    "unknown ufunc method": (lambda x: np.maximum.reduce(x), "np.maximum.reduce cannot be"),
    "symbolic keyword": (lambda x: np.full(3, fill_value=x[0, 0]), "np.full cannot be traced"),
    "ufunc out": (lambda x: np.sqrt(x, out=x), "np.sqrt.*'out'"),
    "positional out": (lambda x: np.maximum(x, x, x), "np.maximum.*too many positional"),
    "arange start": (lambda x: np.arange(1, len(x)), "np.arange.*too many positional"),
    "arange of a float": (lambda x: np.arange(x.max()), "stop must be an integer scalar"),
    "bincount minlength": (lambda x: np.bincount(x.argmax(0), minlength=9), "'minlength'"),
    "bincount of floats": (lambda x: np.bincount(x[0]), "indices must be integers"),
    "broadcast to a lower rank": (lambda x: np.broadcast_to(x, (5,)), "shape has 1 dimensions"),
    "column_stack of rank 3": (lambda x: np.column_stack([x[None]]), "only for 2-D arrays"),
    "concatenate flattened": (lambda x: np.concatenate([x, x], axis=None), "got None"),
    "concatenate different ranks": (lambda x: np.concatenate([x, x[0]]), "differ in rank"),
    "gradient of a vector": (lambda x: np.gradient(x[0]), "only for 2-D arrays"),
    "gradient axis": (lambda x: np.gradient(x, axis=0), "'axis'"),
    "gradient spacing": (lambda x: np.gradient(x, 2), "too many positional"),
    "ones_like dtype": (lambda x: np.ones_like(x, dtype=int), "'dtype'"),
    "pad mode": (lambda x: np.pad(x, 1, mode="edge"), "mode must be 'constant', got 'edge'"),
    "pad value": (lambda x: np.pad(x, 1, constant_values=1), "'constant_values'"),
    "pad by one pair": (lambda x: np.pad(x, (1, 2)), "integer or 2 pairs"),
    "pad by a negative width": (lambda x: np.pad(x, -1), "pad_width is negative"),
    "pad by a float": (lambda x: np.pad(x, 1.5), "must be an integer scalar"),
    "ptp keepdims": (lambda x: np.ptp(x, keepdims=True), "'keepdims'"),
    "reduceat of a matrix": (lambda x: np.add.reduceat(x, [0, 2]), "only for 1-D arrays"),
    "reduceat axis": (lambda x: np.add.reduceat(x[0], [0, 2], axis=0), "'axis'"),
    "roll flattened": (lambda x: np.roll(x, 1), "missing a required argument: 'axis'"),
    "roll by a tuple": (lambda x: np.roll(x, (1, 2), axis=0), "shift must be an integer"),
    "rot90 axes": (lambda x: np.rot90(x, axes=(1, 0)), "'axes'"),
    "rot90 of rank 3": (lambda x: np.rot90(x[None]), "only for 2-D arrays"),
    "rot90 symbolic": (lambda x: np.rot90(x, len(x)), "k must be a constant integer"),
    "solve of another size": (lambda x: np.linalg.solve(x, x[0]), "only for a 3×3 matrix"),
    "sort flattened": (lambda x: np.sort(x, axis=None), "got None"),
    "sort of booleans": (lambda x: np.sort(x > 0), "cannot be traced for bool"),
    "sum keepdims": (lambda x: np.sum(x, keepdims=True), "'keepdims'"),
    "where without choices": (lambda x: np.where(x > 0), "missing a required argument"),
}


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_function_matches_numpy(name, static):
    assert_matches_numpy(CALLS[name], MATRIX, static=static)


def test_every_function_has_a_case():
    assert set(SYMBOLIC_FUNCTIONS) == {name.split()[0] for name in CALLS}


@pytest.mark.parametrize("name", REJECTED)
def test_rejects_unsupported_call(name):
    assert_rejected(*REJECTED[name])


@pytest.mark.parametrize("name", sorted(SYMBOLIC_FUNCTIONS))
def test_every_function_rejects_an_unknown_keyword(name):
    assert_rejected(lambda x: SYMBOLIC_FUNCTIONS[name](x, subok=True), "only .* can be traced")
