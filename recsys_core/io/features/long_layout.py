"""The long layout of features, which has a row for each id, feature name and value."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_core.compute import memory
from recsys_core.compute.messages import log_info
from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.vocabulary import CategoricalColumn, Vocabulary, normalise_id
from recsys_core.errors import format_count, quote_values
from recsys_core.io.features.feature_table import FeatureBlock
from recsys_core.io.features.labels import build_label_block, choose_spellings, normalise_label, split_labels
from recsys_core.io.features.text import build_tfidf_block, is_description_name
from recsys_core.io.features.wide_layout import parse_booleans, rescale_dominant_columns
from recsys_core.io.inference import column_names
from recsys_core.io.inference.column_names import match_names, normalise_name
from recsys_core.io.inference.feature_types import (
    MAX_NAMED_COLUMNS,
    is_code_name,
    is_metadata_attribute,
    is_non_feature_name,
)
from recsys_core.io.parsing import numbers
from recsys_core.io.parsing.columns import Column

# The last word of the name of a column of attribute values.
_VALUE_WORDS = {"value", "val", "wert", "valeur", "valor", "valore", "waarde"}
# Knowledge graphs call the value the object or the tail.
_VALUE_NAMES = column_names.ATTRIBUTE_VALUE | {"object", "tail"}


class LongFeatures(NamedTuple):
    blocks: list[FeatureBlock]
    # If an attribute is called "title" or the like: each row has the title of its id.
    titles: Column | None = None
    # The names that `feature_columns` may select. A table of numbers alone has none.
    attribute_names: tuple[str, ...] = ()


def find_long_columns(columns: list[Column], has_repeated_ids: bool) -> tuple[Column, Column] | None:
    """Returns the columns of feature names and of values, if the table has a row for each value."""
    if len(columns) < 2:
        return None
    table, header = columns[0].reader.table, [column.name for column in columns]
    if table.is_matrix_entries:
        return columns[0], columns[1]
    bare_name = {"name"} if len(columns) == 2 else set()
    features = match_names(header, [*column_names.FEATURE, column_names.ATTRIBUTE, bare_name])
    values = match_names(header, [*column_names.VALUE, column_names.ATTRIBUTE_VALUE])
    if features and values and (has_repeated_ids or len(columns) == 2):
        return columns[features[0]], columns[values[0]]
    if has_repeated_ids and len(columns) == 2:
        for name, value in (columns, columns[::-1]):
            if _is_attribute_value_name(value.name) and not (name.is_nested or name.contains_numbers()):
                return name, value
            # Two columns of numbers with unrecognised names are a wide table that repeats an item.
            is_wide = table.has_header and not (features or values) and name.contains_numbers()
            is_quantity = not (is_non_feature_name(value.name) or is_code_name(value.name))
            if value.contains_numbers() and is_quantity and not is_wide:
                return name, value
    return None


def _is_attribute_value_name(name: str) -> bool:
    last_words = column_names.tokenize_name(name)[-1:]
    return normalise_name(name) in _VALUE_NAMES or bool(_VALUE_WORDS.intersection(last_words))


def read_long_features(
    row_ids: CategoricalColumn, name_column: Column, value_column: Column, entity: str
) -> LongFeatures:
    """A numeric feature is one column. A categorical feature has a label for each value, such as `colour: red`."""
    reader = value_column.reader
    row_features = _read_feature_names(name_column)
    is_label_row = np.zeros(reader.row_count, bool)
    number_column = value_column
    if _is_attribute_value_name(value_column.name) and not value_column.is_nested:
        has_code_name = _find_code_names(row_features.categories, name_column.name)
        if has_code_name.any() or not value_column.has_only_floats():
            value_column.reject_spreadsheet_errors()
            is_label_row, number_column = _separate_labels(row_features, has_code_name, value_column)
    values = reader.select_valid(number_column.parse_numbers(optional=True))
    ids, features = map(reader.select_valid_ids, (row_ids, row_features))
    is_label = reader.select_valid(is_label_row)
    if not is_label.any():
        return LongFeatures([_build_numeric_block(ids, features, values, value_column, entity)])

    texts = reader.select_valid_ids(value_column.to_categorical())
    title_name, is_unused = _find_unused_attributes(features, is_label, name_column)
    titles = _collect_titles(row_ids, row_features, value_column, title_name)
    attribute_names = tuple(features.categories)
    is_used = ~is_unused[features.codes]
    blocks = _build_text_blocks(*(column.select_rows(is_label & is_used) for column in (ids, features, texts)))
    row_indices = np.flatnonzero(~is_label & is_used)
    if not len(row_indices):
        return LongFeatures(blocks, titles, attribute_names)
    label_count = sum(len(block.names) for block in blocks)
    ids, features = ids.select_rows(row_indices), features.select_rows(row_indices).remove_unused_categories()
    values = _rescale_values(ids, features, values[row_indices], label_count, value_column)
    numeric_block = _build_numeric_block(ids, features, values, value_column, entity, row_indices)
    return LongFeatures([numeric_block, *blocks], titles, attribute_names)


def _find_unused_attributes(
    features: CategoricalColumn, is_label: np.ndarray, name_column: Column
) -> tuple[str | None, np.ndarray]:
    """The attribute that has the titles, if any, and a mask of the attributes that give no features."""
    names, reader = features.categories, name_column.reader
    has_text = np.bincount(features.codes[is_label], minlength=len(names)) > 0
    title_indices = match_names(names, column_names.TITLE, np.flatnonzero(has_text).tolist())[:1]
    if selected_names := set(map(normalise_name, reader.options.feature_columns)) & set(map(normalise_name, names)):
        is_unused = np.array([normalise_name(name) not in selected_names for name in names])
    else:
        is_unused = np.array(list(map(is_metadata_attribute, names, has_text)))
        is_unused[title_indices] = True
    if is_unused.any():
        unused_names = quote_values(names[index] for index in np.flatnonzero(is_unused))
        log_info(f"{reader.table.label}: left out the attributes {unused_names}.")
    return next((names[index] for index in title_indices), None), is_unused


def _collect_titles(
    row_ids: CategoricalColumn, row_features: CategoricalColumn, value_column: Column, title_name: str | None
) -> Column | None:
    """A column in which each row has the value that its id has for the attribute `title_name`."""
    if title_name is None:
        return None
    reader = value_column.reader
    is_title = reader.exclude_dropped(row_features.codes == row_features.categories.index(title_name))
    title_rows = np.full(len(row_ids.categories), -1)
    title_rows[row_ids.codes[is_title]] = np.flatnonzero(is_title)
    source_rows = title_rows[row_ids.codes]
    return Column(title_name, value_column.data.take(pa.array(source_rows, mask=source_rows < 0)), reader)


def _read_feature_names(column: Column) -> CategoricalColumn:
    """Each row's feature. Names that differ only in letter case or width are merged."""
    features = column.parse_ids()
    spellings = choose_spellings(features.categories)
    if set(spellings.values()) == set(features.categories) or normalise_name(column.name).endswith("id"):
        return features
    merged_codes = Vocabulary(list(spellings)).get_indices(list(map(normalise_label, features.categories)))
    return CategoricalColumn(merged_codes[features.codes], list(spellings.values())).sort_categories()


