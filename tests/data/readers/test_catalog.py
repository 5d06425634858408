"""Named datasets, and their download from a server on the loopback interface."""

import functools
import hashlib
import http.server
import threading
from pathlib import Path

import pytest

from nntrain.data.readers import catalog
from tests.support.configs import create_tiny_config, write_config
from tests.support.data import encode_idx, load_digits


def create_idx_files():
    images, labels = load_digits(200)
    files = {}
    for offset, part in enumerate(("train", "t10k")):
        files[f"{part}-images-idx3-ubyte"] = encode_idx(images[offset::2].copy())
        files[f"{part}-labels-idx1-ubyte"] = encode_idx(labels[offset::2].copy())
    return files


FILES = create_idx_files()
CHECKSUMS = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}


@pytest.fixture
def set_mirrors(tmp_path, monkeypatch):
    """A function that sets the mirrors of `mnist` to any of "valid", "corrupt" and "missing"."""
    for directory, extra_bytes in (("valid", b""), ("corrupt", b"!")):
        Path(directory).mkdir()
        for name, content in FILES.items():
            Path(directory, name).write_bytes(content + extra_bytes)
    monkeypatch.setenv("NNTRAIN_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def set_directories(*directories):
            urls = tuple(f"http://127.0.0.1:{server.server_port}/{name}/" for name in directories)
            dataset = catalog.NamedDataset(summary="", mirrors=urls, files=CHECKSUMS)
            monkeypatch.setitem(catalog.NAMED_DATASETS, "mnist", dataset)

        yield set_directories
        server.shutdown()


def test_fit_downloads_from_the_first_valid_mirror(cli, set_mirrors):
    set_mirrors("missing", "corrupt", "valid")
    config_path = write_config(create_tiny_config(data={"train": "mnist"}))
    assert cli.run_json("fit", config_path)["metrics"]["test"]["samples"] == 100
    assert cli.run_json("fetch")["sets"]["mnist"]["present"]


def test_fetch_replaces_a_corrupt_file(cli, set_mirrors):
    set_mirrors("valid")
    cli.run_ok("fetch", "mnist")
    Path("cache/mnist/t10k-labels-idx1-ubyte").write_text("corrupt")
    cli.run_ok("fetch", "mnist")
    assert {path.name: path.read_bytes() for path in Path("cache/mnist").iterdir()} == FILES


@pytest.mark.parametrize("mirror", ["corrupt", "missing"])
def test_failed_download_lists_the_files_and_leaves_none(cli, set_mirrors, mirror):
    set_mirrors(mirror)
    message = cli.run_error("fetch", "mnist")
    for name in FILES:
        assert name in message
    assert str(Path("cache/mnist")) in message
    assert not any(path.is_file() for path in Path("cache").rglob("*"))


def test_unknown_name_gets_a_suggestion(cli):
    assert "did you mean 'mnist'" in cli.run_error("fetch", "minst")


def test_server_error_is_retried_and_files_get_the_default_mode(cli, set_mirrors, monkeypatch):
    set_mirrors("valid")
    serve_file = http.server.SimpleHTTPRequestHandler.do_GET
    pending_errors = [503, 503]

    def serve_after_errors(handler):
        if pending_errors:
            handler.send_error(pending_errors.pop())
        else:
            serve_file(handler)

    monkeypatch.setattr(catalog, "RETRY_DELAY_SECONDS", 0)
    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "do_GET", serve_after_errors)
    cli.run_ok("fetch", "mnist")
    Path("reference").touch()
    modes = {path.stat().st_mode for path in Path("cache/mnist").iterdir()}
    assert modes == {Path("reference").stat().st_mode}


def test_invalid_proxy_is_not_reported_as_a_wrong_checksum(cli, set_mirrors, monkeypatch):
    set_mirrors("valid")
    monkeypatch.delenv("no_proxy")
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("http_proxy", "http://")  # It has no host, so no request is sent.
    message = cli.run_error("fetch", "mnist")
    assert "proxy" in message
    assert "checksum" not in message


@pytest.mark.parametrize("name", ["mnist", "omniglot"])
def test_checksums_match_the_real_files(real_data, name):
    for url_path, checksum in catalog.NAMED_DATASETS[name].files.items():
        content = (real_data(name) / Path(url_path).name).read_bytes()
        assert hashlib.sha256(content).hexdigest() == checksum


@pytest.mark.parametrize(
    ("source", "sample_count", "class_count", "content"),
    [
        ("mnist:test", 10000, 10, "glyph"),
        ("att-faces", 400, 40, "photo"),
        ("omniglot:small1", 2720, 136, "glyph"),
        ("omniglot:run01-gallery", 20, 20, "glyph"),
        ("omniglot:run20-test", 20, 20, "glyph"),
    ],
)
def test_reads_named_dataset(cli, real_data, source, sample_count, class_count, content):
    real_data(source.partition(":")[0])
    summary = cli.run_json("inspect", source)
    assert summary["samples"] == sample_count
    assert len(summary["classes"]) == class_count
    assert summary["content"] == content
