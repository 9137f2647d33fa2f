"""Item filters and k-core filtering."""

from dataclasses import replace
from itertools import compress

import numpy as np

from recsys_core.compute.messages import log_info
from recsys_core.data.dataset import InteractionTable
from recsys_core.data.sparse import take_optional
from recsys_core.errors import DataError, cite


def filter_interactions(
    table: InteractionTable, item_filters: dict[str, np.ndarray], min_ratings: int
) -> tuple[InteractionTable, np.ndarray]:
    """Applies `item_filters`, then drops users and items until each has at least `min_ratings` entries.

    Args:
        table: The interactions to filter.
        item_filters: Masks of the items to keep, with shape (items,), each keyed by a description of the other items.
        min_ratings: The k of the k-core.

    Returns:
        The filtered table, and the mask of its items among those of `table`.
    """
    ratings, min_count = table.ratings, max(min_ratings, 1)
    user_mask = np.ones(ratings.row_count, bool)
    item_mask = np.logical_and.reduce([np.ones(ratings.column_count, bool), *item_filters.values()])
    if min_count == 1 and item_mask.all():
        return table, item_mask
    while True:
        user_mask &= ratings.sum_per_row(item_mask.astype(float), per_column=True) >= min_count
        # Few users are dropped, so subtracting their ratings is faster than recounting.
        item_counts = ratings.nnz_per_column - ratings.take_rows(np.flatnonzero(~user_mask)).nnz_per_column
        previous_mask, item_mask = item_mask, item_mask & (item_counts >= min_count)
        if (item_mask == previous_mask).all():
            break
    unit = "pairs" if table.is_implicit else "ratings"
    if not user_mask.any():
        raise DataError(
            f"No {unit} are left once users and items with fewer than {min_ratings} are dropped. "
            f"Lower {cite('min_ratings')}."
        )
    filtered = ratings.select_submatrix(user_mask, item_mask)
    reasons = [*item_filters, f"those under {min_ratings} {unit}"] if min_ratings > 1 else item_filters
    log_info(
        f"Cleaning dropped {len(ratings) - len(filtered):,} {unit}, {np.sum(~user_mask):,} users and "
        f"{np.sum(~item_mask):,} items: {', and '.join(reasons)}."
    )
    user_ids, item_ids = list(compress(table.user_ids, user_mask)), list(compress(table.item_ids, item_mask))
    table = replace(table, user_ids=user_ids, item_ids=item_ids, ratings=filtered)
    if table.timestamps is not None or table.row_numbers is not None:
        entry_mask = ratings.repeat_per_entry(user_mask) & item_mask.take(ratings.indices)
        timestamps, row_numbers = (
            take_optional(table.timestamps, entry_mask),
            take_optional(table.row_numbers, entry_mask),
        )
        table = replace(table, timestamps=timestamps, row_numbers=row_numbers)
    user_indices, item_indices = (np.where(mask, np.cumsum(mask) - 1, -1) for mask in (user_mask, item_mask))
    log, superseded = (
        log and log.reindex(user_indices, item_indices, filtered.shape) for log in (table.log, table.superseded_ratings)
    )
    return replace(table, log=log, superseded_ratings=superseded), item_mask
