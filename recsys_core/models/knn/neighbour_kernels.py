"""Kernels that sort each row's neighbours, and average over the k most similar ones that a user has rated."""

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import inline_kernel, kernel
from recsys_core.compute.simd import get_row_range
from recsys_core.data.sparse import CsrArrays

# A smaller similarity is rounding noise around 0, and does not make a neighbour.
MIN_SIMILARITY = np.float32(1e-6)
# An item's sums over its rated neighbours: of s * value, of |s|, and of 1.
_WEIGHTED_SUM, _WEIGHT_SUM, _COUNT = range(3)


@inline_kernel
def _encode_sort_key(s: float, bits: int, j: int) -> np.uint64:
    """An integer that sorts by descending similarity `s`, whose float32 `bits` are given, then by ascending `j`."""
    descending = np.uint64(bits) if s < 0 else np.uint64(0x7FFFFFFF) - np.uint64(bits)
    return (descending << np.uint64(32)) | np.uint64(j)


@kernel
def encode_sparse_sort_keys(values: Array, columns: Array) -> Array:
    keys, bits = np.empty(len(values), np.uint64), values.view(np.uint32)
    for p in range(len(keys)):
        keys[p] = _encode_sort_key(values[p], bits[p], columns[p])
    return keys


@kernel
def encode_dense_sort_keys(
    similarity: Array, bits: Array, self_offset: int, negative: bool, keys: Array, counts: Array
) -> None:
    """Writes each row's neighbour keys, padded with the maximum key. Column `self_offset + row` is excluded."""
    for row in range(len(similarity)):
        count = np.uint64(0)
        for j in range(similarity.shape[1]):
            s = similarity[row, j]
            keys[row, count] = _encode_sort_key(s, bits[row, j], j)
            count += np.uint64(((abs(s) if negative else s) > MIN_SIMILARITY) & (j != self_offset + row))
        counts[row] = count
    max_count = 0
    for row in range(len(counts)):
        max_count = max(max_count, counts[row])
    for row in range(len(counts)):
        for t in range(counts[row], max_count):
            keys[row, t] = np.uint64(0xFFFFFFFFFFFFFFFF)


@kernel
def decode_sort_keys(keys: Array, similarity: Array, indptr: Array, neighbours: Array, weights: Array) -> None:
    """Writes the neighbours and similarities of the sorted `keys` in CSR layout."""
    for row in range(len(keys)):
        for t in range(indptr[row + 1] - indptr[row]):
            j = np.uint32(keys[row, t] & np.uint64(0xFFFFFFFF))
            neighbours[indptr[row] + t], weights[indptr[row] + t] = j, similarity[row, j]


@kernel
def compute_means_by_user(
    neighbours: CsrArrays, reverse: CsrArrays, ratings: CsrArrays, k: int, means: Array, has_neighbours: Array
) -> None:
    """Fills `means` and `has_neighbours`, of shape (user count, item count), from the values of `ratings`.

    Each rated item is accumulated into the items that have it as a neighbour, which `reverse` lists. Only an item with
    more than k rated neighbours then scans its own neighbours for the top k.
    """
    row_count, item_count = means.shape[1], len(reverse.indptr) - 1
    sums = np.zeros((row_count, 4))  # Padded, so that no item's sums span two cache lines.
    values, is_rated = np.zeros(item_count, np.float32), np.zeros(item_count, np.uint8)
    for u in range(len(means)):
        for p in get_row_range(ratings.indptr, u):
            value = ratings.data[p]
            values[ratings.indices[p]], is_rated[ratings.indices[p]] = value, 1
            for t in get_row_range(reverse.indptr, ratings.indices[p]):
                i, s = reverse.indices[t], np.float64(reverse.data[t])
                sums[i, _WEIGHTED_SUM] += s * value
                sums[i, _WEIGHT_SUM] += abs(s)
                sums[i, _COUNT] += 1
        for item in range(row_count):
            weighted_sum, weight_sum = sums[item, _WEIGHTED_SUM], sums[item, _WEIGHT_SUM]
            if sums[item, _COUNT] > k:
                weighted_sum = weight_sum = 0.0
                count = 0
                for t in get_row_range(neighbours.indptr, item):
                    j, s = neighbours.indices[t], np.float64(neighbours.data[t])
                    weighted_sum += s * values[j]
                    weight_sum += abs(s) * is_rated[j]
                    count += is_rated[j]
                    if count == k:
                        break
            has_neighbours[u, item] = weight_sum > 0
            means[u, item] = weighted_sum / weight_sum if weight_sum > 0 else 0
            sums[item, _WEIGHTED_SUM] = sums[item, _WEIGHT_SUM] = sums[item, _COUNT] = 0
        for p in get_row_range(ratings.indptr, u):
            values[ratings.indices[p]], is_rated[ratings.indices[p]] = 0, 0


