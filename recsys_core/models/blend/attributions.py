"""Leave-one-out attributions: how far a recommended item's score falls without each item of the user's history."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import kernel, reduction_kernel
from recsys_core.compute.simd import get_row_range
from recsys_core.data.sparse import CsrArrays, CsrMatrix, build_indptr

# From this many later items on, the recency weights are negligible.
MAX_RECENCY_RANK = 100
# A leave-one-out sum below this fraction of the full sum is rounding error.
_RELATIVE_EPSILON = 1e-5


class AttributionLayout(NamedTuple):
    """Divides a flat array into a table for each user, of shape (history_length, recommendation_count)."""

    history: CsrArrays
    recommended: CsrArrays
    offsets: Array  # (user_count + 1,): the start of each table.

    @staticmethod
    def from_matrices(history: CsrMatrix, recommended: CsrMatrix) -> AttributionLayout:
        offsets = build_indptr(history.nnz_per_row * recommended.nnz_per_row)
        return AttributionLayout(history.arrays, recommended.arrays, offsets)


class LeaveOneOutWeights(NamedTuple):
    """History weights x, and how they change without the item j. Each array has a value for each history entry."""

    values: Array
    mean_shifts: Array  # Entry j is added to the weight of every other rated item.
    is_rated: Array
    recency_ranks: Array  # The number of later items in the history.
    recency_boost: float  # The relative increase in the weight of every item before j.


@kernel
def get_user_table(layout: AttributionLayout, tables: Array, user: int) -> Array:
    history, recommended = layout.history.indptr, layout.recommended.indptr
    shape = history[user + 1] - history[user], recommended[user + 1] - recommended[user]
    return tables[layout.offsets[user] : layout.offsets[user + 1]].reshape(shape)


@kernel
def gather_sparse_weights(layout: AttributionLayout, weights: CsrArrays, item_count: int) -> Array:
    """The tables of W_ji, for each history item j and recommended item i."""
    tables, table_columns = np.zeros(layout.offsets[-1], np.float32), np.full(item_count, -1, np.int32)
    for user in range(len(layout.offsets) - 1):
        table = get_user_table(layout, tables, user)
        items = layout.recommended.indices[layout.recommended.indptr[user] : layout.recommended.indptr[user + 1]]
        table_columns[items] = np.arange(len(items))
        for row in range(len(table)):
            for p in get_row_range(weights.indptr, layout.history.indices[layout.history.indptr[user] + row]):
                if table_columns[weights.indices[p]] >= 0:
                    table[row, table_columns[weights.indices[p]]] = weights.data[p]
        table_columns[items] = -1
    return tables


@reduction_kernel
def gather_low_rank_weights(layout: AttributionLayout, input_vectors: Array, output_vectors: Array) -> Array:
    """`gather_sparse_weights` for W = input_vectors output_vectors'."""
    tables, offset = np.empty(layout.offsets[-1], np.float32), 0
    for user in range(len(layout.offsets) - 1):
        for p in get_row_range(layout.history.indptr, user):
            left = input_vectors[layout.history.indices[p]]
            for q in get_row_range(layout.recommended.indptr, user):
                right, total = output_vectors[layout.recommended.indices[q]], np.float32(0)
                for f in range(len(left)):
                    total += left[f] * right[f]
                tables[offset] = total
                offset += 1
    return tables


@kernel
def _sum_leave_one_out(x: LeaveOneOutWeights, start: int, table: Array) -> Array:
    """sum_j x_j table_j over the history that begins at entry `start`: in full in row 0, and then without each j."""
    history_length, width = table.shape
    sums, rated_sums = np.zeros((history_length + 1, width), np.float32), np.zeros(width, np.float32)
    # After the cumulative sum, row r covers the items whose recency rank is at least r.
    sums_by_rank = np.zeros((MAX_RECENCY_RANK + 2 if x.recency_boost else 2, width), np.float32)
    for row in range(history_length):
        p = start + row
        rank = x.recency_ranks[p] if x.recency_boost else 0
        for n in range(width):
            sums_by_rank[rank, n] += x.values[p] * table[row, n]
            rated_sums[n] += x.is_rated[p] * table[row, n]
    for rank in range(len(sums_by_rank) - 2, -1, -1):
        for n in range(width):
            sums_by_rank[rank, n] += sums_by_rank[rank + 1, n]
    sums[0] = sums_by_rank[0]
    for row in range(history_length):
        p = start + row
        rank = x.recency_ranks[p] if x.recency_boost else 0
        for n in range(width):
            remainder = sums_by_rank[0, n] - x.values[p] * table[row, n]
            shift = x.mean_shifts[p] * (rated_sums[n] - table[row, n])
            sums[row + 1, n] = remainder + shift + np.float32(x.recency_boost) * sums_by_rank[rank + 1, n]
    return sums


@kernel
def score_leave_one_out(
    layout: AttributionLayout,
    weight_tables: Array,
    row_mean_squares: Array,
    x: LeaveOneOutWeights,
    y: LeaveOneOutWeights,
) -> tuple[Array, Array]:
    """A linear base model's z for each recommended pair, and the tables of z without each history item.

    `base_models` defines z, x and y.
    """
    full_scores = np.empty(len(layout.recommended.indices), np.float32)
    reduced_scores = np.empty(layout.offsets[-1], np.float32)
    for user in range(len(layout.offsets) - 1):
        start, end = layout.history.indptr[user], layout.history.indptr[user + 1]
        scores = _sum_leave_one_out(x, start, get_user_table(layout, weight_tables, user))
        variances = _sum_leave_one_out(y, start, row_mean_squares[layout.history.indices[start:end]].reshape(-1, 1))
        for row in range(len(scores)):
            scale = 1 / np.sqrt(variances[row, 0]) if variances[row, 0] > _RELATIVE_EPSILON * variances[0, 0] else 0
            for n in range(scores.shape[1]):
                scores[row, n] *= scale
        full_scores[layout.recommended.indptr[user] : layout.recommended.indptr[user + 1]] = scores[0]
        reduced_scores[layout.offsets[user] : layout.offsets[user + 1]] = scores[1:].ravel()
    return full_scores, reduced_scores


@kernel
def add_attributions(
    layout: AttributionLayout, full_scores: Array, reduced_scores: Array, weights: Array, tables: Array
) -> None:
    """tables += weights (full_scores - reduced_scores). `full_scores` and `weights` are by recommended pair."""
    offset = 0
    for user in range(len(layout.offsets) - 1):
        for _ in get_row_range(layout.history.indptr, user):
            for pair in get_row_range(layout.recommended.indptr, user):
                tables[offset] += weights[pair] * (full_scores[pair] - reduced_scores[offset])
                offset += 1
