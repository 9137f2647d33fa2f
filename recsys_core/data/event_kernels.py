"""The numba kernels of `EventLog`. Each works on the users from `start` up to `stop`, and `p` indexes an event."""

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import kernel
from recsys_core.compute.simd import get_row_range
from recsys_core.data.sparse import CsrArrays

_MAX_INSERTION_SORT_LENGTH = 48
_MAX_RANK_SORT_LENGTH = 256


@kernel
def group_rows_by_user(start: int, stop: int, users: Array, indptr: Array, order: Array) -> None:
    """Fills these users' ranges of `order` with the indices of their rows in `users`, ascending."""
    cursors = indptr[start:stop].astype(np.uint32)
    rows = np.empty(4096, np.uint32)
    for first_row in range(0, len(users), len(rows)):
        row_count = 0
        for row in range(first_row, min(first_row + len(rows), len(users))):
            rows[row_count] = row
            is_in_range = np.uint64(np.int64(users[row]) - start) < np.uint64(stop - start)
            row_count += int(is_in_range)  # A branch here would be unpredictable.
        for selected_row in rows[:row_count]:
            cursor_index = np.uint64(np.int64(users[selected_row]) - start)
            order[cursors[cursor_index]] = selected_row
            cursors[cursor_index] += 1


@kernel
def count_pairs(start: int, stop: int, indptr: Array, items: Array, item_count: int, pair_counts: Array) -> None:
    latest_user_by_item = np.full(item_count, -1, np.int32)
    for user in range(start, stop):
        pair_count = 0
        for p in get_row_range(indptr, user):
            pair_count += latest_user_by_item[items[p]] != user
            latest_user_by_item[items[p]] = user
        pair_counts[user] = pair_count


@kernel
def sum_pairs(
    start: int, stop: int, events: CsrArrays, timestamps: Array, item_count: int, pairs: CsrArrays, first_times: Array
) -> None:
    """Fills the items and net weights of `pairs`, and `first_times` unless `timestamps` is empty."""
    max_pair_count = np.diff(pairs.indptr[start : stop + 1]).max()
    # A user's pairs are numbered by their first event, and `pair_by_item` offsets that by the user's first pair.
    pair_by_item = np.full(item_count, -1, np.int64)
    items, first_events = np.empty(max_pair_count, np.uint32), np.empty(max_pair_count, np.uint32)
    sums, magnitudes = np.empty(max_pair_count), np.empty(max_pair_count)
    for user in range(start, stop):
        first_pair, pair_count = pairs.indptr[user], 0
        for p in get_row_range(events.indptr, user):
            item = events.indices[p]
            if pair_by_item[item] < first_pair:
                pair_by_item[item] = first_pair + pair_count
                items[pair_count], first_events[pair_count] = item, p
                sums[pair_count], magnitudes[pair_count] = 0.0, 0.0
                pair_count += 1
            number = np.uint64(pair_by_item[item] - first_pair)
            sums[number] += events.data[p]
            magnitudes[number] += abs(events.data[p])
        _sort_distinct(items, pair_count, pairs.indices[first_pair : first_pair + pair_count])
        for pair in get_row_range(pairs.indptr, user):
            number = np.uint64(pair_by_item[pairs.indices[pair]] - first_pair)
            # In float32, 0.1 + 0.2 - 0.3 leaves a residue, which must not make the pair a positive.
            is_cancelled = abs(sums[number]) <= 1e-7 * magnitudes[number]
            pairs.data[pair] = 0.0 if is_cancelled else sums[number]
            if len(timestamps):
                first_times[pair] = timestamps[first_events[number]]


@kernel
def _sort_distinct(values: Array, count: int, result: Array) -> None:
    """Writes the distinct `values[:count]` to `result` in ascending order, and may overwrite them."""
    if count > _MAX_RANK_SORT_LENGTH:
        _merge_sort(values, count, result)
        return
    for index in range(np.uint64(count)):
        rank = np.uint32(0)
        for other in range(np.uint64(count)):  # It takes quadratic time, but vectorises.
            rank = np.uint32(rank + (values[other] < values[index]))
        result[rank] = values[index]


@kernel
def _merge_sort(values: Array, count: int, result: Array) -> None:
    """A bottom-up merge sort with a branchless merge."""
    source, target, width = values, result, 1
    while width < count:
        for low in range(0, count, 2 * width):
            middle, high = min(low + width, count), min(low + 2 * width, count)
            left, right, cursor = low, middle, low
            while left < middle and right < high:
                takes_left = source[left] <= source[right]
                target[cursor] = min(source[left], source[right])
                left += takes_left
                right += 1 - takes_left
                cursor += 1
            for p in range(left, middle):
                target[cursor + p - left] = source[p]
            for p in range(right, high):
                target[p] = source[p]
        source, target, width = target, source, 2 * width
    for p in range(count):
        result[p] = source[p]


@kernel
def mask_events_on_pairs(
    start: int,
    stop: int,
    indptr: Array,
    items: Array,
    pair_indptr: Array,
    pair_items: Array,
    item_count: int,
    mask: Array,
) -> None:
    latest_user_by_item = np.full(item_count, -1, np.int64)
    for user in range(start, stop):
        for pair in get_row_range(pair_indptr, user):
            latest_user_by_item[pair_items[pair]] = user
        for p in get_row_range(indptr, user):
            mask[p] = latest_user_by_item[items[p]] == user


@kernel
def find_unsorted_users(indptr: Array, timestamps: Array) -> Array:
    """Returns a mask of the users who have an event that is earlier than the preceding one, or has no time."""
    is_unsorted = np.zeros(len(indptr) - 1, np.bool_)
    for user in range(len(indptr) - 1):
        for p in range(indptr[user] + 1, indptr[user + 1]):
            if not timestamps[p] >= timestamps[p - 1]:
                is_unsorted[user] = True
                break
    return is_unsorted


@kernel
def sort_users_by_time(users: Array, indptr: Array, timestamps: Array, order: Array) -> None:
    """Stably sorts each of `users`' ranges of `timestamps`, and permutes `order` alike. NaN sorts last."""
    for user in users:
        start, stop = indptr[user], indptr[user + 1]
        if stop - start <= _MAX_INSERTION_SORT_LENGTH:
            for p in range(start + 1, stop):
                timestamp, row, cursor = timestamps[p], order[p], p
                while cursor > start and not (np.isnan(timestamp) or timestamps[cursor - 1] <= timestamp):
                    timestamps[cursor], order[cursor] = timestamps[cursor - 1], order[cursor - 1]
                    cursor -= 1
                timestamps[cursor], order[cursor] = timestamp, row
            continue
        permutation = np.argsort(timestamps[start:stop], kind="mergesort")
        unsorted_timestamps, unsorted_order = timestamps[start:stop].copy(), order[start:stop].copy()
        for offset in range(stop - start):
            timestamps[start + offset] = unsorted_timestamps[permutation[offset]]
            order[start + offset] = unsorted_order[permutation[offset]]
