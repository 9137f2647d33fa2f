"""The kernels of the ranking models: sparse products, top-k selection and conjugate gradients."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import inline_kernel, kernel
from recsys_core.compute.simd import (
    LANES,
    count_set_bits,
    count_trailing_zeros,
    get_row_range,
    load,
    mask_less_than,
    prefetch,
    splat,
    store,
    sum_lanes,
)
from recsys_core.data.sparse import CsrArrays, RowRange

# The number of values that `mask_less_than` compares.
_MASK_WIDTH = 64
_SAMPLE_STRIDE = 17
_MAX_UINT32 = 2**32 - 1


@kernel
def accumulate_product(left: CsrArrays, right: CsrArrays, product: Array) -> None:
    """product += left @ right"""
    for row in range(len(product)):
        sums = product[row]
        for p in get_row_range(left.indptr, row):
            value = left.data[p]
            for q in get_row_range(right.indptr, left.indices[p]):
                sums[right.indices[q]] += value * right.data[q]


class ProductScaling(NamedTuple):
    """The arguments of `scale_product` for each row and column of a square product, as float32."""

    row_scales: Array
    column_scales: Array
    offsets: Array
    shrinkage: np.float32


def scale_product(product: Any, offset_product: Any, row_shrinkage: Any, column_scale: Any) -> Any:
    """(x . y - offset_product) / (|x| |y| + shrinkage), times |x|, for scalars or arrays.

    `column_scale` is 1 / |y|, and `row_shrinkage` is shrinkage / |x|.
    """
    return (product - offset_product) * column_scale / (np.float32(1) + row_shrinkage * column_scale)


_scale_product = inline_kernel(scale_product)


@kernel
def select_top_products(
    block: RowRange,
    left: CsrArrays,
    right: CsrArrays,
    addends: Array,
    scaling: ProductScaling,
    k: int,
    max_sparse_products: int,
) -> tuple[Array, Array, Array]:
    """The row counts, columns and values of the `k` largest positive, off-diagonal entries in each row of `block`.

    The entries are those of `left @ right + addends`, after `scale_product` and times the row's scale. An empty
    `right.data` stands for ones. `addends` has either no rows or one for each row of `block`, and is overwritten.

    A row with at most `max_sparse_products` products visits only its nonzero columns, so that its cost is independent
    of the column count.
    """
    (start, end), column_count = block, len(scaling.column_scales)
    zeros, is_nonzero = np.zeros(column_count, np.float32), np.zeros(column_count, np.uint8)
    candidates, scores = np.empty(column_count + 4, np.uint32), np.empty(column_count, np.float32)
    row_scores = np.zeros(column_count + _MASK_WIDTH, np.float32)
    counts, entry_count = np.zeros(end - start, np.int64), 0
    columns, values = np.empty((end - start) * k + 1, np.uint32), np.empty((end - start) * k + 1, np.float32)
    for row in range(start, end):
        sums = addends[row - start] if len(addends) else zeros
        if len(addends) or _count_products(row, left, right) > max_sparse_products:
            _accumulate_dense_row(row, left, right, sums)
            _score_dense_row(row, sums, scaling, row_scores)
            candidate_count = _collect_candidates(row_scores, k, candidates, scores)
        else:
            candidate_count = _accumulate_sparse_row(row, left, right, sums, candidates, is_nonzero)
            _score_sparse_row(row, sums, scaling, candidates[:candidate_count], is_nonzero, scores)
        threshold, last_tied = _find_threshold(scores[:candidate_count], candidates[:candidate_count], k)
        first_entry, row_scale = entry_count, scaling.row_scales[row]
        for n in range(candidate_count):
            column, score = candidates[n], scores[n]
            columns[entry_count], values[entry_count] = column, score * row_scale
            is_selected = (score > threshold) | ((score == threshold) & (score > 0) & (column <= last_tied))
            entry_count += is_selected  # A branch here would be unpredictable.
        counts[row - start] = entry_count - first_entry
    return counts, columns[:entry_count].copy(), values[:entry_count].copy()


@inline_kernel
def _count_products(row: int, left: CsrArrays, right: CsrArrays) -> int:
    count = 0
    for p in get_row_range(left.indptr, row):
        count += right.indptr[left.indices[p] + 1] - right.indptr[left.indices[p]]
    return count


@inline_kernel
def _accumulate_dense_row(row: int, left: CsrArrays, right: CsrArrays, sums: Array) -> None:
    """Adds one row of the product to `sums`."""
    for p in get_row_range(left.indptr, row):
        value = left.data[p]
        if len(right.data):
            for q in get_row_range(right.indptr, left.indices[p]):
                sums[right.indices[q]] += value * right.data[q]
        else:
            for q in get_row_range(right.indptr, left.indices[p]):
                sums[right.indices[q]] += value


@inline_kernel
def _score_dense_row(row: int, sums: Array, scaling: ProductScaling, row_scores: Array) -> None:
    """Writes the non-negative score of every column to `row_scores`, and resets `sums`."""
    scales, offsets = scaling.column_scales, scaling.offsets
    row_offset, row_shrinkage = offsets[row], scaling.shrinkage * scaling.row_scales[row]
    for column in range(len(sums)):
        score = _scale_product(sums[column], row_offset * offsets[column], row_shrinkage, scales[column])
        row_scores[column] = score if score > 0 else np.float32(0)
        sums[column] = 0
    row_scores[row] = 0


@inline_kernel
def _collect_candidates(row_scores: Array, k: int, candidates: Array, scores: Array) -> int:
    """Copies a superset of the `k` largest positive `row_scores`, in column order. Returns its size."""
    bits, expected_count = row_scores.view(np.uint32), k / _SAMPLE_STRIDE
    # A strided sample gives a bound that a few more than k scores are expected to reach. It needs little precision.
    sample_rank = int(expected_count + 2 * np.sqrt(expected_count)) + 2
    min_bits = _find_kth_largest(bits[::_SAMPLE_STRIDE].copy(), sample_rank, 18)
    count = _find_at_least(bits, max(min_bits, np.uint32(1)), candidates)
    if count < k and min_bits > 0:
        count = _find_at_least(bits, np.uint32(1), candidates)
    for n in range(count):
        scores[n] = row_scores[candidates[n]]
    return count


@kernel
def _find_at_least(bits: Array, min_bits: np.uint32, indices: Array) -> int:
    """Writes the `indices` of the `bits` that reach `min_bits`, and returns their count. Both arrays are padded."""
    count = 0
    for start in range(0, len(bits) - _MASK_WIDTH, _MASK_WIDTH):
        mask = ~mask_less_than(bits, start, min_bits)
        stop = count + count_set_bits(mask)
        # Writing four indices whether or not the mask has that many avoids most mispredicted branches.
        while True:
            for n in range(4):
                indices[np.uint64(count + n)] = np.uint64(start) + count_trailing_zeros(mask)
                mask &= mask - np.uint64(1)
            count += 4
            if count >= stop:
                break
        count = stop
    return count


@inline_kernel
def _accumulate_sparse_row(
    row: int, left: CsrArrays, right: CsrArrays, sums: Array, columns: Array, is_nonzero: Array
) -> int:
    """`_accumulate_dense_row` that records each of the `columns` on its first visit. Returns their count."""
    count, has_values = 0, len(right.data) > 0
    for p in get_row_range(left.indptr, row):
        value = left.data[p]
        for q in get_row_range(right.indptr, left.indices[p]):
            column = right.indices[q]
            columns[count] = column
            count += 1 - is_nonzero[column]  # A branch here would be unpredictable.
            is_nonzero[column] = 1
            sums[column] += value * right.data[q] if has_values else value
    return count


@inline_kernel
def _score_sparse_row(
    row: int, sums: Array, scaling: ProductScaling, columns: Array, is_nonzero: Array, scores: Array
) -> None:
    """Writes the non-negative score of each of `columns` to `scores`, and resets `sums` and `is_nonzero`."""
    scales, offsets = scaling.column_scales, scaling.offsets
    row_offset, row_shrinkage = offsets[row], scaling.shrinkage * scaling.row_scales[row]
    sums[row] = 0
    for n in range(len(columns)):
        column = columns[n]
        score = _scale_product(sums[column], row_offset * offsets[column], row_shrinkage, scales[column])
        scores[n] = score if score > 0 else np.float32(0)
        sums[column], is_nonzero[column] = 0, 0


@kernel
def prune_rows(weights: Array, limits: Array) -> tuple[Array, Array, Array]:
    """The row counts, columns and values of `sparse_products.prune_rows`. Lower columns win ties."""
    counts, all_columns = np.zeros(len(weights), np.int64), np.arange(weights.shape[1]).astype(np.uint32)
    columns, values = np.empty(limits.sum(), np.uint32), np.empty(limits.sum(), np.float32)
    entry_count = 0
    for row in range(len(weights)):
        magnitudes = np.abs(weights[row])
        threshold, last_tied = _find_threshold(magnitudes, all_columns, limits[row])
        for n in range(len(magnitudes)):
            if magnitudes[n] > 0 and (magnitudes[n] > threshold or (magnitudes[n] == threshold and n <= last_tied)):
                columns[entry_count], values[entry_count] = n, weights[row, n]
                entry_count += 1
                counts[row] += 1
    return counts, columns[:entry_count].copy(), values[:entry_count].copy()


@kernel
def _find_threshold(values: Array, columns: Array, k: int) -> tuple[np.float32, int]:
    """The k-th largest of the non-negative `values`, and the highest selected column among those that equal it."""
    if len(values) <= k:
        return np.float32(0), 0
    bits = values.view(np.uint32)  # Non-negative floats sort as their bits do.
    threshold_bits = _find_kth_largest(bits, k, 0)
    threshold = np.uint32(threshold_bits).view(np.float32)
    if threshold_bits == 0 or _count_at_least(bits, threshold_bits) == k:
        return threshold, _MAX_UINT32
    reversed_columns = np.empty(len(bits), np.uint32)
    for n in range(len(bits)):
        reversed_columns[n] = _MAX_UINT32 - columns[n] if bits[n] == threshold_bits else 0
    tied_count = k - _count_at_least(bits, np.uint32(threshold_bits + 1))
    return threshold, _MAX_UINT32 - int(_find_kth_largest(reversed_columns, tied_count, 0))


@kernel
def _find_kth_largest(keys: Array, k: int, ignored_bit_count: int) -> np.uint32:
    """The k-th largest of the uint32 `keys` with its lowest bits cleared, or 0 if there are fewer than `k`.

    It bisects one bit at a time. Each pass is vectorised, which is faster than partitioning.
    """
    bound = np.uint32(0)
    for bit in range(31, ignored_bit_count - 1, -1):
        trial = np.uint32(bound | (1 << bit))
        bound = trial if _count_at_least(keys, trial) >= k else bound
    return bound


@inline_kernel
def _count_at_least(keys: Array, bound: np.uint32) -> np.int32:
    count = np.int32(0)
    for n in range(len(keys)):
        count = np.int32(count + (keys[n] >= bound))
    return count


@kernel
def multiply_sparse_dense(matrix: CsrArrays, dense: Array, product: Array) -> None:
    """product = matrix @ dense. The column count of `dense` is a multiple of `LANES`."""
    width = dense.shape[1]
    for low_column in range(0, width, 2 * LANES):
        high_column = min(low_column + LANES, width - LANES)
        for row in range(len(product)):
            low, high = splat(0.0), splat(0.0)
            for p in get_row_range(matrix.indptr, row):
                offset, value = np.int64(matrix.indices[p]) * width, splat(matrix.data[p])
                low = low + value * load(dense, offset + low_column)
                high = high + value * load(dense, offset + high_column)
            store(product, row * width + low_column, low)
            store(product, row * width + high_column, high)


@kernel
def apply_chebyshev_step(
    by_item: CsrArrays, user_values: Array, scale: int, coefficient: float, current: Array, previous: Array, sums: Array
) -> None:
    """previous = scale (current - 2 N' user_values) - previous, and sums += coefficient previous.

    `by_item` is N', and each array has 2 `LANES` columns.
    """
    width = 2 * LANES
    for item in range(len(current)):
        low, high = splat(0.0), splat(0.0)
        for p in get_row_range(by_item.indptr, item):
            user_offset, value = np.int64(by_item.indices[p]) * width, splat(by_item.data[p])
            low = low + value * load(user_values, user_offset)
            high = high + value * load(user_values, user_offset + LANES)
        for offset, product in ((item * width, low), (item * width + LANES, high)):
            term = (load(current, offset) - product * 2.0) * np.float32(scale) - load(previous, offset)
            store(previous, offset, term)
            store(sums, offset, load(sums, offset) + term * coefficient)


@inline_kernel
def _compute_dot(left: Array, offset: int, right: Array) -> float:
    sums = load(left, offset) * load(right, 0)
    for f in range(LANES, len(right), LANES):
        sums = sums + load(left, offset + f) * load(right, f)
    return sum_lanes(sums)


@inline_kernel
def _accumulate_gradient(row: int, matrix: CsrArrays, fixed: Array, x: Array, target: float, sums: Array) -> None:
    """sums += sum_R h (h . x - target), over the rows h of `fixed` that `row` has an interaction with."""
    width = len(x)
    for p in get_row_range(matrix.indptr, row):
        offset = np.int64(matrix.indices[p]) * width
        prefetch_offset = np.int64(matrix.indices[np.minimum(np.int64(p) + 3, len(matrix.indices) - 1)]) * width
        error = splat(_compute_dot(fixed, offset, x) - np.float32(target))
        for f in range(0, width, LANES):
            prefetch(fixed, prefetch_offset + f)
            store(sums, f, load(sums, f) + error * load(fixed, offset + f))


@kernel
def solve_rows(
    block: RowRange,
    matrix: CsrArrays,
    fixed: Array,
    base_diagonal: Array,
    mean_squares: Array,
    regularisation: float,
    max_steps: int,
    factors: Array,
) -> None:
    """Conjugate gradients on (sum_R h h' + diag(base_diagonal + regularisation |R|)) w = sum_R h, for each row w.

    It starts from the current `factors`. The preconditioner is the system's diagonal, with `mean_squares` for h h'.
    """
    width = factors.shape[1]
    diagonal, preconditioner = np.empty(width, np.float32), np.empty(width, np.float32)
    gradient, scaled_gradient = np.empty(width, np.float32), np.empty(width, np.float32)
    direction, product = np.empty(width, np.float32), np.empty(width, np.float32)
    for row in range(block[0], block[1]):
        w, count = factors[row], np.float32(matrix.indptr[row + 1] - matrix.indptr[row])
        if count == 0:
            w[:] = 0
            continue
        for f in range(width):
            diagonal[f] = base_diagonal[f] + np.float32(regularisation) * count
            preconditioner[f] = np.float32(1) / (diagonal[f] + mean_squares[f] * count)
            gradient[f] = diagonal[f] * w[f]
            direction[f] = 0
        _accumulate_gradient(row, matrix, fixed, w, 1.0, gradient)
        previous_norm = np.float32(1)
        for _ in range(max_steps):
            for f in range(width):
                scaled_gradient[f] = preconditioner[f] * gradient[f]
            squared_norm = _compute_dot(scaled_gradient, 0, gradient)
            if squared_norm < 1e-14:
                break
            for f in range(width):
                direction[f] = scaled_gradient[f] + squared_norm / previous_norm * direction[f]
                product[f] = diagonal[f] * direction[f]
            _accumulate_gradient(row, matrix, fixed, direction, 0.0, product)
            step, previous_norm = squared_norm / _compute_dot(direction, 0, product), squared_norm
            for f in range(width):
                w[f] -= step * direction[f]
                gradient[f] -= step * product[f]
