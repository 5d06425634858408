"""Directories and zip archives of images."""

import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

import nntrain
from nntrain.utils.errors import InputError
from tests.support.configs import create_tiny_config
from tests.support.data import decompose_unicode, load_digits, save_images
from tests.support.images import draw_digit, encode_image
from tests.support.processes import NNTRAIN_COMMAND

SYSTEM_FILES = (
    ".DS_Store",
    "greek/c2/._a.png",
    "greek/c2/Thumbs.db",
    "__MACOSX/a.png",
    "greek/.ipynb_checkpoints/a.png",
)


def test_skips_system_files_and_names_nested_classes(cli):
    images, _ = load_digits(20)
    save_images("set/greek", images[:4], ["c2", "c2", "c10", "c10"], ".JPG")
    save_images("set/latin", images[:2], ["c2", "c2"], ".webp")
    for name in SYSTEM_FILES:
        Path("set", name).parent.mkdir(exist_ok=True)
        Path("set", name).write_text("metadata")
    for source in ("set", shutil.make_archive("set", "zip", ".", "set")):
        class_sizes = cli.run_json("inspect", source)["classes"]
        assert list(class_sizes.items()) == [("greek/c2", 2), ("greek/c10", 2), ("latin/c2", 2)]


def test_corrupt_or_unlabeled_image_is_an_error(cli):
    save_images("set", *load_digits(100))
    Path("set/3/broken.png").write_bytes(Path("set/3/30.png").read_bytes()[:60])
    assert "set/3/broken.png" in cli.run_error("init", "set")
    Path("set/3/broken.png").rename("set/stray.png")
    assert "stray.png" in cli.run_error("init", "set")


def test_classes_of_a_test_part_are_matched_by_name():
    images, labels = load_digits(200)
    save_images("set/train", images[::2], labels[::2])
    save_images("set/seg_Test", images[101::2], labels[101::2])
    config = create_tiny_config(data={"train": "set"})
    class_metrics = nntrain.fit(config).metrics["test"]["per_class"]
    assert [metrics["samples"] for metrics in class_metrics.values()] == [0] * 5 + [10] * 5
    save_images("set/seg_Test", images[:1], ["unknown"])
    with pytest.raises(InputError, match="lacks: unknown"):
        nntrain.fit(config)


def test_zip_names_are_utf8_even_without_the_flag(cli):
    # zipfile sets the flag for non-ASCII names, so ASCII placeholders are replaced afterward.
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for index, image in enumerate(load_digits(10)[0]):
            placeholder = ("@@@@@@", "~Z~")[index % 2]
            archive.writestr(f"{placeholder}/{index}.png", encode_image(image))
    content = stream.getvalue().replace(b"@@@@@@", decompose_unicode("が").encode())
    Path("mac.zip").write_bytes(content.replace(b"~Z~", "い".encode()))
    assert set(cli.run_json("inspect", "mac.zip")["classes"]) == {"が", "い"}
    Path("dos.zip").write_bytes(content.replace(b"~Z~", "été".encode("cp437")))
    assert "not UTF-8" in cli.run_error("inspect", "dos.zip")


def test_predicts_every_page_and_names_every_skipped_file(cli, classifier_run):
    pages = [
        Image.fromarray(draw_digit(image, (200, 150), 100)) for image in load_digits(10)[0][:3]
    ]
    Path("inbox").mkdir()
    pages[0].save("inbox/three.tif", save_all=True, append_images=pages[1:])
    pdf_names = [f"scan{index}.pdf" for index in range(5)]
    for name in pdf_names:
        pages[0].save(Path("inbox", name))

    expected = [(f"inbox/three.tif#page={digit + 1}", str(digit)) for digit in range(3)]
    for path in ("inbox/three.tif", "inbox"):
        result = cli("predict", "--checkpoint", classifier_run, path, "--json")
        predictions = json.loads(result.stdout)["predictions"]
        assert [(record["name"], record["label"]) for record in predictions] == expected
    for name in pdf_names:
        assert name in result.stderr


@pytest.mark.skipif(os.name != "posix", reason="creates symbolic links")
def test_cyclic_links_give_each_image_once(cli):
    images, labels = load_digits(60)
    save_images("set", images[:12], labels[:12])
    Path("set/0/a").symlink_to("../1")
    Path("set/1/b").symlink_to("../0")
    Path("set/1/up").symlink_to("../..")
    external_directory = save_images("external", images[:1], ["x"]).resolve()
    Path("set/2").symlink_to(external_directory / "x")
    assert cli.run_json("inspect", "set")["classes"] == {"0": 6, "1": 6, "2": 1}


def test_pattern_gives_labels_groups_and_forgeries(cli):
    save_images("set", load_digits(40)[0], ["full_org", "full_forg"] * 20)
    pattern = r"full_(org|(?P<forged>forg))/(?P<group>\d*?)(?P<label>\d)\.png"
    source = f"{{path: set, pattern: '{pattern}'}}"
    class_sizes = cli.run_json("inspect", source)["classes"]
    assert list(class_sizes)[:3] == ["0", "2", "4"]
    assert class_sizes["1_forg"] == 4
    incomplete_source = source.replace("(?P<forged>forg)", "x")
    assert "does not match full_forg/1.png" in cli.run_error("inspect", incomplete_source)
    assert "(?P<label>" in cli.run_error("inspect", "{path: set, pattern: '.*'}")


@pytest.mark.skipif(sys.platform != "linux", reason="requires file names of arbitrary bytes")
@pytest.mark.parametrize("arguments", ["", "--json", "--output out.csv", ">&-", "2>&-"])
def test_latin1_file_name_or_closed_stream_gives_no_traceback(classifier_run, arguments):
    Path("inbox").mkdir()
    Path(os.fsdecode(b"inbox/caf\xe9.png")).write_bytes(encode_image(load_digits(10)[0][7]))
    command = shlex.join(
        [*NNTRAIN_COMMAND, "predict", "--checkpoint", str(classifier_run), "inbox"]
    )
    result = subprocess.run(
        f"{command} {arguments}", shell=True, capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 0
    assert "Traceback" not in result.stderr
