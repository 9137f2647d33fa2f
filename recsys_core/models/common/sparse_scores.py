"""Scores that are a sparse product plus a term for each item, and their top items without a dense row for each user.

A *key* is an int64 that sorts as (score, priority) does: the float32 score's bits, and then a uint32 that breaks ties.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import inline_kernel, kernel
from recsys_core.compute.simd import count_trailing_zeros, get_row_range, mask_at_least
from recsys_core.data.sparse import CsrArrays, CsrMatrix

_NO_KEY = np.iinfo(np.int64).min
_LOW_BITS = 2**32 - 1
_ITEMS_PER_CHUNK = 64
# Scanning every item is faster than revisiting the products if there are fewer items than this for each product.
_ITEMS_PER_PRODUCT = 8


class SparseScores(NamedTuple):
    """scores = left @ right + item_scores. No value of `left` or `right` is negative, and -inf excludes an item."""

    left: CsrMatrix
    right: CsrMatrix
    item_scores: Array


class SparseSelector:
    """Selects the top items of rows of `left @ right + item_scores`, in time that follows the number of products.

    Args:
        right: Shape (m, item_count), without negative values.
        item_scores: Shape (item_count,).
        tie_keys: Shape (item_count,). Of two tied items, the higher key wins, and then the lower index.
    """

    def __init__(self, right: CsrMatrix, item_scores: Array, tie_keys: Array) -> None:
        self._right = right
        # Whole chunks are scanned. Adding 0 replaces -0.0, which would sort below 0.0 in a key.
        padding = -len(item_scores) % _ITEMS_PER_CHUNK
        self._item_scores = np.pad(item_scores + np.float32(0), (0, padding), constant_values=np.nan)
        self._items_by_priority = np.argsort(-tie_keys, kind="stable")[::-1].copy()
        self._priorities = np.empty(len(tie_keys), np.uint32)
        self._priorities[self._items_by_priority] = np.arange(len(tie_keys))
        ascending = self._items_by_priority[np.argsort(item_scores[self._items_by_priority], kind="stable")]
        self._default_ranking = ascending[item_scores[ascending] > -np.inf][::-1].astype(np.uint32)

    def select_top_items(self, left: CsrMatrix, excluded: CsrMatrix, n: int) -> tuple[Array, Array]:
        """Each row's `n` best items that are not in `excluded`, padded with -1; and their scores."""
        keys = np.full((left.row_count, n), _NO_KEY)
        item_arrays = self._item_scores, self._priorities, self._default_ranking
        _select_top_keys(left.arrays, self._right.arrays, *item_arrays, excluded.arrays, keys)
        keys = np.sort(keys, axis=1)[:, ::-1]
        items = np.where(keys == _NO_KEY, -1, self._items_by_priority[keys & _LOW_BITS])
        bits = (keys >> 32).astype(np.int32)
        return items, (bits ^ ((bits >> 31) & 0x7FFFFFFF)).view(np.float32)


def truncate_rows(matrix: CsrMatrix, k: int) -> CsrMatrix:
    """The `k` largest entries of each row, in no order. Lower columns win ties."""
    k = min(k, matrix.column_count)
    truncated = CsrMatrix.allocate(np.minimum(matrix.nnz_per_row, k), matrix.column_count)
    _truncate_rows(matrix.arrays, int(matrix.nnz_per_row.max(initial=0)), truncated.arrays)
    return truncated


@inline_kernel
def _encode_key(score: float, priority: int) -> int:
    bits = np.int64(np.float32(score).view(np.int32))
    return ((bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32) | np.int64(priority)  # type: ignore[return-value]


@inline_kernel
def _decode_score(key: int) -> np.float32:
    bits = key >> 32
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF)).view(np.float32)


@kernel
def _partition_keys(keys: Array, length: int, n: int) -> int:
    """Moves the `n` largest of `keys[:length]` to the front by a branchless quickselect, and returns the n-th."""
    low, high = 0, length - 1
    while low < high:
        middle = (low + high) >> 1
        pivot, keys[middle] = keys[middle], keys[high]
        boundary = np.uint64(low)
        for index in range(np.uint64(low), np.uint64(high)):
            key, keys[index] = keys[index], keys[boundary]
            keys[boundary] = key
            boundary += np.uint64(key > pivot)
        keys[high] = keys[boundary]
        keys[boundary] = pivot
        if np.int64(boundary) <= n - 1:
            low = np.int64(boundary) + 1  # type: ignore[assignment]
        if np.int64(boundary) >= n - 1:
            high = np.int64(boundary) - 1  # type: ignore[assignment]
    return keys[n - 1]


