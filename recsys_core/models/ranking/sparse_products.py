"""Products of sparse matrices, dense or truncated to each row's k largest entries, and similarities made from them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.simd import allocate_aligned_zeros, pad_to_lanes
from recsys_core.compute.threads import run_tasks, split_into_slices, split_range
from recsys_core.data.sparse import CsrMatrix, RowRange, build_indptr
from recsys_core.models.common.dense_products import PackedMatrix, multiply
from recsys_core.models.ranking import kernels

_ADDENDS_PER_TASK = 2**21


def compute_powers(counts: Array, exponent: float) -> Array:
    """count^exponent, and 0 where the count is 0."""
    return np.where(counts > 0, np.maximum(counts, 1.0) ** exponent, 0).astype(np.float32)


def scale_rows(matrix: CsrMatrix, scales: Array) -> CsrMatrix:
    return matrix.with_data(matrix.data * matrix.repeat_per_entry(scales))


def normalise_row_sums(matrix: CsrMatrix) -> CsrMatrix:
    return matrix.with_data(matrix.data / matrix.repeat_per_entry(matrix.sum_per_row(matrix.data)))


def stack_row_blocks(blocks: Sequence[tuple[Array, Array, Array]], column_count: int) -> CsrMatrix:
    """Each block is (the entry count of each row, the column indices, the values)."""
    counts, indices, data = map(np.concatenate, zip(*blocks))
    return CsrMatrix(build_indptr(counts), indices, data, column_count)


def multiply_to_dense(left: CsrMatrix, right: CsrMatrix) -> Array:
    product = np.zeros((left.row_count, right.column_count), np.float32)
    kernels.accumulate_product(left.arrays, right.arrays, product)
    return product


def accumulate_product(left: CsrMatrix, right: CsrMatrix, product: Array) -> None:
    """Adds `left @ right` to the top left corner of `product`, in parallel."""

    def accumulate_block(block: RowRange) -> None:
        kernels.accumulate_product(left.take_rows(np.arange(*block)).arrays, right.arrays, product[slice(*block)])

    run_tasks(accumulate_block, split_range(left.row_count, 64))


def compute_gram(matrix: CsrMatrix) -> Array:
    """X'X, with its rows padded to a multiple of the SIMD width."""
    gram = allocate_aligned_zeros((matrix.column_count, pad_to_lanes(matrix.column_count)))
    accumulate_product(matrix.transpose(), matrix, gram)
    return gram


def select_top_products(left: CsrMatrix, right: CsrMatrix, scales: Array, k: int) -> CsrMatrix:
    """The `k` largest off-diagonal entries in each row of `left @ right`, in no order. Lower columns win ties.

    Args:
        left: Shape (n, m), with positive values.
        right: Shape (m, n). Each of its entries counts as 1.
        scales: Shape (n,): a factor for each column, applied before the selection.
    """
    scaling = kernels.ProductScaling(np.ones_like(scales), scales, np.zeros_like(scales), np.float32(0))
    return select_top_scaled_products(left, drop_values(right), scaling, k, max_sparse_products=right.column_count)


def drop_values(matrix: CsrMatrix) -> CsrMatrix:
    """A right operand of `select_top_scaled_products` whose entries count as 1, which saves reading them."""
    return matrix.with_data(matrix.data[:0])


def select_top_scaled_products(
    left: CsrMatrix,
    right: CsrMatrix,
    scaling: kernels.ProductScaling,
    k: int,
    max_sparse_products: int,
    dense: Array | None = None,
) -> CsrMatrix:
    """`select_top_products` of `left @ right + dense @ dense.T` after `kernels.scale_product`, for any values."""
    k = min(k, right.column_count)
    block_size = min(256, 2**20 // k, 256 if dense is None else _ADDENDS_PER_TASK // right.column_count)
    packed = None if dense is None else PackedMatrix.from_dense(dense.T)

    def select_block(block: RowRange) -> Any:
        addends = np.zeros((0, 0), np.float32)
        if dense is not None and packed is not None:
            addends = multiply(dense[slice(*block)], packed)
        return kernels.select_top_products(block, left.arrays, right.arrays, addends, scaling, k, max_sparse_products)

    blocks = run_tasks(select_block, split_range(left.row_count, max(1, block_size)), "neighbours")
    return stack_row_blocks(blocks, right.column_count)


def prune_rows(weights: Array, limits: Array) -> CsrMatrix:
    """The `limits[i]` entries of the largest magnitude in each row i of the dense `weights`, without zeros."""
    row_slices = split_into_slices(len(weights), 256)
    blocks = run_tasks(lambda rows: kernels.prune_rows(weights[rows], limits[rows]), row_slices)
    return stack_row_blocks(blocks, weights.shape[1])


def find_cosine_neighbours(matrix: CsrMatrix, transposed: CsrMatrix, k: int) -> CsrMatrix:
    """The `k` highest cosines of each row of the 0/1 `matrix` with its other rows."""
    inverse_norms = compute_powers(matrix.nnz_per_row, -0.5)
    return scale_rows(select_top_products(matrix, transposed, inverse_norms, k), inverse_norms)


def compute_cosines(left: CsrMatrix, right: CsrMatrix) -> Array:
    """The cosine of each row of `left` with each column of `right`. Both are 0/1 matrices."""
    row_scales, column_scales = compute_powers(left.nnz_per_row, -0.5), compute_powers(right.nnz_per_column, -0.5)
    return np.asarray(multiply_to_dense(left, right) * row_scales[:, None] * column_scales)


def compute_random_walk_weights(interactions: CsrMatrix, alpha: float, beta: float, k: int) -> CsrMatrix:
    """For each item i, the `k` largest of d_j^-beta sum_u B_ui B_uj d_u^-alpha, scaled to a sum of 1."""
    by_item = interactions.transpose()
    transitions = by_item.with_data(compute_powers(interactions.nnz_per_row, -alpha)[by_item.indices])
    popularity_penalties = compute_powers(by_item.nnz_per_row, -beta)
    return normalise_row_sums(select_top_products(transitions, interactions, popularity_penalties, k))
