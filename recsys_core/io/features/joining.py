"""Joining feature tables into one feature matrix and one list of titles."""

from collections import Counter

import numpy as np

from recsys_core.compute.messages import log_info
from recsys_core.data.features import FeatureMatrix, take_rows
from recsys_core.data.sparse import CsrMatrix, as_dense, as_sparse
from recsys_core.data.vocabulary import Vocabulary
from recsys_core.errors import DataError, cite, quote_values
from recsys_core.io.features.feature_table import FeatureTable


def check_any_id_matches(table: FeatureTable, known_ids: list[str], entity: str) -> None:
    """`entity` is "item" or "user"."""
    if (Vocabulary(known_ids).get_indices(table.ids) < 0).all():
        advice = f"; {cite('feature_key')} names the id column" if entity == "item" else ""
        raise DataError(
            f"No {entity} in {table.label} is in the data: its ids look like {quote_values(table.ids[:3])}, and "
            f"the data's like {quote_values(known_ids[:3])}. Ids must match as text{advice}."
        )


def join_titles(tables: list[FeatureTable], item_ids: list[str]) -> list[str]:
    """Returns each item's title from the last table that has one, or else an empty string."""
    titles = [""] * len(item_ids)
    for table in tables:
        if table.titles:
            for index, row in enumerate(Vocabulary(table.ids).get_indices(item_ids).tolist()):
                if row >= 0 and table.titles[row]:
                    titles[index] = table.titles[row]
    return titles


def join_features(tables: list[FeatureTable], item_ids: list[str], quiet: bool = False) -> FeatureMatrix | None:
    """Returns the features of `item_ids`, or None if there are none. `quiet` suppresses the note on rescaling."""
    tables = [table for table in tables if table.feature_names]
    matrices = []
    for table in tables:
        max_magnitude = max(_compute_max_magnitude(block.matrix) for block in table.blocks)
        factor = 1.0
        if len(tables) > 1 and max_magnitude > 1:
            factor = 1 / max_magnitude
            if not quiet:
                log_info(f"{table.label}: values are divided by {max_magnitude:g}, to match the other files' scale.")
        elif max_magnitude and not 1e-4 < max_magnitude < 1e4:
            # A power of two changes no similarity, and keeps the squares within the range of float32.
            factor = 2.0 ** -np.ceil(np.log2(max_magnitude))
        matrices += [_scale_in_place(matrix, factor) for matrix in select_block_rows(table, item_ids)]
    return concatenate_blocks([name for table in tables for name in table.feature_names], matrices) if tables else None


def select_block_rows(table: FeatureTable, ids: list[str]) -> list[np.ndarray | CsrMatrix]:
    """Copies each block with a row for each of `ids`. The row is empty if `table` lacks that id."""
    rows = Vocabulary(table.ids).get_indices(ids)
    return [take_rows(block.matrix, rows) for block in table.blocks]


def _get_values(matrix: np.ndarray | CsrMatrix) -> np.ndarray:
    return matrix.data if isinstance(matrix, CsrMatrix) else matrix


def _compute_max_magnitude(matrix: np.ndarray | CsrMatrix) -> float:
    values = _get_values(matrix)
    return float(max(values.max(initial=0), -values.min(initial=0)))


def _scale_in_place(matrix: np.ndarray | CsrMatrix, factor: float) -> np.ndarray | CsrMatrix:
    if factor != 1:
        np.multiply(_get_values(matrix), np.float64(factor), out=_get_values(matrix), casting="same_kind")
    return matrix


def concatenate_blocks(names: list[str], matrices: list[np.ndarray | CsrMatrix]) -> FeatureMatrix:
    """Concatenates the columns of `matrices`. The result is dense if its nonempty rows are at least 25% nonzero."""
    names = _deduplicate_names(names)
    nnz_per_row = sum(
        matrix.nnz_per_row if isinstance(matrix, CsrMatrix) else np.count_nonzero(matrix, axis=1) for matrix in matrices
    )
    if 4 * np.sum(nnz_per_row) >= np.count_nonzero(nnz_per_row) * len(names) > 0:
        dense = list(map(as_dense, matrices))
        return FeatureMatrix(names, np.hstack(dense) if len(dense) > 1 else dense[0], None)
    entries, offset = [], 0
    for sparse in map(as_sparse, matrices):
        entries.append((sparse.get_row_indices(), sparse.indices + offset, sparse.data))
        offset += sparse.column_count
    rows, columns, values = map(np.concatenate, zip(*entries))
    shape = matrices[0].shape[0], len(names)
    return FeatureMatrix(names, None, CsrMatrix.from_entries(rows, columns, values, shape)[0])


def _deduplicate_names(names: list[str]) -> list[str]:
    """The second occurrence of "genre" becomes "genre (2)"."""
    unique_names, counts = [], Counter[str]()
    for name in names:
        counts[name] += 1
        unique_names.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return unique_names
