"""The wide layout of features, which has a row for each id and a column for each feature or list of features."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_core.compute.messages import log_info
from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.vocabulary import CategoricalColumn, sort_ids
from recsys_core.errors import cite, format_count, format_truncated_list, quote_value, quote_values
from recsys_core.io.features.feature_table import FeatureBlock, take_last_per_id
from recsys_core.io.features.labels import build_label_block, extract_labels, split_labels
from recsys_core.io.features.sparse_columns import encode_sparse_column, is_sparse_vector_type
from recsys_core.io.features.text import build_tfidf_block, is_description_name
from recsys_core.io.formats.arrow_types import reject_date_overflow
from recsys_core.io.inference import feature_types
from recsys_core.io.inference.column_names import get_recbole_type, normalise_name, strip_recbole_type
from recsys_core.io.inference.feature_types import FeatureType
from recsys_core.io.parsing import numbers
from recsys_core.io.parsing.columns import Column, TableReader
from recsys_core.io.parsing.conversion import is_numeric_type

# A column with more than this many times the typical magnitude would dominate every similarity.
_MAX_MAGNITUDE_RATIO = 5
_SAMPLED_LISTS = 200
_NUMERIC_TYPES = (FeatureType.NUMBERS, FeatureType.FLAGS)
_TEXT_TYPES = (FeatureType.WORDS, FeatureType.LABELS, FeatureType.TEXT, FeatureType.CATEGORIES)
_INVALID_NUMBER_ADVICE = {
    "item": f"Empty the cell, or leave the column out with {cite('feature_columns')}. ",
    "user": "Empty the cell. ",
}


@dataclass
class WideFeatureEncoder:
    """Encodes each of `columns` according to its inferred `FeatureType`."""

    # The parsed `key_column`, including the dropped rows.
    row_ids: CategoricalColumn
    key_column: Column
    columns: list[Column]
    # What a row describes: "item" or "user".
    entity: str
    # If the table turns out to have the long layout, the attributes that stand for its columns.
    attribute_names: tuple[str, ...] = ()
    # `encode_columns` fills these lists.
    title_candidates: list[Column] = field(default_factory=list)
    _used_descriptions: list[str] = field(default_factory=list)
    _ignored_descriptions: list[str] = field(default_factory=list)

    @property
    def reader(self) -> TableReader:
        return self.key_column.reader

    def describe_columns(self) -> str:
        used, ignored = map(format_truncated_list, (self._used_descriptions, self._ignored_descriptions))
        return f"{used or 'none'}." + (f" Left out: {ignored}." if ignored else "")

    def encode_columns(self) -> list[FeatureBlock]:
        """Returns one block for all the numeric columns, followed by a block for each other usable column."""
        typed_columns = [(column, self._infer_type(column)) for column in self.columns]
        # Cells are validated first, since an invalid one may drop its row.
        for column, feature_type in typed_columns:
            if feature_type in _TEXT_TYPES:
                column.reject_spreadsheet_errors()
        numeric_columns = [
            (column.name, self._parse_numeric(column, feature_type))
            for column, feature_type in typed_columns
            if feature_type in _NUMERIC_TYPES
        ]
        ids, blocks = self.reader.select_valid_ids(self.row_ids), []
        for column, feature_type in typed_columns:
            block, description = self._encode_column(ids, column, feature_type)
            if block:
                block.column_name = strip_recbole_type(column.name)
                blocks.append(block)
            is_used = block or feature_type in _NUMERIC_TYPES
            descriptions = self._used_descriptions if is_used else self._ignored_descriptions
            descriptions.append(f"{quote_value(column.name)} ({description})")
        if numeric_columns:
            blocks.insert(0, self._build_numeric_block(ids, numeric_columns, sum(len(block.names) for block in blocks)))
        return blocks

    def _infer_type(self, column: Column) -> FeatureType:
        return feature_types.infer_feature_type(column, self.entity)

    def _needs_label_prefix(self, feature_type: FeatureType) -> bool:
        """A plain value such as "red" is ambiguous without its column's name."""
        return feature_type in (FeatureType.TEXT, FeatureType.CATEGORIES) and self.reader.table.has_header

    def _encode_column(
        self, ids: CategoricalColumn, column: Column, feature_type: FeatureType
    ) -> tuple[FeatureBlock | None, str]:
        """Returns the features of a column of text or lists, if it has any, and a description of the column."""
        if feature_type is FeatureType.LISTS:
            return self._encode_lists(ids, column), feature_type
        if feature_type not in _TEXT_TYPES:
            return None, feature_type
        texts = self.reader.select_valid_ids(column.to_categorical())
        is_categories = feature_type is FeatureType.CATEGORIES
        # If `feature_columns` is set, it names every column that reaches this point.
        is_selected = bool(self.reader.options.feature_columns)
        must_be_shared = feature_type is FeatureType.TEXT or (is_categories and not is_selected)
        if must_be_shared and len(texts.categories) == 1 < len(ids.categories):
            return None, f"the same for every {self.entity}"
        if feature_type is FeatureType.WORDS:
            if block := build_tfidf_block(ids, texts):
                return block, format_count(len(block.names), "word")
        else:
            prefix = f"{strip_recbole_type(column.name)}: " if self._needs_label_prefix(feature_type) else ""
            block = build_label_block(ids, texts.codes, _split_column_labels(column, texts.categories), prefix)
            if not must_be_shared or _has_shared_labels(block, feature_type):
                return block, format_count(len(block.names), "label")
        if is_categories:
            return None, f"an id that {self.entity}s do not share"
        self.title_candidates.append(column)
        return None, f"text that {self.entity}s do not share"

    def _parse_numeric(self, column: Column, feature_type: FeatureType) -> np.ndarray:
        if feature_type is FeatureType.NUMBERS:
            return column.parse_numbers(optional=True, advice=_INVALID_NUMBER_ADVICE[self.entity])
        booleans = parse_booleans(column).astype(np.float32)
        column.reject_values(booleans < 0, "is neither yes nor no.")
        return column.expand_to_rows(booleans)

    def _build_numeric_block(
        self, ids: CategoricalColumn, named_columns: list[tuple[str, np.ndarray]], other_feature_count: int
    ) -> FeatureBlock:
        values_by_name: dict[str, np.ndarray] = {}
        for column_name, values in named_columns:
            name = strip_recbole_type(column_name)
            unique_name = f"{name} {len(values_by_name)}" if name in values_by_name else name
            values_by_name[unique_name] = self.reader.select_valid(values)
        feature_names = sort_ids(list(values_by_name))
        matrix = np.stack([values_by_name[name] for name in feature_names], axis=1)
        self._rescale(matrix, feature_names, other_feature_count)
        np.nan_to_num(matrix, copy=False)
        return FeatureBlock(feature_names, self._deduplicate_rows(ids, self.key_column, matrix))

    def _rescale(self, matrix: np.ndarray, feature_names: list[str], other_feature_count: int) -> None:
        """Modifies `matrix` in place. Its missing values are NaN, and become 0 afterwards."""
        label = self.reader.table.label
        if missing_count := int(np.count_nonzero(np.isnan(matrix))):
            names = quote_values(feature_names[index] for index in np.flatnonzero(np.isnan(matrix).any(axis=0)))
            log_info(f"{label}: {format_count(missing_count, 'cell')} in {names} with a missing value, taken as 0.")
        rescale_dominant_columns(matrix, feature_names, other_feature_count, label)

    def _encode_lists(self, ids: CategoricalColumn, column: Column) -> FeatureBlock:
        """Lists of strings are labels, and lists of floats are vectors. Lists of integers may be either."""
        reader = self.reader
        if is_sparse_vector_type(column.data.type):
            with reject_date_overflow(column.label, column.data.type):
                return encode_sparse_column(ids, column)
        if column.is_nested:
            lists = column.data.take(reader.select_valid(np.arange(reader.row_count)))
        else:
            texts = reader.select_valid_ids(column.to_categorical()).to_list()
            lists = pa.chunked_array([list(map(feature_types.parse_vector_entries, texts))], pa.list_(pa.string()))
        elements, lengths = pc.list_flatten(lists), pc.list_value_length(lists).fill_null(0).to_numpy()
        width = int(lengths.max())
        is_ragged = (lengths != width) & (lengths > 0)
        has_integer_labels = pa.types.is_integer(elements.type) and (
            is_ragged.any() or not feature_types.is_vector_column(column.name, lists[:_SAMPLED_LISTS].to_pylist())
        )
        if has_integer_labels or (column.is_nested and not is_numeric_type(elements.type)):
            with reject_date_overflow(column.label, lists.type):
                return _encode_label_lists(ids, column.name, lists.to_pylist())
        _raise_at_first_row(column, is_ragged, f"does not have {width} numbers, as the other rows do.")
        if column.is_nested:
            values = elements.to_numpy()
        else:
            values = numbers.parse_numbers(elements.combine_chunks(), "point").values
        vectors = np.zeros((len(lengths), width), np.float32)
        with np.errstate(over="ignore"):
            vectors[lengths > 0] = values.reshape(-1, max(width, 1))
        _raise_at_first_row(column, ~np.isfinite(vectors).all(axis=1), "holds something that is not a number.")
        feature_names = [f"{strip_recbole_type(column.name)} {index + 1}" for index in range(width)]
        return FeatureBlock(feature_names, self._deduplicate_rows(ids, column, vectors))

    def _deduplicate_rows(self, ids: CategoricalColumn, column: Column, rows: np.ndarray) -> np.ndarray:
        """Returns a row for each id. Raises, naming `column`, if an id has two different rows."""
        matrix = take_last_per_id(ids, rows)
        if len(ids.categories) < len(ids.codes):
            advice = f"Give each {self.entity} one row, or name the columns {self.entity}, feature and value."
            is_conflict = (matrix[ids.codes] != rows).any(axis=1)
            _raise_at_first_row(column, is_conflict, f"has another row with other values. {advice}")
        return matrix


