"""Parquet tables."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nntrain
from nntrain.data.autodetect.source import autodetect_source
from nntrain.data.loading import iterate_samples
from nntrain.data.readers import parquet_rows, table_view
from nntrain.data.readers.reader import ReadOptions
from nntrain.data.source import Source
from nntrain.utils.errors import InputError
from tests.data.reading import read_source
from tests.support.configs import create_tiny_config
from tests.support.data import load_digits
from tests.support.images import encode_image

pyarrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

CLASS_NAMES = [f"the {digit}" for digit in range(10)]


def save_hub_dataset(images, labels):
    """Save two training shards and one test shard, each with every third sample."""
    cells = [{"bytes": encode_image(image), "path": None} for image in images]
    features = {"image": {"_type": "Image"}, "label": {"names": CLASS_NAMES}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.table({"image": cells, "label": labels}).replace_schema_metadata(metadata)
    Path("set/data").mkdir(parents=True)
    shard_names = ("train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001")
    for offset, name in enumerate(shard_names):
        shard = table.take(np.arange(offset, len(table), 3))
        parquet.write_table(shard, f"set/data/{name}.parquet")


def list_blocks(path):
    return list(iterate_samples(autodetect_source(Source(path=path), ReadOptions())))


def test_trains_on_sharded_hub_dataset():
    images, labels = load_digits(200)
    save_hub_dataset(images, labels)
    run = nntrain.fit(create_tiny_config(data={"train": "set", "validation": 0}))
    model = nntrain.load(run)
    assert model.classes == tuple(CLASS_NAMES)
    assert run.metrics["test"]["samples"] == 66
    assert model.evaluate((images, np.array(CLASS_NAMES)[labels]))["seen_in_training"] == 134


def test_expands_list_columns(cli):
    _, labels = load_digits(200)
    table = pyarrow.table({"a": labels * 1.5, "b": [[1, 2]] * 200, "label": labels})
    parquet.write_table(table, "table.parquet")
    assert cli.run_json("inspect", "table.parquet")["shape"] == [3]


def test_rejects_corrupt_file(cli):
    Path("table.parquet").write_bytes(b"PAR1")
    assert "cannot be read as Parquet" in cli.run_error("inspect", "table.parquet")


def test_gives_the_same_blocks_as_csv(monkeypatch):
    monkeypatch.setattr(table_view, "MAX_ROWS_PER_BLOCK", 25)
    monkeypatch.setattr(parquet_rows, "ROWS_PER_BATCH", 7)
    rng = np.random.default_rng(0)
    columns = {
        "id": [f"n{row}" for row in range(60)],
        "writer": np.arange(60) % 7,
        "size": rng.normal(size=60),
        "count": rng.integers(-5, 5, size=60),
        "flag": rng.random(60) < 0.5,
        "label": np.resize(["a, b", "c"], 60),
    }
    frame = pd.DataFrame(columns)
    frame.to_csv("table.csv", index=False)
    Path("shards").mkdir()
    frame[:32].to_parquet("shards/0.parquet")
    frame[32:].to_parquet("shards/1.parquet")

    for block, expected in zip(list_blocks("shards"), list_blocks("table.csv"), strict=True):
        np.testing.assert_array_equal(block.x, expected.x, strict=True)
        assert block.columns == expected.columns
        assert block.labels.tolist() == expected.labels.tolist()
        assert block.names.tolist() == expected.names.tolist()
        assert block.groups.tolist() == expected.groups.tolist()


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1.5, None, 2.5], "row 2, column 'size' is empty"),
        ([1.5, float("inf"), 2.5], "row 2, column 'size' is 'inf', not a finite number"),
        (["x", "y", "z"], r"row 1, column 'size' is 'x'.*ignore: \[size\]"),
        ([[1, 2], None, [3, 4]], "row 2, column 'size' is null"),
        ([[1, 2], [3, 4], [5]], "row 3, column 'size' .* different length"),
    ],
)
def test_invalid_cell_is_located(column, message):
    parquet.write_table(pyarrow.table({"size": column, "label": list("aba")}), "table.parquet")
    with pytest.raises(InputError, match=message):
        read_source("table.parquet")
