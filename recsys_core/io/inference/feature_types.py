"""Infers the type of a wide feature table's column from its name and its values."""

import re
from enum import StrEnum
from itertools import dropwhile
from typing import Any

import pyarrow as pa

from recsys_core.errors import cite
from recsys_core.io.features.labels import NAME_FIELDS, parse_list_literal
from recsys_core.io.features.sparse_columns import is_sparse_vector_type
from recsys_core.io.features.text import is_description_name, is_prose
from recsys_core.io.inference import column_names
from recsys_core.io.inference.column_names import get_recbole_type, match_names, normalise_name, tokenize_name
from recsys_core.io.parsing import numbers
from recsys_core.io.parsing.columns import Column
from recsys_core.io.parsing.conversion import is_list_type, is_numeric_type
from recsys_core.io.parsing.numbers import is_missing, match_regex

BOOLEAN_VALUES = {"yes": 1, "y": 1, "true": 1, "x": 1} | dict.fromkeys(("no", "n", "false", *numbers.MISSING_VALUES), 0)
# In a table this wide the names are tags or words, and "rating" or "date" may be one of them.
MAX_NAMED_COLUMNS = 500
_SUFFIXED_WORD = re.compile(r"(?P<stem>.+?)(id|code|cd|no|nr|nbr|num|number|index|idx|key)")
# As in "category_level_1" or "cat_2".
_LEVEL_WORD = re.compile(r"level|lvl|(level|lvl|l)?\d")
_HIERARCHY_WORDS = {"category", "cat", "cate", "subcategory", "department", "genre"}
# The last words of names under which integers are codes, in English and then in other languages.
_CATEGORY_WORDS = column_names.CATEGORY_WORDS | {
    *("code", "postcode", "mcc", "taxonomy", "node", "studio", "platform", "status", "format", "warehouse", "gender"),
    *("kategorie", "warengruppe", "abteilung", "marke", "hersteller", "farbe", "categorie", "catégorie", "marque"),
    *("categoria", "categoría", "departamento", "marca", "категория", "бренд", "类别", "分类", "品牌", "カテゴリ"),
}
# These name a category only before a suffix, as in "parentid", or after "product" or "item".
_QUALIFIED_WORDS = column_names.QUALIFIED_CATEGORY_WORDS | _CATEGORY_WORDS | _HIERARCHY_WORDS
_QUALIFIED_WORDS |= {"parent", "family", "line", "series", "collection", "album", "commodity", "channel", "creator"}
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# A date with a four-digit year, and perhaps a time.
_DATE_PATTERN = (
    rf"(?i)^(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?[ -]{_MONTH}[ -]\d{{4}}"
    rf"|{_MONTH} \d\d?, \d{{4}})([ T]\d\d?:\d\d.*)?$"
)
# As in "rank_in_class" or "units_per_store", which are quantities.
_AGGREGATE_WORDS = {"in", "per", "by", "num", "n"}
_NEVER_CATEGORY_WORDS = column_names.ID_WORDS | {"date", "timestamp", "url", "unnamed"}


class FeatureType(StrEnum):
    """The values appear in messages. Model files store the member names."""

    NUMBERS = "numbers"
    FLAGS = "yes or no"
    LABELS = "labels"
    LISTS = "lists"
    WORDS = "words"
    # Labels if rows share them, and otherwise perhaps titles.
    TEXT = "text"
    # Labels if rows share them or `feature_columns` selects the column, and never titles.
    CATEGORIES = "categories"
    # Columns of the remaining types are not used.
    NOT_SELECTED = "not chosen"
    NESTED = "nested"
    METADATA = "an id, a date or a count"
    EMPTY = "empty"


def infer_feature_type(column: Column, entity: str) -> FeatureType:
    """`entity` is what a row describes: "item" or "user"."""
    selected_names = set(map(normalise_name, column.reader.options.feature_columns))
    is_selected = normalise_name(column.name) in selected_names
    if selected_names and not is_selected:
        return FeatureType.NOT_SELECTED
    if is_sparse_vector_type(column.data.type):
        return FeatureType.LISTS
    if column.is_nested:
        is_requested = is_selected or bool(column_names.LABEL_WORDS.intersection(tokenize_name(column.name)))
        return FeatureType.LISTS if _contains_feature_lists(column, is_requested) else FeatureType.NESTED
    if _contains_vector_literals(column) and (is_selected or not is_non_feature_name(column.name)):
        return FeatureType.LISTS
    return _infer_from_name(column, entity, is_selected) or _infer_from_values(column, is_selected)


def _infer_from_name(column: Column, entity: str, is_selected: bool) -> FeatureType | None:
    words, declared_type = set(tokenize_name(column.name)), get_recbole_type(column.name)
    if declared_type == "float_seq":
        return FeatureType.LISTS
    if len(column.reader.table.column_names) <= MAX_NAMED_COLUMNS:
        if _is_label_name(column.name) and not _contains_quantities(column):
            return FeatureType.LABELS
        if _contains_categories(column, is_selected):
            return FeatureType.CATEGORIES
        is_excluded = is_non_feature_name(column.name) or _has_code_suffix(column.name)
        if not is_selected and is_excluded and not words & column_names.DESCRIPTION_WORDS:
            return FeatureType.METADATA
    if entity == "user" and words & column_names.CATEGORICAL_USER_WORDS and not _contains_quantities(column):
        return FeatureType.TEXT
    if declared_type in ("token", "token_seq") and not is_prose(column):
        return FeatureType.LABELS if declared_type == "token_seq" or is_selected else FeatureType.TEXT
    return None


