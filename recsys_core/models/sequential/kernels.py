"""The kernels of the sequential models. `p` indexes an event."""

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import kernel
from recsys_core.compute.simd import LANES, get_row_range, load, prefetch, splat, store
from recsys_core.data.sparse import CsrArrays


@kernel
def count_transitions(
    start: int, stop: int, occurrences: CsrArrays, sequences: CsrArrays, weights: Array, once_per_user: bool
) -> tuple[Array, Array, Array]:
    """The row counts, columns and values of `transitions.count_transitions`, for the rows `start` to `stop`.

    `occurrences` is the transposed `sequences`, with each event's index in the bits of its value. Sums of the float32
    `weights` are taken in float64, so that equal sums tie whatever the order of their terms.
    """
    item_count, window, events = len(occurrences.indptr) - 1, len(weights), occurrences.data.view(np.uint32)
    capacity = min((occurrences.indptr[stop] - occurrences.indptr[start]) * window, (stop - start) * item_count)
    columns, values = np.empty(capacity + 1, np.uint32), np.empty(capacity + 1, np.float32)
    sums, row_counts, cursor = np.zeros(item_count), np.zeros(stop - start, np.int64), np.uint64(0)
    # For each target: the occurrence that began the latest user's run, and that user's largest weight.
    latest_runs = np.full(item_count * once_per_user, -1, np.int64)
    run_weights = np.zeros(len(latest_runs))
    for source in range(start, stop):
        first, run, previous_user = cursor, np.int64(-1), -1
        for occurrence in get_row_range(occurrences.indptr, source):
            user, p = occurrences.indices[occurrence], np.uint64(events[occurrence]) + np.uint64(1)
            prefetch(sequences.indices, np.int64(events[np.minimum(np.int64(occurrence) + 8, len(events) - 1)]) + 1)
            if user != previous_user:
                run, previous_user = np.int64(occurrence), user
            for distance in range(np.uint64(min(window, sequences.indptr[user + 1] - np.int64(p)))):
                target, weight = sequences.indices[p + distance], np.float64(weights[distance])
                if once_per_user:
                    counted = run_weights[target] if latest_runs[target] == run else 0.0
                    latest_runs[target], run_weights[target] = run, max(weight, counted)
                    weight = np.maximum(weight - counted, 0.0)
                columns[cursor] = target
                cursor += np.uint64(sums[target] == 0)  # A branch here would be unpredictable.
                sums[target] += weight
        for entry in range(first, cursor):
            values[entry], sums[columns[entry]] = sums[columns[entry]], 0.0
        row_counts[source - start] = cursor - first
    return row_counts, columns[:cursor], values[:cursor]


@kernel
def weigh_latest_events(sequences: CsrArrays, weight_table: Array, histories: CsrArrays) -> None:
    """Fills each row of `histories` with the user's latest items, newest first, and their weights."""
    for user in range(len(histories.indptr) - 1):
        start, length = histories.indptr[user], histories.indptr[user + 1] - histories.indptr[user]
        for age in range(length):
            histories.indices[start + age] = sequences.indices[sequences.indptr[user + 1] - 1 - age]
            histories.data[start + age] = weight_table[length, age]


@kernel
def fill_panels(start: int, stop: int, matrix: CsrArrays, panels: Array) -> None:
    """Writes the rows `start` to `stop` into `panels`, of shape (panel_count, row_count, 2 `LANES`)."""
    width = np.uint32(2 * LANES)
    for row in range(start, stop):
        for entry in get_row_range(matrix.indptr, row):
            panels[matrix.indices[entry] // width, row, matrix.indices[entry] % width] = matrix.data[entry]


@kernel
def accumulate_panel_product(left: CsrArrays, panels: Array, product: Array) -> None:
    """product += left @ the matrix in `panels`"""
    width = 2 * LANES
    sums = np.empty(width, np.float32)
    for index, panel in enumerate(panels):
        first_column = index * width
        if len(left.indices) > len(panel):  # Most of the panel is needed, and it loads faster in order.
            for line_start in range(0, panel.size, LANES):
                prefetch(panel, line_start)
        for row in range(len(product)):
            low, high = splat(0.0), splat(0.0)
            for entry in get_row_range(left.indptr, row):
                offset, value = np.int64(left.indices[entry]) * width, splat(left.data[entry])
                low = low + value * load(panel, offset)
                high = high + value * load(panel, offset + LANES)
            store(sums, 0, low)
            store(sums, LANES, high)
            for column in range(np.uint64(min(width, product.shape[1] - first_column))):
                product[row, np.uint64(first_column) + column] += sums[column]


@kernel
def weigh_basket_events(
    sequences: CsrArrays,
    is_basket_start: Array,
    item_count: int,
    max_groups: int,
    basket_decay: float,
    group_decay: float,
) -> Array:
    """Each event's term in its user's TIFU-KNN vector. It is 0 for a repeat within a basket."""
    weights, latest_baskets = np.zeros(len(is_basket_start), np.float32), np.full(item_count, -1, np.int64)
    for user in range(len(sequences.indptr) - 1):
        start, stop = sequences.indptr[user], sequences.indptr[user + 1]
        basket_count = int(np.count_nonzero(is_basket_start[start:stop]))
        group_count = max(min(basket_count, max_groups), 1)
        small_size, large_count = divmod(basket_count, group_count)
        small_count = group_count - large_count
        basket, basket_start, weight = -1, start, 0.0
        for p in range(start, stop):
            if is_basket_start[p]:
                basket, basket_start = basket + 1, p
                # The latest `large_count` groups have one basket more.
                is_large = basket >= small_count * small_size
                size = small_size + is_large
                group = (basket + small_count * is_large) // size
                decay = basket_decay ** (basket_count - 1 - basket) * group_decay ** (max_groups - 1 - group)
                weight = decay / (size * group_count)
            if latest_baskets[sequences.indices[p]] != basket_start:
                latest_baskets[sequences.indices[p]], weights[p] = basket_start, weight
    return weights
