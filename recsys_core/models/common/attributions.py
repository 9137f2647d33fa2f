"""The history items or features that add most to a recommended item's score.

A history item's attribution is the amount by which the score would fall if that item were removed.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import inline_kernel, kernel
from recsys_core.compute.simd import get_row_range
from recsys_core.compute.threads import run_tasks, split_range, use_serial_blas
from recsys_core.data.sparse import CsrArrays, CsrMatrix

MAX_ATTRIBUTIONS = 3
_USERS_PER_TASK, _ITEMS_PER_TASK = 256, 32


class Attributions(NamedTuple):
    """Each pair's largest positive attributions, in descending order and padded with the value 0.

    `indices`, of items or features, and `values` have shape (pair_count, MAX_ATTRIBUTIONS).
    """

    kind: Literal["item", "feature"]
    indices: Array
    values: Array

    @staticmethod
    def create_empty(pair_count: int, kind: Literal["item", "feature"] = "item") -> Attributions:
        shape = pair_count, MAX_ATTRIBUTIONS
        return Attributions(kind, np.zeros(shape, np.uint32), np.zeros(shape, np.float32))

    def update_top(self, pairs: slice | Array, indices: Array, values: Array) -> None:
        """Merges candidate `values`, of shape (len(pairs), len(indices)), into the rows `pairs`."""
        rows = np.arange(pairs.start, pairs.stop) if isinstance(pairs, slice) else pairs
        _merge_dense(
            rows, indices.astype(np.uint32), np.ascontiguousarray(values, np.float32), self.indices, self.values
        )


def compute_attributions_by_user(
    pairs: CsrMatrix, histories: CsrMatrix, compute_values: Callable[[int, Array], Array]
) -> Attributions:
    """Attributes each of `pairs` to its user's items in `histories`.

    Args:
        pairs: The recommended pairs, of shape (user_count, item_count).
        histories: The users' interactions, of the same shape.
        compute_values: Maps (user, items) to attributions of shape (len(items), the user's history length).
    """
    attributions = Attributions.create_empty(len(pairs))
    users = np.flatnonzero(pairs.nnz_per_row * histories.nnz_per_row)

    def attribute_block(block: tuple[int, int]) -> None:
        for user in users[slice(*block)].tolist():
            entries, history_items = pairs.get_row_slice(user), histories.indices[histories.get_row_slice(user)]
            attributions.update_top(entries, history_items, compute_values(user, pairs.indices[entries]))

    with use_serial_blas():
        run_tasks(attribute_block, split_range(len(users), _USERS_PER_TASK))
    return attributions


def run_by_item_batch(pairs: CsrMatrix, function: Callable[[Array, CsrMatrix], None], batch_size: int) -> None:
    """Calls `function(items, item_users)` in parallel for batches of the items in `pairs`.

    `item_users` has shape (len(items), user_count), and its data holds each pair's entry index in `pairs`.
    """
    item_users = pairs.with_entry_indices().transpose()
    items = np.flatnonzero(item_users.nnz_per_row)
    batches = [items[start:stop] for start, stop in split_range(len(items), batch_size)]
    with use_serial_blas():
        run_tasks(lambda batch: function(batch, item_users.take_rows(batch)), batches)


def compute_linear_attributions(
    pairs: CsrMatrix, histories: CsrMatrix, get_weight_columns: Callable[[Array], Array]
) -> Attributions:
    """Attributions for scores = B W, with B the binary `histories`: history item j adds W_ji to item i.

    `get_weight_columns(items)` returns W[:, items].T, of shape (len(items), item_count).
    """
    attributions = Attributions.create_empty(len(pairs))

    def attribute_batch(items: Array, item_users: CsrMatrix) -> None:
        pair_indices, weights = item_users.data.view(np.uint32), get_weight_columns(items)
        _merge_weights(
            item_users.arrays, pair_indices, histories.arrays, weights, attributions.indices, attributions.values
        )

    run_by_item_batch(pairs, attribute_batch, _ITEMS_PER_TASK)
    return attributions


@inline_kernel
def _insert_sorted(top_indices: Array, top_values: Array, pair: int, index: int, value: float) -> None:
    rank = MAX_ATTRIBUTIONS
    while rank and value > top_values[pair, rank - 1]:
        if rank < MAX_ATTRIBUTIONS:
            top_indices[pair, rank], top_values[pair, rank] = top_indices[pair, rank - 1], top_values[pair, rank - 1]
        rank -= 1
    if rank < MAX_ATTRIBUTIONS:
        top_indices[pair, rank], top_values[pair, rank] = index, value


@kernel
def _merge_dense(pairs: Array, indices: Array, values: Array, top_indices: Array, top_values: Array) -> None:
    for row in range(len(pairs)):
        for column in range(len(indices)):
            if values[row, column] > top_values[pairs[row], MAX_ATTRIBUTIONS - 1]:
                _insert_sorted(top_indices, top_values, pairs[row], indices[column], values[row, column])


@kernel
def _merge_weights(
    item_users: CsrArrays,
    pair_indices: Array,
    histories: CsrArrays,
    weights: Array,
    top_indices: Array,
    top_values: Array,
) -> None:
    for row in range(len(weights)):
        for entry in get_row_range(item_users.indptr, row):
            pair = pair_indices[entry]
            for history_entry in get_row_range(histories.indptr, item_users.indices[entry]):
                item = histories.indices[history_entry]
                if weights[row, item] > top_values[pair, MAX_ATTRIBUTIONS - 1]:
                    _insert_sorted(top_indices, top_values, pair, item, weights[row, item])
