"""TF-IDF and BM25 weights for a matrix with a row for each of N items, as in Ferrari Dacrema et al. (2021).

    idf = ln(N / (1 + the column's nonzero count))        length = the row's sum / the mean row sum

    tf-idf    x becomes sqrt(x) idf
    bm25      x becomes (k1 + 1) x idf / (x + k1 (1 - b + b length)), with k1 = 1.2 and b = 0.75

`auto` is tf-idf, except for features that are dense, whose idf is near 0, or negative.
"""

import numpy as np
from numpy import ndarray as Array

from recsys_core.data.features import FeatureMatrix
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix, as_sparse
from recsys_core.errors import NotApplicableError, cite

_BM25_K1, _BM25_B = 1.2, 0.75


def estimate_weighting_bytes(size: DataSize) -> int:
    """The sparse copies of the features, and the temporary arrays of their weighting."""
    return 9 * size.feature_bytes


def resolve_weighting(features: FeatureMatrix, weighting: str, parameter_name: str = "weighting") -> str:
    """Replaces `auto`. Raises `NotApplicableError` if `weighting` is undefined for `features`."""
    matrix = features.matrix
    min_value = (matrix.data if isinstance(matrix, CsrMatrix) else matrix).min(initial=0)
    if weighting == "auto":
        return "tf-idf" if isinstance(matrix, CsrMatrix) and min_value >= 0 else "none"
    if weighting != "none" and min_value < 0:
        raise NotApplicableError(
            f"{weighting} needs non-negative features, and the lowest value is {min_value:g}. "
            f"Use {cite(parameter_name, 'none')}."
        )
    return weighting


def to_nonzero_entries(features: FeatureMatrix) -> CsrMatrix:
    """The features without stored zeros, which would count towards a column's nonzero count."""
    matrix = as_sparse(features.matrix)
    return matrix if matrix.data.all() else matrix.filter_entries(matrix.data != 0)


def apply_weighting(matrix: CsrMatrix, weighting: str) -> CsrMatrix:
    """`matrix` has a row for each item and, unless `weighting` is none, only positive entries."""
    if weighting == "none" or not len(matrix):
        return matrix
    idf = _compute_idf(matrix.nnz_per_column, matrix.row_count)
    lengths = matrix.repeat_per_entry(_compute_lengths(matrix.sum_per_row(matrix.data)))
    return matrix.with_data(_compute_term_frequencies(matrix.data, lengths, weighting) * idf[matrix.indices])


def compute_item_factors(interactions: CsrMatrix, weighting: str) -> Array:
    """For each item, the weight of its entries in B' before they are multiplied by the user's idf."""
    lengths = _compute_lengths(interactions.nnz_per_column)
    return _compute_term_frequencies(np.ones_like(lengths), lengths, weighting)


def weight_histories(histories: CsrMatrix, interactions: CsrMatrix, weighting: str) -> CsrMatrix:
    """Weights the 0/1 rows of `histories` as columns of B', whose rows have the lengths of the training data's."""
    if weighting == "none":
        return histories
    idf = _compute_idf(histories.nnz_per_row, histories.column_count)
    item_factors = compute_item_factors(interactions, weighting)
    return histories.with_data(item_factors[histories.indices] * histories.repeat_per_entry(idf))


def _compute_idf(nonzero_counts: Array, item_count: int) -> Array:
    return np.asarray(np.log(item_count / (1.0 + nonzero_counts)), np.float32)


def _compute_lengths(row_sums: Array) -> Array:
    return np.asarray(row_sums / row_sums.mean(), np.float32)


def _compute_term_frequencies(values: Array, lengths: Array, weighting: str) -> Array:
    if weighting == "bm25":
        return np.asarray((_BM25_K1 + 1) * values / (values + _BM25_K1 * (1 - _BM25_B + _BM25_B * lengths)))
    return np.asarray(np.sqrt(values))
