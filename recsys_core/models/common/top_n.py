"""Top-N selection.

Ranking by predicted rating alone favours rarely rated items, whose predictions have the highest variance. So

    score = model score + offset        offset = weight * ln(1 + the item's interaction count)
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import inline_kernel, kernel
from recsys_core.compute.messages import track_progress
from recsys_core.compute.threads import run_tasks, split_range, use_serial_blas
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.base import Scorer
from recsys_core.models.common.sparse_scores import SparseSelector

_TASKS_PER_BATCH = 32
_ITEMS_PER_CHUNK = 64
# Sparse selection sorts the items once, which fewer users do not repay.
_MIN_SPARSE_USERS, _SPARSE_ENTRIES_PER_TASK = 64, 2**14

# A function with the signature of `select_top_items`.
type ItemSelector = Callable[[Array, Array, Array, Array, CsrMatrix, int], Array]


class TopN(NamedTuple):
    """Recommendations in long format, sorted by user and rank. Each array has shape (row_count,)."""

    users: Array
    ranks: Array  # From 1.
    items: Array
    scores: Array
    model_scores: Array  # Without the offset.
    mean_scores: Array  # The user's mean model score over all items; 0 unless requested.

    @staticmethod
    def concatenate(batches: Sequence[TopN]) -> TopN:
        return batches[0] if len(batches) == 1 else TopN(*map(np.concatenate, zip(*batches)))


def compute_popularity_bonuses(item_counts: Array, weight: float) -> Array:
    """weight * ln(1 + item_counts), as float32."""
    return np.asarray(weight * np.log1p(item_counts), np.float32) if weight else np.zeros(len(item_counts), np.float32)


def compute_finite_means(scores: Array) -> Array:
    """The mean of each row, ignoring the -inf with which a model may exclude an item."""
    means: Array = scores.mean(axis=1)
    for row in np.flatnonzero(~np.isfinite(means)):
        finite_scores = scores[row, np.isfinite(scores[row])]
        means[row] = finite_scores.mean() if len(finite_scores) else 0
    return means


def iter_top_n(
    model: Scorer,
    seen: CsrMatrix,
    users: Array,
    n: int,
    offsets: Array,
    item_counts: Array,
    candidates: CsrMatrix | None = None,
    with_mean_scores: bool = False,
    select_items: ItemSelector | None = None,
) -> Iterator[TopN]:
    """Each user's `n` highest-scoring unseen items, in batches of bounded size.

    Args:
        model: Scores the items.
        seen: The pairs to exclude, of shape (user_count, item_count).
        users: Ascending user indices.
        n: The maximum list length.
        offsets: Added to each user's scores, of shape (item_count,). -inf excludes an item.
        item_counts: Interaction counts of shape (item_count,). Of two tied items, the higher count ranks first.
        candidates: If set, only these pairs are ranked. It has the shape of `seen`.
        with_mean_scores: Whether to compute `TopN.mean_scores`.
        select_items: Replaces `select_top_items`.
    """
    n = min(n, seen.column_count)
    is_plain = candidates is None and not with_mean_scores
    select_sparse = _prepare_sparse_selection(model, seen, users, n, offsets, item_counts) if is_plain else None

    def rank_block(block: tuple[int, int]) -> TopN:
        block_users = users[slice(*block)]
        if select_sparse:
            top_items, top_scores = select_sparse(block)
            rows, ranks = np.nonzero(top_items >= 0)
            scores = top_scores[rows, ranks]
            return TopN(block_users[rows], ranks + 1, top_items[rows, ranks], scores, scores, np.zeros_like(scores))
        scores = model.score_users(block_users, seen.shape)
        means = compute_finite_means(scores) if with_mean_scores else np.zeros(len(block_users), np.float32)
        if candidates is not None:
            scores = _mask_non_candidates(scores, candidates.take_rows(block_users))
        top_items = (select_items or select_top_items)(scores, offsets, item_counts, block_users, seen, n)
        rows, ranks = np.nonzero(top_items >= 0)
        items = top_items[rows, ranks]
        model_scores = scores[rows, items]
        return TopN(block_users[rows], ranks + 1, items, model_scores + offsets[items], model_scores, means[rows])

    blocks = split_range(len(users), model.get_user_batch_size(seen.column_count))
    if select_sparse:
        blocks = _split_sparse_users(users, n)
    if len(blocks) == 1:
        with use_serial_blas():
            top_n = rank_block(blocks[0])
        yield top_n
        return
    with track_progress("ranking items", len(blocks)) as advance:
        for batch in split_range(len(blocks), _TASKS_PER_BATCH):
            with use_serial_blas():
                results = run_tasks(rank_block, blocks[slice(*batch)])
            advance(len(results))
            yield TopN.concatenate(results)


def _split_sparse_users(users: Array, n: int) -> list[tuple[int, int]]:
    return split_range(len(users), max(1, _SPARSE_ENTRIES_PER_TASK // n))


def _prepare_sparse_selection(
    model: Scorer, seen: CsrMatrix, users: Array, n: int, offsets: Array, item_counts: Array
) -> Callable[[tuple[int, int]], tuple[Array, Array]] | None:
    """A function from a range of `users` to their top items and scores; None if dense scores are required."""
    if len(users) < _MIN_SPARSE_USERS or offsets[np.isfinite(offsets)].any():
        return None
    if not (factors := model.get_sparse_scores()):
        return None
    selector = SparseSelector(factors.right, factors.item_scores + offsets, item_counts)

    def select_block(block: tuple[int, int]) -> tuple[Array, Array]:
        block_users = users[slice(*block)]
        return selector.select_top_items(factors.left.take_rows(block_users), seen.take_rows(block_users), n)

    return select_block


def _mask_non_candidates(scores: Array, candidates: CsrMatrix) -> Array:
    masked_scores, entries = np.full_like(scores, -np.inf), (candidates.get_row_indices(), candidates.indices)
    masked_scores[entries] = scores[entries]
    return masked_scores


def compute_top_n_matrix(
    model: Scorer,
    seen: CsrMatrix,
    users: Array,
    n: int,
    offsets: Array,
    item_counts: Array,
    candidates: CsrMatrix | None = None,
) -> Array:
    """The items of `iter_top_n`, as an array of shape (len(users), min(n, item_count)) padded with -1."""
    n = min(n, seen.column_count)
    if candidates is None and (select := _prepare_sparse_selection(model, seen, users, n, offsets, item_counts)):
        blocks = run_tasks(lambda block: select(block)[0], _split_sparse_users(users, n), "ranking items")
        return np.concatenate(blocks, dtype=np.int32)
    top_items = np.full((len(users), n), -1, np.int32)
    for top_n in iter_top_n(model, seen, users, n, offsets, item_counts, candidates):
        top_items[np.searchsorted(users, top_n.users), top_n.ranks - 1] = top_n.items
    return top_items


def select_top_items(scores: Array, offsets: Array, item_counts: Array, users: Array, seen: CsrMatrix, n: int) -> Array:
    """The top items for `scores` (len(users), item_count), of shape (len(users), n) and padded with -1.

    The other parameters are those of `iter_top_n`.
    """
    top_items = np.empty((len(users), n), np.int64)
    _select_rows(scores, offsets, item_counts, users, seen.indptr, seen.indices, top_items)
    return top_items


@kernel
def _select_rows(
    scores: Array, offsets: Array, counts: Array, users: Array, indptr: Array, indices: Array, top_items: Array
) -> None:
    top_scores = np.empty(top_items.shape[1], np.float32)
    top_items[:] = -1
    for row in range(len(users)):
        seen = indices[indptr[users[row]] : indptr[users[row] + 1]]
        # Most scores of a sparse model tie at 0, and ties are slow. They matter only if too few scores are positive.
        for threshold in (np.float32(1e-30), np.float32(-3e38)):
            length = _select_row(scores[row], offsets, counts, seen, threshold, top_scores, top_items[row])
            if length == len(top_scores):
                break


@inline_kernel
def _select_row(
    scores: Array, offsets: Array, counts: Array, seen: Array, threshold: float, top_scores: Array, top_items: Array
) -> int:
    """Insertion-sorts the scores that reach `threshold`, and returns the list length.

    Ties go to the higher count, and then to the lower index.
    """
    n, length, seen_cursor = len(top_items), 0, 0
    for start in range(0, len(scores), _ITEMS_PER_CHUNK):
        stop = min(start + _ITEMS_PER_CHUNK, len(scores))
        if not _count_at_least(threshold, scores, offsets, start, stop):
            continue
        for item in range(start, stop):
            score = scores[item] + offsets[item]
            if not score >= threshold:
                continue
            while seen_cursor < len(seen) and seen[seen_cursor] < item:
                seen_cursor += 1
            if seen_cursor < len(seen) and seen[seen_cursor] == item:
                continue
            rank = length
            while rank and (
                score > top_scores[rank - 1]
                or (score == top_scores[rank - 1] and counts[item] > counts[top_items[rank - 1]])
            ):
                if rank < n:
                    top_scores[rank], top_items[rank] = top_scores[rank - 1], top_items[rank - 1]
                rank -= 1
            if rank < n:
                top_scores[rank], top_items[rank] = score, item
                length = min(length + 1, n)
                if length == n:
                    threshold = top_scores[n - 1]
    return length


@inline_kernel
def _count_at_least(threshold: float, scores: Array, offsets: Array, start: int, stop: int) -> np.int32:
    """Few scores reach `threshold`, and this branch-free loop is vectorised."""
    count = np.int32(0)
    for item in range(np.uint64(start), np.uint64(stop)):
        count = np.int32(count + (scores[item] + offsets[item] >= threshold))
    return count
