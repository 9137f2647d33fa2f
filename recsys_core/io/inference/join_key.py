"""Infers the column that joins a table of features or titles to the ratings, from its name and its values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recsys_core.data.vocabulary import Vocabulary
from recsys_core.errors import DataError, cite, quote_value, quote_values, suggest_name
from recsys_core.io.inference import column_names
from recsys_core.io.inference.column_names import find_column, match_names, normalise_name, tokenize_name
from recsys_core.io.inference.header import ParseHints, is_number
from recsys_core.io.options import ReadOptions
from recsys_core.io.parsing import numbers
from recsys_core.io.parsing.columns import Column
from recsys_core.io.table import Table

_MAX_SEARCHED_COLUMNS = 50
# The overlap coefficient from which a column's values count as item ids.
_MIN_OVERLAP = 0.5
_KEY_ADVICE = f"Name the column of item ids with {cite('feature_key')}."
_CONFIRM_ADVICE = f"If that column does hold item ids, name it with {cite('feature_key')}."
_RANK_WORDS = {"rank", "ranked", "ranking", "position"}
_USER_ATTRIBUTE_WORDS = {"age", "gender", "sex", "occupation", "zip", "zipcode", "email"}


@dataclass(frozen=True, eq=False)
class KnownItems:
    ids: list[str]
    # The name of the item column in the ratings.
    column_name: str = ""

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.ids)

    @property
    def key_names(self) -> column_names.NameTiers:
        return [{normalise_name(self.column_name)} - {""}, *column_names.ITEM, {"const", "tconst"}, {"id"}]

    def is_unambiguous_key_name(self, name: str) -> bool:
        """Any other, such as "artist_id" or "id", may be that of something other than the rated items."""
        return bool(match_names([name], [*self.key_names[:2], {"item"}]))


class _Overlap(NamedTuple):
    """The sizes of a column's set of ids, of the set of known items, and of their intersection."""

    shared_count: int
    unique_count: int
    known_count: int

    @property
    def coefficient(self) -> float:
        """The overlap coefficient: the intersection as a fraction of the smaller set."""
        return self.shared_count / max(min(self.unique_count, self.known_count), 1)

    @property
    def jaccard(self) -> float:
        return self.shared_count / max(self.unique_count + self.known_count - self.shared_count, 1)


def build_item_table_hints(options: ReadOptions, items: KnownItems) -> ParseHints:
    def is_header(row: list[str]) -> bool:
        option_values = [name for name in (options.feature_key, options.item_column) if name and not name.isdecimal()]
        by_option = any(find_column(row, name) is not None for name in option_values)
        has_ratings = match_names(row, column_names.USER) and match_names(row, column_names.RATING)
        return bool(by_option or match_names(row, items.key_names)) and not has_ratings

    return build_join_hints(is_header, items.vocabulary)


def build_join_hints(is_header: Callable[[list[str]], bool], vocabulary: Vocabulary) -> ParseHints:
    """Hints for a table that describes the items or users of `vocabulary`."""

    def is_known_id(text: str) -> bool:
        return vocabulary.get_index(text) is not None

    def is_data(row: list[str]) -> bool:
        return sum(map(bool, row)) > 1 and (is_number(row[0]) or is_known_id(row[0]))

    def may_be_header(row: list[str]) -> bool:
        return not any("|" in cell or is_number(cell) or is_known_id(cell) for cell in row)

    return ParseHints(is_header, is_data, may_be_header, is_known_id=is_known_id)


def infer_join_key(columns: list[Column], options: ReadOptions, items: KnownItems) -> int:
    """Returns the index of the column of item ids. Raises `DataError` if the evidence is missing or ambiguous.

    Args:
        columns: All the columns of the table.
        options: `feature_key` or `item_column` may name the key.
        items: The items of the ratings.
    """
    table = columns[0].reader.table
    if table.is_matrix_entries:
        return 0
    if (key := _find_key_by_option(columns, options)) is not None:
        return key
    key = _select_best_key(columns, items)
    is_certain = items.is_unambiguous_key_name(columns[key].name)
    if not is_certain and (problem := _describe_chance_match(columns, key, items)):
        raise DataError(f"{table.label}: column {quote_value(columns[key].name)} {problem}. {_CONFIRM_ADVICE}")
    return key


