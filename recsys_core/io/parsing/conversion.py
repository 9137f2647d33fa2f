"""Converts Python values to Arrow arrays, and values of any type to their plain text form."""

import math
import re
import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

# From here on, a double cannot represent every integer.
_MIN_INEXACT_INTEGER = 2.0**53
# Control characters other than tabs and line breaks, and the surrogates that stand for bytes that are not UTF-8.
_BINARY_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\udc80-\udcff]")


def is_numeric_type(data_type: Any) -> bool:
    predicates = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(predicate(data_type) for predicate in predicates)


def is_list_type(data_type: Any) -> bool:
    return pa.types.is_list(data_type) or pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type)


def format_cell(value: Any) -> str:
    """9780306406150.0 is `9780306406150`.

    A float that may be a rounded integer keeps scientific notation, which `Column.parse_ids` rejects.
    """
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating | Decimal):
        if math.isnan(value):
            return ""
        if not isinstance(value, Decimal) and abs(float(value)) >= _MIN_INEXACT_INTEGER:
            return np.format_float_scientific(value, trim="0")
        return str(int(value)) if abs(float(value)) < 1e38 and value == int(value) else str(value)
    if isinstance(value, bytes):
        return _format_bytes(value)
    return "" if value is None else str(value)


def _format_bytes(value: bytes) -> str:
    """UTF-8 text is decoded. Other bytes, such as a hash or an ObjectId, become hexadecimal, or a UUID if 16 long."""
    text = value.decode("utf-8", "surrogateescape")
    if not _BINARY_CHARACTER.search(text):
        return text
    return str(uuid.UUID(bytes=value)) if len(value) == 16 else value.hex()


def cast_to_string(array: Any) -> Any:
    """Casts an Arrow array of any flat type to strings. Nulls stay null."""
    if pa.types.is_dictionary(array.type):
        return cast_to_string(array.dictionary).take(array.indices)
    predicates = pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view, pa.types.is_integer
    if any(predicate(array.type) for predicate in predicates):
        return array.cast(pa.string())
    # numpy's scalars print the shortest decimal for their precision, so float32 0.1 is "0.1".
    values = array.to_numpy(zero_copy_only=False) if pa.types.is_floating(array.type) else array.to_pylist()
    return pa.array(list(map(format_cell, values)), pa.string())


def to_arrow_array(values: Any) -> Any:
    """Converts a list or a pandas column. Mixed types, such as ids that are partly numbers, become text."""
    try:
        return pa.array(_unify_temporal_types(values), from_pandas=True)
    except pa.ArrowException, OverflowError, TypeError, UnicodeError:
        import pandas as pd

        texts = ["" if value is pd.NA or value is pd.NaT else format_cell(value) for value in values]
        return pa.array([text.encode("utf-8", "backslashreplace") for text in texts], pa.string())


def _unify_temporal_types(values: Any) -> Any:
    """Promotes dates to datetimes if both occur. Raises `TypeError` if temporal values are mixed with others.

    Arrow converts every value to the first one's type, so it would truncate datetimes or read integers as offsets.
    """
    if getattr(values, "dtype", object) != object:  # noqa: E721  A dtype equals `object` without being it.
        return values
    temporal_types = (date, time, timedelta)
    value_types = set(map(type, values)) - {type(None)}
    if len(value_types) < 2 or not any(issubclass(value_type, temporal_types) for value_type in value_types):
        return values
    import pandas as pd

    if not all(isinstance(value, date) or pd.isna(value) is True for value in values):
        raise TypeError("temporal values are mixed with values of other types")
    return [datetime.combine(value, time()) if type(value) is date else value for value in values]


def concatenate_columns(columns: list[Any]) -> Any:
    """Concatenates chunked arrays, casting them to strings if their types differ."""
    chunks = [chunk for column in columns for chunk in column.chunks if len(chunk)]
    if len({chunk.type for chunk in chunks}) == 1:
        return pa.chunked_array(chunks)
    return pa.chunked_array(map(cast_to_string, chunks), pa.string())
