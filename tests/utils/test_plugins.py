"""Loading plugins by module name, by path and through entry points."""

import json
import sys

import pytest

from nntrain.parallel.jobs import run_jobs
from nntrain.utils import plugins
from nntrain.utils.errors import InputError
from nntrain.utils.plugins import get_loaded_plugins, load_installed_plugins, load_plugin
from nntrain.utils.settings import NamedSettings
from tests.support.workers import create_pool

PLUGIN_SOURCE = """
from nntrain.utils.settings import NamedSettings

class Family(NamedSettings):
    pass

class Scale(Family):
    name = "scale"
    factor: int = 2
"""


@pytest.fixture(autouse=True)
def _isolate_plugins(monkeypatch):
    monkeypatch.setattr(plugins, "_loaded_plugins", {})
    load_installed_plugins.cache_clear()
    yield
    for module_name in plugins._loaded_plugins:
        sys.modules.pop(module_name, None)
    load_installed_plugins.cache_clear()


@pytest.fixture
def plugin_path(tmp_path):
    path = tmp_path / "scale_plugin.py"
    path.write_text(PLUGIN_SOURCE)
    return path


def install_entry_point(directory, module_name):
    metadata_directory = directory / "example-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: example\nVersion: 1.0\n")
    entry_points = f"[nntrain.plugins]\nexample = {module_name}\n"
    (metadata_directory / "entry_points.txt").write_text(entry_points)


def test_loads_module_by_name(plugin_path, monkeypatch):
    monkeypatch.syspath_prepend(plugin_path.parent)
    load_plugin("scale_plugin")
    assert get_loaded_plugins() == ("scale_plugin",)
    assert sys.modules["scale_plugin"].Scale.get_plugin_name() == "scale_plugin"


def test_loads_file_once(plugin_path, monkeypatch):
    monkeypatch.chdir(plugin_path.parent)
    load_plugin("scale_plugin.py")
    module = sys.modules["scale_plugin"]
    load_plugin(plugin_path)
    assert sys.modules["scale_plugin"] is module
    assert get_loaded_plugins() == (str(plugin_path.resolve()),)
    assert module.Scale.get_plugin_name() == "scale_plugin.py"


def test_built_in_class_has_no_plugin_name():
    assert NamedSettings.get_plugin_name() is None


@pytest.mark.parametrize("file_name", ["json.py", "my-plugin.v2.py"])
def test_file_name_need_not_be_available_as_module_name(tmp_path, file_name):
    path = tmp_path / file_name
    path.write_text(PLUGIN_SOURCE)
    load_plugin(path)
    [module_name] = plugins._loaded_plugins
    assert sys.modules[module_name].Scale.get_plugin_name() == file_name
    assert sys.modules["json"] is json


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        ("absent_plugin", "plugin absent_plugin: no such module"),
        ("absent_plugin.layers", "plugin absent_plugin.layers: no such module"),
        ("absent_plugin.py", "plugin absent_plugin.py: no such file"),
        ("", "ValueError: Empty module name"),
    ],
)
def test_rejects_missing_plugin(plugin, message):
    with pytest.raises(InputError, match=message):
        load_plugin(plugin)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import absent_dependency", "ModuleNotFoundError: No module named 'absent_dependency'"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit: 3"),
    ],
)
def test_import_failure_names_plugin_and_cause(plugin_path, source, cause):
    plugin_path.write_text(source)
    with pytest.raises(InputError, match=rf"scale_plugin\.py: the import raised {cause}"):
        load_plugin(plugin_path)
    assert "scale_plugin" not in sys.modules
    assert get_loaded_plugins() == ()


def test_loads_entry_points(plugin_path, monkeypatch):
    install_entry_point(plugin_path.parent, "scale_plugin")
    monkeypatch.syspath_prepend(plugin_path.parent)
    load_installed_plugins()
    load_installed_plugins()
    assert get_loaded_plugins().count("scale_plugin") == 1


def test_broken_entry_point_is_named(tmp_path, monkeypatch):
    install_entry_point(tmp_path, "absent_plugin")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"plugin absent_plugin: .* entry point 'example'"):
        load_installed_plugins()


def test_pool_workers_load_plugins(plugin_path):
    load_plugin(plugin_path)
    scale = sys.modules["scale_plugin"].Scale(factor=3)
    with create_pool(2) as pool:
        assert pool.run(2, lambda worker: scale.replace(factor=4)) == [scale.replace(factor=4)] * 2


def test_job_processes_load_plugins(plugin_path):
    load_plugin(plugin_path)
    family = sys.modules["scale_plugin"].Family

    def report_plugin(index, note, should_stop):
        note(family.lookup_class("scale").get_plugin_name())

    notes = []
    run_jobs(report_plugin, range(2), notes.append, lambda: False)
    assert notes == [plugin_path.name] * 2
