"""The pydantic base class, field declarations and field types of all settings."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo

from recsys_core.parameters.plugin_code import PluginCall, PluginCode
from recsys_core.parameters.spec import ParameterSpec

type Condition = Callable[[Any], object]

STANDARD_INPUT = "-"
_SECONDS_PER_UNIT = {
    name: seconds
    for names, seconds in (
        (("", "s", "sec", "second"), 1),
        (("min", "minute"), 60),
        (("h", "hour"), 3600),
        (("d", "day"), 86_400),
        (("w", "week"), 604_800),
    )
    for name in names
}


def _parse_byte_size(value: Any) -> Any:
    match = re.fullmatch(r"(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if not match:
        raise ValueError("write a size such as 500MB or 4GB")
    power = " kmgt".index(match[2] or " ")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def parse_timestamp(text: str) -> float:
    """Seconds since 1970, from a number or an ISO 8601 date. The default time zone is UTC."""
    with suppress(ValueError):
        return float(text)
    date = datetime.fromisoformat(text)
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def parse_duration(text: str) -> tuple[float, bool]:
    """Seconds from text such as "28d" or "2 weeks", and whether it has a unit. A plain number is unchanged."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]*)", text.strip().lower())
    seconds_per_unit = match and _SECONDS_PER_UNIT.get(match[2].removesuffix("s") or match[2])
    if not (match and seconds_per_unit and float(match[1])):
        raise ValueError("write a positive length such as 28d, 12h, 30min or 2w")
    return float(match[1]) * seconds_per_unit, bool(match[2])


def _check_duration(value: Any) -> str:
    parse_duration(str(value))
    return str(value)


def _check_timestamp(value: Any) -> str:
    try:
        parse_timestamp(str(value))
    except ValueError:
        raise ValueError("write a date such as 2024-03-31, or a timestamp") from None
    return str(value)


def to_absolute_path(text: Any) -> Any:
    if text == STANDARD_INPUT:
        return text
    return str(Path(text).expanduser().absolute()) if isinstance(text, str | Path) and text else text


Duration = Annotated[str, BeforeValidator(_check_duration)]
ByteSize = Annotated[int, BeforeValidator(_parse_byte_size)]
AbsolutePath = Annotated[str, Field(min_length=1), BeforeValidator(to_absolute_path)]
Timestamp = Annotated[str, BeforeValidator(_check_timestamp)]


@dataclass(frozen=True)
class ActiveWhen:
    """Field metadata: the parameter has an effect only if `condition` is true of the group that declares it."""

    condition: Condition


@dataclass(frozen=True)
class SearchBounds:
    """Field metadata: the range in which tuning searches the parameter by default."""

    low: float
    high: float


def declare_parameter(
    default: Any,
    description: str,
    when: Condition | None = None,
    search: tuple[float, float] | None = None,
    **constraints: Any,
) -> Any:
    """A pydantic field. If its type is a union with a plug-in type, it also accepts `FILE.py:NAME`.

    Args:
        default: The default value.
        description: The help text.
        when: For a field of a `ParameterGroup`, the condition under which it has an effect.
        search: The default bounds of a range search.
        constraints: Keywords of `pydantic.Field`, such as `ge=1`.
    """
    field = Field(default, description=description, **constraints)
    if when:
        field.metadata.append(ActiveWhen(when))
    if search:
        field.metadata.append(SearchBounds(*map(float, search)))
    return field


def find_metadata[T](field: FieldInfo, metadata_type: type[T]) -> T | None:
    return next((entry for entry in field.metadata if isinstance(entry, metadata_type)), None)


def _build_spec(name: str, field: FieldInfo) -> ParameterSpec:
    accepts_plugin = any(member in (PluginCall, PluginCode) for member in get_args(field.annotation))
    # Plug-ins are resolved before validation, so only the union's first member is validated.
    annotation = get_args(field.annotation)[0] if accepts_plugin else field.rebuild_annotation()
    return ParameterSpec(name, annotation, field.default, field.description or "", accepts_plugin)


class StrictModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    @cache
    def get_specs(cls) -> dict[str, ParameterSpec]:
        return {name: _build_spec(name, field) for name, field in cls.model_fields.items()}

    def select_values(self, *groups: type[StrictModel] | tuple[str, ...]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in list_field_names(*groups)}

    def copy_with(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def list_field_names(*groups: type[StrictModel] | tuple[str, ...]) -> list[str]:
    return [name for group in groups for name in (group if isinstance(group, tuple) else group.model_fields)]
