"""EASE (Steck 2019).

P = (B'B + ridge I)^-1        W_ij = -P_ij / P_jj, and W_jj = 0        scores = b W

With fewer users than items, the dual form from Woodbury's identity has a smaller matrix to invert:

H = B' (B B' + ridge I)^-1 B = I - ridge P        W_ij = H_ij / (1 - H_jj)
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.memory import MemoryEstimate, get_scratch_budget
from recsys_core.compute.messages import track_progress
from recsys_core.compute.simd import allocate_aligned_zeros, pad_to_lanes
from recsys_core.compute.threads import run_tasks, split_into_slices, use_serial_blas
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import DivergedError, cite
from recsys_core.models.ranking import kernels
from recsys_core.models.ranking.config import EaseConfig
from recsys_core.models.ranking.linear import LinearRanker
from recsys_core.models.ranking.sparse_products import accumulate_product, compute_gram
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.stages import cache_stage
from recsys_core.storage.validation import check_float32

_TILE_SIZE = 256
# Above this ratio, the dual form's two products with B cost more than its smaller inverse saves.
_MAX_DUAL_USERS_PER_ITEM = 0.8
_MAX_DUAL_CONDITION_NUMBER = 10_000


@dataclass(frozen=True, eq=False)
class Ease(LinearRanker):
    item_weights: Annotated[Array, Stored("item_weights", Axis.ITEM)]  # W, with rows padded for SIMD.

    @classmethod
    def estimate_memory(cls, size: DataSize, config: EaseConfig) -> MemoryEstimate:
        advice = "use rp3beta, item-lists, ials, gf-cf or chebycf, which hold no matrix of items by items"
        return MemoryEstimate(4 * size.n_items * (size.n_items + 6 * _TILE_SIZE), advice)

    @classmethod
    def fit(cls, training: TrainingSet, config: EaseConfig) -> Self:
        interactions = training.interactions
        item_count = interactions.column_count
        if _should_use_dual_form(interactions, config.ridge):
            return cls(interactions, _solve_dual_form(interactions, config.ridge))
        if 4 * item_count**2 <= get_scratch_budget(training.memory):
            weights = allocate_aligned_zeros((item_count, pad_to_lanes(item_count)))
            weights[...] = _compute_shared_gram(interactions)
        else:
            weights = compute_gram(interactions)
        solve_weights_in_place(weights[:, :item_count], config.ridge, "inverting")
        return cls(interactions, weights)

    def apply_weights(self, rows: CsrMatrix) -> Array:
        scores = np.empty((rows.row_count, self.item_weights.shape[1]), np.float32)
        kernels.multiply_sparse_dense(rows.arrays, self.item_weights, scores)
        return np.ascontiguousarray(scores[:, : rows.column_count])

    def get_weight_columns(self, items: Array) -> Array:
        return np.ascontiguousarray(self.item_weights.take(items, axis=1).T)

    def validate(self) -> None:
        item_count = self.interactions.column_count
        check_float32("item_weights", self.item_weights, (item_count, pad_to_lanes(item_count)))


@cache_stage("gram", on_disk=False)
def _compute_shared_gram(interactions: CsrMatrix) -> Array:
    """B'B, which all values of `ridge` share."""
    return compute_gram(interactions)


def _should_use_dual_form(by_user: CsrMatrix, ridge: float) -> bool:
    """H is less accurate than P if `ridge` is small relative to B B', whose largest row sum bounds its eigenvalues."""
    if by_user.row_count > _MAX_DUAL_USERS_PER_ITEM * by_user.column_count:
        return False
    largest_row_sum = by_user.sum_per_row(by_user.nnz_per_column.astype(float), per_column=True).max()
    return bool(largest_row_sum <= _MAX_DUAL_CONDITION_NUMBER * ridge)


def _solve_dual_form(by_user: CsrMatrix, ridge: float) -> Array:
    """W from H. Each step overwrites the previous one, so the dual form too allocates only one matrix."""
    (user_count, item_count), by_item = by_user.shape, by_user.transpose()
    weights = allocate_aligned_zeros((item_count, pad_to_lanes(item_count)))
    accumulate_product(by_user, by_item, weights)
    user_view, item_view = weights[:user_count, :user_count], weights[:, :item_count]
    np.fill_diagonal(user_view, user_view.diagonal() + ridge)
    invert_in_place(user_view, "inverting")

    def multiply_from_right(rows: slice) -> None:
        item_view[rows] = by_item.matmul(user_view[rows].T).T

    def multiply_from_left(columns: slice) -> None:
        item_view[:, columns] = by_item.matmul(item_view[:user_count, columns])

    run_tasks(multiply_from_right, split_into_slices(user_count, 64))
    run_tasks(multiply_from_left, split_into_slices(item_count, 64))
    item_view /= 1 - item_view.diagonal()
    np.fill_diagonal(item_view, 0)
    return weights


def solve_weights_in_place(gram: Array, ridge: float | Array, label: str = "") -> None:
    """Overwrites the square `gram` with W. `ridge` may have a value for each item. `label` names the progress bar."""
    np.fill_diagonal(gram, gram.diagonal() + ridge)
    invert_in_place(gram, label)
    gram /= -gram.diagonal().copy()
    np.fill_diagonal(gram, 0)


def invert_in_place(matrix: Array, label: str = "") -> None:
    """Inverts a symmetric positive definite matrix by the sweep operator, one block of pivots K at a time.

        A_ij -= A_iK A_KK^-1 A_Kj        A_iK = A_iK A_KK^-1        A_KK = -A_KK^-1

    After all blocks, the matrix is minus its inverse. That takes as many operations as inversion by Cholesky
    factorisation, but they divide into fixed tiles for the threads. The sweeps update only the lower triangle.
    """
    tiles = split_into_slices(len(matrix), _TILE_SIZE)
    with use_serial_blas(), track_progress(label, len(tiles)) as advance:
        for pivots in tiles:
            pivot_columns = np.vstack([matrix[pivots, : pivots.start].T, matrix[pivots.start :, pivots]])
            pivot_inverse = _invert_tile(matrix[pivots, pivots])
            run_tasks(partial(_apply_sweep, matrix, pivots, pivot_columns, pivot_inverse), tiles)
            advance(1)
    for rows in tiles:
        matrix[rows, : rows.stop] *= -1
        matrix[: rows.start, rows] = matrix[rows, : rows.start].T


def _invert_tile(tile: Array) -> Array:
    from scipy.linalg import lapack

    cholesky, error_code = lapack.dpotrf(tile, lower=True)
    if error_code:
        raise DivergedError(f"ease cannot invert its matrix in single precision. Raise {cite('ridge')}.")
    lower = np.tril(lapack.dpotri(cholesky, lower=True)[0])
    return np.asarray(lower + np.tril(lower, -1).T, np.float32)


def _apply_sweep(matrix: Array, pivots: slice, pivot_columns: Array, pivot_inverse: Array, rows: slice) -> None:
    if rows == pivots:
        matrix[pivots, pivots] = -pivot_inverse
        return
    multipliers = pivot_columns[rows] @ pivot_inverse
    for start, end in ((0, min(pivots.start, rows.stop)), (pivots.stop, rows.stop)):
        if start < end:
            matrix[rows, start:end] -= multipliers @ pivot_columns[start:end].T
    if rows.start > pivots.start:
        matrix[rows, pivots] = multipliers
    else:
        matrix[pivots, rows] = multipliers.T
