"""Detecting a table that is a rating matrix, and converting it to a row for each rating."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa

from recsys_core.compute.messages import log_info, log_warning
from recsys_core.errors import DataError, cite, quote_value, quote_values
from recsys_core.io.inference import column_names, column_roles
from recsys_core.io.inference.column_names import match_names, normalise_name
from recsys_core.io.inference.column_roles import MAX_HEADERLESS_COLUMNS, RATING_ROLES, count_named_roles
from recsys_core.io.inference.header import is_integer_sequence
from recsys_core.io.inference.role_validation import (
    MIN_EVIDENCE_ROWS,
    has_only_integers,
    is_row_index,
    is_unique,
    parse_head_numbers,
)
from recsys_core.io.interactions.rating_values import parse_missing_codes
from recsys_core.io.options import MATRIX_LAYOUTS, ReadOptions
from recsys_core.io.parsing import numbers
from recsys_core.io.parsing.columns import Column, TableReader
from recsys_core.io.parsing.conversion import concatenate_columns
from recsys_core.io.table import ArrowTable, Table

_SAMPLED_COLUMNS = 200
# Values up to this are taken as ratings on a scale. Play counts may differ far more between columns.
_MAX_SCALE_VALUE = 10
_JESTER_MISSING_CODE = 99
_LAYOUT_ADVICE = f"If it is a matrix, give {cite('layout', 'users-by-items')} or items-by-users."
_COLUMN_OPTIONS = f"{cite('user_column')}, {cite('item_column')} and {cite('rating_column')}"


class _ColumnSubset(Table):
    def __init__(self, table: Table, indices: list[int]) -> None:
        self._table, self._indices = table, indices
        self.label, self.separator = table.label, table.separator
        self.column_names = [table.column_names[index] for index in indices]
        self.estimated_row_count, self.text_bytes = table.estimated_row_count, table.text_bytes

    def read_columns(self, indices: list[int]) -> list[Any]:
        columns = self._table.read_columns([self._indices[index] for index in indices])
        self.malformed_rows = self._table.malformed_rows
        return columns

    def format_location(self, row: int) -> str:
        return self._table.format_location(row)


def to_long_layout(table: Table, options: ReadOptions) -> Table:
    """Returns the nonempty cells of `table` if it is a matrix, and otherwise `table` itself."""
    header = table.column_names
    column_options = [column_roles.get_column_option(options, role) for role in RATING_ROLES]
    has_role_names = table.has_header and count_named_roles(header, options) >= 2
    if table.is_matrix_entries or (has_role_names and not _has_matrix_header(header)):
        return table
    if options.layout in MATRIX_LAYOUTS:
        return _convert_matrix(table, options, options.layout)
    if table.has_header and len(header) > 1 and is_integer_sequence(header) and "0" not in column_options:
        example = " ".join(cite(f"{role}_column", name) for role, name in zip(RATING_ROLES, header))
        raise DataError(
            f"{table.label} starts with {', '.join(header[:3])}, as pandas numbers its columns. If those are "
            f"names, give them, as in {example}. If they are data, give {cite('layout', 'rows')}."
        )
    if options.layout != "auto" or any(column_options) or len(header) < 3:
        return table
    if not table.has_header:
        if len(header) > MAX_HEADERLESS_COLUMNS:
            raise DataError(
                f"{table.label} has {len(header):,} columns and no header. {_LAYOUT_ADVICE} If it has a row for each "
                f"rating, give the positions with {_COLUMN_OPTIONS}."
            )
        return table
    matrix = _drop_metadata_columns(table)
    if len(matrix.column_names) < 3 or not _is_matrix(matrix, options):
        return table
    has_item_rows = match_names(matrix.column_names[:1], [*column_names.ITEM, *column_names.TITLE])
    return _convert_matrix(table, options, "items-by-users" if has_item_rows else "users-by-items")


def _drop_metadata_columns(table: Table) -> Table:
    """Drops attributes of the rows, such as ages, and the row numbers that `reset_index` puts before the ids."""
    header = table.column_names
    id_names = [*column_names.USER[:3], *column_names.ITEM[:4], {"username", "title"}]
    has_row_numbers = match_names(header[1:2], id_names) and normalise_name(header[0]) in column_names.ROW_INDEX_NAMES
    id_index = 1 if has_row_numbers else 0
    indices = [id_index, *(index for index in range(id_index + 1, len(header)) if not _is_metadata(header[index]))]
    return table if len(indices) == len(header) else _ColumnSubset(table, indices)


def _is_metadata(name: str) -> bool:
    return normalise_name(name) in column_names.ROW_METADATA_NAMES


def _has_matrix_header(header: list[str]) -> bool:
    """A wide header with an empty first cell and no user column. Its items may be called "Film" or "Stars"."""
    return not header[0] and len(header) > MAX_HEADERLESS_COLUMNS and not match_names(header, column_names.USER)


def _is_matrix(table: Table, options: ReadOptions) -> bool:
    """Whether unique ids precede numeric columns, with empty cells or with a matrix's first header cell."""
    header = table.column_names
    if match_names(header[1:], [*column_names.USER, *column_names.RATING[:2], *column_names.TIME[:1]]):
        return False
    reader = TableReader(table, options.copy_with(skip_broken_rows=True))
    first, *others = reader.read_columns(list(range(min(len(header), _SAMPLED_COLUMNS))), key_count=1)
    is_numeric = all(column.contains_numbers() or numbers.is_missing(column.unique_values).all() for column in others)
    if not (is_numeric and is_unique(first)):
        return False
    if len(others) > MAX_HEADERLESS_COLUMNS or count_named_roles([first.name], options):
        return True
    empty_masks = (column.mask_empty_rows() for column in others)
    has_empty_cells = any(mask is not None and reader.exclude_dropped(mask).any() for mask in empty_masks)
    if first.name and not has_empty_cells:
        return False
    # A data frame of ratings that was saved with its index also has row numbers and two integer columns.
    has_evidence = not has_empty_cells or reader.valid_row_count >= MIN_EVIDENCE_ROWS
    if has_evidence and first.contains_numbers() and sum(map(has_only_integers, others)) > 1:
        raise DataError(
            f"{table.label} could be a matrix, or have a numbered row for each rating. {_LAYOUT_ADVICE} If not, "
            f"choose among {quote_values(header[1:])} with {_COLUMN_OPTIONS}."
        )
    return True