def _find_code_names(feature_names: list[str], column_name: str) -> np.ndarray:
    """A mask of the features with names such as `colour_code`. Tags and the words of a vocabulary are never codes."""
    is_tag_column = bool(column_names.LABEL_WORDS.union({"term"}).intersection(column_names.tokenize_name(column_name)))
    if is_tag_column or len(feature_names) > MAX_NAMED_COLUMNS:
        return np.zeros(len(feature_names), bool)
    return np.array([is_code_name(name) for name in feature_names])


def _separate_labels(
    features: CategoricalColumn, has_code_name: np.ndarray, column: Column
) -> tuple[np.ndarray, Column]:
    """A mask of the rows of categorical features, and the column with those rows empty and yes or no as 1 or 0.

    A feature is categorical if its values are often text, or if it has integers under a name such as `colour_code`.
    """
    is_present = ~numbers.is_missing(column.unique_values)
    is_text = is_present & np.isnan(numbers.parse_numbers(column.unique_values).values)
    if not (is_text.any() or has_code_name.any()):
        return np.zeros(column.reader.row_count, bool), column

    def count_rows(text_mask: np.ndarray) -> np.ndarray:
        row_mask = column.reader.exclude_dropped(column.expand_to_rows(text_mask))
        return np.bincount(features.codes[row_mask], minlength=len(features.categories))

    value_codes, texts = column.to_categorical()
    booleans = parse_booleans(column)
    is_integer = numbers.match_regex(column.unique_values, numbers.INTEGER_PATTERN)
    is_binary = numbers.match_regex(column.unique_values, numbers.BINARY_PATTERN)
    value_counts, text_counts = count_rows(is_present), count_rows(is_text)
    is_flag = (text_counts > 0) & (count_rows(is_present & ((booleans >= 0) | is_binary)) == value_counts)
    has_fractions = count_rows(is_present & ~is_text & ~is_integer) > 0
    is_code = has_code_name & ~has_fractions & (count_rows(is_binary) < value_counts)
    # Sizes such as 38 and M are categories, but one word among numbers is more likely a mistake.
    is_textual = (2 * text_counts > value_counts) | ((3 * text_counts >= value_counts) & (text_counts > 1))
    is_categorical = ~is_flag & (is_code | is_textual)

    is_label_row = is_categorical[features.codes]
    is_flag_row = is_flag[features.codes] & column.expand_to_rows(is_present & (booleans >= 0))
    number_codes = np.where(is_flag_row, len(texts) + column.expand_to_rows(booleans), value_codes)
    number_texts = pa.array([*texts, "0", "1"]).take(pa.array(number_codes, mask=is_label_row))
    return is_label_row, Column(column.name, pa.chunked_array([number_texts]), column.reader)


