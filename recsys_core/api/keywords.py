"""Spells the parameter references in messages as Python keywords."""

from typing import Any

from recsys_core.parameters.plugin_code import PLUGIN_PREFIX

# Values that stand for any value in a command's usage, as in `--history FILE`.
_PLACEHOLDERS = (None, "FILE", "ID", "NAME", "CODE", "VALUE")


def format_keyword(name: str, value: Any = None) -> str:
    """The `ParameterFormatter` of the Python interface: `top_n=10`, or `top_n=...` if there is no value."""
    if name == "set":  # A plug-in's settings are ordinary keywords in Python.
        return "a keyword"
    if name == "range" and value:  # The value is "NAME=LOW..HIGH".
        setting, _, bounds = value.partition("=")
        return f"ranges={{{setting!r}: ({bounds.replace('..', ', ')})}}"
    keyword = {"models": "model", "range": "ranges"}.get(name, name.removeprefix(PLUGIN_PREFIX))
    return f"{keyword}={'...' if value in _PLACEHOLDERS else repr(value)}"
