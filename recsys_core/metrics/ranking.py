"""Top-N rankings with their hits: the input of ranking metrics. Self-tuning models use the nDCG functions too."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.data.sparse import CsrMatrix
from recsys_core.metrics.aggregation import MetricInput
from recsys_core.metrics.base import InputKind

# With fewer validation users, nDCG is too noisy to select a model or a parameter by.
MIN_VALIDATION_USERS = 50


@dataclass(frozen=True, eq=False, kw_only=True)
class Rankings(MetricInput):
    """A row for each test user who has a relevant item.

    Args:
        items: Shape (rows, top_n), item indices from best to worst. A shorter ranking is padded with -1. With fewer
            than `top_n` items in the dataset, there is a column for each.
        is_hit: The same shape: whether the item is relevant to the row's user.
        relevant_counts: Shape (rows,), the number of the user's relevant test items.
        is_cold: Shape (rows,), whether the model was given no interaction of the user's.
        item_counts: Shape (items,), the number of training users of each item.
        training_user_count: The number of users who have an interaction in training.
        top_n: The cutoff.
        is_repeat_hit: If repeats are scored, the part of `is_hit` that is in the user's history.
        repeat_counts: If repeats are scored, the part of `relevant_counts` that is.
    """

    input_kind = InputKind.RANKINGS
    row_fields = "items", "is_hit", "relevant_counts", "is_cold", "is_repeat_hit", "repeat_counts"

    items: Array
    is_hit: Array
    relevant_counts: Array
    is_cold: Array
    item_counts: Array
    training_user_count: int
    top_n: int
    is_repeat_hit: Array | None = None
    repeat_counts: Array | None = None

    def truncate(self, top_n: int) -> Self:
        is_repeat_hit = None if self.is_repeat_hit is None else self.is_repeat_hit[:, :top_n]
        return replace(
            self, items=self.items[:, :top_n], is_hit=self.is_hit[:, :top_n], is_repeat_hit=is_repeat_hit, top_n=top_n
        )

    def select_relevant(self, are_repeats: bool) -> Self:
        """The same rankings with only repeats, or only new items, as relevant. It drops rows that have none."""
        if self.is_repeat_hit is None or self.repeat_counts is None:
            return self.filter_rows(np.full(len(self.users), not are_repeats))
        is_hit = self.is_repeat_hit if are_repeats else self.is_hit & ~self.is_repeat_hit
        counts = self.repeat_counts if are_repeats else self.relevant_counts - self.repeat_counts
        return replace(self, is_hit=is_hit, relevant_counts=counts).filter_rows(counts > 0)

    @cached_property
    def hit_counts(self) -> Array:
        """Shape (rows,)."""
        return np.asarray(self.is_hit.sum(axis=1))

    @property
    def capped_relevant_counts(self) -> Array:
        """Shape (rows,): min(top_n, relevant_counts), which is the highest possible number of hits."""
        return np.asarray(np.minimum(self.relevant_counts, self.top_n))

    @cached_property
    def precision_sums(self) -> Array:
        """Shape (rows,): the sum of the precision at the rank of each hit."""
        rows, columns = np.nonzero(self.is_hit)
        hits_up_to_rank = np.arange(len(rows)) - np.searchsorted(rows, rows) + 1
        return np.bincount(rows, hits_up_to_rank / (columns + 1), len(self.users))

    @cached_property
    def recommendation_counts(self) -> Array:
        """Shape (items,), the number of rankings that hold each item."""
        return np.bincount(self.items[self.items >= 0], minlength=len(self.item_counts))


def mask_hits(items: Array, users: Array, relevant: CsrMatrix) -> Array:
    """Returns whether each ranked item is relevant, with the shape of `items`.

    Args:
        items: Shape (rows, top_n), padded with -1.
        users: Shape (rows,), the row of `relevant` for each ranking.
        relevant: Shape (users, items).
    """
    if not len(relevant):
        return np.zeros(items.shape, bool)
    relevant_keys = relevant.get_flat_indices()
    ranked_keys = users[:, None] * np.int64(relevant.column_count) + items
    nearest_keys = relevant_keys.take(np.searchsorted(relevant_keys, ranked_keys), mode="clip")
    return np.asarray((nearest_keys == ranked_keys) & (items >= 0))


def compute_ndcg(is_hit: Array, relevant_counts: Array) -> Array:
    """Each row's sum of 1 / log2(rank + 1) over its hits, divided by the highest sum that is possible.

    Args:
        is_hit: Shape (rows, top_n).
        relevant_counts: Shape (rows,).
    """
    row_count, top_n = is_hit.shape
    discounts = 1 / np.log2(np.arange(top_n) + 2)
    rows, columns = np.nonzero(is_hit)
    ideal_gains = np.cumsum(discounts)[np.clip(relevant_counts, 1, top_n) - 1]
    return np.asarray(np.bincount(rows, discounts[columns], row_count) / ideal_gains)


def compute_user_ndcg(items: Array, users: Array, relevant: CsrMatrix) -> Array:
    """Returns the nDCG of each ranking, with shape (rows,). The arguments are those of `mask_hits`."""
    relevant = relevant.take_rows(users)
    return compute_ndcg(mask_hits(items, np.arange(len(users)), relevant), relevant.nnz_per_row)
