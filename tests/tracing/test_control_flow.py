from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

from nntrain.tracing.control_flow import trace_loop
from nntrain.utils.traceable import traceable
from tests.tracing.harness import (
    MATRIX,
    assert_matches_numpy,
    assert_rejected,
    create_session,
    trace_to_graph,
)

# All positive, all negative, and mixed with another shape.
INPUTS = (MATRIX + 10, MATRIX - 10, MATRIX[:3])


class Selection(NamedTuple):
    values: np.ndarray
    rows: slice
    sign: int


@dataclass
class Container:
    values: np.ndarray


@traceable
def select_positive(x):
    if not (x > 0).any():
        return None
    if (x > 0).all():
        return Selection(x[0], slice(0, 2), 1)
    return Selection(x[x > 0], slice(1, len(x)), -1)


def test_nested_branches_follow_the_input():
    def scale_by_sign(x):
        if x.min() > 0 or x.max() < -100:
            return x * 2
        if x.max() < 0:
            return -x[:1]
        return x

    assert_matches_numpy(scale_by_sign, *INPUTS)


def test_merges_optional_structured_results():
    def summarize_selection(x):
        selection = select_positive(x)
        if selection is None:
            return x.min()
        return selection.sign * selection.values.sum() + x[selection.rows].sum()

    assert_matches_numpy(summarize_selection, *INPUTS)


def test_promotes_the_dtypes_of_branches():
    assert_matches_numpy(lambda x: x.max() if x.min() > 0 else 1, *INPUTS)


def test_operations_before_a_branch_are_emitted_once():
    def negate_if_large(x):
        roots = np.sqrt(x)
        return -roots if roots.max() > 1 else roots

    graph = trace_to_graph(negate_if_large, MATRIX)
    assert [node.operator for node in graph.nodes] == ["Sqrt", "ReduceMax", "Cast", "Less", "If"]
    branches = graph.nodes[-1].attributes
    assert [node.operator for node in branches["then_branch"].nodes] == ["Neg", "Identity"]
    assert [node.operator for node in branches["else_branch"].nodes] == ["Identity"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.max() > 0 else x[0], "same rank"),
        (lambda x: (x, x) if x.max() > 0 else (x,), "same type and length"),
        (lambda x: (x, x) if x.max() > 0 else (x, None), "SymbolicArray and NoneType"),
        (lambda x: "positive" if x.max() > 0 else "negative", "str and str"),
        (lambda x: Container(-x) if x.max() > 0 else None, "type Container"),
    ],
)
def test_rejects_branch_results_that_cannot_be_merged(function, message):
    assert_rejected(function, message)


def test_loop_stops_at_the_trip_count_or_on_its_condition():
    def collect_leading_positive_rows(x):
        def append_row(iteration, rows):
            row = x[iteration][None]
            if row.min() > 0:
                return True, np.concatenate([rows, row])
            return False, rows

        return trace_loop(len(x), x[:0], append_row)

    graph = trace_to_graph(collect_leading_positive_rows, MATRIX)
    session = create_session(graph, MATRIX, np.float32, output_ndim=2)
    values = MATRIX + 10
    np.testing.assert_array_equal(session.run(None, {"input": values})[0], values)
    values[2, 0] = -1
    np.testing.assert_array_equal(session.run(None, {"input": values})[0], values[:2])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: trace_loop(3, x, lambda _, state: (True, state[0])), "got a 1-D float32"),
        (lambda x: trace_loop(3, x, lambda _, state: (True, state > 0)), "got a 2-D bool"),
        (lambda x: trace_loop(x.max(), x, lambda _, state: (True, state)), "max_iterations"),
    ],
)
def test_rejects_invalid_loop(function, message):
    assert_rejected(function, message)
