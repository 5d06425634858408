import numpy as np
import pytest

from nntrain.metrics import retrieval
from nntrain.metrics.retrieval import FULL_BUDGET, ComparisonBudget, compare_embeddings


def count_stored_distances(comparison):
    return len(comparison.distances.genuine) + len(comparison.distances.impostor)


def test_metrics_match_hand_computed_values():
    embeddings = np.array([[0], [1], [10], [4], [12], [17], [40]], np.float32)
    labels = np.array([0, 0, 0, 1, 1, 1, 2])
    comparison = compare_embeddings(embeddings, labels, "euclidean", FULL_BUDGET)
    expected = {"precision_at_1": 1 / 2, "r_precision": 1 / 3, "map_at_r": 7 / 24}
    assert comparison.retrieval.to_dict() == pytest.approx(expected)
    assert len(comparison.distances.genuine) == 6
    assert len(comparison.distances.impostor) == 15


def test_collapsed_embeddings_get_no_credit_for_ties():
    comparison = compare_embeddings(np.ones((6, 2)), np.arange(6) % 2, "euclidean", FULL_BUDGET)
    assert comparison.distances.compute_eer() == 0.5
    assert comparison.distances.compute_auc() == 0.5
    assert comparison.retrieval.precision_at_1 == 0


@pytest.mark.parametrize(("metric", "norm_order"), [("euclidean", 2), ("manhattan", 1)])
def test_metrics_match_reference_libraries(metric, norm_order):
    sklearn_metrics = pytest.importorskip("sklearn.metrics")
    pytest.importorskip("pytorch_metric_learning")
    from pytorch_metric_learning.distances import LpDistance
    from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator
    from pytorch_metric_learning.utils.inference import CustomKNN

    rng = np.random.default_rng(0)
    labels = np.concatenate([rng.integers(30, size=700), [31, 32]])
    centers = rng.normal(size=(33, 6))
    embeddings = (centers[labels] + 0.7 * rng.normal(size=(702, 6))).astype(np.float32)
    comparison = compare_embeddings(embeddings, labels, metric, FULL_BUDGET)

    names = ("precision_at_1", "r_precision", "mean_average_precision_at_r")
    knn = CustomKNN(LpDistance(normalize_embeddings=False, p=norm_order))
    calculator = AccuracyCalculator(names, k="max_bin_count", knn_func=knn)
    expected = calculator.get_accuracy(embeddings, labels)
    actual_values = list(comparison.retrieval.to_dict().values())
    assert actual_values == pytest.approx([expected[name] for name in names], abs=1e-6)

    pair_indices = np.triu_indices(len(labels), 1)
    is_genuine = (labels[:, None] == labels)[pair_indices]
    similarities = -sklearn_metrics.pairwise_distances(embeddings, metric=metric)[pair_indices]
    far, tar, _ = sklearn_metrics.roc_curve(is_genuine, similarities, drop_intermediate=False)
    expected_auc = sklearn_metrics.roc_auc_score(is_genuine, similarities)
    distances = comparison.distances
    assert distances.compute_auc() == pytest.approx(expected_auc, abs=1e-6)
    assert distances.compute_eer() == pytest.approx(np.interp(0, far + tar - 1, far), abs=1e-6)
    assert distances.compute_tar_at_far(0.01) == pytest.approx(tar[far <= 0.01].max(), abs=1e-6)


def test_sampled_queries_approximate_all_queries():
    rng = np.random.default_rng(0)
    labels = np.sort(rng.integers(5, size=2000))
    embeddings = labels[:, None] + rng.normal(size=(2000, 2))
    budget = ComparisonBudget(max_distances=10**6, max_pairs=10**6)
    exact = compare_embeddings(embeddings, labels, "euclidean", FULL_BUDGET)
    sampled = compare_embeddings(embeddings, labels, "euclidean", budget)
    assert sampled.query_count == 500
    assert count_stored_distances(sampled) <= 10**6
    assert sampled.retrieval.to_dict() == pytest.approx(exact.retrieval.to_dict(), abs=0.04)
    assert sampled.distances.compute_eer() == pytest.approx(exact.distances.compute_eer(), abs=0.01)


def test_sketch_changes_rates_by_at_most_its_error_bound(monkeypatch):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=2200)
    embeddings = labels[:, None] + rng.normal(size=(2200, 2))
    monkeypatch.setattr(retrieval, "MAX_STORED_DISTANCES", 10**7)
    exact = compare_embeddings(embeddings, labels, "euclidean", FULL_BUDGET)
    monkeypatch.setattr(retrieval, "MAX_STORED_DISTANCES", 100_000)
    sketched = compare_embeddings(embeddings, labels, "euclidean", FULL_BUDGET)

    assert sketched.pair_counts == exact.pair_counts
    assert count_stored_distances(sketched) <= 200_000
    actual = sketched.distances
    expected = exact.distances
    assert actual.compute_eer() == pytest.approx(expected.compute_eer(), abs=1e-5)
    assert actual.compute_auc() == pytest.approx(expected.compute_auc(), abs=1e-5)
    expected_rates = tuple(expected.compute_error_rates(0.5))
    assert actual.compute_error_rates(0.5) == pytest.approx(expected_rates, abs=1e-5)
