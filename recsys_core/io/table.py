"""The table interface that every file format and in-memory source implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_core.compute import memory
from recsys_core.compute.threads import get_thread_count
from recsys_core.errors import DataError, cite, format_count, quote_value, quote_values
from recsys_core.io.formats.arrow_types import normalise_column
from recsys_core.io.inference.column_names import TIME, match_names, normalise_name
from recsys_core.io.options import ReadOptions
from recsys_core.io.parsing.conversion import concatenate_columns

MAX_COLUMNS = 100_000
# Peak bytes per cell while a narrow table is read and indexed.
_BYTES_PER_CELL = 15
# The same for a wide table, such as features or a matrix, whose text is also held in parsed form.
_BYTES_PER_WIDE_CELL, _TEXT_COPIES = 20, 4
_MAX_NARROW_COLUMNS = 4
# Allocators briefly retain freed buffers: several copies of a small table, or a bounded amount of a large one.
_RETAINED_COPIES, _MAX_RETAINED_BYTES, _MAX_RETAINED_BYTES_PER_THREAD = 4, 250_000_000, 30_000_000


class Table(ABC):
    """Named columns that are loaded on demand.

    Attributes:
        label: The table's name in messages.
        column_names: The header or, if `has_header` is false, the positions from 1.
        separator: The field separator of a text source.
        head_rows: The first data rows of a text source.
        malformed_rows: A mask of shape (rows,) of the rows that could not be split into the columns, and a description
            of the problem. `read_columns` sets it.
        is_matrix_entries: Whether each row is a matrix entry: row id, column id and value.
        missing_cell_count: For a dense matrix, the number of empty cells.
        fallback_columns: The indices of partition columns that take a role, such as the time, only if no stored column
            has it.
        estimated_row_count: An estimate that is available before parsing.
        text_bytes: The size of a text source.
    """

    label: str
    column_names: list[str]
    has_header = True
    separator = ""
    head_rows: list[list[str]] = []  # noqa: RUF012
    malformed_rows: tuple[np.ndarray, str] | None = None
    is_matrix_entries = False
    missing_cell_count: int | None = None
    fallback_columns: frozenset[int] = frozenset()
    estimated_row_count: float = 0
    text_bytes = 0

    @abstractmethod
    def read_columns(self, indices: list[int]) -> list[Any]:
        """Returns a chunked Arrow array for each column index."""

    def format_location(self, row: int) -> str:
        return f"{self.label}, row {row + 1:,}"

    def describe(self) -> str:
        return self.label

    def check_memory(self, column_count: int, options: ReadOptions) -> None:
        if column_count > _MAX_NARROW_COLUMNS:
            text_bytes = self.text_bytes * _TEXT_COPIES * column_count / len(self.column_names)
            size = max(text_bytes, self.text_bytes) + _BYTES_PER_WIDE_CELL * self.estimated_row_count * column_count
            advice = "save it with a row for each value"
            memory.check_limit(_add_allocator_overhead(size), options.memory, f"Reading {self.label}", advice)


def check_table_size(
    label: str, row_count: float, column_count: int, options: ReadOptions, extra_bytes: int = 0
) -> None:
    """Checks the column and memory limits. `extra_bytes` stay in memory beside the parsed columns."""
    if column_count > MAX_COLUMNS:
        raise DataError(f"{label} has {column_count:,} columns; the limit is {MAX_COLUMNS:,}. Use the long layout.")
    used_bytes = extra_bytes + _BYTES_PER_CELL * row_count * min(column_count, 3)
    memory.check_limit(_add_allocator_overhead(used_bytes), options.memory, f"Reading {label}")


def _add_allocator_overhead(used_bytes: float) -> float:
    max_retained_bytes = _MAX_RETAINED_BYTES + _MAX_RETAINED_BYTES_PER_THREAD * get_thread_count()
    return used_bytes + min(_RETAINED_COPIES * used_bytes, max_retained_bytes)


class ArrowTable(Table):
    """`load_column` returns the Arrow array at a column index, so that unused columns are never converted."""

    def __init__(
        self,
        label: str,
        names: list[str],
        load_column: Callable[[int], Any],
        has_header: bool = True,
        format_location: Callable[[int], str] | None = None,
    ) -> None:
        self.label, self.has_header = label, has_header
        self.column_names = [name.strip() if has_header else str(number) for number, name in enumerate(names, 1)]
        self._load_column, self._format_location = load_column, format_location or super().format_location

    @staticmethod
    def from_matrix_entries(label: str, rows: Any, columns: Any, values: Any) -> ArrowTable:
        def format_location(row: int) -> str:
            return f"{label}, the entry for {quote_value(rows[row].as_py())} and {quote_value(columns[row].as_py())}"

        table = ArrowTable(
            label, [""] * 3, [rows, columns, values].__getitem__, has_header=False, format_location=format_location
        )
        table.is_matrix_entries = True
        return table

    def read_columns(self, indices: list[int]) -> list[Any]:
        try:
            return [normalise_column(self._load_column(index)) for index in indices]
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{self.label} cannot be read ({error}).") from None

    def format_location(self, row: int) -> str:
        return self._format_location(row)


def _is_coarse_partition(name: str, partitions: list[dict[str, str]]) -> bool:
    """A date partition is coarser than a stored time, and a partition with one value distinguishes no rows."""
    return bool(match_names([name], TIME)) or len({values[name] for values in partitions}) == 1


class ConcatenatedTable(Table):
    """The rows of tables that have the same columns. `partitions` has each part's constant partition columns."""

    def __init__(self, label: str, parts: list[Table], partitions: list[dict[str, str]]) -> None:
        first = parts[0]
        self.label, self._parts, self._partitions, self._row_ends = label, parts, partitions, np.zeros(0, int)
        self.has_header, self.separator, self.head_rows = first.has_header, first.separator, first.head_rows
        self.is_matrix_entries = all(part.is_matrix_entries for part in parts)
        self.estimated_row_count = sum(part.estimated_row_count for part in parts)
        self.text_bytes = sum(part.text_bytes for part in parts)
        shared_names = [name for name in partitions[0] if all(name in partition for partition in partitions)]
        self.column_names = first.column_names + [name for name in shared_names if name not in first.column_names]
        self.fallback_columns = frozenset(
            index
            for index, name in enumerate(self.column_names)
            if index >= len(first.column_names) and _is_coarse_partition(name, partitions)
        )
        for part in parts:
            if sorted(map(normalise_name, part.column_names)) != sorted(map(normalise_name, first.column_names)):
                raise DataError(
                    f"{label} is not one table: {first.label} has the columns {quote_values(first.column_names)}, and "
                    f"{part.label} has {quote_values(part.column_names)}. "
                    f"Give a MovieLens directory as {cite('dataset')}."
                )

    def describe(self) -> str:
        return f"{self.label} ({format_count(len(self._parts), 'file')})"

    def read_columns(self, indices: list[int]) -> list[Any]:
        by_part = [self._read_part(part, partition, indices) for part, partition in zip(self._parts, self._partitions)]
        sizes = [len(columns[0]) for columns in by_part]
        self._row_ends = np.cumsum(sizes)
        if problems := [part.malformed_rows[1] for part in self._parts if part.malformed_rows]:
            masks = [
                part.malformed_rows[0] if part.malformed_rows else np.zeros(size, bool)
                for part, size in zip(self._parts, sizes)
            ]
            self.malformed_rows = np.concatenate(masks), problems[0]
        return [concatenate_columns(list(columns)) for columns in zip(*by_part)]

    def _read_part(self, part: Table, partition: dict[str, str], indices: list[int]) -> list[Any]:
        """Matches the part's columns to `column_names` by name, since their order may differ."""
        part_names = list(map(normalise_name, part.column_names))
        names = list(map(normalise_name, self.column_names[: len(part_names)]))
        is_same_order = part_names == names
        stored_indices = [index for index in indices if index < len(names)] or [0]  # One is needed for the row count.
        part_indices = [index if is_same_order else part_names.index(names[index]) for index in stored_indices]
        columns = dict(zip(stored_indices, part.read_columns(part_indices)))
        row_count = len(columns[stored_indices[0]])
        for index in set(indices) - set(stored_indices):
            columns[index] = pa.chunked_array([pa.repeat(partition[self.column_names[index]], row_count)])
        return [columns[index] for index in indices]

    def format_location(self, row: int) -> str:
        part = int(np.searchsorted(self._row_ends, row, side="right"))
        return self._parts[part].format_location(row - (int(self._row_ends[part - 1]) if part else 0))
