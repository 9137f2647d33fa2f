"""Reads columns as ids and numbers, and tracks the rows that are dropped.

An error names the file, line, column and value of the invalid cell.
"""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_core.compute.messages import log_warning
from recsys_core.compute.threads import run_tasks
from recsys_core.data.vocabulary import CategoricalColumn, Vocabulary, normalise_id, sort_ids
from recsys_core.errors import DataError, EmptyTableError, cite, format_count, quote_value
from recsys_core.io.formats.arrow_types import reject_date_overflow
from recsys_core.io.inference.column_names import is_total_label
from recsys_core.io.options import ReadOptions
from recsys_core.io.parsing import numbers
from recsys_core.io.parsing.conversion import format_cell, is_numeric_type
from recsys_core.io.parsing.dictionary_encoding import EncodedColumn
from recsys_core.io.parsing.numbers import is_missing, match_regex
from recsys_core.io.table import Table, check_table_size

_MAX_EXAMPLES = 3
_SCIENTIFIC_PATTERN = r"^-?\d[.,](\d+)[Ee]\+(\d\d)$"
_SKIP_ADVICE = f"Correct or remove the row, or skip such rows with {cite('skip_broken_rows', True)}."


class TableReader:
    """Reads a table's columns. Dropped rows are masked, not removed, so that messages can give source row numbers."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table, self.options = table, options
        self.row_count = 0
        self._dropped_mask: np.ndarray | None = None
        self._drop_counts: dict[str, int] = {}
        self._examples: list[str] = []
        self._prefetched: dict[int, Any] = {}

    def prefetch_columns(self, indices: list[int]) -> None:
        """Loads the columns at `indices` together, since each load parses a text file again."""
        table = self.table
        check_table_size(table.label, table.estimated_row_count * len(indices) / 3, 3, self.options, table.text_bytes)
        self._prefetched = dict(zip(indices, table.read_columns(indices)))

    def release_columns(self) -> None:
        self._prefetched = {}

    def create_lenient_reader(self) -> TableReader:
        """A reader of the same columns that drops its own invalid rows, and leaves this reader's rows as they are."""
        reader = TableReader(self.table, self.options.copy_with(skip_broken_rows=True))
        reader._prefetched = self._prefetched
        return reader

    def read_arrays(self, indices: list[int]) -> list[Any]:
        if all(index in self._prefetched for index in indices):
            return [self._prefetched[index] for index in indices]
        self.table.check_memory(len(indices), self.options)
        return self.table.read_columns(indices)

    def read_columns(self, indices: list[int], key_count: int = 0) -> list[Column]:
        """Loads the columns at `indices`, and drops the rows that are empty in all of the first `key_count` of them."""
        arrays = self.read_arrays(indices)
        columns = [Column(self.table.column_names[index], data, self) for index, data in zip(indices, arrays)]
        self.row_count = len(columns[0].data) if columns else 0
        if self.table.malformed_rows:
            row_mask, problem = self.table.malformed_rows
            self.reject_rows(row_mask, lambda row: f"{self.table.format_location(row)} {problem}")
        if key_count and (empty_mask := _mask_rows_empty_in_all(columns[:key_count])) is not None:
            self.drop_rows(empty_mask, "empty")
        if not self.valid_row_count:
            self.report_dropped_rows()
            raise EmptyTableError(f"{self.table.label} has no rows of data.")
        return columns

    @property
    def valid_row_count(self) -> int:
        return self.row_count - sum(self._drop_counts.values())

    def exclude_dropped(self, row_mask: np.ndarray) -> np.ndarray:
        return row_mask if self._dropped_mask is None else row_mask & ~self._dropped_mask

    def drop_rows(self, row_mask: np.ndarray, reason: str) -> None:
        if count := int(np.count_nonzero(self.exclude_dropped(row_mask))):
            self._drop_counts[reason] = self._drop_counts.get(reason, 0) + count
            self._dropped_mask = row_mask if self._dropped_mask is None else row_mask | self._dropped_mask

    def reject_rows(self, row_mask: np.ndarray, format_error: Callable[[int], str], advice: str = "") -> None:
        """Raises `format_error(row)` for the first masked row or, with `skip_broken_rows`, drops the masked rows."""
        rows = np.flatnonzero(self.exclude_dropped(row_mask))
        if len(rows) and not self.options.skip_broken_rows:
            total = f" {len(rows):,} rows have this problem." if len(rows) > 1 else ""
            raise DataError(f"{format_error(int(rows[0]))}{total} {advice}{_SKIP_ADVICE}")
        self._examples += [format_error(int(row)) for row in rows[: _MAX_EXAMPLES - len(self._examples)]]
        self.drop_rows(row_mask, "broken")

    def select_valid(self, per_row: np.ndarray) -> np.ndarray:
        return per_row if self._dropped_mask is None else per_row[~self._dropped_mask]

    def select_valid_ids(self, ids: CategoricalColumn) -> CategoricalColumn:
        return ids if self._dropped_mask is None else ids.select_rows(~self._dropped_mask).remove_unused_categories()

    def get_source_row(self, valid_index: int) -> int:
        """Converts an index among the valid rows, which may be negative, to a row index of the table."""
        if self._dropped_mask is None:
            return valid_index % self.row_count
        return int(np.flatnonzero(~self._dropped_mask)[valid_index])

    def report_dropped_rows(self) -> None:
        if self._drop_counts:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in self._drop_counts.items())
            counts = f"{self.row_count - self.valid_row_count:,} of {format_count(self.row_count, 'row')}"
            message = " ".join([f"{self.table.label}: dropped {counts} ({reasons}).", *self._examples])
            if not self.valid_row_count:
                raise DataError(message)
            log_warning(message)


