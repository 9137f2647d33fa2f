"""Converts Arrow types that lack compute kernels to equivalent types that have them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from recsys_core.errors import DataError

_TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


@contextmanager
def reject_date_overflow(column_label: str, data_type: Any) -> Iterator[None]:
    """Wraps a conversion of Arrow cells to Python objects, whose dates have a smaller range than Arrow's."""
    try:
        yield
    except OverflowError:
        raise DataError(f"{column_label} ({data_type}) has a date outside the years 1 to 9999.") from None


def is_spark_vector(data_type: Any) -> bool:
    """The struct in which Spark ML stores a dense or a sparse vector."""
    return pa.types.is_struct(data_type) and data_type.names == ["type", "size", "indices", "values"]


def normalise_column(column: Any) -> Any:
    """An array or a chunked array as a chunked array of the normalised type. Durations become seconds."""
    if not isinstance(column, pa.ChunkedArray):
        column = pa.chunked_array([column])
    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    if pa.types.is_duration(column.type):
        ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, _TICKS_PER_SECOND[column.type.unit])
    target_type = _normalise_type(column.type)
    if target_type == column.type:
        return column
    if _contains_list_view(column.type):  # Arrow's cast from a list view reuses its offsets, which may be unordered.
        with reject_date_overflow("A column", column.type):
            return pa.chunked_array([pa.array(chunk.to_pylist(), target_type) for chunk in column.chunks], target_type)
    return column.cast(target_type)


def _normalise_type(data_type: Any) -> Any:
    if isinstance(data_type, pa.Bool8Type):
        return pa.bool_()
    if isinstance(data_type, pa.BaseExtensionType) and pa.types.is_nested(data_type.storage_type):
        return _normalise_type(data_type.storage_type)
    if pa.types.is_decimal32(data_type) or pa.types.is_decimal64(data_type):
        return pa.decimal128(data_type.precision, data_type.scale)
    if pa.types.is_string_view(data_type):
        return pa.large_string()
    if pa.types.is_binary_view(data_type):
        return pa.large_binary()
    if pa.types.is_dictionary(data_type):
        return pa.dictionary(data_type.index_type, _normalise_type(data_type.value_type), data_type.ordered)
    if pa.types.is_struct(data_type):
        return pa.struct([_normalise_field(field) for field in data_type])
    if pa.types.is_map(data_type):
        return pa.map_(_normalise_field(data_type.key_field), _normalise_field(data_type.item_field))
    if pa.types.is_fixed_size_list(data_type):
        return pa.list_(_normalise_field(data_type.value_field), data_type.list_size)
    if pa.types.is_list(data_type):
        return pa.list_(_normalise_field(data_type.value_field))
    if pa.types.is_large_list(data_type) or _is_list_view(data_type):
        return pa.large_list(_normalise_field(data_type.value_field))
    return data_type


def _normalise_field(field: Any) -> Any:
    return field.with_type(_normalise_type(field.type))


def _is_list_view(data_type: Any) -> bool:
    return bool(pa.types.is_list_view(data_type) or pa.types.is_large_list_view(data_type))


def _contains_list_view(data_type: Any) -> bool:
    child_types = [data_type.field(index).type for index in range(data_type.num_fields)]
    return _is_list_view(data_type) or any(map(_contains_list_view, child_types))