def _build_text_blocks(
    ids: CategoricalColumn, features: CategoricalColumn, texts: CategoricalColumn
) -> list[FeatureBlock]:
    """TF-IDF weights for the features with names such as `description`, and labels for the others."""
    is_prose = np.array(list(map(is_description_name, features.categories)))[features.codes]
    label_texts = texts.select_rows(~is_prose).remove_unused_categories()
    labels = _build_attribute_block(ids.select_rows(~is_prose), features.select_rows(~is_prose), label_texts)
    words = build_tfidf_block(ids.select_rows(is_prose), texts.select_rows(is_prose)) if is_prose.any() else None
    return [labels, words] if words else [labels]


def _build_attribute_block(
    ids: CategoricalColumn, features: CategoricalColumn, texts: CategoricalColumn
) -> FeatureBlock:
    value_count = len(texts.categories)
    pair_keys, pair_codes = np.unique(features.codes.astype(np.int64) * value_count + texts.codes, return_inverse=True)
    labels_by_value = split_labels(list(map(normalise_id, texts.categories)))
    labels_by_pair = []
    for feature_code, value_code in zip(*np.divmod(pair_keys, value_count)):
        labels = [label for label in labels_by_value[value_code] if label.lower() not in numbers.MISSING_VALUES]
        labels_by_pair.append([f"{features.categories[feature_code]}: {label}" for label in labels])
    return build_label_block(ids, pair_codes, labels_by_pair, prefix="")


def _build_matrix(
    rows: CategoricalColumn, columns: CategoricalColumn, values: np.ndarray
) -> tuple[CsrMatrix, np.ndarray]:
    return CsrMatrix.from_entries(rows.codes, columns.codes, values, (len(rows.categories), len(columns.categories)))


def _rescale_values(
    ids: CategoricalColumn, features: CategoricalColumn, values: np.ndarray, label_count: int, column: Column
) -> np.ndarray:
    """Scales numeric features that would outweigh the labels, as in the wide layout."""
    table_label = column.reader.table.label
    by_feature, order = _build_matrix(features, ids, values)
    # A column for each feature lists its values and is padded with NaN.
    shape = int(by_feature.nnz_per_row.max()), len(features.categories)
    memory.check_limit(16 * shape[0] * shape[1], column.reader.options.memory, f"Reading {table_label}")
    columns = by_feature.get_row_indices()
    offsets = np.arange(len(values)) - by_feature.indptr[columns]
    padded = np.full(shape, np.nan, np.float32)
    padded[offsets, columns] = by_feature.data
    rescale_dominant_columns(padded, features.categories, label_count, table_label)
    rescaled = np.empty_like(values)
    rescaled[order] = padded[offsets, columns]
    return rescaled


def _build_numeric_block(
    ids: CategoricalColumn,
    features: CategoricalColumn,
    values: np.ndarray,
    column: Column,
    entity: str,
    row_indices: np.ndarray | None = None,
) -> FeatureBlock:
    """`row_indices` locate `values` among the table's valid rows, if they are a subset."""
    reader = column.reader
    if (is_missing := np.isnan(values)).any():
        log_info(f"{reader.table.label}: {format_count(is_missing.sum(), 'cell')} without a value count as 0.")
        values[is_missing] = 0
    matrix, order = _build_matrix(ids, features, values)
    is_duplicate = matrix.mask_duplicates()
    if is_duplicate.any() and (is_conflict := is_duplicate & (matrix.data != np.roll(matrix.data, -1))).any():
        index = order[is_conflict.argmax() + 1]
        row = reader.get_source_row(index if row_indices is None else row_indices[index])
        column.raise_cell_error(row, f"differs from an earlier value for the same {entity} and feature.")
    mask = ~is_duplicate & (matrix.data != 0)
    return FeatureBlock(features.categories, matrix if mask.all() else matrix.filter_entries(mask))
