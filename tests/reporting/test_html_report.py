"""The content of the HTML report. test_browser_rendering.py checks the same reports' layout."""

import base64
import io
import os
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image

from tests.reporting import scenarios

REPORT_PATH = Path("report.html")


class ReportParser(HTMLParser):
    """Collects a page's tag names, its URLs and the text of its body."""

    def __init__(self):
        super().__init__()
        self.tags = set()
        self.urls = []
        self.image_urls = []
        self.text_fragments = []

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.urls += [value for name, value in attrs if name in ("src", "href")]
        if tag == "img":
            self.image_urls.append(dict(attrs)["src"])

    def handle_data(self, data):
        if "body" in self.tags:
            self.text_fragments.append(data)


def assert_valid_image(data_url):
    header, _, payload = data_url.partition(",")
    content = base64.b64decode(payload, validate=True)
    if header.startswith("data:image/svg+xml"):
        assert ElementTree.fromstring(content).tag.endswith("svg")
    else:
        Image.open(io.BytesIO(content)).load()


def render_report_text(cli, *runs):
    """Write the report, assert that it is self-contained and has no script, and return its text."""
    cli.run_ok("report", *map(os.fspath, runs), "--output", REPORT_PATH)
    parser = ReportParser()
    parser.feed(REPORT_PATH.read_text("utf-8"))
    assert "script" not in parser.tags
    assert [url for url in parser.urls if not url.startswith("data:")] == []
    for url in parser.image_urls:
        assert_valid_image(url)
    return "".join(parser.text_fragments)


@pytest.mark.parametrize(
    ("task", "task_sections"),
    [
        ("classify", ["Confusion matrix", "confident errors", "first layer"]),
        ("siamese", ["The embedding", "DET", "hardest pairs"]),
    ],
)
def test_has_all_sections_and_shows_class_names_literally(cli, task, task_sections):
    text = render_report_text(cli, scenarios.fit_with_special_class_names(task))
    for class_name in scenarios.SPECIAL_CLASS_NAMES:
        assert class_name in text
    for section in [*task_sections, "Learning curves", "Gradient check", "Config"]:
        assert section in text


@pytest.mark.parametrize("task", ["classify", "siamese"])
@pytest.mark.parametrize("class_count", [2, 1000])
def test_file_size_is_bounded_for_any_class_count(cli, task, class_count):
    text = render_report_text(cli, scenarios.fit_with_class_count(task, class_count))
    assert "On the test split" in text
    assert REPORT_PATH.stat().st_size < 1e6


def test_shows_sample_file_names(cli):
    assert ".png" in render_report_text(cli, scenarios.fit_on_image_directory())


def test_shows_recorded_metrics_if_data_has_moved(cli):
    run = scenarios.fit_and_move_data()
    text = render_report_text(cli, run)
    assert "has moved" in text
    assert f"{run.metrics['test']['accuracy']:.2%}" in text
    assert "Confusion" in text


def test_standalone_checkpoint_has_learning_curves(cli):
    assert "Learning curves" in render_report_text(cli, scenarios.create_standalone_checkpoint())


def test_comparison_lists_only_differing_settings(cli):
    text = render_report_text(cli, *scenarios.fit_with_two_learning_rates())
    _, _, differences = text.partition("Config differences")
    assert "optimizer.lr" in differences
    assert "0.02" in differences
    assert "batch_size" not in differences


def test_run_without_held_out_data_has_no_score(cli):
    assert "no score" in render_report_text(cli, scenarios.fit_without_held_out_data())


def test_cross_validation_shows_label_errors_and_confused_classes(cli):
    text = render_report_text(cli, scenarios.fit_folds_with_40_classes())
    titles = ("Over 2 folds", "Probable label errors", "most confused classes", "fraction accepted")
    for title in titles:
        assert title in text
    for class_name in scenarios.SPECIAL_CLASS_NAMES[:2]:
        assert class_name in text
    assert "on training samples" in text


@pytest.mark.parametrize(
    "search_space", [scenarios.NUMERIC_SEARCH_SPACE, scenarios.CATEGORICAL_SEARCH_SPACE]
)
def test_single_key_sweep_shows_training_and_validation_error(cli, search_space):
    result = scenarios.run_sweep(cli, search_space, "sweep")
    text = render_report_text(cli, "sweep")
    [key] = search_space
    assert f"Error against {key}" in text
    assert "of the validation split" in text
    training_error = 1 - result["best"]["metrics"]["train"]["accuracy"]
    assert f"{training_error:.2%}" in text
