"""The Gaussian conditionals of many users or items at once. `gibbs.sample_conditionals` has the formula.

A packed row is (factors, 1, bias), padded with zeros to a multiple of `LANES`. The d unknowns of a row are
(factors, bias), and the other side's (factors, 1) are their regressors.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute import simd
from recsys_core.compute.jit import inline_kernel, kernel
from recsys_core.compute.simd import LANES, broadcast, get_row_range, load, prefetch, splat, store
from recsys_core.data.sparse import CsrArrays

_CHUNK_SIZE = 96
# A processor with sixteen 256-bit registers holds no more accumulators than this.
_TILE_ROW_COUNT = 6


class ConditionalBuffers(NamedTuple):
    """Flat work arrays. From `grams` on, each interleaves `LANES` rows."""

    chunk: Array  # The weighted regressors of up to `_CHUNK_SIZE` ratings.
    gram: Array  # One row's sum of w v v'.
    grams: Array
    cholesky: Array
    means: Array
    draws: Array
    scalars: Array  # First the noise precisions, and then the squared errors.

    @staticmethod
    def allocate(d: int, width: int) -> ConditionalBuffers:
        # The last tile may extend beyond the Gram matrix, and read beyond the last rating of the chunk.
        sizes = [(_CHUNK_SIZE + 1) * width, (width + _TILE_ROW_COUNT) * width]
        sizes += [(d + 1) * (d + 2) // 2 * LANES] * 2 + [width * LANES] * 2 + [LANES]
        return ConditionalBuffers(*np.split(simd.allocate_aligned_zeros((sum(sizes),)), np.cumsum(sizes[:-1])))


@inline_kernel
def _compute_gram(
    row: int, ratings: CsrArrays, column_rows: Array, sqrt_weights: Array, d: int, chunk: Array, gram: Array
) -> None:
    """The lower triangle of sum w v v', where v = (factors, 1, r - bias). Its row d is the right-hand side."""
    width, end = column_rows.shape[1], ratings.indptr[row + 1]
    for offset in range(0, len(gram), LANES):
        store(gram, offset, splat(0.0))
    for start in range(ratings.indptr[row], end, _CHUNK_SIZE):
        count = min(_CHUNK_SIZE, end - start)
        for t in range(count):
            j = np.int64(ratings.indices[start + t])
            prefetch_offset = np.int64(ratings.indices[min(start + t + 8, len(ratings.indices) - 1)]) * width
            scale = splat(sqrt_weights[j])
            for f in range(0, width, LANES):
                prefetch(column_rows, prefetch_offset + f)
                store(chunk, t * width + f, load(column_rows, j * width + f) * scale)
            chunk[t * width + d] = (ratings.data[start + t] - column_rows[j, d]) * sqrt_weights[j]
        for a in range(0, d + 1, _TILE_ROW_COUNT):
            for f in range(0, min(a + _TILE_ROW_COUNT, width), LANES):
                tile = a * width + f
                s0, s1, s2 = load(gram, tile), load(gram, tile + width), load(gram, tile + 2 * width)
                s3, s4, s5 = load(gram, tile + 3 * width), load(gram, tile + 4 * width), load(gram, tile + 5 * width)
                for t in range(count):
                    v, offset = load(chunk, t * width + f), t * width + a
                    s0, s1 = s0 + v * broadcast(chunk, offset), s1 + v * broadcast(chunk, offset + 1)
                    s2, s3 = s2 + v * broadcast(chunk, offset + 2), s3 + v * broadcast(chunk, offset + 3)
                    s4, s5 = s4 + v * broadcast(chunk, offset + 4), s5 + v * broadcast(chunk, offset + 5)
                for n, sums in enumerate((s0, s1, s2, s3, s4, s5)):
                    store(gram, tile + n * width, sums)


