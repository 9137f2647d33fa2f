"""Top-N selection with a cap on the items per label.

Items are taken in the order of the uncapped ranking. One is skipped if any of its labels has reached the cap.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import kernel
from recsys_core.data.sparse import CsrArrays, CsrMatrix
from recsys_core.models.common.top_n import select_top_items

# Each round ranks this many times the list length.
_SHORTLIST_FACTOR = 3


class LabelCap(NamedTuple):
    """At most `max_count` items of a list may share a label.

    Attributes:
        max_count: At least 1.
        by_item: The capped labels, of shape (item_count, label_count).
        by_label: The items of each label, of shape (label_count, item_count).
    """

    max_count: int
    by_item: CsrMatrix
    by_label: CsrMatrix

    def select_top_items(
        self, scores: Array, offsets: Array, item_counts: Array, users: Array, seen: CsrMatrix, n: int
    ) -> Array:
        """`top_n.select_top_items` under the cap. Each round ranks only the items that the lists can still take."""
        top_items, scores = np.full((len(users), n), -1, np.int64), scores.copy()
        rows, shortlist_length = np.arange(len(users)), min(_SHORTLIST_FACTOR * n, len(offsets))
        while True:
            shortlists = select_top_items(scores, offsets, item_counts, users[rows], seen, shortlist_length)
            is_incomplete = _extend_lists(
                shortlists, rows, self.by_item.arrays, self.by_label.arrays, min(self.max_count, n), scores, top_items
            )
            if not is_incomplete.any():
                return top_items
            rows, scores = rows[is_incomplete], scores[is_incomplete]


@kernel
def _extend_lists(
    shortlists: Array,
    rows: Array,
    by_item: CsrArrays,
    by_label: CsrArrays,
    max_count: int,
    scores: Array,
    top_items: Array,
) -> Array:
    """Appends to `top_items[rows]` the items of `shortlists` that the cap allows.

    It sets `scores` to -inf for each appended item, and for all items of a label that reaches `max_count`. Returns a
    mask of the lists that are short and may have further items.
    """
    label_counts, is_incomplete = np.zeros(len(by_label.indptr) - 1, np.int64), np.zeros(len(rows), np.bool_)
    for index in range(len(rows)):
        listed, length = top_items[rows[index]], 0
        label_counts[:] = 0
        while listed[length] >= 0:
            for p in range(by_item.indptr[listed[length]], by_item.indptr[listed[length] + 1]):
                label_counts[by_item.indices[p]] += 1
            length += 1
        for item in shortlists[index]:
            if item < 0 or length == len(listed):
                break
            if scores[index, item] == -np.inf:
                continue
            listed[length], scores[index, item] = item, -np.inf
            length += 1
            for p in range(by_item.indptr[item], by_item.indptr[item + 1]):
                label = by_item.indices[p]
                label_counts[label] += 1
                if label_counts[label] == max_count:
                    for q in range(by_label.indptr[label], by_label.indptr[label + 1]):
                        scores[index, by_label.indices[q]] = -np.inf
        is_incomplete[index] = length < len(listed) and shortlists[index, -1] >= 0
    return is_incomplete
