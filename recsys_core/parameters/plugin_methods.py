"""Calling a user's metric or splitter: a class that takes no arguments, or an instance."""

import inspect
from collections.abc import Callable
from typing import Any

from recsys_core.errors import SettingsError
from recsys_core.parameters.plugin_code import PluginCode, wrap_plugin_errors


def check_plugin_method(code: PluginCode, role: str, method_name: str) -> None:
    if not callable(getattr(code.target, method_name, None)):
        raise SettingsError(f"{code.name} is not a {role}: it has no method {method_name}.")


def call_plugin_method[T](code: PluginCode, method_name: str, *arguments: Any, convert: Callable[[Any], T]) -> T:
    """Returns the method's result after `convert`. An exception from either becomes a `PluginError`."""
    with wrap_plugin_errors(code.name):
        instance = code.target() if inspect.isclass(code.target) else code.target
        return convert(getattr(instance, method_name)(*arguments))