@inline_kernel
def _get_offset(a: int, b: int) -> int:
    """The offset of entry (a, b) in `LANES` interleaved lower triangles."""
    return (a * (a + 1) // 2 + b) * LANES


@inline_kernel
def _solve_transposed(cholesky: Array, x: Array, d: int) -> None:
    """x = L'^-1 x, by back substitution."""
    for a in range(d - 1, -1, -1):
        value = load(x, a * LANES) * load(cholesky, _get_offset(a, a))
        store(x, a * LANES, value)
        for b in range(a):
            store(x, b * LANES, load(x, b * LANES) - load(cholesky, _get_offset(a, b)) * value)


@kernel
def sample_conditionals(
    first_row: int,
    ratings: CsrArrays,
    column_rows: Array,
    sqrt_column_noise: Array,
    row_noise: Array,
    prior_precision: Array,
    weighted_prior_means: Array,
    standard_normals: Array,
    buffers: ConditionalBuffers,
    means: Array,
    draws: Array,
    squared_errors: Array,
) -> None:
    """Fills the last three arrays. `LANES` rows are solved at once, one in each SIMD lane.

    `weighted_prior_means` is the prior means times `prior_precision`.
    """
    chunk, gram, grams, cholesky, x, z, scalars = buffers
    d, width = len(prior_precision), column_rows.shape[1]
    for start in range(0, len(means), LANES):
        lane_count = min(LANES, len(means) - start)
        for lane in range(lane_count):
            row = start + lane
            _compute_gram(first_row + row, ratings, column_rows, sqrt_column_noise, d, chunk, gram)
            offset = np.uint64(lane)
            for a in range(d + 1):
                for b in range(np.uint64(a * width), np.uint64(a * width + a + 1)):
                    grams[offset] = gram[b]
                    offset += np.uint64(LANES)
            for a in range(d):
                x[a * LANES + lane], z[a * LANES + lane] = weighted_prior_means[row, a], standard_normals[row, a]
            scalars[lane] = row_noise[first_row + row]
        # The Cholesky factor, with reciprocals on its diagonal. Its row d is the result of the forward substitution.
        tau = load(scalars, 0)
        for b in range(d):
            row_b = _get_offset(b, 0)
            for a in range(b, d + 1):
                row_a = _get_offset(a, 0)
                value = load(grams, row_a + b * LANES) * tau
                value = value + (splat(prior_precision[a, b]) if a < d else load(x, b * LANES))
                # A second accumulator hides the latency of the first.
                partial_sum = load(cholesky, row_a) * load(cholesky, row_b) if b % 2 else splat(0.0)
                for c in range(b % 2 * LANES, b * LANES, 2 * LANES):
                    value = value - load(cholesky, row_a + c) * load(cholesky, row_b + c)
                    partial_sum = partial_sum + load(cholesky, row_a + c + LANES) * load(cholesky, row_b + c + LANES)
                value = value - partial_sum
                value = splat(1.0) / simd.vector_sqrt(value) if a == b else value * load(cholesky, _get_offset(b, b))
                store(cholesky, row_a + b * LANES, value)
        for a in range(d):
            store(x, a * LANES, load(cholesky, _get_offset(d, a)))
            store(z, a * LANES, load(cholesky, _get_offset(d, a)) + load(z, a * LANES))
        _solve_transposed(cholesky, x, d)
        _solve_transposed(cholesky, z, d)
        # The squared error is the quadratic form of the Gram matrix in (draw, -1).
        store(z, d * LANES, splat(-1.0))
        error = splat(0.0)
        for a in range(d + 1):
            row_sum = load(grams, _get_offset(a, a)) * load(z, a * LANES) * 0.5
            for b in range(a):
                row_sum = row_sum + load(grams, _get_offset(a, b)) * load(z, b * LANES)
            error = error + row_sum * load(z, a * LANES) * 2.0
        store(scalars, 0, error)
        for lane in range(lane_count):
            squared_errors[start + lane] = max(scalars[lane], 0)
            for a in range(d):
                means[start + lane, a], draws[start + lane, a] = x[a * LANES + lane], z[a * LANES + lane]


@kernel
def accumulate_products(pairs: CsrArrays, user_rows: Array, item_rows: Array, sums: Array, squares: Array) -> None:
    """Adds each pair's dot product to `sums`, and its square to `squares`. `user_rows` are (factors, bias, 1)."""
    width = item_rows.shape[1]
    for user in range(len(user_rows)):
        for p in get_row_range(pairs.indptr, user):
            products, item_offset = splat(0.0), np.int64(pairs.indices[p]) * width
            for f in range(0, width, LANES):
                products = products + load(user_rows, user * width + f) * load(item_rows, item_offset + f)
            value = np.float64(simd.sum_lanes(products))
            sums[p] += value
            squares[p] += value * value