def _select_best_key(columns: list[Column], items: KnownItems) -> int:
    table = columns[0].reader.table
    label, names, row_count = table.label, table.column_names, columns[0].reader.valid_row_count
    eligible = [index for index, column in enumerate(columns) if index == 0 or not _is_count(column, items)]
    by_name = match_names(names, items.key_names, eligible)
    if not by_name and (user_columns := match_names(names, column_names.USER, eligible)):
        raise DataError(
            f"{label} is keyed by {quote_value(names[user_columns[0]])}, so it describes users, and features describe "
            f"items. {_CONFIRM_ADVICE}"
        )
    overlaps = {index: _measure_overlap(columns[index], items) for index in by_name}
    confirmed = [index for index in by_name if overlaps[index].coefficient >= _MIN_OVERLAP]
    for id_index in match_names(names, [{"id"}])[:1]:
        overlap = overlaps[id_index] = _measure_overlap(columns[id_index], items)
        if id_index not in by_name and overlap.unique_count == row_count and overlap.coefficient >= _MIN_OVERLAP:
            confirmed = _compare_with_id_column(columns, id_index, by_name, overlaps, items)
    if len(confirmed) == 1:
        return confirmed[0]

    for index in eligible[:_MAX_SEARCHED_COLUMNS]:
        overlaps[index] = overlaps.get(index) or _measure_overlap(columns[index], items)
    unnamed = [index for index in overlaps if index not in by_name]
    by_values = [index for index in unnamed if _has_key_values(columns[index], overlaps[index], items)]
    if len(by_name) == 1 and not confirmed and all(overlaps[index].unique_count != row_count for index in by_values):
        return by_name[0]
    candidates = sorted(confirmed or [*by_name, *by_values], key=lambda index: -overlaps[index].jaccard)
    if not candidates:
        raise _build_missing_key_error(table, overlaps, items)
    best, *others = candidates
    if not by_name and all(overlaps[best].jaccard >= 2 * overlaps[index].jaccard for index in others):
        return best
    choices = [f"{quote_value(names[index])} ({overlaps[index].shared_count:,} ids agree)" for index in candidates[:3]]
    raise DataError(f"{label}: {' and '.join(choices)} could each be the item. {_KEY_ADVICE}")


def _build_missing_key_error(table: Table, overlaps: dict[int, _Overlap], items: KnownItems) -> DataError:
    names = table.column_names
    id_indices = [index for index in overlaps if column_names.ID_WORDS.intersection(tokenize_name(names[index]))]
    nearest = max(id_indices or overlaps, key=lambda index: overlaps[index].jaccard)
    shared_count, unique_count, _ = overlaps[nearest]
    return DataError(
        f"{table.label}: no column is identified as the item by its name or by its values. The nearest is "
        f"{quote_value(names[nearest])}, where {shared_count:,} of {unique_count:,} values are known items; "
        f"those look like {quote_values(items.ids[:3])}. {_KEY_ADVICE}"
    )


def _is_count(column: Column, items: KnownItems) -> bool:
    """Numbers under a plural, such as "tracks" or "members", are counts, not ids."""
    is_plural = normalise_name(column.name).endswith("s") and not items.is_unambiguous_key_name(column.name)
    is_entity_name = bool(match_names([column.name], [*column_names.ITEM, *column_names.USER]))
    return is_plural and is_entity_name and column.contains_numbers()


def _has_multiple_titles(columns: list[Column], key: int) -> bool:
    """Whether a value of `key` has several titles, as an artist id does. In a long table, an item id has one."""
    titles = [columns[index] for index in match_names([column.name for column in columns], column_names.TITLE)]
    if not titles or titles[0].is_nested:
        return False
    # The margin allows for a few items that are listed twice.
    return len(titles[0].unique_values) > 1.1 * len(columns[key].unique_values)


def _compare_with_id_column(
    columns: list[Column], id_index: int, by_name: list[int], overlaps: dict[int, _Overlap], items: KnownItems
) -> list[int]:
    """Returns the candidate keys when a column "id", which may be the item or a row index, matches the items."""
    has_unambiguous_name = items.is_unambiguous_key_name(columns[by_name[0]].name)
    alternatives = [index for index in by_name if overlaps[index].coefficient >= _MIN_OVERLAP]
    if not alternatives:
        # A "product_id" that fits no rating may mean that the files do not belong together.
        are_attributes = all(
            _has_multiple_titles(columns, index) or len(tokenize_name(columns[index].name)) == 1 for index in by_name
        )
        return [id_index] if are_attributes and not has_unambiguous_name else []
    are_foreign = all(_has_multiple_titles(columns, index) for index in alternatives)
    id_advantage = overlaps[id_index].shared_count - max(overlaps[index].shared_count for index in alternatives)
    if has_unambiguous_name:
        return [id_index, *alternatives] if are_foreign and id_advantage > 0 else alternatives
    if are_foreign:
        return [id_index] if id_advantage > 0 else [id_index, *alternatives]
    is_reordered = any(
        overlaps[index] == overlaps[id_index] and columns[index].unique_ids != columns[id_index].unique_ids
        for index in alternatives
    )
    return [id_index, *alternatives] if id_advantage > 0 or is_reordered else alternatives


