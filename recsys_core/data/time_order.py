"""Ordering each user's interactions by time."""

import numpy as np

from recsys_core.compute.threads import run_tasks
from recsys_core.data.sparse import CsrMatrix, RowRange

_ENTRIES_PER_TASK = 20_000


def argsort_by_time(
    interactions: CsrMatrix, timestamps: np.ndarray | None, tie_breakers: np.ndarray | None = None
) -> np.ndarray:
    """Returns the entry indices, with shape (nnz,), that sort each row from its earliest entry to its latest.

    Args:
        interactions: Shape (users, items).
        timestamps: Shape (nnz,). With None, all of a user's entries tie.
        tie_breakers: Shape (nnz,), the secondary sort key. Entries that still tie stay in item order.
    """
    sort_keys = [key for key in (tie_breakers, timestamps, interactions.get_row_indices()) if key is not None]
    order = np.empty(len(interactions), np.int64)

    def sort_rows(row_range: RowRange) -> None:
        start, stop = interactions.indptr[list(row_range)]
        order[start:stop] = start + np.lexsort([key[start:stop] for key in sort_keys])

    run_tasks(sort_rows, interactions.partition_rows(_ENTRIES_PER_TASK))
    return order


def mask_latest_per_user(
    interactions: CsrMatrix, timestamps: np.ndarray | None, counts: np.ndarray | int, tie_breakers: np.ndarray | None
) -> np.ndarray:
    """Returns a mask, with shape (nnz,), of each user's latest entries. It never includes a user's earliest entry.

    Args:
        interactions: Shape (users, items).
        timestamps: Shape (nnz,). With None, `tie_breakers` alone order the entries.
        counts: How many entries to select, either for every user or with shape (users,).
        tie_breakers: Shape (nnz,), the secondary sort key.
    """
    order = argsort_by_time(interactions, timestamps, tie_breakers)
    mask = np.empty(len(interactions), bool)
    mask[order] = mask_row_ends(interactions, counts)
    return mask


def mask_row_ends(matrix: CsrMatrix, counts: np.ndarray | int) -> np.ndarray:
    """Returns a mask of the last `counts` entries of each row. It never includes a row's first entry."""
    end_counts = np.clip(counts, 0, np.maximum(matrix.nnz_per_row - 1, 0)).astype(np.int64)
    run_lengths = np.column_stack([matrix.nnz_per_row - end_counts, end_counts]).ravel()
    return np.repeat(np.tile([False, True], matrix.row_count), run_lengths)
