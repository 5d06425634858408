import numpy as np
import pytest

from nntrain.metrics.classification import compute_classification_metrics
from nntrain.metrics.intervals import compute_wilson_interval


def test_metrics_match_scikit_learn():
    sklearn_metrics = pytest.importorskip("sklearn.metrics")
    targets, predictions = np.random.default_rng(0).integers([[3], [4]], size=(2, 200))
    metrics = compute_classification_metrics(targets, predictions, list("abcde"))
    expected_f1 = sklearn_metrics.f1_score(targets, predictions, average="macro")
    expected_matrix = sklearn_metrics.confusion_matrix(targets, predictions, labels=range(5))
    assert metrics.macro_f1 == pytest.approx(expected_f1)
    assert metrics.confusion_matrix == expected_matrix.tolist()


def test_accuracy_interval_matches_tabulated_wilson_interval():
    assert compute_wilson_interval(98, 100) == pytest.approx((0.9300, 0.9945), abs=1e-4)


def test_to_dict_uses_documented_keys():
    metrics = compute_classification_metrics(np.array([0, 1]), np.array([0, 0]), ["a", "b", "c"])
    assert metrics.to_dict() == {
        "accuracy": 0.5,
        "accuracy_interval": list(compute_wilson_interval(1, 2)),
        "balanced_accuracy": 0.5,
        "majority_rate": 0.5,
        "uneven": False,
        "macro_f1": pytest.approx(1 / 3),
        "classes": ["a", "b", "c"],
        "untested_classes": ["c"],
        "per_class": {
            "a": {"samples": 1, "precision": 0.5, "recall": 1},
            "b": {"samples": 1, "precision": None, "recall": 0},
            "c": {"samples": 0, "precision": None, "recall": None},
        },
        "confusion": [[1, 0, 0], [1, 0, 0], [0, 0, 0]],
        "commonest_confusions": [{"true": "b", "predicted": "a", "count": 1}],
    }
