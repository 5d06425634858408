import numpy as np
import pytest

from nntrain.utils.traceable import traceable
from tests.tracing.harness import MATRIX, assert_matches_numpy, assert_rejected

INDEX_FORMS = {
    "integer": lambda x: x[1],
    "negative integers": lambda x: x[-1, -2],
    "symbolic integer": lambda x: x[:, x[0].argmax()],
    "slice": lambda x: x[1:3, :-1],
    "slice beyond the end": lambda x: x[-10:10],
    "empty slice": lambda x: x[3:1],
    "strided slice": lambda x: x[:, 1::2],
    "reversed slice": lambda x: x[::-1, :: np.int64(-2)],
    "symbolic slice": lambda x: x[:, x[0].argmin() : len(x) + 1 : len(x) // 2],
    "new axes": lambda x: x[None, :, None],
    "leading ellipsis": lambda x: x[None][..., 0, None],
    "inner ellipsis": lambda x: x[None][0, ..., 1:],
    "index list": lambda x: x[[2, 0, -1]],
    "index matrix": lambda x: x[:, np.array([[0, 1], [4, 2]])],
    "uint8 index array": lambda x: x[abs(x[0]).astype(np.uint8)],
    "index array and integer": lambda x: x[None][:, [0, 3], 1],
    "two index arrays": lambda x: x[None][:, [0, 0, -1], [0, -1, 2]],
    "broadcast index arrays": lambda x: x[np.arange(len(x))[:, None], x.argmax(axis=1)],
    "full mask": lambda x: x[x > 0],
    "row mask": lambda x: x[x[:, 0] > 0],
    "leading mask": lambda x: x.reshape(2, 2, 5)[x[:2, :2] > 0],
    "constant mask": lambda x: x[np.array([True, False, True, False])],
}

REJECTED = {
    "mask with a slice": (lambda x: x[x[:, 0] > 0, 1:], "mask must be the only index"),
    "mask on a later axis": (lambda x: x[:, x[0] > 0], "mask must be the only index"),
    "mask of higher rank": (lambda x: x[0][x > 0], "mask of shape .* cannot index"),
    "scalar mask": (lambda x: x[True], "mask of shape .* cannot index"),
    "float index": (lambda x: x[x[0, 0]], "must be an integer"),
    "float slice bound": (lambda x: x[: len(x) / 2], "must be an integer scalar"),
    "array slice bound": (lambda x: x[: x.argmax(axis=0)], "must be an integer scalar"),
    "zero step": (lambda x: x[::0], "step cannot be 0"),
    "negative step with a start": (lambda x: x[2::-1], "step=-1 cannot have a start"),
    "too many indices": (lambda x: x[0, 0, 0], "too many indices: 3 for 2"),
    "two ellipses": (lambda x: x[..., 0, ...], "only one Ellipsis"),
    "three index arrays": (lambda x: x[None][[0], [1], [2]], "at most 2 index arrays"),
    "separated index arrays": (lambda x: x[None][[0], :, [1]], "must be adjacent"),
    "separated array and integer": (lambda x: x[None][0, :, [1, 2]], "must be adjacent"),
}


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("name", INDEX_FORMS)
def test_index_matches_numpy(name, static):
    assert_matches_numpy(INDEX_FORMS[name], MATRIX, static=static)


@pytest.mark.parametrize("name", INDEX_FORMS)
def test_inferred_shape_matches_numpy(name):
    def get_result_shape(x):
        return np.array(traceable(INDEX_FORMS[name])(x).shape or [0])

    assert_matches_numpy(get_result_shape, MATRIX, static=True)


@pytest.mark.parametrize("name", REJECTED)
def test_rejects_unsupported_index(name):
    assert_rejected(*REJECTED[name])


def test_rejects_item_assignment():
    def clear_first_row(x):
        x[0] = 0
        return x

    assert_rejected(clear_first_row, "item assignment")
