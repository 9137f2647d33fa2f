"""Fold-in: serving users from their ratings, events and features, without refitting the item parameters."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.messages import log_warning
from recsys_core.data.dataset import InteractionTable
from recsys_core.data.event_log import EventLog
from recsys_core.data.features import FeatureMatrix, take_rows
from recsys_core.data.interactions import UserInteractions, merge_interactions
from recsys_core.data.sparse import CsrMatrix, as_sparse
from recsys_core.data.vocabulary import UNKNOWN_ID, Vocabulary, extend_ids
from recsys_core.errors import DataError, quote_value, quote_values
from recsys_core.serving.trained_model import TrainedModel

ANONYMOUS_USER_ID = "new"


class NewUserFeatures(NamedTuple):
    """User features supplied at inference time, with a row for each of `user_ids`. They override stored rows."""

    user_ids: list[str]
    rows: CsrMatrix

    @property
    def single_user_id(self) -> str | None:
        """The id to assign to a history that has no user column."""
        return self.user_ids[0] if len(self.user_ids) == 1 else None

    def merge_into(self, stored: FeatureMatrix, user_ids: list[str]) -> FeatureMatrix:
        """`stored`, which has a row for each of `user_ids`, with the rows of `self.user_ids` replaced."""
        indices = Vocabulary(self.user_ids).get_indices(user_ids)
        stored_rows = as_sparse(stored.matrix)
        retained_rows = stored_rows.filter_entries(np.asarray(stored_rows.repeat_per_entry(indices < 0)))
        new_rows = as_sparse(take_rows(self.rows, indices))
        return FeatureMatrix(stored.names, None, retained_rows.concatenate_entries(new_rows)[0])


def fold_in_tables(
    trained: TrainedModel, tables: list[InteractionTable], has_user_id: bool, user_features: NewUserFeatures | None
) -> TrainedModel:
    """The model whose users are those of `tables` and `user_features`.

    Args:
        trained: The model. A training user's stored interactions are retained, but `tables` may replace ratings.
        tables: Ratings and events, by raw id.
        has_user_id: Whether the caller named the user. If not, `ANONYMOUS_USER_ID` matches no training user.
        user_features: New or replacement user features.
    """
    users: list[str] = []
    for ids in [table.user_ids for table in tables] + ([user_features.user_ids] if user_features else []):
        users = extend_ids(users, ids)
    row_ids = [*users, UNKNOWN_ID]
    is_anonymous = users == [ANONYMOUS_USER_ID] and not has_user_id
    stored = trained.histories.select_users(trained.encode_ids("user", [UNKNOWN_ID] * 2 if is_anonymous else row_ids))
    if item_ids := [item for table in tables for item in table.item_ids]:
        _check_item_ids(trained, item_ids, bool(len(stored.seen)))

    histories, vocabularies = stored, (Vocabulary(row_ids), trained.item_vocabulary)
    for table in tables:
        if table.is_implicit:
            histories = _append_events(trained, histories, table.reindex_log(*vocabularies))
        else:
            histories = _merge_ratings(trained, histories, *table.reindex(*vocabularies))
    if stored.user_features and user_features:
        histories = replace(histories, user_features=user_features.merge_into(stored.user_features, row_ids))
    return trained.fold_in_users(users, histories)


def build_single_user_table(
    items: list[str], values: list[float] | None, is_implicit: bool, user: str
) -> InteractionTable:
    """The table of one user's `items`, built without a reader.

    Args:
        items: Raw ids. Events are in order, oldest first.
        values: Each item's rating or event weight. None means a weight of 1.
        is_implicit: Whether `items` are events.
        user: The raw user id.
    """
    data = np.ones(len(items), np.float32) if values is None else np.array(values, np.float32)
    row = CsrMatrix(np.array([0, len(items)]), np.arange(len(items), dtype=np.uint32), data, len(items))
    return InteractionTable([user], items, row, is_implicit=is_implicit, log=EventLog(row) if is_implicit else None)


def _append_events(trained: TrainedModel, histories: UserInteractions, update: EventLog) -> UserInteractions:
    """Adds `update` to the events of `histories`, where it replaces the stored events that it repeats."""
    update = replace(update, timestamps=_complete_timestamps(trained, update))
    pairs: CsrMatrix | None
    if trained.is_implicit:
        log, pairs, timestamps = histories.log, histories.ratings, histories.timestamps
    else:
        log, pairs, timestamps = histories.auxiliary_log, histories.events, histories.event_timestamps
    if (log and log.event_count) or pairs:
        assert pairs is not None
        stored = log or EventLog.from_pairs(pairs, timestamps)
        update = EventLog.concatenate(stored.filter_events(~_mask_resent_events(stored, update)), update)
    return histories.with_log(update) if trained.is_implicit else histories.with_auxiliary_log(update)


def _complete_timestamps(trained: TrainedModel, log: EventLog) -> Array | None:
    """Events without a time follow all others, one unit apart and in their order. An untimed model needs no times."""
    if trained.latest_time is None:
        return log.timestamps
    if log.timestamps is None:
        return trained.latest_time + 1 + log.compute_positions()
    # Each user's own latest time, so that the other users of a batch change no score.
    users, latest_times = log.sequences.get_row_indices(), np.full(log.sequences.row_count, trained.latest_time)
    np.fmax.at(latest_times, users, log.timestamps)
    return np.where(np.isnan(log.timestamps), latest_times[users] + 1 + log.compute_positions(), log.timestamps)


def _mask_resent_events(stored: EventLog, update: EventLog) -> Array:
    """Marks the `stored` events that `update` has too: the same pair, time, sign and, if both logs have any, type."""
    if stored.timestamps is None or update.timestamps is None:
        return np.zeros(stored.event_count, bool)
    type_names = sorted({*stored.type_names, *update.type_names})

    def compute_keys(log: EventLog, timestamps: Array) -> Array:
        keys = 2 * log.sequences.get_flat_indices() + (log.sequences.data < 0)
        if stored.types is not None and update.types is not None:
            keys = keys * len(type_names) + np.searchsorted(type_names, log.type_names)[log.types]
        # A complex number is an exact, sortable pair of an index and a time.
        return np.asarray(keys + 1j * timestamps)

    return np.isin(compute_keys(stored, stored.timestamps), compute_keys(update, update.timestamps))


def _merge_ratings(
    trained: TrainedModel, histories: UserInteractions, update: CsrMatrix, update_timestamps: Array | None
) -> UserInteractions:
    """`update` overrides the stored ratings.

    A rating without a timestamp keeps its stored one, or else gets +inf: later than every other, and in no session.
    """
    stored, stored_timestamps = histories.ratings, histories.timestamps
    if trained.histories.timestamps is not None:
        update_timestamps = np.full(len(update), np.nan) if update_timestamps is None else update_timestamps
        fallback_timestamps = np.full(len(update), np.inf)
        if stored and stored_timestamps is not None:
            fallback_timestamps[update.mask_entries_in(stored)] = stored_timestamps[stored.mask_entries_in(update)]
        update_timestamps = np.where(np.isnan(update_timestamps), fallback_timestamps, update_timestamps)
    if stored:
        update, update_timestamps = merge_interactions(stored, stored_timestamps, update, update_timestamps)
    return replace(histories, ratings=update, timestamps=update_timestamps, row_numbers=None)


def _check_item_ids(trained: TrainedModel, item_ids: list[str], has_stored_history: bool) -> None:
    """Unknown items are an error only if no interaction remains to personalise with."""
    unknown_ids = [item for item in item_ids if not trained.has_id("item", item)]
    if len(unknown_ids) == len(item_ids) and not has_stored_history:
        raise DataError(f"The model knows none of the history's items, such as {quote_value(item_ids[0])}.")
    if unknown_ids:
        log_warning(f"Left out of the history, as the model does not know them: {quote_values(unknown_ids)}.")
