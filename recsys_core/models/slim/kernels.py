"""Coordinate descent for one column w of SLIM. With G = B'B and the target item j, it minimises

    w' (G + l2 I) w / 2 - (G_j - l1)' w        subject to w >= 0 and w_j = 0

A weight's `slope` is minus the objective's derivative, and its exact step is max(slope / (G_ii + l2), -w_i). G and w
are non-negative, so only an item with G_ij > l1 can get a weight. Each solver returns the items with a positive weight,
their weights, and whether it converged.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import inline_kernel, kernel, reduction_kernel
from recsys_core.compute.simd import LANES, get_row_range, load, splat, store
from recsys_core.data.sparse import CsrArrays

_MAX_ROUNDS, _MAX_PASSES = 200, 50
_MIN_ADDED_ITEMS = 64
# Until the last round, the working set is solved only to this fraction of the round's largest step.
_INNER_TOLERANCE = 0.03
# A pass visits the indices n * stride mod size. A fixed order converges far more slowly on correlated items.
_PRIME_STRIDES = 1_000_003, 15_485_863, 32_452_843, 49_979_687, 67_867_967, 86_028_121, 104_395_301


class Objective(NamedTuple):
    l1: np.float32
    l2: np.float32
    inverse_curvatures: Array  # 1 / (G_ii + l2)
    tolerance: np.float32


@inline_kernel
def _get_stride(pass_index: int, size: int) -> int:
    return _PRIME_STRIDES[pass_index % len(_PRIME_STRIDES)] % size


@inline_kernel
def _advance_index(index: int, stride: int, size: int) -> int:
    return index + stride - (size if index + stride >= size else 0)


@kernel
def solve_with_gram(target: int, gram: Array, objective: Objective, submatrix: Array) -> tuple[Array, Array, bool]:
    """Each round selects a working set, solves for it on a copy of its part of `gram`, and updates every slope.

    `submatrix` is a square float32 buffer, whose size is a multiple of `LANES` and limits that of the working set.
    """
    item_count = len(gram)
    weights, slopes = np.zeros(item_count, np.float32), np.empty(item_count, np.float32)
    priorities, members = np.empty(item_count, np.float32), np.empty(item_count + 1, np.uint32)
    for item in range(item_count):
        slopes[item] = np.float32(gram[target, item]) - objective.l1
    slopes[target] = -np.inf
    max_weight, is_converged = np.float32(0), False
    for _ in range(_MAX_ROUNDS):
        max_step = _compute_step_sizes(weights, slopes, objective.inverse_curvatures, priorities)
        if max_step <= objective.tolerance * max_weight:
            is_converged = True
            break
        size = _select_working_set(weights, priorities, len(submatrix), members)
        min_step = max(np.float32(_INNER_TOLERANCE) * max_step, objective.tolerance * max_weight / np.float32(2))
        solution = _solve_working_set(members[:size], gram, weights, slopes, objective, min_step, submatrix)
        _apply_solution(members[:size], solution, gram, objective.l2, weights, slopes)
        max_weight = _find_maximum(weights)
    items, values = _collect_positive(weights, members)
    return items, values, is_converged


@inline_kernel
def _find_maximum(values: Array) -> np.float32:
    """Non-negative floats sort as their bits do, and a maximum of integers is vectorised."""
    bits, maximum = values.view(np.int32), np.int32(0)
    for n in range(len(bits)):
        maximum = max(maximum, bits[n])
    return np.int32(maximum).view(np.float32)


@inline_kernel
def _collect_positive(weights: Array, buffer: Array) -> tuple[Array, Array]:
    count = 0
    for n in range(len(weights)):
        buffer[count] = n
        count += weights[n] > 0
    indices, values = np.empty(count, np.uint32), np.empty(count, np.float32)
    for n in range(count):
        indices[n], values[n] = buffer[n], weights[buffer[n]]
    return indices, values


@inline_kernel
def _compute_step_sizes(weights: Array, slopes: Array, inverse_curvatures: Array, step_sizes: Array) -> np.float32:
    """Fills `step_sizes` with the magnitude of each weight's exact step, and returns the largest."""
    for item in range(len(weights)):
        step_sizes[item] = abs(max(slopes[item] * inverse_curvatures[item], -weights[item]))
    return _find_maximum(step_sizes)