def _check_has_id_column(first: Column, others: list[Column]) -> None:
    """Raises if the first column has an unknown name and could be the ratings of another item."""
    is_named = column_roles.is_id_column_name(first.name) or normalise_name(first.name) in column_names.ROW_INDEX_NAMES
    if is_named or not first.contains_numbers():
        return
    values = parse_head_numbers(first)
    other_values = np.concatenate([values[:0], *map(parse_head_numbers, others[:_SAMPLED_COLUMNS])])
    is_larger = np.nanmax(values, initial=0) > 2 * np.nanmax(other_values, initial=0)
    is_ascending = len(values) > 2 and (np.diff(values) > 0).all() and (len(values) > 5 or is_row_index(first))
    is_long_and_unique = len(values) >= MIN_EVIDENCE_ROWS and is_unique(first)
    if not (has_only_integers(first) and (is_larger or is_ascending or is_long_and_unique)):
        raise DataError(
            f"{first.reader.table.label}: the first column of this matrix, {quote_value(first.name)}, looks like "
            "ratings. Put a column of ids before it, as reset_index() does for a frame. If it holds ids, name it user "
            "or item."
        )


def _check_common_scale(columns: list[Column], options: ReadOptions) -> None:
    """Raises for a complete column of far larger values than the others, which is probably an attribute of the rows."""
    samples = list(map(parse_head_numbers, columns))
    typical_max = np.median([np.nanmax(np.abs(values), initial=0) for values in samples])
    if not 0 < typical_max <= _MAX_SCALE_VALUE:
        return
    missing_codes = parse_missing_codes(options)
    for column, values in zip(columns, samples):
        is_complete = not (np.isnan(values) | np.isin(values, missing_codes)).any()
        if is_complete and len(np.unique(values)) > 2 and np.median(values) > 2 * typical_max:
            raise DataError(
                f"{column.reader.table.label}: column {quote_value(column.name)} holds far larger numbers than the "
                f"rest of this matrix. If they are not ratings, remove it. If they are, give {cite('scale')}."
            )


def _warn_unnamed_columns(reader: TableReader) -> None:
    """A column of a matrix that has values but no id is left out."""
    table = reader.table
    indices = [index for index, name in enumerate(table.column_names) if index and not name]
    for index, data in zip(indices, table.read_columns(indices) if indices else []):
        if not numbers.is_missing(Column("", data, reader).unique_values).all():
            log_warning(f"{table.label}: left out column {index + 1:,} of this matrix, which has values but no header.")


