"""Similarity kernels. They compare one row with all the others at a time, so that its sums stay in cache."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import inline_kernel, kernel
from recsys_core.compute.simd import CACHE_LINE_BYTES, clip_to_one, get_row_range, load8, load_bytes, prefetch, store
from recsys_core.data.sparse import CsrArrays

FORMULAS = ("pearson", "cosine", "shrunk", "msd", "slope", "intercept")
PEARSON, COSINE, SHRUNK, MSD, SLOPE, INTERCEPT = range(len(FORMULAS))
# The six sums over co-raters are padded to a vector of eight, and these are their lanes.
SUM_VECTOR_LENGTH = 8
_COUNT, _X, _XX, _Y, _XY, _YY = range(6)
# In 4-byte values: a cache line, and the row length beyond which the hardware prefetcher takes over.
VALUES_PER_CACHE_LINE, MAX_PREFETCHED_VALUES = 16, 512
# The number of items in a panel, which has one byte per rating.
PANEL_WIDTH = CACHE_LINE_BYTES
_PREFETCH_DISTANCE = np.uint64(24)


class VectorNormalisation(NamedTuple):
    """For each vector: sqrt(dimension) * mean if it is to be centred, else 0; and the inverse of its norm."""

    shifts: Array
    scales: Array


class RatersByLevel(NamedTuple):
    """Ratings in steps of 0.5. Level 1 is `min_rating`, and level 0 means no rating."""

    min_rating: float
    level_count: int
    # Row `item * level_count + level - 1` has the users who gave that item that level.
    raters: CsrArrays


@inline_kernel
def _evaluate_formula(
    formula: int, n: float, x: float, xx: float, y: float, xy: float, yy: float, shrinkage: float
) -> float:
    """From the count and sums over co-raters, where x is the row's rating and y the neighbour's."""
    if formula == MSD:
        return n / (xx - 2 * xy + yy + n)
    if formula == COSINE or formula == SHRUNK:  # noqa: SIM109
        if xx * yy <= 0 or (formula == SHRUNK and n < 2):
            return 0.0
        return float(xy / np.sqrt(xx * yy) * ((n - 1) / (n - 1 + shrinkage) if formula == SHRUNK else 1.0))
    # Each is scaled by n^2, which cancels.
    covariance = n * xy - x * y
    x_variance = n * xx - x * x
    y_variance = n * yy - y * y
    x_varies, y_varies = x_variance > 1e-12 * n * xx, y_variance > 1e-12 * n * yy
    if formula == PEARSON:
        return covariance / np.sqrt(x_variance * y_variance) if x_varies and y_varies else 0.0
    slope = covariance / y_variance if y_varies else 0.0
    return slope if formula == SLOPE else (x - slope * y) / n


@inline_kernel
def _prefetch_column(p: int, rows: CsrArrays, by_column: CsrArrays, fraction: float) -> None:
    """The kernels are memory-bound. This prefetches the `fraction` of an upcoming column that will be read."""
    last = len(rows.indices) - 1
    prefetch(by_column.indptr, np.int64(rows.indices[np.minimum(np.int64(p) + 8, last)]))
    column = rows.indices[np.minimum(np.int64(p) + 2, last)]
    start = by_column.indptr[column]
    value_count = np.int64(fraction * (by_column.indptr[column + 1] - start)) + VALUES_PER_CACHE_LINE
    for offset in range(start, start + min(value_count, MAX_PREFETCHED_VALUES), VALUES_PER_CACHE_LINE):
        prefetch(by_column.indices, offset)
        prefetch(by_column.data, offset)


@kernel
def find_nonzero_pattern(
    start: int, stop: int, rows: CsrArrays, by_column: CsrArrays, width: int, pattern: CsrArrays
) -> None:
    """Writes to `pattern`, unsorted, the rows that share a column with each row. It needs one spare entry."""
    last_row_by_column, count = np.full(width, -1, np.int32), 0
    for i in range(start, stop):
        for p in get_row_range(rows.indptr, i):
            for t in get_row_range(by_column.indptr, rows.indices[p]):
                j = by_column.indices[t]
                pattern.indices[count] = j
                count += last_row_by_column[j] != i - start
                last_row_by_column[j] = i - start
        pattern.indptr[i - start + 1] = count


@inline_kernel
def _compute_similarity(formula: int, sums: Array, j: int, shrinkage: float) -> float:
    """The formula for neighbour j. With no co-rater the slope is 1, which leaves j's rating unchanged."""
    offset = SUM_VECTOR_LENGTH * np.int64(j)
    n = np.float64(sums[offset + _COUNT])
    x, xx = np.float64(sums[offset + _X]), np.float64(sums[offset + _XX])
    y, yy = np.float64(sums[offset + _Y]), np.float64(sums[offset + _YY])
    xy = np.float64(sums[offset + _XY])
    return _evaluate_formula(formula, n, x, xx, y, xy, yy, shrinkage) if n > 0 else np.float64(formula == SLOPE)


