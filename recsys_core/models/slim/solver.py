"""Solves SLIM's regressions, one for each item, from a dense Gram matrix or from the interactions alone."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.messages import logger
from recsys_core.compute.simd import allocate_aligned_zeros, pad_to_lanes
from recsys_core.compute.threads import run_tasks, split_range
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix, RowRange
from recsys_core.errors import cite
from recsys_core.models.ranking.sparse_products import multiply_to_dense, stack_row_blocks
from recsys_core.models.slim import kernels

_MAX_GRAM_BYTES = 2**31
_MAX_WORKING_SET_SIZE = 2048
_ITEMS_PER_TASK = 64
# The number of products in B'B, relative to its number of entries, above which the dense solver is the faster one.
_MIN_GRAM_DENSITY = 0.5

type _ColumnSolver = Callable[[int], tuple[Array, Array, bool]]


def estimate_gram_bytes(size: DataSize) -> float:
    """An upper bound on the size of the Gram matrix, for any subset of the items."""
    entry_count = min(size.n_items**2, size.item_pairs / _MIN_GRAM_DENSITY)
    return min(entry_count * _choose_count_type(size.n_users).itemsize, _MAX_GRAM_BYTES)


def _should_use_gram(by_item: CsrMatrix, by_user: CsrMatrix) -> bool:
    entry_count, product_count = by_item.row_count**2, int(np.square(by_user.nnz_per_row).sum())
    size_bytes = entry_count * _choose_count_type(by_item.nnz_per_row.max()).itemsize
    return size_bytes <= _MAX_GRAM_BYTES and product_count >= _MIN_GRAM_DENSITY * entry_count


def _choose_count_type(max_count: int) -> np.dtype:
    return np.dtype(np.uint16 if max_count < 2**16 else np.float32)


def _compute_gram(by_item: CsrMatrix, by_user: CsrMatrix) -> Array:
    gram = np.empty((by_item.row_count,) * 2, _choose_count_type(by_item.nnz_per_row.max()))

    def compute_block(block: RowRange) -> None:
        gram[slice(*block)] = multiply_to_dense(by_item.take_rows(np.arange(*block)), by_user)

    run_tasks(compute_block, split_range(len(gram), _ITEMS_PER_TASK))
    return gram


def _create_gram_solver(gram: Array, objective: kernels.Objective) -> _ColumnSolver:
    submatrix = allocate_aligned_zeros((min(pad_to_lanes(len(gram)), _MAX_WORKING_SET_SIZE),) * 2)
    return lambda target: kernels.solve_with_gram(target, gram, objective, submatrix)


def _create_residual_solver(by_item: CsrMatrix, by_user: CsrMatrix, objective: kernels.Objective) -> _ColumnSolver:
    buffers = [np.zeros(length, np.float32) for length in by_item.shape]
    arguments = by_item.arrays, by_user.arrays, objective, *buffers
    return lambda target: kernels.solve_with_residuals(target, *arguments)


def _choose_solver(by_item: CsrMatrix, objective: kernels.Objective) -> Callable[[], _ColumnSolver]:
    """A function that creates a solver with its own buffers, for one task."""
    by_user = by_item.transpose()
    if _should_use_gram(by_item, by_user):
        return partial(_create_gram_solver, _compute_gram(by_item, by_user), objective)
    return partial(_create_residual_solver, by_item, by_user, objective)


def _solve_columns(by_item: CsrMatrix, objective: kernels.Objective, k: int) -> CsrMatrix:
    """W', with the `k` largest weights of each row."""
    create_solver, is_converged = _choose_solver(by_item, objective), np.empty(by_item.row_count, bool)

    def solve_block(block: RowRange) -> tuple[Array, Array, Array]:
        solve_column, columns = create_solver(), []
        for target in range(*block):
            items, weights, is_converged[target] = solve_column(target)
            largest = np.argsort(-weights, kind="stable")[:k] if len(items) > k else slice(None)
            columns.append((items[largest], weights[largest]))
        item_arrays, weight_arrays = zip(*columns)
        return np.array(list(map(len, item_arrays))), np.concatenate(item_arrays), np.concatenate(weight_arrays)

    blocks = run_tasks(solve_block, split_range(by_item.row_count, _ITEMS_PER_TASK), "SLIM")
    if not is_converged.all():
        logger.warning(
            f"slim did not converge for {np.count_nonzero(~is_converged):,} of {len(is_converged):,} items. "
            f"Raise {cite('alpha')} or {cite('tolerance')}, or lower {cite('l1_ratio')}."
        )
    return stack_row_blocks(blocks, by_item.row_count)


def solve_weights(interactions: CsrMatrix, l1: float, l2: float, k: int, tolerance: float) -> CsrMatrix:
    """W, with the `k` largest weights of each column. `kernels` defines the penalties `l1` and `l2`."""
    counts, item_count = interactions.nnz_per_column, interactions.column_count
    # An item with at most l1 users has an empty row and column. Ordering the others by popularity saves cache misses.
    items = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts > l1)].astype(np.uint32)
    if not len(items):
        return CsrMatrix.create_empty(item_count, item_count)
    inverse_curvatures = (1 / (counts[items] + l2)).astype(np.float32)
    objective = kernels.Objective(np.float32(l1), np.float32(l2), inverse_curvatures, np.float32(tolerance))
    columns = _solve_columns(interactions.transpose().take_rows(items), objective, k)
    columns = replace(columns, indices=items[columns.indices], column_count=item_count)
    return columns.take_rows(np.argsort(items)).scatter_rows(np.sort(items), item_count).transpose()
