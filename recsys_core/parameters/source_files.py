"""The modules that a plug-in imports and the data files that it declares, whose changes invalidate its results."""

import ast
import importlib.util
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from recsys_core.errors import SettingsError, quote_value
from recsys_core.storage.files import compute_digest, compute_file_sha256, get_stat_signature

_PROJECT_PACKAGES = ("recsys_core", "ursim")


class PluginImports(NamedTuple):
    fingerprint: str
    # Modules and packages that are not installed, so that a cluster's workers will not have them.
    local_modules: tuple[str, ...]
    # The subset of `local_modules` in the plug-in file's directory.
    sibling_modules: tuple[str, ...]


def scan_imports(path: Path, name: str | None = None) -> PluginImports:
    """Fingerprints local files by content, and installed libraries by the stat signature of their top-level file.

    Args:
        path: The plug-in's file.
        name: Its module name, if it is imported by name. For a package, every file is included.
    """
    signatures: dict[str, object] = {}
    local_modules, sibling_modules = [], []

    def add_module(module: str, origin: Path, is_package: bool) -> None:
        files = sorted(origin.parent.rglob("*.py")) if is_package else [origin]
        signatures[module] = [compute_file_sha256(file) for file in files]
        for imported in sorted({imported for file in files for imported in _list_imported_names(file)}):
            if imported in signatures or imported in sys.stdlib_module_names or imported in _PROJECT_PACKAGES:
                continue
            imported_path = _find_origin(imported, path.parent)
            if imported_path is None or _is_installed(imported_path):
                signatures[imported] = imported_path and get_stat_signature(imported_path)
            else:
                local_modules.append(imported)
                if path.parent in imported_path.parents:
                    sibling_modules.append(imported)
                add_module(imported, imported_path, imported_path.name == "__init__.py")

    if name and not _is_installed(path) and name not in _PROJECT_PACKAGES:
        local_modules.append(name)
    add_module(name or "", path, path.name == "__init__.py")
    return PluginImports(compute_digest(signatures), tuple(local_modules), tuple(sibling_modules))


def collect_cache_input_signatures(cache_inputs: object, plugin_name: str) -> dict[str, tuple[int, ...]]:
    """The stat signature of each file in a plug-in's `cache_inputs`, by path. Directories are searched recursively."""
    if not (isinstance(cache_inputs, list | tuple) and all(isinstance(entry, str | Path) for entry in cache_inputs)):
        raise SettingsError(f"{plugin_name}.cache_inputs must be a list of paths, not {quote_value(cache_inputs)}.")
    signatures: dict[str, tuple[int, ...]] = {}
    for path in map(Path, cache_inputs):
        if not path.exists():
            raise SettingsError(f"{plugin_name}.cache_inputs names {path}, which does not exist.")
        files = filter(Path.is_file, path.rglob("*", recurse_symlinks=True)) if path.is_dir() else [path]
        signatures |= {str(file): get_stat_signature(file) for file in files}
    return signatures


def _list_imported_names(file: Path) -> set[str]:
    """The top-level packages imported anywhere in `file`. A syntax error is reported later, when it is executed."""
    names = set()
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.add(node.module)
    return {name.partition(".")[0] for name in names}


def _find_origin(name: str, directory: Path) -> Path | None:
    spec = None
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(name)
    if not (spec and spec.origin and _is_installed(Path(spec.origin))):
        spec = PathFinder.find_spec(name, [str(directory)]) or spec
    if spec and not spec.origin and spec.submodule_search_locations:  # A namespace package.
        return Path(next(iter(spec.submodule_search_locations)), "__init__.py")
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None


def _is_installed(path: Path) -> bool:
    return "site-packages" in path.parts or "dist-packages" in path.parts
