"""Helpers for tests that train a model and compare runs."""

from pathlib import Path

from nntrain.tasks.loading import load_checkpoint
from nntrain.training.sharding import StepCost


def force_sharding(monkeypatch, processes=False):
    """Divide even the smallest workload among all workers, which are threads or processes."""

    def choose_max_shard_count(step_cost, core_count):
        return step_cost.list_shard_counts(core_count)[-1]

    monkeypatch.setattr(StepCost, "choose_shard_count", choose_max_shard_count)
    monkeypatch.setattr("nntrain.nn.inference.MIN_WORK_PER_WORKER", 1)
    monkeypatch.setattr("nntrain.nn.shard.MIN_SHARED_WEIGHT_SIZE", 64)
    monkeypatch.setattr("nntrain.parallel.pool.PROCESS_START_SECONDS", 0 if processes else 1e6)


def load_weights(run, name="last.h5"):
    """Return the flat weight vector of one of a run's checkpoints."""
    return load_checkpoint(Path(run) / name).model.weights


def assert_same_run(first, second):
    """Assert that two runs have bit-identical checkpoints and the same history."""
    for name in ("last.h5", "best.h5"):
        _assert_same_checkpoint(
            load_checkpoint(Path(first) / name), load_checkpoint(Path(second) / name)
        )
    assert Path(first, "history.csv").read_text() == Path(second, "history.csv").read_text()


def _assert_same_checkpoint(first, second):
    assert first.model.weights.tobytes() == second.model.weights.tobytes()
    assert first.model.metadata.step == second.model.metadata.step
    assert first.model.metadata.history == second.model.metadata.history
    assert first.model.head == second.model.head
    if first.resume_state is None:
        assert second.resume_state is None
        return
    assert first.resume_state.trainer_state == second.resume_state.trainer_state
    assert first.resume_state.tensors.keys() == second.resume_state.tensors.keys()
    for path, tensor in first.resume_state.tensors.items():
        assert tensor.tobytes() == second.resume_state.tensors[path].tobytes(), path
