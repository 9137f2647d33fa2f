"""The kernel that finds the top k rated neighbours of each query pair, and averages over them.

A pair is (item, user) for item kNN and (user, item) for user kNN; these comments use item kNN's terms. A *rank* is an
index into an item's sorted neighbours. The ranks of all the user's rated items are looked up, the lowest are selected
as candidates by SIMD comparisons, and the candidates are sorted by counting bits in a bitmap.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import inline_kernel, kernel
from recsys_core.compute.simd import count_set_bits, count_trailing_zeros, get_row_range, mask_less_than, prefetch
from recsys_core.data.sparse import CsrArrays
from recsys_core.models.knn.similarity_kernels import MAX_PREFETCHED_VALUES, VALUES_PER_CACHE_LINE

_WORD_BITS = 64
_ONE, _UNSIGNED_WORD_BITS = np.uint64(1), np.uint64(_WORD_BITS)


class SearchBuffers(NamedTuple):
    """One thread's working arrays."""

    # Each column's rank among the current row's neighbours, or the column count if it is not a neighbour.
    rank_by_column: Array
    # The rank of each of the user's rated items, and the indices of the candidates among them.
    ranks: Array
    candidates: Array
    # A bit for each candidate's rank, and for each word the number of set bits in the preceding words.
    bitmap: Array
    prefix_counts: Array
    # The candidates in ascending order of rank.
    sorted_candidates: Array

    @staticmethod
    def allocate(column_count: int, max_rating_count: int) -> SearchBuffers:
        rank_type = np.uint16 if column_count < 2**16 else np.uint32  # 16-bit ranks fit the L1 cache.
        word_count = column_count // _WORD_BITS + 1
        return SearchBuffers(
            rank_by_column=np.full(column_count, column_count, rank_type),
            ranks=np.empty(max_rating_count + _WORD_BITS, rank_type),
            candidates=np.empty(max_rating_count, np.uint32),
            bitmap=np.zeros(word_count, np.uint64),
            prefix_counts=np.empty(word_count, np.uint32),
            sorted_candidates=np.empty(max_rating_count, np.uint32),
        )


@inline_kernel
def _prefetch_next_query(pair: int, query_pairs: CsrArrays, ratings: CsrArrays) -> None:
    last = len(query_pairs.indices) - 1
    prefetch(ratings.indptr, np.int64(query_pairs.indices[np.minimum(np.int64(pair) + 4, last)]))
    query_column = query_pairs.indices[np.minimum(np.int64(pair) + 1, last)]
    start = ratings.indptr[query_column]
    stop = min(ratings.indptr[query_column + 1], start + MAX_PREFETCHED_VALUES)
    for offset in range(start, stop, VALUES_PER_CACHE_LINE):
        prefetch(ratings.indices, offset)


@inline_kernel
def _look_up_ranks(columns: Array, start: int, rating_count: int, rank_by_column: Array, ranks: Array) -> None:
    """Fills `ranks`, and pads it by one word with the rank of a non-neighbour."""
    for t in range(np.uint64(rating_count)):
        ranks[t] = rank_by_column[columns[np.uint64(start) + t]]
    for t in range(_UNSIGNED_WORD_BITS):
        ranks[np.uint64(rating_count) + t] = len(rank_by_column)


@inline_kernel
def _count_below(ranks: Array, rating_count: int, limit: int) -> int:
    count = 0
    for offset in range(0, rating_count, _WORD_BITS):
        count += count_set_bits(mask_less_than(ranks, offset, limit))
    return count


