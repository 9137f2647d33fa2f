"""A faster computation of the full matrix of co-rater similarities, for ratings that are multiples of 0.5.

A *panel* is a dense uint8 block with each user's ratings of 64 items in one cache line. Summing the lines of an item's
raters compares that item with all 64 at once. An item is compared only with the panels of items that are at least as
popular, which are the densest. The sums are exact, so the result is bitwise equal to that of `CoRatedSimilarity`.
"""

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.simd import allocate_aligned_zeros
from recsys_core.compute.threads import get_thread_count, run_tasks, split_range
from recsys_core.data.sparse import CsrMatrix, RowRange
from recsys_core.models.knn import similarity_kernels as kernels
from recsys_core.models.knn.similarity import count_co_rated_pairs, is_half_integer, make_symmetric
from recsys_core.models.knn.similarity_kernels import PANEL_WIDTH, RatersByLevel

_MAX_LEVELS = 41
# Relative to a pair of ratings in `CoRatedSimilarity`: adding or clearing a line, and the overhead per similarity.
_LINE_COST, _ENTRY_COST = 2.2, 1.5


def _sort_items_by_popularity(ratings: CsrMatrix) -> Array:
    return np.argsort(-ratings.nnz_per_column, kind="stable")


def is_applicable(ratings: CsrMatrix, budget_bytes: int) -> bool:
    """Whether `ratings` have few levels, and the panels fit `budget_bytes` and are dense enough to save time."""
    panel_counts = np.arange(ratings.column_count) // PANEL_WIDTH + 1
    rater_counts = ratings.nnz_per_column[_sort_items_by_popularity(ratings)]
    line_count = rater_counts @ panel_counts + ratings.row_count * panel_counts[-1]
    rating_pair_count = count_co_rated_pairs(ratings) // 2
    cost = _LINE_COST * line_count + _ENTRY_COST * ratings.column_count**2
    if cost >= rating_pair_count or get_thread_count() * PANEL_WIDTH * ratings.row_count > budget_bytes:
        return False
    return bool(2 * np.ptp(ratings.data) < _MAX_LEVELS) and is_half_integer(ratings.data)


def _group_raters_by_level(ratings: CsrMatrix) -> RatersByLevel:
    min_rating = float(ratings.data.min())
    level_count = int(2 * (ratings.data.max() - min_rating)) + 1
    rows = np.empty(len(ratings), np.uint32)
    blocks = ratings.partition_rows(max_count=16)
    run_tasks(lambda block: kernels.compute_level_rows(*block, ratings.arrays, min_rating, level_count, rows), blocks)
    raters = CsrMatrix(ratings.indptr, rows, ratings.data, level_count * ratings.column_count).transpose()
    return RatersByLevel(min_rating, level_count, raters.arrays)


def compute_similarity_matrix(ratings: CsrMatrix, formula: str) -> Array:
    levels, order = _group_raters_by_level(ratings), _sort_items_by_popularity(ratings)
    formula_code = kernels.FORMULAS.index(formula)
    matrix = np.zeros((ratings.column_count, ratings.column_count), np.float32)

    def fill_panel(block: RowRange) -> None:
        items, others = order[slice(*block)], np.sort(order[block[0] :])
        panel = allocate_aligned_zeros((ratings.row_count, PANEL_WIDTH), np.uint8)
        kernels.compute_panel_similarities(items, others, levels, formula_code, panel, matrix)

    run_tasks(fill_panel, split_range(ratings.column_count, PANEL_WIDTH), "similarity")
    np.fill_diagonal(matrix, 0)
    make_symmetric(matrix)
    return matrix
