"""Looks up item labels by name and by feature column."""

from collections import defaultdict
from functools import cached_property

import numpy as np
from numpy import ndarray as Array

from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import DataError, cite, quote_value, quote_values, suggest_name


class LabelIndex:
    """The labels of a model's items. Names are matched case-insensitively.

    Args:
        names: Each label's name, such as "Drama" or "brand: Acme".
        by_item: Shape (item_count, label_count), with an entry for each label of each item.
        column_names: Each label's feature column. Where it is "" or None, the prefix of the label's name stands in.
    """

    def __init__(self, names: list[str], by_item: CsrMatrix, column_names: list[str] | None) -> None:
        self._names, self._by_item = names, by_item
        prefixes = [name.partition(": ")[0] if ": " in name else "" for name in names]
        self._column_names = [column or prefix for column, prefix in zip(column_names or prefixes, prefixes)]
        self._by_item_for_column: dict[str, CsrMatrix] = {}

    @cached_property
    def by_label(self) -> CsrMatrix:
        """Shape (label_count, item_count)."""
        return self._by_item.transpose()

    @cached_property
    def _indices_by_name(self) -> dict[str, list[int]]:
        """The labels that each full name, and else each name without its column prefix, refers to."""
        by_name, by_suffix = defaultdict(list), defaultdict(list)
        for index, name in enumerate(map(str.casefold, self._names)):
            by_name[name].append(index)
            by_suffix[name.partition(": ")[2]].append(index)
        return dict(by_suffix | by_name)

    def get_items(self, label: str) -> Array:
        """The indices of the items with `label`, which may omit its column prefix."""
        matches = self._indices_by_name.get(label.strip().casefold(), [])
        if len(matches) != 1:
            choices = quote_values(self._names[index] for index in matches)
            problem = f"could be any of {choices}." if matches else f"is unknown. {suggest_name(label, self._names)}"
            raise DataError(f"The label {quote_value(label)} {problem}")
        return self.by_label.indices[self.by_label.get_row_slice(matches[0])]

    def select_column(self, column_name: str | None) -> CsrMatrix:
        """`by_item` with only the labels of the feature column `column_name`, or with all labels if that is None."""
        if column_name is None:
            return self._by_item
        key = column_name.strip().casefold()
        if key not in self._by_item_for_column:
            is_in_column = np.array([name.casefold() == key for name in self._column_names])
            if not (key and is_in_column.any()):
                known_names = quote_values(filter(None, dict.fromkeys(self._column_names)))
                advice = f"It has labels from {known_names}." if known_names else "Omit it to cap every label."
                raise DataError(
                    f"{cite('cap_column')}: the model has no labels from a column {quote_value(column_name)}. {advice}"
                )
            self._by_item_for_column[key] = self._by_item.filter_entries(is_in_column[self._by_item.indices])
        return self._by_item_for_column[key]
