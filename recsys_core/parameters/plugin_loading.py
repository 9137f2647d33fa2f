"""Loads a plug-in from a file, a module or an entry point."""

import importlib
import importlib.util
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from recsys_core.errors import SettingsError, suggest_name
from recsys_core.parameters.plugin_code import IN_MEMORY_PREFIX, PluginCode, wrap_plugin_errors
from recsys_core.parameters.source_files import PluginImports, collect_cache_input_signatures, scan_imports
from recsys_core.storage.environment import list_installed_distributions
from recsys_core.storage.files import compute_digest

ENTRY_POINT_GROUP = "ursim.models"


@cache
def get_entry_points() -> dict[str, str]:
    from importlib import metadata

    return {entry.name: entry.value for entry in metadata.entry_points(group=ENTRY_POINT_GROUP)}


def resolve_plugin(value: Any) -> PluginCode | None:
    """The plug-in that `value` is or names, or None for any other value."""
    if isinstance(value, PluginCode):
        return value
    if isinstance(value, str):
        return load_plugin(value.strip()) if ":" in value or value.strip().endswith(".py") else None
    if callable(value) or any(hasattr(value, method) for method in ("fit", "split", "compute")):
        name = getattr(value, "__name__", type(value).__name__)
        # The object's id is a sufficient fingerprint, because such a plug-in's results are not cached on disk.
        return PluginCode(name, f"{IN_MEMORY_PREFIX}{id(value):x}", value)
    return None


def load_plugin(reference: str, entry_point_name: str | None = None) -> PluginCode:
    """Loads `file.py:Name` or `package.module:Name`. `entry_point_name`, if set, becomes its reference."""
    location, _, attribute = reference.rpartition(":")
    if not location or not attribute.replace(".", "_").isidentifier():
        raise SettingsError(f"{reference}: name a class or function in it, as in mine.py:MyModel.")
    if location.endswith(".py"):
        path = Path(location).expanduser().resolve()
        if not path.is_file():
            raise SettingsError(f"{path} does not exist.")
        imports = scan_imports(path)
        module, location = _execute_file(path, imports), str(path)
        modules = (module.__name__, *imports.local_modules)
    else:
        module, imports = _import_module(location)
        modules = imports.local_modules
    target: Any = module
    for name in attribute.split("."):
        if not hasattr(target, name):
            raise SettingsError(f"{location} has no {name}. {suggest_name(name, vars(target))}")
        target = getattr(target, name)
    fingerprint = compute_digest(imports.fingerprint, attribute)
    code = PluginCode(entry_point_name or f"{location}:{attribute}", fingerprint, target, modules)
    if (cache_inputs := getattr(target, "cache_inputs", None)) is None:
        return code
    input_signatures = collect_cache_input_signatures(cache_inputs, code.name)
    cache_key = compute_digest(fingerprint, input_signatures, list_installed_distributions())
    return replace(code, is_cacheable=True, cache_key=cache_key)


@cache
def _execute_file(path: Path, imports: PluginImports) -> types.ModuleType:
    """Executes a file that may import its sibling modules. An edit changes `imports`, and so executes it again."""
    with _import_from_directory(path.parent, imports.sibling_modules), wrap_plugin_errors(path.name, SettingsError):
        module = types.ModuleType(_choose_module_name(path))
        sys.modules[module.__name__] = module
        module.__file__ = str(path)
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _choose_module_name(path: Path) -> str:
    """The file's stem, which numba's and joblib's caches record; or a unique name if another module has that one."""
    if path.stem in sys.modules:
        existing_path = getattr(sys.modules[path.stem], "__file__", None)
    else:
        existing_path = getattr(path.stem.isidentifier() and importlib.util.find_spec(path.stem), "origin", None)
    is_same_file = existing_path and Path(existing_path).resolve() == path
    return path.stem if is_same_file else f"ursim_file_{compute_digest(str(path))[:12]}"


def _import_module(name: str) -> tuple[types.ModuleType, PluginImports]:
    with _import_from_directory(Path.cwd()), wrap_plugin_errors(name, SettingsError):
        module = importlib.import_module(name)
    top_module = sys.modules[name.partition(".")[0]]
    if not getattr(module, "__file__", None):
        raise SettingsError(f"{name} is no Python file, so edits to it cannot be detected.")
    return module, scan_imports(Path(top_module.__file__ or str(module.__file__)), top_module.__name__)


@dataclass(frozen=True, eq=False)
class _SiblingFinder:
    """Finds `names` in `directory`, even if another plug-in's directory on `sys.path` has modules of those names."""

    directory: Path
    names: tuple[str, ...]

    def find_spec(self, name: str, *unused: Any) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(self.directory)]) if name in self.names else None


@contextmanager
def _import_from_directory(directory: Path, sibling_modules: tuple[str, ...] = ()) -> Iterator[None]:
    """Adds `directory` to `sys.path`. Within the context, `sibling_modules` are reloaded from that directory."""
    if str(directory) not in sys.path:
        sys.path.append(str(directory))  # Last, so that a file called numpy.py cannot replace the real one.
    for name in list(sys.modules):
        if name.partition(".")[0] in sibling_modules:
            del sys.modules[name]
    importlib.invalidate_caches()
    finder: Any = _SiblingFinder(directory, sibling_modules)
    sys.meta_path.insert(0, finder)
    # Python validates a .pyc file by the source's size and mtime in seconds, which an edit may leave unchanged.
    previous, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = previous
        sys.meta_path.remove(finder)