def _describe_chance_match(columns: list[Column], key: int, items: KnownItems) -> str:
    """Explains why `key` may match the items by chance, as small integers do. Returns "" if there is no reason."""
    column, overlap = columns[key], _measure_overlap(columns[key], items)
    if not overlap.shared_count or not column.contains_numbers():
        return ""
    others = [other for other in columns if other is not column and not other.is_nested]
    if overlap.coefficient < _MIN_OVERLAP:
        shared_count, unique_count, known_count = overlap
        return f"has only {shared_count:,} of the {known_count:,} known items among its {unique_count:,} values"
    if set(tokenize_name(column.name)) & _RANK_WORDS:
        return "looks like a rank"
    if match_names([column.name], column_names.FEATURE) or (len(columns) == 2 and any(map(_is_label_lookup, others))):
        return "seems to number labels, not items"
    if _has_user_attributes(others):
        return "seems to number users, not items"
    if _has_multiple_titles(columns, key):
        return "repeats over different titles, so it seems to number something else"
    first = columns[0]
    is_repeated = overlap.unique_count < column.reader.valid_row_count
    if is_repeated and first.name and (other := _measure_overlap(first, items)).shared_count > overlap.shared_count:
        return f"repeats, and has fewer known items than the {other.shared_count:,} of {quote_value(first.name)}"
    return ""


def _is_label_lookup(column: Column) -> bool:
    """Whether each row has one label, which no other row has."""
    if not match_names([column.name], column_names.FEATURE) or column.contains_numbers():
        return False
    values = column.unique_values
    return len(values) == column.reader.valid_row_count > 4 and not numbers.match_regex(values, "[|,;]").any()


def _has_user_attributes(columns: list[Column]) -> bool:
    """Items such as clothes also have a gender and an age, so a table with titles needs more evidence."""
    header = [column.name for column in columns]
    if columns and not columns[0].reader.table.has_header:
        return any(set(column.sample_values.to_pylist()) == {"M", "F"} for column in columns)
    attribute_words = _USER_ATTRIBUTE_WORDS & {word for name in header for word in tokenize_name(name)}
    return len(attribute_words) > (2 if match_names(header, column_names.TITLE) else 1)


def _find_key_by_option(columns: list[Column], options: ReadOptions) -> int | None:
    """One option serves several files, so it applies to those that have the column."""
    table = columns[0].reader.table
    if key := options.feature_key:
        index = find_column(table.column_names, key)
        if index is None and not options.has_multiple_item_tables:
            suggestion = suggest_name(key, table.column_names)
            raise DataError(f"{cite('feature_key')}: {table.label} has no column {quote_value(key)}. {suggestion}")
        return index
    key = options.item_column
    return find_column(table.column_names, key) if key and not key.isdecimal() else None


def _measure_overlap(column: Column, items: KnownItems) -> _Overlap:
    if column.is_nested:
        return _Overlap(0, 0, len(items.ids))
    ids = [text for text in column.unique_ids if text]
    return _Overlap(int(np.count_nonzero(items.vocabulary.get_indices(ids) >= 0)), len(ids), len(items.ids))


def _has_key_values(column: Column, overlap: _Overlap, items: KnownItems) -> bool:
    """Small integers overlap by chance, so they need more evidence than text does."""
    if overlap.coefficient <= _MIN_OVERLAP:
        return False
    ids = [text for text in column.unique_ids if text]
    if not all(map(is_number, ids)):
        return True
    if ids[:3] == ["0", "1", "2"][: len(ids)] and items.vocabulary.get_index("0") is None:  # A pandas index.
        return False
    words = tokenize_name(column.name)
    if len(words) > 1 and words[-1] in column_names.ID_WORDS:  # The ids of something else, such as tags.
        return overlap.jaccard >= 0.9
    is_first = column.name == column.reader.table.column_names[0]
    return (
        overlap.unique_count == column.reader.valid_row_count
        or overlap.jaccard > 0.5
        or (is_first and overlap.unique_count > 2)
    )
