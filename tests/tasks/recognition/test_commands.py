"""The commands, applied to a recognizer."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import nntrain
from nntrain.preprocessing.line_segmentation import find_text_lines
from nntrain.tasks.recognition.decoding import decode_greedy
from tests.support.configs import write_config
from tests.support.printed_lines import create_line_config, render_text, save_lines


def read_csv_rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


@pytest.fixture
def unseen_lines():
    """A directory of 20 lines. One transcription has characters that the model does not know."""
    directory = save_lines("unseen", 20, seed=5)
    Path(directory, "0.gt.txt").write_text("<b>", "utf-8")
    return directory


def test_eval_reports_cer_and_unknown_characters(cli, recognizer_run, unseen_lines):
    command = ("eval", "--checkpoint", recognizer_run, "--data", unseen_lines)
    metrics = cli.run_json(*command)
    assert metrics["samples"] == 20
    assert 0 < metrics["cer"] < 0.15
    assert metrics["unknown_characters"] == ["<", ">", "b"]
    assert cli(*command, "--require", "cer<=0").status == 1


def test_predict_writes_csv_and_json(cli, recognizer_run):
    render_text("007").save("line.png")
    command = ("predict", "--checkpoint", recognizer_run, "line.png")
    cli.run_ok(*command, "--output", "predictions.csv", "--top", "2")
    [row] = read_csv_rows("predictions.csv")
    assert row["label"] == "007"
    assert list(row)[-1] == "review"
    [prediction] = cli.run_json(*command)["predictions"]
    assert {"label", "score", "x"} <= set(prediction["characters"][0])


def test_inspect_draws_run_and_line_directory(cli, recognizer_run, unseen_lines):
    cli.run_ok("inspect", recognizer_run, "--output", "run.png")
    cli.run_ok("inspect", unseen_lines, "--output", "data.png")


def test_init_detects_transcribed_lines(cli, unseen_lines):
    cli.run_ok("init", unseen_lines, "--output", "lines.yaml")
    assert "task: transcribe" in Path("lines.yaml").read_text("utf-8")


def test_report_lists_worst_lines_and_escapes_text(cli):
    save_lines("test", 4, seed=5)
    Path("test/0.gt.txt").write_text("<script>", "utf-8")
    run = nntrain.fit(create_line_config(save_lines("lines", 20), test="test"))
    cli.run_ok("report", run.folder)
    html = (run.folder / "report.html").read_text("utf-8")
    assert "The worst lines" in html
    assert "&lt;" in html
    assert "<script>" not in html


def test_sweep_ranks_by_cer(cli):
    config = create_line_config(save_lines("lines", 30))
    config["sweep"] = {"space": {"seed": [0, 1]}}
    result = cli.run_json("sweep", write_config(config))
    assert result["metric"] == "cer"
    assert len(result["trials"]) == 2


def test_exported_graph_accepts_any_width(cli, recognizer_run, recognizer):
    onnxruntime = pytest.importorskip("onnxruntime")
    cli.run_ok("export", "--checkpoint", recognizer_run, "--output", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    for text in ("71", "1207" * 30):
        [text_line] = find_text_lines(np.asarray(render_text(text))[..., None])
        line = recognizer.preprocessor.line_format.render_line(text_line)
        [scores] = session.run(None, {"input": line.pixels[None].astype(np.float32)})[0]
        assert "".join(classes[index] for index in decode_greedy(scores)) == text


def test_cross_validation_finds_wrong_transcription_and_supports_comparison(cli, recognizer_run):
    directory = save_lines("lines", 60, seed=5)
    min(Path(directory).glob("*.gt.txt")).write_text("7777777", "utf-8")
    config = create_line_config(directory, steps=20)
    config["model"] = {"weights": str(recognizer_run)}
    config["optimizer"] = {"lr": 0.001}

    result = cli.run_json("fit", write_config(config), "--folds", 2, "--output", "run")
    fold_metrics = result["metrics"]["folds"]
    # Lines that the parent model was trained on are excluded.
    assert 50 < fold_metrics["samples"] <= 60
    lower_bound, upper_bound = fold_metrics["cer_interval"]
    assert lower_bound < fold_metrics["cer"] < upper_bound
    assert read_csv_rows("run/suspects.csv")[0]["label"] == "7777777"
    assert cli.run_ok("report", "run")
    assert "7777777" in Path("run/report.html").read_text("utf-8")

    comparison = cli.run_json("eval", "--checkpoint", recognizer_run, "--against", "run")["against"]
    # The second model was trained on a few of the first model's 20 test lines.
    assert 15 < comparison["samples"] < 20
    assert comparison["cer"] < 0.2
    assert "old_cer" in comparison