def _infer_from_values(column: Column, is_selected: bool) -> FeatureType:
    text_type = FeatureType.LABELS if is_selected else FeatureType.TEXT
    if _contains_label_id_lists(column):
        return text_type
    if _contains_padded_codes(column):
        return FeatureType.CATEGORIES
    if column.contains_numbers():
        return FeatureType.NUMBERS
    if not is_selected and _matches_all_samples(column, _DATE_PATTERN):
        return FeatureType.METADATA
    sample = [value.lower() for value in column.unique_values[:50].to_pylist()]
    if all(value in BOOLEAN_VALUES for value in sample):
        return FeatureType.FLAGS if any(BOOLEAN_VALUES[value] for value in sample) else FeatureType.EMPTY
    return FeatureType.WORDS if is_prose(column) else text_type


def _matches_all_samples(column: Column, pattern: str) -> bool:
    return bool(len(column.sample_values) and match_regex(column.sample_values, pattern).all())


def _contains_padded_codes(column: Column) -> bool:
    """Integers that are padded with zeros to three digits or more, as in 007. Months and days have two."""
    if is_numeric_type(column.data.type) or not match_regex(column.sample_values, r"^0\d\d+$").any():
        return False
    return _matches_all_samples(column, r"^\d+$")


def _is_label_name(name: str) -> bool:
    """The last word counts, or the one before "id". So "genre_ids" holds labels, where "genre_count" does not."""
    words = tokenize_name(name)
    if words and words[-1] in ("id", "ids"):
        words.pop()
    return bool(words) and words[-1] in column_names.LABEL_WORDS


def is_non_feature_name(name: str) -> bool:
    words = tokenize_name(name)
    return bool(set(words) & column_names.NON_FEATURE_WORDS) or (len(words) > 1 and words[0] == "n")


def is_code_name(name: str) -> bool:
    """Whether integers under this name identify categories: `aisle_id`, `DEPTNO`, `store number` or `department`."""
    words = tokenize_name(re.sub(r"(?<=[A-Za-z]{3})(?=\d$)", " ", name))
    stem_words = list(dropwhile(_LEVEL_WORD.fullmatch, reversed(words)))[::-1]
    if stem_words and stem_words != words and stem_words[-1] in _HIERARCHY_WORDS:
        return True
    if not words or _AGGREGATE_WORDS.intersection(words[:-1]):
        return False
    matches = (_SUFFIXED_WORD.fullmatch("".join(words[-count:])) for count in (1, 2))
    has_category_stem = any(match and match["stem"] in _QUALIFIED_WORDS for match in matches)
    is_qualified = words[:-1] in (["product"], ["item"]) and words[-1] in _QUALIFIED_WORDS
    return has_category_stem or is_qualified or words[-1] in _CATEGORY_WORDS or _has_code_suffix(name)


def _has_code_suffix(name: str) -> bool:
    words = tokenize_name(name)
    return len(words) > 1 and words[-1] in column_names.CODE_WORDS and words[-2:] != ["yes", "no"]


def _contains_categories(column: Column, is_selected: bool) -> bool:
    """Category codes, or category names in a column that `is_non_feature_name` would exclude, such as `index_name`."""
    if not is_selected and _is_feedback_name(column.name):
        return False
    if _has_code_suffix(column.name):
        return not is_missing(column.unique_values).all()
    if is_code_name(column.name) or _is_integer_categorical(column.data.type):
        is_integer = match_regex(column.sample_values, numbers.INTEGER_PATTERN)
        if len(is_integer) and 2 * is_integer.sum() > len(is_integer) and not _contains_quantities(column):
            return True
    words = set(tokenize_name(column.name))
    has_excluded_word = words & (column_names.DESCRIPTION_WORDS | _NEVER_CATEGORY_WORDS)
    if is_selected or has_excluded_word or not is_non_feature_name(column.name):
        return False
    # A name may start with its number, as in "1. Ladieswear".
    is_word = match_regex(column.sample_values, r"^(\d+(\. | - |_))?\pL") & ~match_regex(column.sample_values, "://")
    is_flag = [text.lower() in BOOLEAN_VALUES for text in column.sample_values.to_pylist()]
    return bool(2 * is_word.sum() > len(is_word)) and not all(is_flag)


def is_metadata_attribute(name: str, has_text: bool) -> bool:
    """For an attribute in the long layout: whether the wide layout would leave out a column of this name."""
    if _is_feedback_name(name):
        return True
    if is_code_name(name) or is_description_name(name):
        return False
    return bool(_NEVER_CATEGORY_WORDS.intersection(tokenize_name(name))) if has_text else is_non_feature_name(name)


