"""Loading of plugins: modules that register layers, losses or other components when imported.

A plugin is loaded only on the user's request or through an installed package's entry point. A
config or a checkpoint never triggers an import.
"""

import functools
import importlib
import importlib.util
import os
import re
import sys
import zlib
from pathlib import Path

from nntrain.utils.errors import InputError

ENTRY_POINT_GROUP = "nntrain.plugins"

# For each plugin's module name, in load order, the argument that loads it in another process.
_loaded_plugins: dict[str, str] = {}


def load_plugin(name_or_path: str | Path) -> None:
    """Import a plugin. Loading the same plugin again has no effect.

    Args:
        name_or_path: An importable module name, or the path of a `.py` file.

    Raises:
        InputError: If the plugin does not exist or raises an exception during the import.
    """
    plugin = os.fspath(name_or_path)
    is_path = _is_file_plugin(plugin)
    if is_path and not Path(plugin).is_file():
        raise InputError(f"plugin {plugin}: no such file; correct the path")
    try:
        if is_path:
            path = Path(plugin).resolve()
            _loaded_plugins[_import_file(path)] = str(path)
        else:
            importlib.import_module(plugin)
            _loaded_plugins.setdefault(plugin, plugin)
    except (Exception, SystemExit) as error:
        raise InputError(f"plugin {plugin}: {_describe_import_error(plugin, error)}") from error


@functools.cache
def load_installed_plugins() -> None:
    """Import the modules that installed packages list in the entry point group, once.

    Raises:
        InputError: If one of the modules cannot be imported.
    """
    from importlib.metadata import entry_points  # Slow to import, and workers do not need it.

    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            load_plugin(entry_point.module)
        except InputError as error:
            raise InputError(
                f"{error} (to disable this plugin, uninstall the package that provides the "
                f"{ENTRY_POINT_GROUP} entry point '{entry_point.name}')"
            ) from error


def get_loaded_plugins() -> tuple[str, ...]:
    """Return the module name or absolute path of each loaded plugin, in load order."""
    return tuple(_loaded_plugins.values())


def get_plugin_name(module_name: str) -> str | None:
    """Return the `--plugin` argument that imports a module, for checkpoints and messages.

    Returns:
        The file name without its directory if the module was loaded by path, otherwise the module
        name. None for nntrain's own modules and for the running script.
    """
    if module_name.partition(".")[0] in ("nntrain", "__main__"):
        return None
    plugin = _loaded_plugins.get(module_name, module_name)
    return Path(plugin).name if _is_file_plugin(plugin) else plugin


def _is_file_plugin(plugin: str) -> bool:
    return plugin.endswith(".py")


def _import_file(path: Path) -> str:
    """Import a source file unless it has been imported, and return its module name."""
    module_name = _choose_module_name(path)
    if module_name in sys.modules:
        return module_name
    spec = importlib.util.spec_from_file_location(module_name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python source file")
    module = importlib.util.module_from_spec(spec)
    sys.modules[module_name] = module  # pickle and pydantic find a class's module here.
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[module_name]
        raise
    return module_name


def _choose_module_name(path: Path) -> str:
    """Return a module name for a file that is the same in every process and shadows no module.

    The file's stem is preferred, so that an ordinary import does not execute the file again.
    """
    if path.stem.isidentifier() and path.stem != "__main__":
        spec = importlib.util.find_spec(path.stem)
        if spec is None or (spec.origin and Path(spec.origin).resolve() == path):
            return path.stem
    identifier = re.sub(r"\W", "_", path.stem)
    return f"nntrain_plugin_{identifier}_{zlib.crc32(os.fsencode(path)):08x}"


def _describe_import_error(plugin: str, error: BaseException) -> str:
    # The missing module may also be one that the plugin imports, which is a different error.
    if isinstance(error, ModuleNotFoundError) and f"{plugin}.".startswith(f"{error.name}."):
        return "no such module; install it, or give the path of its .py file"
    return f"the import raised {type(error).__name__}: {error}"
