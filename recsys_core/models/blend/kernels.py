"""The kernels for the blend's history weights, Gram matrices and weighted sums."""

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import inline_kernel, kernel
from recsys_core.compute.simd import get_row_range
from recsys_core.data.sparse import CsrArrays


@kernel
def centre_rows(indptr: Array, values: Array, pseudo_count: int) -> tuple[Array, Array]:
    """value - mean, where mean = the row's sum / (count + pseudo_count); and the fall in the mean without each value.

    NaN is a missing value, and gives 0 for both.
    """
    deviations, mean_shifts = np.zeros(len(values), np.float32), np.zeros(len(values), np.float32)
    for row in range(len(indptr) - 1):
        total, count = 0.0, pseudo_count
        for p in get_row_range(indptr, row):
            if not np.isnan(values[p]):
                total += values[p]
                count += 1
        for p in get_row_range(indptr, row):
            if not np.isnan(values[p]):
                deviations[p] = values[p] - total / count
                mean_shifts[p] = deviations[p] / (count - 1)
    return deviations, mean_shifts


@kernel
def count_later_entries(indptr: Array, timestamps: Array) -> Array:
    """For each entry, the number of entries in its row with a later timestamp."""
    counts = np.empty(len(timestamps), np.int64)
    for row in range(len(indptr) - 1):
        times = timestamps[indptr[row] : indptr[row + 1]]
        counts[indptr[row] : indptr[row + 1]] = len(times) - np.searchsorted(np.sort(times), times, side="right")
    return counts


@kernel
def accumulate_gram_rows(by_item: CsrArrays, by_user: CsrArrays, items: Array, columns: Array, rows: Array) -> None:
    """Adds entry (items[n], j) of X'X to rows[n, columns[j]], for each n and j."""
    for n in range(len(items)):
        sums = rows[n]
        for p in get_row_range(by_item.indptr, items[n]):
            value = by_item.data[p]
            for q in get_row_range(by_user.indptr, by_item.indices[p]):
                sums[columns[by_user.indices[q]]] += value * by_user.data[q]


@kernel
def assemble_gram(popular_gram: Array, popular_indices: Array, other_rows: Array) -> Array:
    """The symmetric Gram matrix of some items.

    Args:
        popular_gram: The precomputed Gram matrix of the popular items.
        popular_indices: Each item's index in `popular_gram`, or -1.
        other_rows: The result's row for each item whose index is -1, in order. Surplus columns are padding.
    """
    size = len(popular_indices)
    gram = np.empty((size, size), np.float32)
    popular, others = np.flatnonzero(popular_indices >= 0), np.flatnonzero(popular_indices < 0)
    sources = popular_indices[popular]
    for n in range(len(others)):
        for column in range(size):
            gram[others[n], column] = other_rows[n, column]
    for row in popular:
        source_row, target_row = popular_gram[popular_indices[row]], gram[row]
        for n in range(len(popular)):
            target_row[np.uint32(popular[n])] = source_row[np.uint32(sources[n])]
        for n in range(len(others)):
            target_row[np.uint32(others[n])] = other_rows[n, row]
    return gram


@inline_kernel
def _compress(z: float) -> float:
    """t(z) = z / sqrt(1 + |z|), so that no single base model dominates the sum."""
    return z / np.sqrt(np.float32(1) + abs(z))


@kernel
def compress_scores(scores: Array) -> Array:
    compressed = np.empty(scores.size, np.float32)
    for n, z in enumerate(scores.ravel()):
        compressed[n] = _compress(z)
    return compressed.reshape(scores.shape)


@kernel
def add_weighted_scores(scores: Array, scales: Array, weights: Array, totals: Array) -> None:
    """totals_ui += weights_i t(scales_u scores_ui)"""
    for user in range(len(scores)):
        user_scores, user_totals, scale = scores[user], totals[user], scales[user]
        for item in range(len(user_scores)):
            user_totals[item] += weights[item] * _compress(scale * user_scores[item])