def _is_feedback_name(name: str) -> bool:
    """Whether the column says who rated an item or how well it was rated, which would leak the test set."""
    words = set(tokenize_name(name))
    is_summary = bool(words & column_names.FEEDBACK_WORDS) and not words & column_names.CLASSIFICATION_WORDS
    return is_summary or bool(match_names([name], [*column_names.USER, column_names.SESSION_ID_NAMES]))


def _is_integer_categorical(data_type: Any) -> bool:
    """As a pandas `Categorical` of integers is converted."""
    return bool(pa.types.is_dictionary(data_type) and pa.types.is_integer(data_type.value_type))


def _contains_feature_lists(column: Column, is_requested: bool) -> bool:
    """Lists of records count if the records have names, as those of genres do and those of images do not."""
    if not is_list_type(column.data.type):
        return False
    entry_type = column.data.type.value_type
    if pa.types.is_struct(entry_type):
        return is_requested or any(field.name.lower() in NAME_FIELDS for field in entry_type)
    return is_requested or not pa.types.is_nested(entry_type)


def _contains_vector_literals(column: Column) -> bool:
    list_pattern = r"^(\[|\{|c\()([-+\d.eE,\s]|nan|np\.\w+\(|\))*[\]})]$"
    if is_numeric_type(column.data.type) or not _matches_all_samples(column, list_pattern):
        return False
    has_fractions = match_regex(column.sample_values, r"\d\.|\d[eE]").any()
    entry_lists = map(parse_vector_entries, column.sample_values.to_pylist())
    return bool(has_fractions) or is_vector_column(column.name, list(entry_lists))


def is_vector_column(name: str, lists: list[list[Any]]) -> bool:
    """Whether lists of integers are vectors, as opposed to label ids.

    Vectors have equal lengths. Label ids are non-negative, unique within a list, and not limited to 0 and 1.
    """
    nonempty_lists = [list(map(str, values)) for values in lists if values]
    if len(set(map(len, nonempty_lists))) != 1:
        return False
    entries = {entry for values in nonempty_lists for entry in values}
    has_repeats = any(len(set(values)) < len(values) for values in nonempty_lists)
    are_flags = entries <= {"0", "1"} and len(nonempty_lists[0]) > 1
    has_signs = any(entry.startswith("-") for entry in entries)
    return has_repeats or are_flags or has_signs or bool(set(tokenize_name(name)) & column_names.VECTOR_WORDS)


def parse_vector_entries(text: str) -> list[str]:
    """Parses a list literal, or RecBole's space-separated numbers."""
    if (entries := parse_list_literal(text)) is not None:
        return entries
    return [] if text.lower() in numbers.MISSING_VALUES else text.split()


def _contains_label_id_lists(column: Column) -> bool:
    """18,35,80 is a list and 18,05 is a number, but 18,35 may be either."""
    integer_list_pattern = r"^(0|[1-9]\d*)(, ?(0|[1-9]\d*))*$"
    if is_numeric_type(column.data.type) or not match_regex(column.sample_values, integer_list_pattern).all():
        return False
    texts, decimal = column.unique_values, column.reader.options.decimal
    has_thousands = match_regex(texts, r"^\d{1,3}(,\d\d\d?)*,\d{3}$")
    is_list = match_regex(texts, integer_list_pattern) & match_regex(texts, ",") & ~has_thousands
    if (is_list & match_regex(texts, ",.*,| ")).any():
        return True
    if match_regex(texts, "^0,|,0").any():
        return False
    # Semicolons separate the cells where commas are decimal marks, so there a list needs some evidence.
    if decimal == "auto" and (column.reader.table.separator != ";" or _has_shared_numbers(texts.to_pylist())):
        advice = f"Give {cite('decimal', 'comma')} for a number, or {cite('decimal', 'point')} for a list."
        column.raise_if_ambiguous(is_list, f"may be a number or a list of labels. {advice}")
    return decimal == "point" and bool(is_list.any())


def _has_shared_numbers(texts: list[str]) -> bool:
    """A label id occurs on both sides of the comma, as 35 does in 18,35 and 35,80. Decimals seldom do."""
    number_parts = [text.partition(",") for text in texts]
    integer_parts = {before for before, _, _ in number_parts}
    decimal_parts = {after for _, _, after in number_parts} - {""}
    has_repeated_label = any(before == after != "" for before, _, after in number_parts)
    if decimal_parts <= {"5"} or has_repeated_label:  # Values such as 3,5 or 2,2 are decimals.
        return False
    return 2 * len(decimal_parts & integer_parts) >= len(decimal_parts)


def _contains_quantities(column: Column) -> bool:
    """Under a name such as "genre", integers are label ids, while binary flags and fractions are quantities."""
    texts = column.unique_values.filter(~is_missing(column.unique_values))
    is_fraction = match_regex(texts, r"^-?(\d*\.\d+|0,\d+)$") & ~match_regex(texts, numbers.INTEGER_PATTERN)
    return bool(is_fraction.any() or match_regex(texts, numbers.BINARY_PATTERN).all())
