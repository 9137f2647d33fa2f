"""Serialization of dataclasses of arrays and plain values to an `.npz` header and members. No code is stored."""

import dataclasses
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from recsys_core.storage.npz import Arrays, CorruptFileError, pack_strings, unpack_strings


class Axis(Enum):
    """What a stored array or matrix has a row for. It decides the field's shape check and its slicing by user."""

    USER = auto()
    ITEM = auto()
    USER_BY_ITEM = auto()


class Stored(NamedTuple):
    """Annotates a field that model files hold. `key` is its name in the file, and must never change."""

    key: str
    axis: Axis | None = None


class RecordField(NamedTuple):
    name: str
    type_hint: Any
    key: str
    axis: Axis | None
    # False for a field without a `Stored` annotation, which only the disposable cache may hold.
    is_declared: bool


@cache
def get_record_fields(record_type: type) -> list[RecordField]:
    hints, annotations = typing.get_type_hints(record_type), typing.get_type_hints(record_type, include_extras=True)
    record_fields = []
    for field in dataclasses.fields(record_type):
        metadata = getattr(annotations[field.name], "__metadata__", ())
        declaration = next((entry for entry in metadata if isinstance(entry, Stored)), None)
        key, axis = declaration or Stored(field.name)
        record_fields.append(RecordField(field.name, hints[field.name], key, axis, declaration is not None))
    return record_fields


def serialize_record(
    record: Any, serializers: Mapping[type, Callable[[Any, Arrays], Any]] | None = None
) -> tuple[Any, Arrays]:
    """A JSON-compatible description of `record`, and its arrays by name. A shared array is stored once.

    `serializers` override the default handling of the types that they are keyed by.
    """
    serializer = _Serializer(serializers or {})
    return serializer.serialize(record, ""), serializer.arrays


def deserialize_record[Record](
    record_type: type[Record],
    description: Any,
    arrays: Arrays,
    deserializers: Mapping[type, Callable[[Any], Any]] | None = None,
) -> Record:
    """The inverse of `serialize_record`. Types come from the annotations of `record_type`, never from the file.

    `deserializers` override the default handling of the types that they are keyed by.
    """
    try:
        record: Record = _Deserializer(deserializers or {}, arrays).deserialize(record_type, description)
    except (LookupError, TypeError, ValueError) as error:
        raise CorruptFileError(f"a field is missing or has the wrong type: {error}") from error
    return record


# These are classes because a recursive closure is a reference cycle, which would keep the arrays alive.
@dataclasses.dataclass
class _Serializer:
    serializers: Mapping[type, Callable[[Any, Arrays], Any]]
    arrays: Arrays = dataclasses.field(default_factory=dict)
    array_names_by_id: dict[int, str] = dataclasses.field(default_factory=dict)

    def serialize(self, value: Any, name: str) -> Any:
        value_type: type = type(value)
        if value_type in self.serializers:
            return self.serializers[value_type](value, self.arrays)
        if dataclasses.is_dataclass(value):
            return {
                field.key: self.serialize(getattr(value, field.name), f"{name}.{field.key}".lstrip("."))
                for field in get_record_fields(value_type)
            }
        if isinstance(value, tuple):
            return [self.serialize(element, f"{name}.{index}") for index, element in enumerate(value)]
        if isinstance(value, np.ndarray | list):
            if id(value) not in self.array_names_by_id:
                self.array_names_by_id[id(value)] = name
                self.arrays[name] = pack_strings(value) if isinstance(value, list) else value
            return self.array_names_by_id[id(value)]
        return value.item() if isinstance(value, np.generic) else value


@dataclasses.dataclass
class _Deserializer:
    deserializers: Mapping[type, Callable[[Any], Any]]
    arrays: Arrays

    def deserialize(self, type_hint: Any, value: Any) -> Any:
        if isinstance(type_hint, types.UnionType):
            return None if value is None else self.deserialize(typing.get_args(type_hint)[0], value)
        if type_hint in self.deserializers:
            return self.deserializers[type_hint](value)
        if isinstance(type_hint, type) and dataclasses.is_dataclass(type_hint):
            fields = get_record_fields(type_hint)
            return type_hint(**{field.name: self.deserialize(field.type_hint, value[field.key]) for field in fields})
        if typing.get_origin(type_hint) is tuple:
            return tuple(self.deserialize(typing.get_args(type_hint)[0], element) for element in value)
        if type_hint is np.ndarray:
            return self.arrays[value]
        return unpack_strings(self.arrays[value]) if typing.get_origin(type_hint) is list else type_hint(value)


_ROOT = Stored("")


def walk_record(
    record: Any, opaque: tuple[type, ...] = (), declaration: Stored = _ROOT
) -> Iterator[tuple[Stored, Any]]:
    """The record and every value in it, each with its field's key and axis. It does not enter `opaque` types."""
    yield declaration, record
    for element in record if isinstance(record, tuple) else ():
        yield from walk_record(element, opaque, declaration)
    if dataclasses.is_dataclass(record) and not isinstance(record, opaque):
        record_type: type = type(record)
        for field in get_record_fields(record_type):
            yield from walk_record(getattr(record, field.name), opaque, Stored(field.key, field.axis))
