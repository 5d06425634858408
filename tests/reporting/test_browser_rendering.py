"""Every type of report loads in Chromium without errors, and fits a phone's viewport."""

import os
import shutil
from pathlib import Path

import pytest

from tests.reporting import scenarios

VIEWPORT = {"width": 360, "height": 700}


def create_sweep_directory(cli, search_space):
    scenarios.run_sweep(cli, search_space, "sweep")
    return "sweep"


# Each function receives the `cli` fixture, and returns the arguments of `nntrain report`.
RUN_FACTORIES = {
    "classify, special names": lambda cli: [scenarios.fit_with_special_class_names("classify")],
    "siamese, special names": lambda cli: [scenarios.fit_with_special_class_names("siamese")],
    "classify, 2 classes": lambda cli: [scenarios.fit_with_class_count("classify", 2)],
    "classify, 1000 classes": lambda cli: [scenarios.fit_with_class_count("classify", 1000)],
    "siamese, 2 classes": lambda cli: [scenarios.fit_with_class_count("siamese", 2)],
    "siamese, 1000 classes": lambda cli: [scenarios.fit_with_class_count("siamese", 1000)],
    "image directory": lambda cli: [scenarios.fit_on_image_directory()],
    "moved data": lambda cli: [scenarios.fit_and_move_data()],
    "standalone checkpoint": lambda cli: [scenarios.create_standalone_checkpoint()],
    "comparison": lambda cli: scenarios.fit_with_two_learning_rates(),
    "no held-out data": lambda cli: [scenarios.fit_without_held_out_data()],
    "cross-validation": lambda cli: [scenarios.fit_folds_with_40_classes()],
    "numeric sweep": lambda cli: [create_sweep_directory(cli, scenarios.NUMERIC_SEARCH_SPACE)],
    "categorical sweep": lambda cli: [
        create_sweep_directory(cli, scenarios.CATEGORICAL_SEARCH_SPACE)
    ],
}


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    executable_path = shutil.which("chromium") or shutil.which("google-chrome")
    if not executable_path:
        pytest.skip("requires Chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable_path)


@pytest.fixture
def page(browser):
    with browser.new_page(viewport=VIEWPORT) as new_page:
        yield new_page


@pytest.mark.parametrize("scenario", RUN_FACTORIES)
def test_report_loads_without_errors_and_fits_viewport(page, cli, scenario):
    runs = RUN_FACTORIES[scenario](cli)
    cli.run_ok("report", *map(os.fspath, runs), "--output", "report.html")
    report_url = Path("report.html").resolve().as_uri()
    unexpected_events = []
    requested_urls = []
    for event_name in ("console", "pageerror", "dialog"):
        page.on(event_name, lambda event: unexpected_events.append(event))
    page.on("request", lambda request: requested_urls.append(request.url))

    page.goto(report_url)

    assert unexpected_events == []
    assert [url for url in requested_urls if not url.startswith("data:")] == [report_url]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") == VIEWPORT["width"]
    assert page.evaluate("document.scripts.length") == 0
