"""Columns with a sparse vector in each cell: Arrow maps and Spark ML vectors."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.vocabulary import CategoricalColumn, Vocabulary, sort_ids
from recsys_core.errors import DataError
from recsys_core.io.features.feature_table import FeatureBlock
from recsys_core.io.features.labels import build_label_block, clean_label, is_missing_label
from recsys_core.io.formats.arrow_types import is_spark_vector
from recsys_core.io.parsing.columns import Column
from recsys_core.io.parsing.conversion import cast_to_string, is_numeric_type


def is_sparse_vector_type(data_type: Any) -> bool:
    if pa.types.is_map(data_type):
        return not (pa.types.is_nested(data_type.key_type) or pa.types.is_nested(data_type.item_type))
    return is_spark_vector(data_type)


def encode_sparse_column(ids: CategoricalColumn, column: Column) -> FeatureBlock:
    """Each key is a feature. A key whose value is text gives a label, such as `colour: red`.

    `ids` has an element for each row that is not dropped.
    """
    valid_rows = column.reader.select_valid(np.arange(column.reader.row_count))
    cells = column.data.take(valid_rows).combine_chunks()
    rows, keys, values = _flatten_spark_vectors(cells, column) if is_spark_vector(cells.type) else _flatten_maps(cells)
    entry_ids = ids.select_rows(rows)
    if not is_numeric_type(values.type):
        texts = cast_to_string(values).fill_null("").to_pylist()
        labels = [[] if is_missing_label(text) else [f"{key}: {text}"] for key, text in zip(keys.to_list(), texts)]
        return build_label_block(entry_ids, np.arange(len(labels)), labels, prefix="")

    def reject_entries(entry_indices: np.ndarray, problem: str) -> None:
        if len(entry_indices):
            column.raise_cell_error(valid_rows[rows[entry_indices[0]]], problem)

    weights = values.cast(pa.float64(), safe=False).fill_null(0).to_numpy()
    reject_entries(np.flatnonzero(~(np.abs(weights) <= np.finfo(np.float32).max)), "has a value that is not finite.")
    shape = len(ids.categories), len(keys.categories)
    matrix, order = CsrMatrix.from_entries(entry_ids.codes, keys.codes, weights, shape)
    is_duplicate = matrix.mask_duplicates()
    is_conflict = is_duplicate & (matrix.data != np.roll(matrix.data, -1))
    reject_entries(order[is_conflict], "differs from another value for the same id and key.")
    return FeatureBlock(keys.categories, matrix.filter_entries(~is_duplicate & (matrix.data != 0)))


def _flatten_maps(maps: Any) -> tuple[np.ndarray, CategoricalColumn, Any]:
    """The row, the key and the value of each entry."""
    lists = maps.cast(pa.list_(pa.struct([maps.type.key_field, maps.type.item_field])))
    keys, values = lists.flatten().flatten()
    encoded_keys = cast_to_string(keys).dictionary_encode()
    names = list(map(clean_label, encoded_keys.dictionary.to_pylist()))
    categories = sort_ids(list(set(names)))
    codes = Vocabulary(categories).get_indices(names)[encoded_keys.indices.to_numpy()]
    return pc.list_parent_indices(lists).to_numpy(), CategoricalColumn(codes, categories), values


def _flatten_spark_vectors(vectors: Any, column: Column) -> tuple[np.ndarray, CategoricalColumn, Any]:
    """The row, the feature and the value of each entry. A dense vector has null `indices`."""
    _, _, index_lists, value_lists = vectors.flatten()
    lengths = pc.list_value_length(value_lists).fill_null(0).to_numpy()
    is_sparse = index_lists.is_valid().to_numpy(zero_copy_only=False)
    if (pc.list_value_length(index_lists).fill_null(0).to_numpy() != lengths * is_sparse).any():
        raise DataError(f"{column.label} has a sparse vector whose indices and values differ in length.")
    rows = np.repeat(np.arange(len(lengths)), lengths)
    indices = np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
    indices[is_sparse[rows]] = index_lists.flatten().to_numpy(zero_copy_only=False)
    used_indices, codes = np.unique(indices, return_inverse=True)
    names = [f"{column.name} {index + 1}" for index in used_indices]
    return rows, CategoricalColumn(codes, names), value_lists.flatten()