@kernel
def _truncate_rows(matrix: CsrArrays, max_length: int, truncated: CsrArrays) -> None:
    keys = np.empty(max_length, np.int64)
    for row in range(len(matrix.indptr) - 1):
        length = 0
        for p in get_row_range(matrix.indptr, row):
            keys[length] = _encode_key(matrix.data[p], _LOW_BITS - np.int64(matrix.indices[p]))
            length += 1
        start, k = truncated.indptr[row], truncated.indptr[row + 1] - truncated.indptr[row]
        if length > k:
            _partition_keys(keys, length, k)
        for index in range(k):
            truncated.indices[start + index] = _LOW_BITS - (keys[index] & _LOW_BITS)
            truncated.data[start + index] = _decode_score(keys[index])


@kernel
def _select_top_keys(
    left: CsrArrays,
    right: CsrArrays,
    item_scores: Array,
    priorities: Array,
    default_ranking: Array,
    excluded: CsrArrays,
    top_keys: Array,
) -> None:
    """Fills each row of `top_keys`, in no order.

    Products only raise scores. So the candidates are the first n allowed items of `default_ranking`, and the items
    that have a product. `keys` collects those above `min_key`, and is cut back to the best n whenever it is full.
    """
    n, item_count = top_keys.shape[1], len(item_scores)
    scores, is_skipped = item_scores.copy(), np.zeros(item_count, np.bool_)
    keys = np.empty(2 * n + _ITEMS_PER_CHUNK, np.int64)
    for row in range(len(top_keys)):
        product_count = 0
        for p in get_row_range(left.indptr, row):
            value, source = left.data[p], left.indices[p]
            product_count += right.indptr[source + 1] - right.indptr[source]
            for q in get_row_range(right.indptr, source):
                scores[right.indices[q]] += value * right.data[q]
        for p in get_row_range(excluded.indptr, row):
            is_skipped[excluded.indices[p]] = True

        length, default_count, min_key = 0, 0, np.iinfo(np.int64).max
        while length < n and default_count < len(default_ranking):
            item = default_ranking[default_count]
            default_count += 1
            if not is_skipped[item]:
                is_skipped[item] = True
                keys[length] = _encode_key(scores[item], priorities[item])
                min_key = min(min_key, keys[length])
                length += 1

        if product_count * _ITEMS_PER_PRODUCT > item_count:
            length = _scan_items(scores, item_scores, priorities, is_skipped, keys, length, n, min_key)
        else:
            min_score = _decode_score(min_key)
            for p in get_row_range(left.indptr, row):
                for q in get_row_range(right.indptr, left.indices[p]):
                    item = right.indices[q]
                    # A later visit finds the reset score, which is below `min_key`.
                    score, scores[item] = scores[item], item_scores[item]
                    if score >= min_score:
                        keys[length] = _encode_key(score, priorities[item])
                        length += (keys[length] > min_key) & ~is_skipped[item]
                        if length == 2 * n:
                            min_key, length = _partition_keys(keys, length, n), n
                            min_score = _decode_score(min_key)

        if length > n:
            _partition_keys(keys, length, n)
        for index in range(min(length, n)):
            top_keys[row, index] = keys[index]
        for index in range(default_count):
            is_skipped[default_ranking[index]] = False
        for p in get_row_range(excluded.indptr, row):
            is_skipped[excluded.indices[p]] = False


@kernel
def _scan_items(
    scores: Array,
    item_scores: Array,
    priorities: Array,
    is_skipped: Array,
    keys: Array,
    length: int,
    n: int,
    min_key: int,
) -> int:
    """Collects the keys above `min_key` from all of `scores`, resets those, and returns the new length of `keys`."""
    min_score = _decode_score(min_key)
    for start in range(0, len(scores), _ITEMS_PER_CHUNK):
        mask = mask_at_least(scores, start, min_score)
        while mask:
            item = np.uint64(start) + count_trailing_zeros(mask)
            mask &= mask - np.uint64(1)
            keys[length] = _encode_key(scores[item], priorities[item])
            length += (keys[length] > min_key) & ~is_skipped[item]
        if length >= 2 * n:
            min_key, length = _partition_keys(keys, length, n), n
            min_score = _decode_score(min_key)
    for index in range(len(scores)):
        scores[index] = item_scores[index]
    return length
