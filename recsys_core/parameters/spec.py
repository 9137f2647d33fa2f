"""One parameter on its own: pydantic validation of each value of a sweep, from the text of a flag or YAML scalar."""

import inspect
import typing
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import yaml
from pydantic import ConfigDict, TypeAdapter, ValidationError

from recsys_core.errors import quote_value, suggest_name

REQUIRED = inspect.Parameter.empty
_CONSTANTS = {"true": True, "yes": True, "false": False, "no": False, "none": None, "null": None}


class InvalidSettingError(ValueError):
    """The setting `key`, or its value, is invalid. The caller adds the flag, or the file and line."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


@dataclass(frozen=True, eq=False)
class ParameterSpec:
    """A field of a pydantic model, or a keyword parameter of a plug-in."""

    name: str
    annotation: Any
    default: Any
    description: str = ""
    # Whether the value may also be a plug-in class or function.
    accepts_plugin: bool = False

    @cached_property
    def _types(self) -> list[Any]:
        return list(_iter_union_members(self.annotation))

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.annotation, config=ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True))

    def accepts_type(self, *types: Any) -> bool:
        return any(member in self._types for member in types)

    @property
    def choices(self) -> list[Any]:
        literals = [member for member in self._types if typing.get_origin(member) is typing.Literal]
        return [choice for literal in literals for choice in typing.get_args(literal)]

    @property
    def is_collection(self) -> bool:
        return any((typing.get_origin(member) or member) in (list, tuple, set, Sequence) for member in self._types)

    @property
    def splits_on_commas(self) -> bool:
        """Whether a comma cannot be part of a value, and so separates the values of a sweep."""
        is_switch = self.accepts_type(bool) and not self.accepts_type(str)
        return bool(self.choices) or self.accepts_type(int, float) or is_switch

    def validate(self, value: Any) -> Any:
        """Returns `value` converted to the parameter's type, or raises `InvalidSettingError`."""
        if isinstance(value, str) and value.startswith(("[", "{")) and not self.accepts_type(str):
            with suppress(yaml.YAMLError, RecursionError):
                value = yaml.load(value, yaml.BaseLoader)
        if self.accepts_type(Any, list, tuple, set, dict):
            value = _infer_types(value)
        if isinstance(value, bool) and not self.accepts_type(bool, Any):
            raise InvalidSettingError(self.name, f"{self.name} cannot be {value}.")
        choices = {_normalise_choice(choice): choice for choice in self.choices}
        if _normalise_choice(value) in choices:
            return choices[_normalise_choice(value)]
        means_none = isinstance(value, str) and value.lower() in ("none", "all")
        if means_none and self.accepts_type(type(None)) and self.splits_on_commas:
            return None
        try:
            return self._adapter.validate_python(value)
        except ValidationError as error:
            reason = format_validation_error(error.errors()[0])
            if choices:
                reason = f"it should be one of {', '.join(choices)}. {suggest_name(value, choices)}"
            raise InvalidSettingError(self.name, f"{self.name} cannot be {quote_value(value)}: {reason}") from None


def _iter_union_members(annotation: Any) -> Iterator[Any]:
    """The types that `annotation` allows, without `Annotated` wrappers and aliases."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        yield from _iter_union_members(arguments[0])
    elif isinstance(annotation, typing.TypeAliasType):
        yield from _iter_union_members(annotation.__value__)
    elif origin is typing.Union:
        for argument in arguments:
            yield from _iter_union_members(argument)
    else:
        yield annotation


def _infer_types(value: Any) -> Any:
    """Converts each string in `value` that spells a number, a boolean or None. For values without a declared type."""
    if type(value) in (list, tuple):
        return type(value)(map(_infer_types, value))
    if type(value) is dict:
        return {key: _infer_types(entry) for key, entry in value.items()}
    if not isinstance(value, str):
        return value
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(value)
    return _CONSTANTS.get(value.lower(), value)


def _normalise_choice(choice: Any) -> str:
    return str(choice).strip().lower().replace("_", "-").replace("++", "pp")


def format_validation_error(error: Any) -> str:
    """One entry of `ValidationError.errors()` as the end of a sentence."""
    text = str(error["ctx"]["error"]) if error["type"] == "value_error" else error["msg"]
    return (text[0].lower() + text[1:]).replace("input should", "it should").rstrip(".") + "."