def _read_matrix(reader: TableReader) -> tuple[Any, list[str], list[Column]]:
    """Returns the ids of the rows as an Arrow array, the ids of the columns, and the columns of ratings."""
    table, header = reader.table, reader.table.column_names
    value_indices = [index for index, name in enumerate(header) if name and index]
    for index in value_indices[:1] + value_indices[-2:]:  # The possible positions of a pivot table's margin.
        if column_names.is_total_label(header[index]):
            raise DataError(f"{table.label}: {quote_value(header[index])} looks like a column of totals. Remove it.")
    first, *others = reader.read_columns([0, *value_indices], key_count=1 + len(value_indices))
    if table.has_header:
        _warn_unnamed_columns(reader)
        _check_has_id_column(first, others)
        first.parse_row_ids()  # Rejects invalid ids and a row of totals.
        if len(others) > 2 and not reader.options.scale:
            sampled = others[:_SAMPLED_COLUMNS] + others[_SAMPLED_COLUMNS:][-_SAMPLED_COLUMNS:]
            _check_common_scale(sampled, reader.options)
    reader.report_dropped_rows()
    if table.has_header:
        return first.data, [column.name for column in others], others
    first_role = _infer_first_column_role(first, others)
    row_ids = first.data if first_role == "ids" else pa.chunked_array([np.arange(1, reader.row_count + 1)])
    columns = [first, *others] if first_role == "ratings" else others
    return row_ids, [str(index + 1) for index in range(len(columns))], columns


def _convert_matrix(full_table: Table, options: ReadOptions, layout: str) -> Table:
    table = _drop_metadata_columns(full_table)
    if metadata_names := list(filter(_is_metadata, full_table.column_names[1:])):
        log_warning(f"{table.label}: left out {quote_values(metadata_names)}, which describe the rows of this matrix.")
    reader = TableReader(table, options)
    row_ids, column_ids, columns = _read_matrix(reader)
    rows_by_column = [np.flatnonzero(reader.exclude_dropped(~_mask_missing(column))) for column in columns]
    row_indices = np.concatenate(rows_by_column)
    column_indices = np.repeat(np.arange(len(columns)), list(map(len, rows_by_column)))
    ids = [row_ids.take(row_indices), pa.DictionaryArray.from_arrays(column_indices, column_ids)]
    users, items = ids if layout == "users-by-items" else ids[::-1]
    values = concatenate_columns([column.data.take(rows) for column, rows in zip(columns, rows_by_column)])
    row_entity, column_entity = layout.split("-by-")
    log_info(
        f"{table.label} is read as a matrix with {row_entity} in its rows and {column_entity} in its columns. "
        f"For the transpose, give {cite('layout', f'{column_entity}-by-{row_entity}')}."
    )

    def format_location(entry: int) -> str:
        column_id = column_ids[column_indices[entry]]
        return f"{table.format_location(int(row_indices[entry]))}, under {quote_value(column_id)}"

    read_column = [users, items, values].__getitem__
    result = ArrowTable(table.label, list(RATING_ROLES), read_column, format_location=format_location)
    result.separator, result.is_matrix_entries = table.separator, True
    result.missing_cell_count = reader.valid_row_count * len(columns) - len(row_indices)
    return result


def _mask_missing(column: Column) -> np.ndarray:
    is_float = pa.types.is_floating(column.data.type)
    mask = column.mask_empty_rows() if is_float else column.mask_rows_with(list(numbers.MISSING_VALUES))
    return np.zeros(column.reader.row_count, bool) if mask is None else mask


def _infer_first_column_role(first: Column, others: list[Column]) -> Literal["ids", "counts", "ratings"]:
    """Without a header, the first column holds ids, each row's number of ratings (as in Jester), or ratings."""
    if not first.contains_numbers():
        return "ids"
    reader = first.reader
    values = reader.select_valid(first.parse_numbers(optional=True))
    ratings = np.stack([reader.select_valid(column.parse_numbers(optional=True)) for column in others], axis=1)
    is_rated = ~np.isnan(ratings) & ~np.isin(ratings, [*parse_missing_codes(reader.options), _JESTER_MISSING_CODE])
    if (values == is_rated.sum(axis=1)).all():
        log_info(f"{reader.table.label}: the first column counts each row's ratings, and is left out.")
        return "counts"
    are_unique_integers = (values == np.round(values)).all() and is_unique(first)
    is_ascending_or_larger = (np.diff(values) > 0).all() or values.max() > ratings[is_rated].max(initial=0)
    are_ids = are_unique_integers and is_ascending_or_larger and len(values) > 2
    role: Literal["ids", "ratings"] = "ids" if are_ids else "ratings"
    log_info(f"{reader.table.label} has no header, and its first column is read as {role}.")
    return role
