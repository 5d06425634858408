"""The commands, configs, Python examples and links in the documentation are valid.

The language of a code block selects its test. `sh`, `yaml` and `python` blocks are run or loaded,
each page in a new working directory. `py` blocks need files that a dedicated test creates, and
`console` and `bash` blocks are not run.
"""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from nntrain.cli import nntrain as command_group
from nntrain.config.loading import load_config
from nntrain.config.yaml_io import parse_yaml
from nntrain.tasks.definition import TASK_SCHEMAS
from tests.support.data import load_digits, save_images
from tests.support.paths import CONFIGS_DIRECTORY, PROJECT_ROOT
from tests.support.photos import save_as_photo
from tests.support.printed_lines import save_lines

PAGES = [
    PROJECT_ROOT / "README.md",
    PROJECT_ROOT / "CHANGELOG.md",
    PROJECT_ROOT / "data/README.md",
    *sorted((PROJECT_ROOT / "docs").glob("*.md")),
]
SCRIPT_TIMEOUT_SECONDS = 240


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def list_heading_anchors(page):
    """Return the anchors that GitHub generates for the headings of a page."""
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)$", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def format_page_id(page):
    return page.relative_to(PROJECT_ROOT).as_posix()


def select_pages(language):
    return [page for page in PAGES if extract_code_blocks(page, language)]


def run_script(code):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, timeout=SCRIPT_TIMEOUT_SECONDS)


def write_classification_files(images, labels):
    save_images("my_letters", images, labels)
    save_as_photo(images[0], Path("photo"), "jpeg", np.random.default_rng(0))
    pixels = images.reshape(len(images), -1)
    pixel_header = ",".join(f"pixel{index}" for index in range(pixels.shape[1]))
    labeled_rows = np.column_stack([labels, pixels])
    np.savetxt("train.csv", labeled_rows, "%d", ",", header=f"label,{pixel_header}", comments="")
    np.savetxt("test.csv", pixels, "%d", ",", header=pixel_header, comments="")


def write_verification_files(images):
    identities = np.arange(len(images)) // 10
    save_images("faces", images, identities)
    save_images("staff", images[0:50:5], identities[0:50:5])
    save_images("visitors", images[1:80:5], identities[1:80:5])
    shutil.copy("faces/0/0.png", "passport.png")
    shutil.copy("faces/0/1.png", "visitor.png")


def write_recognition_files():
    save_lines("my_lines", 20)
    shutil.copy("my_lines/0.png", "field.png")
    shutil.copytree("my_lines", "fields", ignore=shutil.ignore_patterns("*.txt"))


@pytest.fixture
def example_files():
    """The files that the documentation's commands refer to, in the working directory."""
    images, labels = load_digits(300)
    write_classification_files(images, labels)
    write_verification_files(images)
    write_recognition_files()
    shutil.copytree(CONFIGS_DIRECTORY, "configs")


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize("page", select_pages("sh"), ids=format_page_id)
def test_documented_commands_succeed(page, cli):
    pytest.importorskip("optuna")
    lines = "".join(extract_code_blocks(page, "sh")).splitlines()
    commands = [line for line in lines if line.startswith("nntrain")]
    assert commands
    for command in commands:
        arguments = shlex.split(command, comments=True)[1:]
        if arguments[0] in ("fit", "sweep"):
            # The last --set takes precedence, so this shortens the documented run.
            epoch_count = 2 if "--resume" in arguments else 1
            arguments += ["--set", f"train.epochs={epoch_count}"]
        cli.run_ok(*arguments)


@pytest.mark.usefixtures("example_files")
def test_onnx_runtime_example_classifies_photo(cli, classifier_run):
    pytest.importorskip("onnxruntime")
    cli.run_ok("export", "--checkpoint", classifier_run, "--output", "digits.onnx", "--pictures")
    classification_example, _ = extract_code_blocks(PROJECT_ROOT / "docs/export.md", "py")
    result = run_script(classification_example)
    assert result.stderr == ""
    assert result.stdout.startswith("0 ")


@pytest.mark.parametrize("page", select_pages("yaml"), ids=format_page_id)
def test_documented_configs_are_valid(page):
    for block in extract_code_blocks(page, "yaml"):
        config, _ = load_config(parse_yaml(block, page.name).value, TASK_SCHEMAS)
        assert config.task


@pytest.mark.parametrize("page", select_pages("python"), ids=format_page_id)
def test_python_examples_run(page):
    result = run_script("\n".join(extract_code_blocks(page, "python")))
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=format_page_id)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for relative_path, anchor in links:
        target = page.parent / relative_path if relative_path else page
        assert target.exists(), relative_path
        if anchor:
            assert anchor in list_heading_anchors(target)


@pytest.mark.parametrize("name", command_group.commands)
def test_command_has_help_example_and_reference_entry(name, cli):
    assert re.search(rf"Examples?:\s+nntrain {name}", cli.run_ok(name, "--help"))
    assert f"| `{name}" in (PROJECT_ROOT / "docs/commands.md").read_text(encoding="utf-8")