@kernel
def compute_co_rated_similarities(
    start: int,
    stop: int,
    rows: CsrArrays,
    by_column: CsrArrays,
    lower_only: bool,
    formulas: Array,
    shrinkage: float,
    sums: Array,
    pattern: CsrArrays,
    out: Array,
) -> None:
    """out[formula, row - start, j], from six sums over the shared columns. `sums` is a zeroed buffer.

    If `pattern` has rows, only its entries are computed, into out[formula, 0, entry]. `lower_only` skips j >= row.

    A co-rater adds (1, x, xx, y, xy, yy) to the sums. As a polynomial in y, that is one vector operation:
    constant + y * (linear + y * square).
    """
    indptr, others, values = by_column
    constant_terms = np.zeros(SUM_VECTOR_LENGTH, sums.dtype)
    linear_terms = np.zeros(SUM_VECTOR_LENGTH, sums.dtype)
    square_terms = np.zeros(SUM_VECTOR_LENGTH, sums.dtype)
    constant_terms[_COUNT] = linear_terms[_Y] = square_terms[_YY] = 1
    square = load8(square_terms, 0)
    for i in range(start, stop):
        limit = np.uint32(i if lower_only else len(sums) // SUM_VECTOR_LENGTH)
        fraction = limit / (len(sums) // SUM_VECTOR_LENGTH)
        for p in get_row_range(rows.indptr, i):
            _prefetch_column(p, rows, by_column, fraction)
            constant_terms[_X] = linear_terms[_XY] = rows.data[p]
            constant_terms[_XX] = constant_terms[_X] * constant_terms[_X]
            constant, linear = load8(constant_terms, 0), load8(linear_terms, 0)
            for t in get_row_range(indptr, rows.indices[p]):
                if others[t] >= limit:
                    break
                offset = SUM_VECTOR_LENGTH * np.int64(others[t])
                store(sums, offset, load8(sums, offset) + (constant + values[t] * (linear + values[t] * square)))
        if len(pattern.indptr) > 1:
            for p in get_row_range(pattern.indptr, i - start):
                other = np.int64(pattern.indices[p])
                for f in range(len(formulas)):
                    out[f, 0, p] = _compute_similarity(formulas[f], sums, other, shrinkage)
                sums[SUM_VECTOR_LENGTH * other : SUM_VECTOR_LENGTH * (other + 1)] = 0
            continue
        for f in range(len(formulas)):
            formula = formulas[f]
            for j in range(limit):
                out[f, i - start, j] = _compute_similarity(formula, sums, j, shrinkage)
        for t in range(SUM_VECTOR_LENGTH * np.int64(limit)):
            sums[t] = 0


@kernel
def compute_level_rows(
    start: int, stop: int, ratings: CsrArrays, min_rating: float, level_count: int, rows: Array
) -> None:
    """For each rating of a range of users, writes its row in `RatersByLevel.raters`."""
    for p in range(np.uint64(ratings.indptr[start]), np.uint64(ratings.indptr[stop])):
        rows[p] = ratings.indices[p] * level_count + np.int32(2 * (ratings.data[p] - min_rating))


@inline_kernel
def _sum_panel_rows(start: int, stop: int, users: Array, panel: Array, level_sums: Array) -> None:
    """For each item of the panel, over `users[start:stop]`: the count, sum and sum of squares of its levels."""
    count = total = squares = load_bytes(panel, 0) * 0
    last = np.uint64(len(users) - 1)
    for p in range(np.uint64(start), np.uint64(stop)):
        prefetch(panel, np.int64(users[min(p + _PREFETCH_DISTANCE, last)]) * PANEL_WIDTH)
        levels = load_bytes(panel, np.int64(users[p]) * PANEL_WIDTH)
        count = count + clip_to_one(levels)
        total = total + levels
        squares = squares + levels * levels
    store(level_sums, 0, count)
    store(level_sums, PANEL_WIDTH, total)
    store(level_sums, 2 * PANEL_WIDTH, squares)


@kernel
def compute_panel_similarities(
    items: Array, others: Array, levels: RatersByLevel, formula: int, panel: Array, matrix: Array
) -> None:
    """Fills matrix[item, other] for up to `PANEL_WIDTH` items. The zeroed `panel` has a row for each user.

    The other item's raters are grouped by level, so its rating x is constant within one sum of panel rows.
    """
    min_rating, level_count, (indptr, users, _) = levels
    for lane in range(len(items)):
        for level in range(level_count):
            for p in get_row_range(indptr, items[lane] * level_count + level):
                panel[users[p], lane] = level + 1
    max_rows_per_sum = (2**16 - 1) // level_count**2  # The squares must fit 16 bits.
    level_zero = min_rating - 0.5
    level_sums, sums = np.empty((3, PANEL_WIDTH), np.uint16), np.empty((6, PANEL_WIDTH))
    similarities = np.empty(PANEL_WIDTH, np.float32)
    for other in others:
        sums[:] = 0
        for level in range(level_count):
            x, row = min_rating + 0.5 * level, other * level_count + level
            for start in range(indptr[row], indptr[row + 1], max_rows_per_sum):
                _sum_panel_rows(start, min(start + max_rows_per_sum, indptr[row + 1]), users, panel, level_sums)
                for lane in range(PANEL_WIDTH):
                    n, total = np.float64(level_sums[0, lane]), np.float64(level_sums[1, lane])
                    y = level_zero * n + 0.5 * total
                    sums[_COUNT, lane] += n
                    sums[_X, lane] += x * n
                    sums[_XX, lane] += x * x * n
                    sums[_Y, lane] += y
                    sums[_XY, lane] += x * y
                    sums[_YY, lane] += level_zero * (level_zero * n + total) + 0.25 * level_sums[2, lane]
        for lane in range(PANEL_WIDTH):
            n, x, xx = sums[_COUNT, lane], sums[_X, lane], sums[_XX, lane]
            y, xy, yy = sums[_Y, lane], sums[_XY, lane], sums[_YY, lane]
            similarities[lane] = _evaluate_formula(formula, n, x, xx, y, xy, yy, 0.0) if n > 0 else 0.0
        for lane in range(len(items)):
            matrix[items[lane], other] = similarities[lane]


@kernel
def compute_cosine_similarities(
    start: int,
    stop: int,
    rows: CsrArrays,
    by_column: CsrArrays,
    lower_only: bool,
    row_norms: VectorNormalisation,
    column_norms: VectorNormalisation,
    pattern: CsrArrays,
    out: Array,
) -> None:
    """out[row - start, j] = (row . j - shift_row * shift_j) * scale_row * scale_j, for sparse vectors.

    If `pattern` has rows, only its entries are computed, into out[0, entry]. `lower_only` skips j >= row.
    """
    indptr, others, values = by_column
    sums = np.zeros(len(column_norms.scales), np.float64)
    for i in range(start, stop):
        limit = np.uint32(i if lower_only else len(sums))
        fraction = limit / len(sums)
        for p in get_row_range(rows.indptr, i):
            _prefetch_column(p, rows, by_column, fraction)
            x = np.float64(rows.data[p])
            for t in get_row_range(indptr, rows.indices[p]):
                if others[t] >= limit:
                    break
                sums[others[t]] += x * values[t]
        shift, scale = row_norms.shifts[i], row_norms.scales[i]
        if len(pattern.indptr) > 1:
            for p in get_row_range(pattern.indptr, i - start):
                other = pattern.indices[p]
                out[0, p] = (sums[other] - shift * column_norms.shifts[other]) * (scale * column_norms.scales[other])
                sums[other] = 0
            continue
        for j in range(limit):
            out[i - start, j] = (sums[j] - shift * column_norms.shifts[j]) * (scale * column_norms.scales[j])
            sums[j] = 0


@kernel
def make_rows_symmetric(start: int, stop: int, matrix: Array) -> None:
    """Makes a range of rows equal to their columns. Of each symmetric pair of entries, one may still be 0."""
    for column_start in range(start, len(matrix), 32):
        for i in range(start, stop):
            for j in range(max(column_start, i + 1), min(column_start + 32, len(matrix))):
                lower, upper = matrix[j, i], matrix[i, j]
                matrix[i, j] = matrix[j, i] = lower if lower else upper
