"""Statistics of a column's values, which confirm or reject a role that its name does not establish."""

import numpy as np
import pyarrow as pa

from recsys_core.io.options import ReadOptions
from recsys_core.io.parsing import numbers
from recsys_core.io.parsing.columns import Column, TableReader
from recsys_core.io.parsing.timestamps import contains_dates
from recsys_core.io.table import ArrowTable, Table

# With fewer rows than this, a pattern may occur by chance.
MIN_EVIDENCE_ROWS = 20
_SAMPLE_SIZE = 1000


def read_leniently(table: Table, options: ReadOptions, indices: list[int]) -> list[Column]:
    """Reads with a separate reader that skips invalid rows, which the main reader reports later."""
    return TableReader(table, options.copy_with(skip_broken_rows=True)).read_columns(indices, key_count=len(indices))


def read_head_columns(table: Table, options: ReadOptions) -> list[Column]:
    """Reads the first rows of every column, without parsing the rest of a text file."""
    all_indices = list(range(len(table.column_names)))
    if table.head_rows:
        columns = [
            pa.array([row[index] if index < len(row) else "" for row in table.head_rows]) for index in all_indices
        ]
    else:
        columns = [data[:_SAMPLE_SIZE] for data in table.read_columns(all_indices)]
    return read_leniently(ArrowTable(table.label, table.column_names, columns.__getitem__), options, all_indices)


def count_distinct(*columns: Column) -> int:
    """Counts the distinct values of one column, or the distinct tuples of several, over the valid rows."""
    codes = np.zeros(columns[0].reader.valid_row_count, np.int64)
    for column in columns:
        codes = codes * len(column.unique_values) + column.reader.select_valid(column.to_categorical().codes)
    return len(np.unique(codes))


def is_unique(column: Column) -> bool:
    return count_distinct(column) == column.reader.valid_row_count


def is_determined_by(column: Column, ids: Column) -> bool:
    """Whether each id always has the same value."""
    return count_distinct(ids, column) == count_distinct(ids)


def parse_head_numbers(column: Column) -> np.ndarray:
    """Parses the first valid rows as numbers. Other values are NaN."""
    values = numbers.parse_numbers(column.unique_values).values
    return np.asarray(values[column.reader.select_valid(column.to_categorical().codes)[:_SAMPLE_SIZE]])


def has_only_integers(column: Column) -> bool:
    values = parse_head_numbers(column)
    return bool((values == np.round(values)).all())


def is_row_index(column: Column) -> bool:
    values = parse_head_numbers(column)
    return bool(values[0] in (0, 1) and (np.diff(values) == 1).all())


def contains_timestamps(column: Column) -> bool:
    """Dates, or numbers as large as 19700101."""
    if contains_dates(column):
        return True
    return column.contains_numbers() and bool((parse_head_numbers(column) > 1e7).mean() > 0.5)


def contains_free_text(column: Column) -> bool:
    return bool(numbers.match_regex(column.unique_values[:_SAMPLE_SIZE], r"(\S+\s+){7}\S").mean() > 0.5)