@inline_kernel
def _select_working_set(weights: Array, priorities: Array, capacity: int, members: Array) -> int:
    """Fills `members` with the items of the highest `priorities`, and returns their count.

    The items that have a weight come first, unless they would leave too little of `capacity` for the others.
    """
    support_size = 0
    for item in range(len(weights)):
        support_size += weights[item] > 0
    size = support_size + max(_MIN_ADDED_ITEMS, support_size)
    if 4 * support_size <= 3 * capacity:
        for item in range(len(weights)):
            priorities[item] = np.float32(np.inf) if weights[item] > 0 else priorities[item]
    return _select_largest(priorities.view(np.int32), min(size, capacity), members)


@inline_kernel
def _count_greater(values: Array, threshold: np.int32) -> int:
    count = np.int32(0)
    for n in range(len(values)):
        count = np.int32(count + (values[n] > threshold))
    return int(count)


@inline_kernel
def _select_largest(values: Array, size: int, indices: Array) -> int:
    """Fills `indices` with those of the largest positive int32 `values`, and returns their count of at most `size`."""
    # A bisection, which tries 0 first, finds a threshold that at most `size` values exceed.
    low, high, selected_count = -1, 2**31 - 1, 0
    while high - low > 1 and 8 * selected_count < 7 * size:
        middle = (low + high) // 2 if low >= 0 else 0
        greater_count = _count_greater(values, np.int32(middle))
        if greater_count > size:
            low = middle
        else:
            high, selected_count = middle, greater_count
    count, free_count = 0, size - selected_count if high > 0 else 0
    for n in range(len(values)):
        indices[count] = n
        count += values[n] > high
        if values[n] == high and free_count:
            count, free_count = count + 1, free_count - 1
    return count


@kernel
def _solve_working_set(
    members: Array, gram: Array, weights: Array, slopes: Array, objective: Objective, min_step: float, submatrix: Array
) -> Array:
    """The weights of `members` after a pass in which no step exceeds `min_step`. The other weights are fixed."""
    size, width = len(members), (len(members) + LANES - 1) // LANES * LANES
    solution, inverse_curvatures = np.empty(size, np.float32), np.empty(size, np.float32)
    local_slopes, rows, row_count = np.zeros(width, np.float32), submatrix.reshape(-1), 0
    # Many members never move, so a row of `gram` is copied at its member's first step.
    row_offsets = np.empty(size, np.int64)
    for n in range(size):
        solution[n], local_slopes[n], row_offsets[n] = weights[members[n]], slopes[members[n]], -1
        inverse_curvatures[n] = objective.inverse_curvatures[members[n]]
    for pass_index in range(_MAX_PASSES):
        n, stride, max_step = 0, _get_stride(pass_index, size), np.float32(0)
        for _ in range(size):
            n = _advance_index(n, stride, size)
            step = max(local_slopes[n] * inverse_curvatures[n], -solution[n])
            if step == 0:
                continue
            if row_offsets[n] < 0:
                row_offsets[n], row_count = row_count * width, row_count + 1
                _gather_row(gram, members[n], members, rows, row_offsets[n], width)
                rows[row_offsets[n] + n] += objective.l2
            solution[n] += step
            max_step = max(max_step, abs(step))
            steps, offset = splat(step), row_offsets[n]
            for m in range(0, width, LANES):
                store(local_slopes, m, load(local_slopes, m) - steps * load(rows, offset + m))
        if max_step <= min_step:
            break
    return solution


@inline_kernel
def _gather_row(gram: Array, item: int, members: Array, rows: Array, offset: int, width: int) -> None:
    source, row = gram[item], rows[offset : offset + width]
    store(row, width - LANES, splat(0.0))
    for m in range(len(members)):
        row[m] = source[members[m]]


@reduction_kernel
def _apply_solution(members: Array, solution: Array, gram: Array, l2: float, weights: Array, slopes: Array) -> None:
    """Sets the `weights` of `members` to `solution`, and updates `slopes` with four rows of `gram` at a time."""
    items, changes, count = np.zeros(len(members) + 4, np.uint32), np.zeros(len(members) + 4, np.float32), 0
    for n, item in enumerate(members):
        change = solution[n] - weights[item]
        items[count], changes[count], weights[item] = item, change, solution[n]
        slopes[item] -= l2 * change
        count += change != 0
    for n in range(0, count, 4):
        a, b, c, d = gram[items[n]], gram[items[n + 1]], gram[items[n + 2]], gram[items[n + 3]]
        change_a, change_b, change_c, change_d = changes[n], changes[n + 1], changes[n + 2], changes[n + 3]
        for item in range(len(slopes)):
            first_sum = change_a * np.float32(a[item]) + change_b * np.float32(b[item])
            slopes[item] -= first_sum + change_c * np.float32(c[item]) + change_d * np.float32(d[item])


