"""Assignment of samples to splits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nntrain.data.splits.splitting import SplitRule, split_dataset, split_fold
from nntrain.utils.errors import InputError
from tests.support.datasets import create_dataset

# A value, a label and a group for each sample.
SAMPLE_LISTS = st.lists(
    st.tuples(st.integers(0, 60), st.integers(0, 19), st.integers(0, 9)), min_size=1, max_size=150
)


def split_new_samples(dataset, fractions, by, seed):
    rule = SplitRule(by, min_count=4 if by == "classes" else 0)
    return split_dataset(dataset, fractions, rule, seed, history=np.zeros(len(dataset), int))


def test_sorted_data_is_stratified():
    dataset = create_dataset(range(601), labels=np.repeat([0, 1, 2], [500, 100, 1]))
    splits = split_new_samples(dataset, {"validation": 0.2, "test": 0.1}, "rows", seed=0)
    sizes = {
        name: np.bincount(split.labels, minlength=3).tolist() for name, split in splits.items()
    }
    assert sizes == {"train": [350, 70, 1], "validation": [100, 20, 0], "test": [50, 10, 0]}


@settings(derandomize=True, deadline=None)
@given(
    SAMPLE_LISTS,
    st.sampled_from(["rows", "classes", "groups"]),
    st.floats(0.05, 0.3),
    st.integers(0, 2**40),
)
def test_splits_are_disjoint(samples, by, fraction, seed):
    values, labels, groups = np.array(samples).T
    dataset = create_dataset(values, labels, groups)
    try:
        splits = split_new_samples(dataset, {"validation": fraction, "test": fraction}, by, seed)
    except InputError:
        if by == "classes":
            assert len(set(labels)) < 12
        else:
            assert len(set(groups)) < 3
        return

    kept_rows = np.concatenate([split.row_indices for split in splits.values()])
    assert len(set(kept_rows)) == len(kept_rows)
    assert set(values[kept_rows]) == set(values)
    if by == "rows":
        assert len(kept_rows) == len(values)
    units = {"rows": values, "classes": labels, "groups": groups}[by]
    for column in (values, units):
        member_sets = [set(column[split.row_indices]) for split in splits.values()]
        assert sum(map(len, member_sets)) == len(set().union(*member_sets))


def test_folds_test_every_sample_once():
    dataset = create_dataset(range(30), labels=np.arange(30) % 2)
    folds = [split_fold(dataset, SplitRule("rows"), 0, fold, fold_count=3) for fold in (1, 2, 3)]
    tested_rows = np.concatenate([fold["test"].row_indices for fold in folds])
    assert sorted(tested_rows) == list(range(30))


def test_rejects_more_folds_than_classes_allow():
    dataset = create_dataset(range(30), labels=np.arange(30) % 5)
    with pytest.raises(InputError, match="3 folds need 6 classes, but the data has 5"):
        split_fold(dataset, SplitRule("classes"), seed=0, fold=1, fold_count=3)
