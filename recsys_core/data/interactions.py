"""The ratings, events and features of a set of users."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.data.dataset import Dataset
from recsys_core.data.event_log import DEFAULT_TYPE, EventLog
from recsys_core.data.features import FeatureMatrix
from recsys_core.data.sparse import CsrMatrix, take_optional
from recsys_core.data.time_units import fill_missing_times
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.validation import check_condition, check_shape

# The type of a rating, or of an untyped event that is tested on, beside auxiliary events.
RATING_TYPE = "rating"


@dataclass(frozen=True, eq=False)
class UserInteractions:
    """Each matrix has a row for each user. An array of timestamps has one for each entry of its matrix."""

    ratings: Annotated[CsrMatrix, Stored("ratings", Axis.USER_BY_ITEM)]
    _: KW_ONLY
    timestamps: Annotated[Array | None, Stored("times")] = None
    # Views or purchases in addition to the ratings. Implicit-feedback data holds its events in `ratings` instead.
    events: Annotated[CsrMatrix | None, Stored("events", Axis.USER_BY_ITEM)] = None
    event_timestamps: Annotated[Array | None, Stored("event_times")] = None
    user_features: Annotated[FeatureMatrix | None, Stored("traits")] = None
    # The logs whose positive pairs are `ratings`, if those are implicit feedback, and `events`.
    log: Annotated[EventLog | None, Stored("log")] = None
    auxiliary_log: Annotated[EventLog | None, Stored("auxiliary_log")] = None
    # The input row of each rating, which orders ratings with equal timestamps. It is loaded only where order matters.
    row_numbers: Annotated[Array | None, Stored("row_numbers")] = None

    @staticmethod
    def from_dataset(dataset: Dataset) -> UserInteractions:
        return UserInteractions(**{field.name: getattr(dataset, field.name) for field in fields(UserInteractions)})

    @staticmethod
    def from_log(log: EventLog) -> UserInteractions:
        """Implicit-feedback data."""
        return UserInteractions(log.positive_pairs.matrix, timestamps=log.positive_pairs.timestamps, log=log)

    def get_interaction_fields(self) -> dict[str, Any]:
        """Returns the field values by name, without those that a subclass adds."""
        return {field.name: getattr(self, field.name) for field in fields(UserInteractions)}

    @cached_property
    def merged_interactions(self) -> tuple[CsrMatrix, Array | None]:
        """The union of ratings and events, and its timestamps. A pair with only an event has the value NaN."""
        if not self.events:
            return self.ratings, self.timestamps
        unrated = self.events.with_data(np.full(len(self.events), np.nan))
        if not self.ratings:
            return unrated, self.event_timestamps
        return merge_interactions(unrated, self.event_timestamps, self.ratings, self.timestamps)

    @property
    def seen(self) -> CsrMatrix:
        """The pairs that have a rating, or events with a positive net weight."""
        return self.merged_interactions[0]

    @cached_property
    def interactions(self) -> CsrMatrix:
        """The binary matrix B, with a 1 for each pair of `seen`."""
        return self.seen.with_ones()

    @cached_property
    def full_log(self) -> EventLog:
        """Every event and rating, in order. A rating is an event of weight 1."""
        log = self.log or EventLog.from_pairs(self.ratings.with_ones(), self.timestamps, self.row_numbers)
        if self.events is None:
            return log
        auxiliary_log = self.auxiliary_log or EventLog.from_pairs(self.events, self.event_timestamps)
        return EventLog.concatenate(log.with_default_type(RATING_TYPE), auxiliary_log.with_default_type(DEFAULT_TYPE))

    @cached_property
    def positive_log(self) -> EventLog:
        """The events of `full_log` that have a positive weight and a pair in `seen`. Sequential models fit on it."""
        log = self.full_log
        if log.has_only_positive_weights:
            return log
        return log.filter_events((log.sequences.data > 0) & log.mask_events_on(self.seen))

    def list_event_types(self) -> list[str]:
        """The names of the types in `full_log`."""
        names = self.log.type_names if self.log else []
        if self.events is None:
            return names
        auxiliary_names = self.auxiliary_log.type_names if self.auxiliary_log else []
        return sorted({*(names or [RATING_TYPE]), *(auxiliary_names or [DEFAULT_TYPE])})

    def validate(self) -> None:
        for name in ("timestamps", "row_numbers"):
            if (array := getattr(self, name)) is not None:
                check_shape(name, array, (len(self.ratings),))
        if self.event_timestamps is not None:
            check_condition("events", None, self.events is not None, "a matrix, since event_timestamps is set")
            check_shape("event_timestamps", self.event_timestamps, (len(self.events or ()),))
        if self.user_features is not None:
            self.user_features.check_row_count("user_features", self.ratings.row_count)

    def select_users(self, users: Array) -> Self:
        """Returns the rows at the indices `users`, renumbered from 0."""
        return replace(
            self,
            ratings=self.ratings.take_rows(users),
            timestamps=_take_row_values(self.timestamps, self.ratings, users),
            events=None if self.events is None else self.events.take_rows(users),
            event_timestamps=_take_row_values(self.event_timestamps, self.events, users),
            user_features=self.user_features and self.user_features.take_rows(users),
            log=self.log and self.log.select_users(users),
            auxiliary_log=self.auxiliary_log and self.auxiliary_log.select_users(users),
            row_numbers=_take_row_values(self.row_numbers, self.ratings, users),
        )

    def with_log(self, log: EventLog) -> Self:
        """Replaces `log`, and the `ratings` that are aggregated from it."""
        matrix, timestamps = log.positive_pairs
        return replace(self, ratings=matrix, timestamps=timestamps, log=log)

    def with_auxiliary_log(self, log: EventLog) -> Self:
        matrix, timestamps = log.positive_pairs
        return replace(self, events=matrix, event_timestamps=timestamps, auxiliary_log=log)

    def filter_ratings(self, mask: Array) -> Self:
        """Keeps the ratings where `mask`, with shape (len(ratings),), is True. The other pairs leave `log` too."""
        log = self.log and self.log.filter_events(~self.log.mask_events_on(self.ratings.filter_entries(~mask)))
        return replace(
            self,
            ratings=self.ratings.filter_entries(mask),
            timestamps=take_optional(self.timestamps, mask),
            row_numbers=take_optional(self.row_numbers, mask),
            log=log,
        )

    def filter_auxiliary_events(self, compute_mask: Callable[[EventLog], Array]) -> Self:
        """Keeps the events of any `auxiliary_log` where `compute_mask(auxiliary_log)` is True."""
        log = self.auxiliary_log
        return self.with_auxiliary_log(log.filter_events(compute_mask(log))) if log else self

    def drop_events_on_pairs(self, pairs: CsrMatrix) -> Self:
        """An auxiliary event on a randomly held-out pair would leak that pair into training."""
        return self.filter_auxiliary_events(lambda log: ~log.mask_events_on(pairs))

    def reindex(self, user_indices: Array, item_indices: Array, shape: tuple[int, int]) -> Self:
        """Renumbers the users and the items, and drops those whose new index is -1. It drops `user_features`."""
        data = replace(self, user_features=None)
        if self.log:
            data = data.with_log(self.log.reindex(user_indices, item_indices, shape))
        else:
            ratings, entries = self.ratings.reindex(user_indices, item_indices, shape)
            timestamps, row_numbers = take_optional(self.timestamps, entries), take_optional(self.row_numbers, entries)
            data = replace(data, ratings=ratings, timestamps=timestamps, row_numbers=row_numbers)
        auxiliary_log = self.auxiliary_log and self.auxiliary_log.reindex(user_indices, item_indices, shape)
        return data.with_auxiliary_log(auxiliary_log) if auxiliary_log else data

    def fill_missing_timestamps(self) -> Self:
        """Gives a rating or an event without a time, which is NaN, the latest time of its table."""
        timestamps = fill_missing_times(self.timestamps)
        data = self if timestamps is self.timestamps else replace(self, timestamps=timestamps)
        for log, with_log in ((self.log, type(self).with_log), (self.auxiliary_log, type(self).with_auxiliary_log)):
            if log and (timestamps := fill_missing_times(log.timestamps)) is not log.timestamps:
                data = with_log(data, replace(log, timestamps=timestamps))
        return data


def merge_interactions(
    base: CsrMatrix, base_timestamps: Array | None, update: CsrMatrix, update_timestamps: Array | None
) -> tuple[CsrMatrix, Array | None]:
    """Returns the union of two matrices, and its timestamps if every entry has one. `update` overrides `base`."""
    merged, order = base.concatenate_entries(update)
    is_unique = ~merged.mask_duplicates()
    required = [array for matrix, array in ((base, base_timestamps), (update, update_timestamps)) if len(matrix)]
    available = [array for array in required if array is not None]
    has_timestamps = available and len(available) == len(required)
    return merged.filter_entries(is_unique), np.concatenate(available)[order[is_unique]] if has_timestamps else None


def _take_row_values(entry_values: Array | None, matrix: CsrMatrix | None, rows: Array) -> Array | None:
    return None if entry_values is None or matrix is None else entry_values[matrix.get_entry_indices(rows)]
