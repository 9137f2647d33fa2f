"""Copies of a fitted record with other users, at a cost that is independent of the number of training users."""

from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

from numpy import ndarray as Array

from recsys_core.data.features import FeatureMatrix
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.parameters.plugin_code import PluginCall
from recsys_core.storage.records import Axis, get_record_fields


def replace_user_fields[Record](record: Record, **changes: Any) -> Record:
    """`dataclasses.replace` for user-side fields. The copy shares the values of each `shared_cached_property`."""
    copy = object.__new__(type(record))
    fields = {name: vars(record)[name] for name in record.__dataclass_fields__}  # type: ignore[attr-defined]
    vars(copy).update(fields, _origin=get_original_record(record), **changes)
    return copy


def get_original_record[Record](record: Record) -> Record:
    """The record before any `replace_user_fields`."""
    original: Record = vars(record).get("_origin", record)
    return original


class shared_cached_property[Value]:
    """A cached property that is computed on the original record, once for all its copies."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self._key = compute, f"_shared {compute.__name__}"
        self.__doc__ = compute.__doc__

    def __get__(self, record: Any, owner: type | None = None) -> Value:
        original = get_original_record(record)
        if self._key not in vars(original):
            vars(original)[self._key] = self._compute(original)
        value: Value = vars(original)[self._key]
        return value


def select_user_rows[Record](record: Record, users: Array) -> Record:
    """The record restricted to the indices `users`. It slices, recursively, the fields that declare a user axis."""
    changes: dict[str, Any] = {}
    record_type: type = type(record)
    for field in get_record_fields(record_type):
        name, value = field.name, getattr(record, field.name)
        if isinstance(value, UserInteractions):
            changes[name] = value.select_users(users)
        elif isinstance(value, CsrMatrix):
            changes |= {name: value.take_rows(users)} if field.axis is Axis.USER_BY_ITEM else {}
        elif isinstance(value, Array):
            changes |= {name: value[users]} if field.axis is Axis.USER else {}
        elif is_dataclass(value) and not isinstance(value, FeatureMatrix | PluginCall):
            changes[name] = select_user_rows(value, users)
    return replace_user_fields(record, **changes)