def _raise_at_first_row(column: Column, is_invalid: np.ndarray, problem: str) -> None:
    """`is_invalid` has an element for each row that is not dropped."""
    if is_invalid.any():
        column.raise_cell_error(column.reader.get_source_row(int(is_invalid.argmax())), problem)


def parse_booleans(column: Column) -> np.ndarray:
    """Returns 1, 0 or, if it is not a boolean, -1 for each of the column's unique values."""
    return np.array([feature_types.BOOLEAN_VALUES.get(text.lower(), -1) for text in column.unique_values.to_pylist()])


def _split_column_labels(column: Column, texts: list[str]) -> list[list[str]]:
    """Integer codes lose their number formatting: `9.0` from pandas, or `1,310` from a spreadsheet."""
    is_missing = numbers.is_missing(column.unique_values)
    is_grouped = numbers.match_regex(column.unique_values, r"^[1-9]\d{0,2}(,\d{3})*$")
    is_single_code = feature_types.is_code_name(column.name) and not normalise_name(column.name).endswith("s")
    if is_single_code and (is_grouped | is_missing).all():
        texts = [text.replace(",", "") for text in texts]
    elif (numbers.match_regex(column.unique_values, numbers.INTEGER_PATTERN) | is_missing).all():
        texts = [re.sub(r"[.,]0+$", "", text) for text in texts]
    return [text.split() for text in texts] if get_recbole_type(column.name) == "token_seq" else split_labels(texts)


