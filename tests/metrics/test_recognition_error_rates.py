import pytest

from nntrain.metrics.recognition import compute_recognition_metrics


def test_error_rate_is_edit_count_over_target_length():
    metrics = compute_recognition_metrics(["the cat", "007", ""], ["the cot", "07", ""]).to_dict()
    assert metrics["cer"] == pytest.approx(2 / 10)
    assert metrics["wer"] == pytest.approx(2 / 3)
    assert metrics["accuracy"] == pytest.approx(1 / 3)
    confusions = {(entry["true"], entry["predicted"]) for entry in metrics["confusions"]}
    assert confusions == {("a", "o"), ("0", "")}
