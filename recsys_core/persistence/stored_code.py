"""Plug-ins in a model file. The file stores a plug-in's name and state, and the caller of `load` supplies its code."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recsys_core.compute.messages import logger
from recsys_core.errors import DataError, cite, quote_value
from recsys_core.models import registry
from recsys_core.models.plugin import state
from recsys_core.models.plugin.model import PluginInstance
from recsys_core.parameters.plugin_code import PluginCall, PluginCode, wrap_plugin_errors
from recsys_core.storage.npz import Arrays


def _describe_code(code: PluginCode) -> dict[str, Any]:
    # An object that was passed in Python has no source file to fingerprint.
    return {"name": code.name, "object": code.short_name, "fingerprint": code.fingerprint if code.has_source else None}


def serialize_instance(instance: PluginInstance, arrays: Arrays) -> dict[str, Any]:
    attributes = state.serialize_state(instance.call("__getstate__"), arrays, instance.code.short_name)
    return _describe_code(instance.code) | {"state": attributes}


def serialize_call(call: PluginCall, arrays: Arrays) -> dict[str, Any]:
    params = state.serialize_state(call.get_params(), arrays, call.code.short_name)
    return _describe_code(call.code) | {"settings": params}


@dataclass(frozen=True)
class PluginDeserializer:
    path: Path
    arrays: Arrays
    provided_code: Sequence[PluginCode]

    def _resolve_code(self, stored: dict[str, Any]) -> PluginCode:
        name, object_name = str(stored["name"]), str(stored["object"])
        code = next((entry for entry in self.provided_code if entry.short_name == object_name), None)
        # Registered and installed models are looked up by name, so the file cannot choose a path to import.
        if code is None and name in registry.MODELS and isinstance(registry.MODELS[name].source, str):
            return registry.load_built_in_code(name)
        if code is None and registry.is_entry_point(name):
            code = registry.resolve_model_code(name)
        if code is None:
            raise DataError(
                f"{self.path} needs {quote_value(object_name)}, which was {quote_value(name)} in training. "
                f"A model file never runs code by itself, so name that code with {cite('code')}, as FILE.py:NAME."
            )
        if code.has_source and stored["fingerprint"] not in (None, code.fingerprint):
            logger.warning(f"{code.name}, or something that it imports, has changed since {self.path} was trained.")
        return code

    def deserialize_instance(self, stored: dict[str, Any]) -> PluginInstance:
        code, attributes = self._resolve_code(stored), state.deserialize_state(stored["state"], self.arrays)
        plugin_class: Any = type(code.target) if code.is_instance else code.target
        with wrap_plugin_errors(code.name):
            value = plugin_class.__new__(plugin_class)
            if hasattr(value, "__setstate__"):
                value.__setstate__(attributes)
            else:  # A class with __slots__ has a state of two dicts.
                for attribute_values in attributes if isinstance(attributes, tuple) else [attributes]:
                    for name, attribute in (attribute_values or {}).items():
                        object.__setattr__(value, name, attribute)
        return PluginInstance(code, value)

    def deserialize_call(self, stored: dict[str, Any]) -> PluginCall:
        params = state.deserialize_state(stored["settings"], self.arrays)
        return PluginCall(self._resolve_code(stored), params, repr(params))
