"""`fit(output=False)` writes no run directory."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nntrain
from tests.support.configs import create_tiny_config


def test_leaves_no_files_and_returns_usable_model(monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(Path.cwd()))
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["a", "b"])
    frame["species"] = np.where(frame.a > 0, "right", "left")
    frame["id"] = range(300)
    run = nntrain.fit(create_tiny_config(data={"train": frame}, train={"steps": 200}), output=False)
    assert list(Path().iterdir()) == []
    assert run.folder is None
    assert run.metrics["test"]["accuracy"] > 0.8

    model = pickle.loads(pickle.dumps(nntrain.load(run)))
    assert model.preprocessor.columns == ("a", "b")
    assert model.evaluate(frame)["accuracy"] > 0.8
    model.save("saved.h5")
    assert nntrain.load("saved.h5").predict(frame[["b", "id", "a"]]) == model.predict(frame)
    with pytest.raises(nntrain.InputError, match="this run has no directory"):
        assert run.checkpoint


def test_divergence_message_mentions_no_checkpoint():
    features = np.random.default_rng(0).normal(size=(300, 2)).round(3)
    frame = pd.DataFrame(features, columns=["a", "b"])
    frame = frame.assign(writer=np.arange(300) // 10, id=[f"n{row}" for row in range(300)])
    frame["kind"] = np.where(frame.a > 0, "right", "left")
    config = create_tiny_config(data={"train": frame}, optimizer={"name": "sgd", "lr": 1e30})
    with pytest.raises(nntrain.CheckError, match=r"diverged.*data\.scale$"):
        nntrain.fit(config, output=False)