@kernel
def solve_with_residuals(
    target: int, by_item: CsrArrays, by_user: CsrArrays, objective: Objective, overlaps: Array, predictions: Array
) -> tuple[Array, Array, bool]:
    """Computes each slope from `predictions` = B w, so a step takes time in proportion to its item's user count.

    Each round is a pass over all candidates, and then passes over those that have a weight. The float32 buffers
    `overlaps` (item_count,) and `predictions` (user_count,) hold zeros before and after the call.
    """
    candidates, initial_slopes = _find_candidates(target, by_item, by_user, objective.l1, overlaps)
    weights, members = np.zeros(len(candidates), np.float32), np.empty(len(candidates) + 1, np.uint32)
    all_members, is_converged = np.arange(len(candidates)).astype(np.uint32), False
    state = candidates, initial_slopes, weights, predictions
    for round_index in range(_MAX_ROUNDS):
        max_step = _run_pass(all_members, round_index, by_item, objective, state)
        min_step = objective.tolerance * _find_maximum(weights)
        if max_step <= min_step:
            is_converged = True
            break
        support = _collect_positive(weights, members)[0]
        for pass_index in range(_MAX_PASSES):
            step = _run_pass(support, pass_index + 1, by_item, objective, state)
            if step <= max(np.float32(_INNER_TOLERANCE) * max_step, min_step):
                break
    _clear_predictions(candidates, by_item, predictions)
    items, values = _collect_positive(weights, members)
    for n in range(len(items)):
        items[n] = candidates[items[n]]
    return items, values, is_converged


@inline_kernel
def _find_candidates(
    target: int, by_item: CsrArrays, by_user: CsrArrays, l1: float, overlaps: Array
) -> tuple[Array, Array]:
    """The other items i with G_ij > l1, and G_ij - l1 for each."""
    items, count = np.empty(len(overlaps) + 1, np.uint32), 0
    for p in get_row_range(by_item.indptr, target):
        for q in get_row_range(by_user.indptr, by_item.indices[p]):
            item = by_user.indices[q]
            items[count] = item
            count += overlaps[item] == 0
            overlaps[item] += np.float32(1)
    slopes, candidate_count = np.empty(count, np.float32), 0
    for n in range(count):
        item = items[n]
        items[candidate_count], slopes[candidate_count] = item, overlaps[item] - l1
        candidate_count += (overlaps[item] > l1) & (item != target)
        overlaps[item] = 0
    return items[:candidate_count], slopes[:candidate_count]


@inline_kernel
def _clear_predictions(candidates: Array, by_item: CsrArrays, predictions: Array) -> None:
    # Filling the array costs about as much per 1,000 users as visiting one candidate's users.
    if 1000 * len(candidates) > len(predictions):
        predictions[:] = 0
    else:
        for item in candidates:
            for p in get_row_range(by_item.indptr, item):
                predictions[by_item.indices[p]] = 0


@reduction_kernel
def _run_pass(
    members: Array, pass_index: int, by_item: CsrArrays, objective: Objective, state: tuple[Array, Array, Array, Array]
) -> np.float32:
    """One step for each of `members`, which are indices of candidates. Returns the largest magnitude of a step."""
    candidates, initial_slopes, weights, predictions = state
    size, max_step = len(members), np.float32(0)
    index, stride = 0, _get_stride(pass_index, max(size, 1))
    for _ in range(size):
        index = _advance_index(index, stride, size)
        n = members[index]
        item, slope = candidates[n], initial_slopes[n] - objective.l2 * weights[n]
        for p in get_row_range(by_item.indptr, item):
            slope -= predictions[by_item.indices[p]]
        step = max(slope * objective.inverse_curvatures[item], -weights[n])
        if step != 0:
            weights[n] += step
            max_step = max(max_step, abs(step))
            for p in get_row_range(by_item.indptr, item):
                predictions[by_item.indices[p]] += step
    return max_step
