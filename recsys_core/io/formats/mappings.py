"""A JSON object or a Python dict as a table. Its keys may name the columns, the users or the items."""

from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from recsys_core.compute.messages import log_info
from recsys_core.errors import DataError, cite, quote_value
from recsys_core.io.formats.frames import build_frame_table
from recsys_core.io.inference.column_names import ITEM, USER, match_names
from recsys_core.io.inference.column_roles import MAX_HEADERLESS_COLUMNS, count_named_roles
from recsys_core.io.inference.header import ParseHints, is_integer_sequence
from recsys_core.io.options import MATRIX_LAYOUTS, ReadOptions
from recsys_core.io.parsing.conversion import to_arrow_array
from recsys_core.io.table import ArrowTable, Table

_SAMPLE_SIZE = 100


@dataclass(frozen=True, eq=False)
class MappingSource:
    """Its orientation depends on whether it is read as interactions or as features, so conversion is deferred."""

    label: str
    content: dict[Any, Any]

    def to_table(self, options: ReadOptions, hints: ParseHints) -> Table:
        values, outer = list(self.content.values()), _sample_keys(self.content)
        if count_named_roles(outer, options) >= 2:
            return self._read_keys_as_columns()
        if all(isinstance(value, dict) for value in values):
            return self._read_nested_ratings(options) if hints.may_be_lists else self._read_nested_features(hints)
        if is_keyed_by_id(self.content, hints):
            columns = [to_arrow_array(list(self.content)), to_arrow_array(values)]
            return ArrowTable(self.label, ["", "value"], columns.__getitem__)
        are_lists = all(isinstance(value, list | tuple | set) for value in values)
        if are_lists and hints.may_be_lists and (options.layout == "lists" or len(set(map(len, values))) > 1):
            log_info(f"{self.label} is read as a list of items for each user.")
            return ArrowTable(self.label, ["user", "item"], self._list_key_pairs().__getitem__)
        return self._read_keys_as_columns()

    def _read_keys_as_columns(self) -> Table:
        return build_frame_table(self.label, data=self.content)

    def _read_keys_as_rows(self) -> Table:
        return build_frame_table(self.label, data=list(self.content.values()), index=list(self.content))

    def _list_key_pairs(self) -> list[Any]:
        """Returns two Arrow arrays: the outer key and the inner key of each entry."""
        outer_indices = np.repeat(np.arange(len(self.content)), list(map(len, self.content.values())))
        inner = list(chain.from_iterable(self.content.values()))
        return [to_arrow_array(list(self.content)).take(outer_indices), to_arrow_array(inner)]

    def _read_nested_features(self, hints: ParseHints) -> Table:
        rows = list(self.content.values())
        outer, inner = _sample_keys(self.content), _sample_keys(rows[0])
        if hints.is_header(outer) or hints.is_header(inner):
            return self._read_keys_as_columns() if hints.is_header(outer) else self._read_keys_as_rows()
        outer_fraction, inner_fraction = (np.mean([*map(hints.is_known_id, keys), False]) for keys in (outer, inner))
        return self._read_keys_as_rows() if outer_fraction > inner_fraction else self._read_keys_as_columns()

    def _read_nested_ratings(self, options: ReadOptions) -> Table:
        rows = list(self.content.values())
        outer, inner = _sample_keys(self.content), _sample_keys(rows[0])
        if count_named_roles(inner, options) >= 2:
            return self._read_keys_as_rows()
        if match_names(outer[:1], [*USER, *ITEM]):  # A data frame by column, starting with its id column.
            return self._read_keys_as_columns()
        has_layout = options.layout in MATRIX_LAYOUTS
        items_advice = f"For items, give {cite('layout', 'items-by-users')}."
        # pandas gives every row the same keys in either orientation.
        if not has_layout and len(rows) > 1 and all(row.keys() == rows[0].keys() for row in rows):
            is_dense = all(None not in row.values() for row in rows)
            if is_dense and len(inner) <= min(MAX_HEADERLESS_COLUMNS, len(rows) - 1) and all(map(str.isdecimal, outer)):
                return self._read_keys_as_rows()
            if is_dense and len(rows) <= MAX_HEADERLESS_COLUMNS and is_integer_sequence(inner):
                return self._read_keys_as_columns()
            raise DataError(
                f"{self.label}: the outer keys, such as {quote_value(outer[0])}, could be users or items. "
                f"For users, give {cite('layout', 'users-by-items')}. {items_advice}"
            )
        if not has_layout:
            log_info(f"{self.label} is read with users as its outer keys. {items_advice}")
        values = list(chain.from_iterable(row.values() for row in rows))
        rated_indices = np.flatnonzero([value is not None and value == value for value in values])
        columns = (*self._list_key_pairs(), to_arrow_array(values))
        return ArrowTable.from_matrix_entries(self.label, *(column.take(rated_indices) for column in columns))


def is_keyed_by_id(mapping: dict[Any, Any], hints: ParseHints) -> bool:
    """Whether `mapping` has a title, a label or a list for each of the ids that it will be joined on."""
    if hints.may_be_lists or hints.is_header(_sample_keys(mapping)):
        return False
    return any(hints.is_known_id(str(key)) for key in mapping)


def _sample_keys(mapping: dict[Any, Any]) -> list[str]:
    return list(map(str, islice(mapping, _SAMPLE_SIZE)))