@dataclass(frozen=True, eq=False)
class Column:
    """A column of a `TableReader`. Per-row arrays include dropped rows; per-value ones follow `unique_values`."""

    name: str
    data: Any  # A chunked Arrow array.
    reader: TableReader

    @property
    def is_nested(self) -> bool:
        return bool(pa.types.is_nested(self.data.type))

    @cached_property
    def _encoded(self) -> EncodedColumn:
        if self.is_nested:
            raise DataError(f"{self.label} holds lists, not text or numbers.")
        return self._encode(self.data)

    @property
    def label(self) -> str:
        return f"{self.reader.table.label}: column {quote_value(self.name)}"

    def _encode(self, data: Any) -> EncodedColumn:
        with reject_date_overflow(self.label, self.data.type):
            return EncodedColumn.from_arrow(data)

    def get_cell_text(self, row: int) -> str:
        with reject_date_overflow(self.label, self.data.type):
            return format_cell(self.data[row].as_py())

    @property
    def unique_values(self) -> Any:
        """An Arrow array of the distinct cells as trimmed strings."""
        return self._encoded.unique_values

    @cached_property
    def sample_values(self) -> Any:
        """Distinct non-missing values from the first rows, which avoids encoding a long column."""
        sample = self._encode(self.data[:200]).unique_values
        sample = self.unique_values[:200] if is_missing(sample).all() else sample
        return sample.filter(~is_missing(sample))

    @property
    def unique_ids(self) -> list[str]:
        texts: list[str] = self.unique_values.to_pylist()
        for index in np.flatnonzero(match_regex(self.unique_values, _SCIENTIFIC_PATTERN)):
            texts[index] = _expand_scientific(texts[index])
        return texts

    def expand_to_rows(self, per_value: np.ndarray) -> np.ndarray:
        return self._encoded.expand_to_rows(per_value)

    def format_cell_error(self, row: int, problem: str) -> str:
        value = self.get_cell_text(row)
        description = quote_value(value) if value.strip() else "an empty cell"
        column = "" if self.reader.table.is_matrix_entries else f", column {quote_value(self.name)}"
        return f"{self.reader.table.format_location(row)}{column}: {description} {problem}"

    def raise_cell_error(self, row: int, problem: str) -> NoReturn:
        raise DataError(self.format_cell_error(int(row), problem))

    def reject_rows(self, row_mask: np.ndarray, problem: str, advice: str = "") -> None:
        self.reader.reject_rows(row_mask, lambda row: self.format_cell_error(row, problem), advice)

    def reject_values(self, value_mask: np.ndarray, problem: str, advice: str = "") -> None:
        if value_mask.any():
            self.reject_rows(self.expand_to_rows(value_mask), problem, advice)

    def reject_spreadsheet_errors(self) -> None:
        """For columns of text. `#N/A` is accepted as a missing value."""
        is_error = match_regex(self.unique_values, numbers.SPREADSHEET_ERROR_PATTERN)
        self.reject_values(is_error & ~is_missing(self.unique_values), "is a spreadsheet error.")

    def raise_if_ambiguous(self, value_mask: np.ndarray, problem: str) -> None:
        """Raises for values with two interpretations, even with `skip_broken_rows`."""
        if value_mask.any() and (row_mask := self.reader.exclude_dropped(self.expand_to_rows(value_mask))).any():
            self.raise_cell_error(int(row_mask.argmax()), problem)

    def mask_rows_with(self, texts: list[str]) -> np.ndarray | None:
        """Masks the rows whose lower-case value is in `texts`. Returns None if there are none."""
        row_mask = pc.is_in(pc.ascii_lower(self.unique_values), pa.array(texts)).to_numpy(zero_copy_only=False)
        return self.expand_to_rows(row_mask) if row_mask.any() else None

    def mask_empty_rows(self) -> np.ndarray | None:
        if is_numeric_type(self.data.type) or self.is_nested:
            row_mask = self.data.is_null(nan_is_null=True).to_numpy()
            return row_mask if row_mask.any() else None
        return self.mask_rows_with([""])

    def to_categorical(self) -> CategoricalColumn:
        return self._build_categorical(np.arange(len(self.unique_values)), self.unique_values.to_pylist())

    def _build_categorical(self, code_per_value: np.ndarray, categories: list[str]) -> CategoricalColumn:
        return CategoricalColumn(self.expand_to_rows(code_per_value.astype(np.uint32)), categories)

    def parse_ids(self) -> CategoricalColumn:
        """Returns the ids with sorted categories. Variants of one id, such as 3 and 3.0, are merged."""
        texts = self.unique_values
        self.reject_values(np.asarray(pc.equal(texts, "")), "is not an id.")
        self.reject_values(match_regex(texts, numbers.SPREADSHEET_ERROR_PATTERN), "is a spreadsheet error, not an id.")
        is_rounded = self._mask_rounded_ids()
        self.reject_values(is_rounded, "is an id that has lost its last digits to rounding.", "Export ids as text. ")
        if pc.all(pc.match_substring_regex(texts, "^(0|[1-9][0-9]{0,17})$")).as_py():  # Plain integers sort faster.
            order = np.argsort(texts.cast(pa.int64()).to_numpy())
            return self._build_categorical(np.argsort(order), texts.take(order).to_pylist())
        raw_ids = self.unique_ids
        normalised_ids = list(map(normalise_id, raw_ids))
        variant_counts = Counter(normalised_ids)
        ids = [normal if variant_counts[normal] > 1 else raw for raw, normal in zip(raw_ids, normalised_ids)]
        categories = sort_ids(list(set(ids) - {""}))
        # An empty cell gets code 0, and its row is dropped.
        return self._build_categorical(Vocabulary(categories).get_indices(ids).clip(0), categories or [""])

    def parse_row_ids(self) -> CategoricalColumn:
        """Like `parse_ids`, but rejects a last row of totals."""
        ids = self.parse_ids()
        if self.reader.valid_row_count:
            last_code = ids.codes[self.reader.get_source_row(-1)]
            if is_total_label(ids.categories[last_code]) and np.count_nonzero(is_last := ids.codes == last_code) == 1:
                self.reject_rows(is_last, "looks like a row of totals.")
        return ids

    def _mask_rounded_ids(self) -> np.ndarray:
        if pa.types.is_floating(self.data.type):
            min_inexact = 2.0 ** (np.finfo(self.data.type.to_pandas_dtype()).nmant + 1)
            return np.asarray(np.abs(numbers.parse_numbers(self.unique_values, "point").values) >= min_inexact)
        is_rounded = match_regex(self.unique_values, _SCIENTIFIC_PATTERN)  # As a spreadsheet shortens an ISBN.
        is_rounded[is_rounded] = [
            _expand_scientific(text) == text for text in self.unique_values.filter(is_rounded).to_pylist()
        ]
        return is_rounded

    def contains_numbers(self) -> bool:
        """Whether at least half of `sample_values` are numbers."""
        if is_numeric_type(self.data.type) or self.is_nested:
            return is_numeric_type(self.data.type)
        count = np.count_nonzero(~np.isnan(numbers.parse_numbers(self.sample_values).values))
        return bool(count and 2 * count >= len(self.sample_values))

    def has_only_floats(self) -> bool:
        """Whether Arrow converts the whole column to floats, which avoids hashing its cells."""
        return self._cast_to_float() is not None

    def _cast_to_float(self) -> Any:
        """Long decimals seldom repeat, so they are cast without encoding. Returns None if that does not apply."""
        if is_numeric_type(self.data.type):
            return self.data.cast(pa.float64(), safe=False)
        is_text = self.data.type == pa.string() and self.reader.options.decimal != "comma"
        if is_text and match_regex(self.data[:100].fill_null(""), r"\.\d{4}").any():
            with suppress(pa.ArrowInvalid):
                return pa.chunked_array(run_tasks(lambda chunk: chunk.cast(pa.float64()), self.data.chunks))
        return None

    def parse_numbers(self, optional: bool = False, advice: str = "", precision: Any = np.float32) -> np.ndarray:
        """Returns finite numbers of shape (rows,). With `optional`, a missing value is NaN instead of an error."""
        problem = "is not a number."
        with np.errstate(over="ignore"):
            if (floats := self._cast_to_float()) is not None:
                values = floats.to_numpy().astype(precision)
                if (is_invalid := np.isinf(values) if optional else ~np.isfinite(values)).any():
                    self.reject_rows(is_invalid, problem, advice)
                return np.asarray(values)
            decimal, separator = self.reader.options.decimal, self.reader.table.separator
            parsed, is_ambiguous = numbers.parse_numbers(self.unique_values, decimal, separator)
            values = parsed.astype(precision)
        choices = f"{cite('decimal', 'point')} or {cite('decimal', 'comma')}"
        self.raise_if_ambiguous(is_ambiguous, f"may have a decimal or a thousands mark. Give {choices}.")
        if (is_invalid := ~np.isfinite(values)).any():
            is_rejected = is_invalid & ~is_missing(self.unique_values) if optional else is_invalid
            self.reject_values(is_rejected, problem, advice)
        return self.expand_to_rows(values)


def _expand_scientific(text: str) -> str:
    """Converts "1.200e+01" to "12", if it is an integer that shows all its digits and is exact as a float."""
    decimals, exponent = re.findall(_SCIENTIFIC_PATTERN, text)[0]
    value = float(text.replace(",", "."))
    is_exact = len(decimals) >= int(exponent) and value.is_integer() and value < 2**53
    return format_cell(value) if is_exact else text


def _mask_rows_empty_in_all(columns: list[Column]) -> np.ndarray | None:
    empty_mask = None
    for column in columns:
        if (column_mask := column.mask_empty_rows()) is None:
            return None
        empty_mask = column_mask if empty_mask is None else empty_mask & column_mask
    return empty_mask