@kernel
def compute_means_by_item(
    start: int, stop: int, offset: int, table: CsrArrays, raters: CsrArrays, k: int, means: Array, has_neighbours: Array
) -> None:
    """Like `compute_means_by_user`, for a range of items. It is faster with many neighbours and many users.

    An item's neighbours are scanned once, and each is accumulated into its raters who have fewer than k so far.
    Item i is row `i - offset` of `table`.
    """
    weighted_sums, weight_sums, counts = np.zeros(len(means)), np.zeros(len(means)), np.zeros(len(means), np.int32)
    for item in range(start, stop):
        for t in get_row_range(table.indptr, item - offset):
            s = np.float64(table.data[t])
            for p in get_row_range(raters.indptr, table.indices[t]):
                u = raters.indices[p]
                weight = s * (counts[u] < k)
                weighted_sums[u] += weight * raters.data[p]
                weight_sums[u] += abs(weight)
                counts[u] += 1
        for user in range(len(means)):
            has_neighbours[user, item] = weight_sums[user] > 0
            means[user, item] = weighted_sums[user] / weight_sums[user] if weight_sums[user] > 0 else 0
            weighted_sums[user] = weight_sums[user] = counts[user] = 0


@kernel
def _fill_leave_one_out_effects(
    neighbours: CsrArrays, row: int, fallback: float, rating_index_by_item: Array, values: Array, k: int, effects: Array
) -> None:
    """The drop in the mean over the top k rated neighbours when each is replaced by the next most similar one.

    `rating_index_by_item` has each item's index in `values`, or -1. `fallback` is the mean of no neighbours.
    """
    capacity = min(k, len(rating_index_by_item)) + 1
    rating_indices, weights = np.empty(capacity, np.int64), np.zeros(capacity)
    count = 0
    for t in get_row_range(neighbours.indptr, row):
        rating_index = rating_index_by_item[neighbours.indices[t]]
        if rating_index >= 0:
            rating_indices[count], weights[count] = rating_index, neighbours.data[t]
            count += 1
            if count > k:
                break
    used_count = min(count, k)
    terms = weights[:count] * values[rating_indices[:count]]
    weighted_sum, weight_sum = terms[:used_count].sum(), np.abs(weights[:used_count]).sum()
    next_term, next_weight = terms[used_count:].sum(), np.abs(weights[used_count:count]).sum()
    for n in range(used_count):
        remaining_weight = weight_sum - abs(weights[n]) + next_weight
        mean_without = (weighted_sum - terms[n] + next_term) / remaining_weight if count > 1 else fallback
        effects[rating_indices[n]] = weighted_sum / weight_sum - mean_without


@kernel
def compute_leave_one_out_effects(
    neighbours: CsrArrays, rows: Array, fallbacks: Array, rated_items: Array, values: Array, k: int, item_count: int
) -> Array:
    """The effects for one user, of shape (len(rows), len(rated_items))."""
    rating_index_by_item = np.full(item_count, -1, np.int32)
    effects = np.zeros((len(rows), len(rated_items)), np.float32)
    for rating_index in range(len(rated_items)):
        rating_index_by_item[rated_items[rating_index]] = rating_index
    for n in range(len(rows)):
        _fill_leave_one_out_effects(neighbours, rows[n], fallbacks[n], rating_index_by_item, values, k, effects[n])
    return effects
