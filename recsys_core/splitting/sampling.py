"""The masks that splitters are built from. None of them depends on a rating's value."""

from typing import TYPE_CHECKING

import numpy as np
from numpy import ndarray as Array

from recsys_core.data.time_order import mask_latest_per_user, mask_row_ends
from recsys_core.errors import DataError, cite

if TYPE_CHECKING:
    from recsys_core.data.interactions import UserInteractions
    from recsys_core.data.sparse import CsrMatrix


class PairSampler:
    """Selects some of a matrix's (user, item) pairs, or of a log's events. Each method returns a mask of them.

    A plug-in splitter receives it as `data`.

    Args:
        pairs: Shape (users, items).
        timestamps: Shape (pairs,), or None if the data has none.
        rng: The source of every random choice.
        row_numbers: Shape (pairs,), the input order, which breaks ties in time.
        is_ordered: Whether `pairs` is a log's `sequences`, so that each row is in time order already.
    """

    def __init__(
        self,
        pairs: CsrMatrix,
        timestamps: Array | None,
        rng: np.random.Generator,
        row_numbers: Array | None = None,
        is_ordered: bool = False,
    ) -> None:
        self._pairs, self.timestamps, self.rng = pairs, timestamps, rng
        self._row_numbers, self._is_ordered = row_numbers, is_ordered

    @property
    def users(self) -> Array:
        """The user index of each pair, ascending."""
        return self._pairs.get_row_indices().astype(np.int64)

    @property
    def items(self) -> Array:
        """The item index of each pair."""
        return self._pairs.indices.astype(np.int64)

    def sample_pairs(self, fraction: float) -> Array:
        return sample_fraction_mask(len(self._pairs), fraction, self.rng)

    def sample_fold(self, fold_count: int, fold_index: int) -> Array:
        """Samplers with equal generators give disjoint masks for different values of `fold_index`."""
        return sample_fold_mask(len(self._pairs), fold_count, fold_index, self.rng)

    def sample_items(self, fraction: float, item_count: int | None = None) -> Array:
        """Every pair of a random `fraction` of the first `item_count` items; by default, up to the last with a pair."""
        item_count = item_count or int(self._pairs.indices.max()) + 1
        return np.asarray(sample_fraction_mask(item_count, fraction, self.rng)[self._pairs.indices])

    def sample_item_fold(self, fold_count: int, fold_index: int) -> Array:
        """Every pair of one of `fold_count` random folds of the items that have a pair."""
        is_selected = self._pairs.nnz_per_column > 0
        is_selected[is_selected] = sample_fold_mask(int(is_selected.sum()), fold_count, fold_index, self.rng)
        return np.asarray(is_selected[self._pairs.indices])

    def sample_per_user(self, fraction: float) -> Array:
        """A random `fraction` of each user's pairs, rounded, but never all of them."""
        pairs = self._pairs
        order = np.argsort(pairs.get_row_indices() + self.rng.random(len(pairs)))
        counts = np.minimum(np.floor(fraction * pairs.nnz_per_row + 0.5), pairs.nnz_per_row - 1)
        mask = np.empty(len(pairs), bool)
        mask[order] = np.arange(len(pairs)) < pairs.repeat_per_entry(pairs.indptr[:-1] + counts)
        return mask

    def sample_one_per_user(self) -> Array:
        """A random pair of each user who has more than one."""
        return mask_latest_per_user(self._pairs, None, 1, self.rng.random(len(self._pairs)))

    def select_last_per_user(self) -> Array:
        """The latest entry of each user who has more than one. Of equal times, the later input row is later."""
        return self._select_latest_counts(1, self._row_numbers)

    def select_latest_per_user(self, fraction: float) -> Array:
        """The latest `fraction` of each user's entries: at least one, but never all. Tied pairs are drawn at random."""
        counts = np.maximum(np.round(fraction * self._pairs.nnz_per_row), 1)
        return self._select_latest_counts(counts, self.rng.random(len(self._pairs), np.float32))

    def _select_latest_counts(self, counts: Array | int, tie_breakers: Array | None) -> Array:
        if self._is_ordered:
            return mask_row_ends(self._pairs, counts)
        return mask_latest_per_user(self._pairs, self.require_timestamps(), counts, tie_breakers)

    def sample_latest_or_random(self, fraction: float, latest_probability: float) -> Array:
        """For each user, `select_latest_per_user` with `latest_probability`, and otherwise `sample_pairs`."""
        random_mask = self.sample_pairs(fraction)
        is_selected = self.rng.random(self._pairs.row_count) < latest_probability
        return np.where(self._pairs.repeat_per_entry(is_selected), self.select_latest_per_user(fraction), random_mask)

    def select_latest(self, fraction: float) -> Array:
        """The latest `fraction` of all entries. Those with equal timestamps stay on the same side."""
        return np.asarray(self.require_timestamps() >= self.find_cutoff(fraction))

    def find_cutoff(self, fraction: float) -> float:
        """The earliest time in `select_latest`, or infinity if that is empty."""
        timestamps = self.require_timestamps()
        last_index = max(len(timestamps) - round(fraction * len(timestamps)), 1) - 1
        partitioned = np.partition(timestamps, last_index)
        later = partitioned[last_index + 1 :]
        return float(later[later > partitioned[last_index]].min(initial=np.inf))

    def require_timestamps(self) -> Array:
        if self.timestamps is None:
            raise DataError(
                f"A split by time needs timestamps, and this data has none. Name them with {cite('time_column')}."
            )
        return self.timestamps


def sample_fraction_mask(count: int, fraction: float, rng: np.random.Generator) -> Array:
    """A mask with shape (count,) that is true at round(fraction * count) random indices."""
    return _sample_rank_range(count, 0, round(fraction * count), rng)


def sample_fold_mask(count: int, fold_count: int, fold_index: int, rng: np.random.Generator) -> Array:
    """A mask with shape (count,) of one of `fold_count` random folds."""
    return _sample_rank_range(count, count * fold_index // fold_count, count * (fold_index + 1) // fold_count, rng)


def _sample_rank_range(count: int, start: int, stop: int, rng: np.random.Generator) -> Array:
    """Draws `count` random keys, and masks those whose rank is in range(start, stop)."""
    keys = rng.bit_generator.random_raw(count)
    if start >= stop:
        return np.zeros(count, bool)
    mask = keys <= np.partition(keys, stop - 1)[stop - 1]
    return np.asarray(mask & (keys >= np.partition(keys, start)[start]) if start else mask)


def has_time_order(data: UserInteractions) -> bool:
    """Whether `data` has timestamps that differ within users, for at least 5% of its pairs."""
    pairs, timestamps = data.merged_interactions
    return timestamps is not None and bool(np.count_nonzero(np.diff(timestamps)) > pairs.row_count + 0.05 * len(pairs))


def compute_first_timestamps(pairs: CsrMatrix, timestamps: Array) -> Array:
    """Each user's earliest timestamp, with shape (users,). It is infinite for a user without pairs."""
    first_timestamps = np.full(pairs.row_count, np.inf)
    np.minimum.at(first_timestamps, pairs.get_row_indices(), timestamps)
    return first_timestamps