@inline_kernel
def _find_rank_limit(k: int, ranks: Array, rating_count: int, neighbour_count: int) -> int:
    """By interpolation search, a limit with k or slightly more `ranks` below it, or else `neighbour_count`."""
    max_count = k + k // 2 + 4
    low, low_count = 0, 0
    high, high_count = neighbour_count, _count_below(ranks, rating_count, neighbour_count)
    while high_count > max_count and high - low > 1:
        fraction = ((k + max_count) // 2 - low_count) / (high_count - low_count)
        fraction = min(max(fraction, 0.02), 0.9)  # Guarantees progress where the ranks are skewed.
        middle = low + 1 + int(fraction * (high - low - 1))
        middle_count = _count_below(ranks, rating_count, middle)
        if middle_count < k:
            low, low_count = middle, middle_count
        else:
            high, high_count = middle, middle_count
    return high


@inline_kernel
def _select_candidates(limit: int, ranks: Array, rating_count: int, candidates: Array) -> int:
    count = 0
    for offset in range(0, rating_count, _WORD_BITS):
        word = mask_less_than(ranks, offset, limit)
        while word:
            candidates[np.uint64(count)] = np.uint64(offset) + count_trailing_zeros(word)
            count += 1
            word &= word - _ONE
    return count


@inline_kernel
def _sort_candidates(candidate_count: int, limit: int, buffers: SearchBuffers) -> int:
    """Fills `sorted_candidates` and returns their count. A candidate's position is the number of lower set bits."""
    _, ranks, candidates, bitmap, prefix_counts, sorted_candidates = buffers
    word_count = np.uint64((limit + _WORD_BITS - 1) // _WORD_BITS)
    for n in range(np.uint64(candidate_count)):
        rank = np.uint64(ranks[candidates[n]])
        bitmap[rank // _UNSIGNED_WORD_BITS] |= _ONE << (rank % _UNSIGNED_WORD_BITS)
    count = 0
    for word in range(word_count):
        prefix_counts[word] = count
        count += count_set_bits(bitmap[word])
    for n in range(np.uint64(candidate_count)):
        rank = np.uint64(ranks[candidates[n]])
        lower_bits = bitmap[rank // _UNSIGNED_WORD_BITS] & ((_ONE << (rank % _UNSIGNED_WORD_BITS)) - _ONE)
        position = prefix_counts[rank // _UNSIGNED_WORD_BITS] + count_set_bits(lower_bits)
        sorted_candidates[np.uint64(position)] = candidates[n]
    for word in range(word_count):
        bitmap[word] = 0
    return count


@kernel
def compute_neighbour_means(
    start_row: int,
    stop_row: int,
    table_offset: int,
    neighbours: CsrArrays,
    regression_coefficients: Array,
    query_pairs: CsrArrays,
    ratings: CsrArrays,
    channels: Array,
    k_values: Array,
    buffers: SearchBuffers,
    means: Array,
    has_neighbours: Array,
) -> None:
    """means[k, channel, pair] = sum s * channel / sum |s| over the pair's top k rated neighbours, for all `k_values`.

    Row i of `query_pairs` is row `i - table_offset` of `neighbours`.
    """
    rank_by_column, ranks, candidates, _, _, sorted_candidates = buffers
    channel_count, max_k = channels.shape[1], min(k_values[-1], len(rank_by_column))
    for row in range(start_row, stop_row):
        if query_pairs.indptr[row] == query_pairs.indptr[row + 1]:
            continue
        row_offset = np.uint64(neighbours.indptr[row - table_offset])
        neighbour_count = neighbours.indptr[row - table_offset + 1] - neighbours.indptr[row - table_offset]
        for entry in get_row_range(neighbours.indptr, row - table_offset):
            rank_by_column[neighbours.indices[entry]] = entry - row_offset
        for pair in get_row_range(query_pairs.indptr, row):
            _prefetch_next_query(pair, query_pairs, ratings)
            start = ratings.indptr[query_pairs.indices[pair]]
            rating_count = ratings.indptr[query_pairs.indices[pair] + 1] - start
            _look_up_ranks(ratings.indices, start, rating_count, rank_by_column, ranks)
            limit = _find_rank_limit(max_k, ranks, rating_count, neighbour_count)
            candidate_count = _select_candidates(limit, ranks, rating_count, candidates)
            for t in range(np.uint64(candidate_count)):
                prefetch(channels, (start + candidates[t]) * channel_count)
            count = _sort_candidates(candidate_count, limit, buffers)
            has_neighbours[pair] = count > 0
            for channel in range(channel_count):
                weighted_sum = weight_sum = 0.0
                used_count = 0
                for n in range(len(k_values)):
                    for t in range(np.uint64(used_count), np.uint64(min(k_values[n], count))):
                        entry = row_offset + ranks[sorted_candidates[t]]
                        s = np.float64(neighbours.data[entry])
                        value = channels[np.uint64(start) + sorted_candidates[t], channel]
                        if len(regression_coefficients):
                            slope, intercept = regression_coefficients[0, entry], regression_coefficients[1, entry]
                            value = slope * value + intercept
                        weighted_sum += s * value
                        weight_sum += abs(s)
                    used_count = min(k_values[n], count)
                    means[n, channel, pair] = weighted_sum / weight_sum if count else 0.0
        for entry in get_row_range(neighbours.indptr, row - table_offset):
            rank_by_column[neighbours.indices[entry]] = len(rank_by_column)
