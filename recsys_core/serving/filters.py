"""Filters on the items that may be recommended."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.messages import log_warning
from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.vocabulary import CategoricalColumn, Vocabulary
from recsys_core.errors import quote_value, quote_values
from recsys_core.serving.trained_model import TrainedModel


class ItemFilter(NamedTuple):
    """Item ids that apply to all users or, with `users`, each to the user in the same row."""

    items: CategoricalColumn
    users: CategoricalColumn | None = None
    # The indices of further items that the caller has already looked up. Only a filter without `users` has any.
    encoded_items: Array = np.empty(0, np.intp)

    def to_item_mask(self, trained: TrainedModel) -> Array:
        mask = np.zeros(len(trained.item_ids), bool)
        mask[trained.encode_ids("item", self.items.categories)] = True
        mask[self.encoded_items] = True
        return mask

    def get_user_items(self, trained: TrainedModel, user_id: str) -> Array:
        """The indices of the items in the rows of `user_id`."""
        assert self.users is not None
        is_user = Vocabulary([user_id]).get_indices(self.users.categories) == 0
        return trained.encode_column("item", self.items.select_rows(is_user[self.users.codes]))

    def to_pairs(self, trained: TrainedModel) -> CsrMatrix:
        """Pairs of users that `trained` lacks go to the unknown user's row, which is not served."""
        assert self.users is not None
        users, items = trained.encode_column("user", self.users), trained.encode_column("item", self.items)
        return CsrMatrix.from_entries(users, items, np.ones(len(users)), trained.histories.ratings.shape)[0]


def check_known_items(trained: TrainedModel, item_ids: list[str], has_other_items: bool = False) -> None:
    """Warns of unknown ids. Raises `DataError` if all are unknown, unless `has_other_items` is set."""
    if unknown_ids := [item for item in item_ids if not trained.has_id("item", item)]:
        if len(unknown_ids) == len(item_ids) and not has_other_items:
            trained.require_index("item", unknown_ids[0])
        log_warning(f"Left out, as the model does not know them: {quote_values(unknown_ids)}.")


def compute_excluded_item_mask(
    trained: TrainedModel, only: Sequence[ItemFilter], exclude: Sequence[ItemFilter], labels: Sequence[str]
) -> Array:
    """A mask, of shape (item_count,), of the items that are excluded for every user. Warns of unknown item ids."""
    is_excluded = np.zeros(len(trained.item_ids), bool)
    for item_filter in only:
        check_known_items(trained, item_filter.items.categories, len(item_filter.encoded_items) > 0)
        is_excluded |= ~item_filter.to_item_mask(trained)
    for item_filter in exclude:
        mask = item_filter.to_item_mask(trained)
        if not mask[:-1].any():
            example = quote_value(item_filter.items.categories[0])
            log_warning(f"The model knows none of the items to exclude, such as {example}.")
        if item_filter.users is None:
            is_excluded |= mask
    for label in labels:
        is_excluded |= _mask_other_items(trained, trained.label_index.get_items(label))
    return is_excluded


def compute_user_excluded_item_mask(
    trained: TrainedModel, only: Sequence[ItemFilter], exclude: Sequence[ItemFilter], user_id: str
) -> Array:
    """A mask, of shape (item_count,), of the items that the filters with a user column exclude for `user_id`."""
    is_excluded = np.zeros(len(trained.item_ids), bool)
    for items in (item_filter.get_user_items(trained, user_id) for item_filter in only if item_filter.users):
        is_excluded |= _mask_other_items(trained, items)
    for items in (item_filter.get_user_items(trained, user_id) for item_filter in exclude if item_filter.users):
        is_excluded[items] = True
    return is_excluded


def _mask_other_items(trained: TrainedModel, items: Array) -> Array:
    mask = np.ones(len(trained.item_ids), bool)
    mask[items] = False
    return mask
