"""Names the objects that a Python caller passes as settings, so that each gets a distinct result row."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from recsys_core.config.sweeps import iter_plugin_references
from recsys_core.io.formats.frames import convert_to_table
from recsys_core.models.external import InMemoryExternalResults
from recsys_core.parameters.plugin_code import PluginCode
from recsys_core.parameters.plugin_loading import resolve_plugin


def assign_object_names(content: Any) -> Any:
    """Returns keywords or a study with each plug-in as a `PluginCode` and each frame as `InMemoryExternalResults`.

    Objects that would share a name, such as two instances of one class, are numbered in order.
    """
    objects = [value for value in iter_plugin_references(content) if not isinstance(value, str | PluginCode)]
    plugins = {id(value): plugin for value in objects if (plugin := resolve_plugin(value))}
    frames = {id(frame): frame for frame in _find_external_frames(content)}
    names = _deduplicate_names(
        {key: plugin.name for key, plugin in plugins.items()} | dict.fromkeys(frames, "external")
    )
    replacements: dict[int, Any] = {key: replace(plugin, reference=names[key]) for key, plugin in plugins.items()}
    for key, frame in frames.items():
        replacements[key] = InMemoryExternalResults(names[key], convert_to_table(frame, "external"))
    return _replace_objects(content, replacements)


def _find_external_frames(content: Any, key: str = "") -> list[Any]:
    if isinstance(content, Mapping):
        return [frame for name, value in content.items() for frame in _find_external_frames(value, str(name))]
    if isinstance(content, list | tuple):
        return [frame for entry in content for frame in _find_external_frames(entry, key)]
    return [content] if key == "external" and hasattr(content, "columns") else []


def _deduplicate_names(names: dict[int, str]) -> dict[int, str]:
    total_counts, running_counts, unique_names = Counter(names.values()), Counter[str](), {}
    for key, name in names.items():
        running_counts[name] += 1
        unique_names[key] = name if total_counts[name] == 1 else f"{name} #{running_counts[name]}"
    return unique_names


def _replace_objects(content: Any, replacements: dict[int, Any]) -> Any:
    """Copies nested dicts, lists and tuples, replacing each object whose `id` is a key of `replacements`."""
    if id(content) in replacements:
        return replacements[id(content)]
    if type(content) is dict:
        return {key: _replace_objects(value, replacements) for key, value in content.items()}
    if type(content) in (list, tuple):
        return type(content)(_replace_objects(entry, replacements) for entry in content)
    return content
