"""Mapping between raw ids and indices. Ids are opaque strings, sorted so that no result depends on row order."""

import re
import unicodedata
from functools import cached_property
from typing import NamedTuple

import numpy as np

# The id of a model's last user and last item. They have no interactions, and every unknown id maps to them.
UNKNOWN_ID = ""
_INTEGER_ID = re.compile(r"(-?[0-9]{1,300})(\.0*)?")


class CategoricalColumn(NamedTuple):
    """A dictionary-encoded column of strings: row r holds `categories[codes[r]]`."""

    codes: np.ndarray
    categories: list[str]

    def recode(self, categories: list[str]) -> CategoricalColumn:
        """Returns the same rows encoded by `categories`, which must include every current category."""
        new_codes = Vocabulary(categories).get_indices(self.categories).astype(np.uint32)
        return CategoricalColumn(new_codes.take(self.codes), categories)

    def sort_categories(self) -> CategoricalColumn:
        categories = sort_ids(self.categories)
        return self if categories == self.categories else self.recode(categories)

    def select_rows(self, rows: np.ndarray | slice) -> CategoricalColumn:
        return CategoricalColumn(self.codes[rows], self.categories)

    def remove_unused_categories(self) -> CategoricalColumn:
        is_used = np.zeros(len(self.categories), bool)
        is_used[self.codes] = True
        if is_used.all():
            return self
        new_codes = (np.cumsum(is_used) - 1).astype(np.uint32)
        categories = [self.categories[code] for code in np.flatnonzero(is_used).tolist()]
        return CategoricalColumn(new_codes[self.codes], categories)

    def to_list(self) -> list[str]:
        return [self.categories[code] for code in self.codes.tolist()]


ColumnsByName = dict[str, np.ndarray | CategoricalColumn]


def normalise_id(raw_id: str) -> str:
    """Returns the canonical form of an id: "3" for "3.0", and Unicode NFC."""
    if not raw_id.isascii():
        return unicodedata.normalize("NFC", raw_id)
    return match[1] if "." in raw_id and (match := _INTEGER_ID.fullmatch(raw_id)) else raw_id


class Vocabulary:
    """Maps an id to its index in `ids`, by an exact match or else by its canonical form."""

    def __init__(self, ids: list[str]) -> None:
        self.size = len(ids)
        self._indices = dict(zip(ids, range(len(ids))))
        self._indices.pop("", None)

    @cached_property
    def _canonical_indices(self) -> dict[str, int]:
        entries = self._indices.items()
        return {normalise_id(raw_id): index for raw_id, index in entries if "." in raw_id or not raw_id.isascii()}

    def get_index(self, raw_id: str) -> int | None:
        index = self._indices.get(raw_id)
        if index is None:
            canonical_id = normalise_id(raw_id)
            return self._indices.get(canonical_id, self._canonical_indices.get(canonical_id))
        return index

    def get_indices(self, ids: list[str]) -> np.ndarray:
        """Returns each id's index, or -1 for an unknown id."""
        return np.array([-1 if index is None else index for index in map(self.get_index, ids)], np.int64)


def sort_ids(ids: list[str]) -> list[str]:
    """Sorts numerically if every id is an integer, and otherwise by code point."""
    sorted_ids = sorted(ids)
    digits = "".join(ids)
    if digits.isascii() and digits.isdigit() and all(ids) and max(map(len, ids)) < 20:
        sorted_ids.sort(key=int)
    elif all(map(_INTEGER_ID.fullmatch, sorted_ids)):
        sorted_ids.sort(key=lambda raw_id: int(raw_id.partition(".")[0]))
    return sorted_ids


def find_new_ids(known_ids: list[str], candidates: list[str]) -> list[str]:
    """Returns the distinct `candidates` that are not in `known_ids`, sorted."""
    known = Vocabulary(known_ids)
    return sort_ids(list({raw_id for raw_id in candidates if known.get_index(raw_id) is None}))


def extend_ids(ids: list[str], candidates: list[str]) -> list[str]:
    """Appends the new ids among `candidates`, so that no existing index changes."""
    return ids + find_new_ids(ids, candidates)


def concatenate_categoricals(columns: list[CategoricalColumn]) -> CategoricalColumn:
    """Concatenates the rows of `columns`, each of which has sorted categories."""
    if len(columns) == 1:
        return columns[0]
    categories: list[str] = []
    for column in columns:
        categories = extend_ids(categories, column.categories)
    categories = sort_ids(categories)
    return CategoricalColumn(np.concatenate([column.recode(categories).codes for column in columns]), categories)
