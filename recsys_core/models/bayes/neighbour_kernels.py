"""The kernels of `residual_neighbours`, whose docstring defines a, e and w."""

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import kernel, reduction_kernel
from recsys_core.compute.simd import get_row_range
from recsys_core.data.sparse import CsrArrays

NEIGHBOUR_COUNT = 64


@kernel
def _replace_heap_minimum(heap: Array, key: int) -> None:
    node = 0
    while 2 * node + 1 < NEIGHBOUR_COUNT:
        child = 2 * node + 1
        if child + 1 < NEIGHBOUR_COUNT:
            child += heap[child + 1] < heap[child]
        if heap[child] >= key:
            break
        heap[node], node = heap[child], child
    heap[node] = key


@kernel
def select_neighbours(
    start: int, end: int, by_item: CsrArrays, by_user: CsrArrays, user_weights: Array, scales: Array, costs: Array
) -> tuple[Array, Array, Array]:
    """For each item i from `start` to `end`: its neighbours j, their co-occurrence times scales_j, and sum_u e_ui e_uj.

    Each has shape (end - start, `NEIGHBOUR_COUNT`), padded with zeros. `costs` is each item's number of products.
    """
    item_count, shape = len(scales), (end - start, NEIGHBOUR_COUNT)
    neighbours = np.zeros(shape, np.uint32)
    cooccurrences, products = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    sums, similarities = np.zeros((item_count, 2), np.float32), np.empty(item_count + 1, np.float32)
    candidates, last_visitors = np.empty(item_count + 1, np.uint32), np.full(item_count, -1)
    # Positive floats sort as their bits do. The low half of a key is the item, such that the lowest index wins a tie.
    bits, heap = similarities.view(np.int32), np.empty(NEIGHBOUR_COUNT, np.int64)
    for row, item in enumerate(range(start, end)):
        for p in get_row_range(by_item.indptr, item):
            weight, residual = user_weights[by_item.indices[p]], by_item.data[p]
            for q in get_row_range(by_user.indptr, by_item.indices[p]):
                other = by_user.indices[q]
                sums[other, 0] += weight
                sums[other, 1] += residual * by_user.data[q]
        sums[item, 0], count = 0, 0
        if costs[item] >= item_count:
            for n in range(item_count):
                candidates[count] = n
                count += (sums[n, 0] > 0) | (n == item)
        else:  # A second traversal is faster than a scan of all items.
            for p in get_row_range(by_item.indptr, item):
                for q in get_row_range(by_user.indptr, by_item.indices[p]):
                    candidates[count] = other = by_user.indices[q]
                    count += last_visitors[other] != item
                    last_visitors[other] = item
        for n in range(count):
            similarities[n] = sums[candidates[n], 0] * scales[candidates[n]]
        heap[:] = item_count
        for n in range(count):
            key = (np.int64(bits[n]) << 32) + item_count - candidates[n]
            if key > heap[0]:
                _replace_heap_minimum(heap, key)
        for n in range(NEIGHBOUR_COUNT):
            if heap[n] > item_count:
                neighbours[row, n] = j = item_count - (heap[n] & 0xFFFFFFFF)
                cooccurrences[row, n], products[row, n] = sums[j, 0] * scales[j], sums[j, 1]
        for n in range(count):
            sums[candidates[n], 0] = sums[candidates[n], 1] = 0
    return neighbours, cooccurrences, products


@kernel
def sum_neighbour_residuals(weights: CsrArrays, residuals: CsrArrays, pairs: CsrArrays) -> tuple[Array, Array]:
    """sum_j w_ij e_uj and sum_j w_ij over the user's items j, for each of `pairs`."""
    item_count = len(weights.indptr) - 1
    sums, weight_sums = np.empty(len(pairs.indices), np.float32), np.empty(len(pairs.indices), np.float32)
    user_residuals, is_rated = np.zeros(item_count, np.float32), np.zeros(item_count, np.float32)
    for user in range(len(pairs.indptr) - 1):
        for p in get_row_range(residuals.indptr, user):
            user_residuals[residuals.indices[p]] = residuals.data[p]
            is_rated[residuals.indices[p]] = 1
        for p in get_row_range(pairs.indptr, user):
            total, weight_sum = np.float32(0), np.float32(0)
            for q in get_row_range(weights.indptr, pairs.indices[p]):
                total += weights.data[q] * user_residuals[weights.indices[q]]
                weight_sum += weights.data[q] * is_rated[weights.indices[q]]
            sums[p], weight_sums[p] = total, weight_sum
        for p in get_row_range(residuals.indptr, user):
            user_residuals[residuals.indices[p]] = is_rated[residuals.indices[p]] = 0
    return sums, weight_sums


@kernel
def add_term(transposed: CsrArrays, residuals: CsrArrays, damping: float, coefficient: float, scores: Array) -> None:
    """Adds `coefficient` times one term to the `scores` of all items. `transposed` is w, with a row for each j."""
    sums, divisors = np.empty(scores.shape[1], np.float32), np.empty(scores.shape[1], np.float32)
    for user in range(len(scores)):
        sums[:], divisors[:] = 0, damping
        for p in get_row_range(residuals.indptr, user):
            for q in get_row_range(transposed.indptr, residuals.indices[p]):
                sums[transposed.indices[q]] += transposed.data[q] * residuals.data[p]
                divisors[transposed.indices[q]] += transposed.data[q]
        for item in range(len(sums)):
            scores[user, item] += coefficient * sums[item] / divisors[item]


@reduction_kernel
def compute_pair_products(pairs: CsrArrays, row_vectors: Array, column_vectors: Array) -> Array:
    """The dot product of the row's and the column's vector, for each of `pairs`."""
    products = np.empty(len(pairs.indices), np.float32)
    for row in range(len(row_vectors)):
        for p in get_row_range(pairs.indptr, row):
            total = np.float32(0)
            for f in range(row_vectors.shape[1]):
                total += row_vectors[row, f] * column_vectors[pairs.indices[p], f]
            products[p] = total
    return products


@kernel
def gather_submatrix(matrix: CsrArrays, rows: Array, columns: Array, submatrix: Array) -> None:
    """Copies the entries of `matrix` in `rows` and the ascending `columns` into the dense `submatrix`."""
    for row in range(len(rows)):
        for p in get_row_range(matrix.indptr, rows[row]):
            index = np.searchsorted(columns, matrix.indices[p])
            if index < len(columns) and columns[index] == matrix.indices[p]:
                submatrix[row, index] = matrix.data[p]