def _has_shared_labels(block: FeatureBlock, feature_type: FeatureType) -> bool:
    """Titles and unique ids are seldom shared. Category codes, such as those of brands, may have a long tail."""
    assert isinstance(block.matrix, CsrMatrix)
    if feature_type is FeatureType.TEXT:
        return len(block.matrix) >= 2 * len(block.names)
    unshared_count = int(np.count_nonzero(block.matrix.nnz_per_column == 1))
    return 2 * unshared_count <= len(block.matrix)


def _encode_label_lists(ids: CategoricalColumn, column_name: str, lists: list[list[object] | None]) -> FeatureBlock:
    """In a column with a name such as "description", the elements are paragraphs instead of labels."""
    labels = [extract_labels(elements or []) for elements in lists]
    if is_description_name(column_name):
        texts = CategoricalColumn(np.arange(len(labels)), list(map(" ".join, labels)))
        return build_tfidf_block(ids, texts) or FeatureBlock([], CsrMatrix.create_empty(len(ids.categories), 0))
    return build_label_block(ids, np.arange(len(labels)), labels, prefix="")


def rescale_dominant_columns(
    matrix: np.ndarray, feature_names: list[str], other_feature_count: int, table_label: str
) -> None:
    """Min-max scales, in place, each column whose magnitude far exceeds the typical one.

    The typical magnitude is the lower quartile of the columns' largest absolute values, and at least 1.

    Args:
        matrix: Shape (rows, len(feature_names)), with NaN for missing values.
        feature_names: The names of its columns.
        other_feature_count: The number of the table's other features, whose magnitude is taken as 1.
        table_label: The table's name in the note.
    """
    magnitudes = np.fmax.reduce(np.abs(matrix), axis=0, initial=0)
    all_magnitudes = np.concatenate([magnitudes[magnitudes > 0], np.ones(other_feature_count)])
    typical = max(1.0, float(np.quantile(all_magnitudes, 0.25, method="lower"))) if len(all_magnitudes) else 1.0
    dominant_indices = np.flatnonzero(magnitudes > _MAX_MAGNITUDE_RATIO * typical)
    if len(dominant_indices):
        columns = matrix[:, dominant_indices].astype(float)
        columns -= np.fmin.reduce(columns, axis=0)
        matrix[:, dominant_indices] = typical * columns / np.maximum(np.fmax.reduce(columns, axis=0), 1e-30)
        names = quote_values(feature_names[index] for index in dominant_indices)
        log_info(f"{table_label}: the values of {names} would dominate the others, and now run from 0 to {typical:g}.")
