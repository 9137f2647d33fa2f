"""The event log: every event of each user, in order. Matrices of pairs are derived from it after a split."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.threads import get_thread_count, run_tasks, split_into_blocks, split_into_slices
from recsys_core.data import event_kernels as kernels
from recsys_core.data import sparse_kernels
from recsys_core.data.sparse import CsrMatrix, build_indptr, partition_by_cost, take_optional
from recsys_core.data.time_order import argsort_by_time
from recsys_core.storage.files import compute_digest
from recsys_core.storage.npz import compute_fingerprint
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.validation import check_condition, check_shape

# The code, in `EventLog.sessions`, of an event that is in no session.
NO_SESSION = 0
# The type of an event whose table has no type column, where it is merged with typed events.
DEFAULT_TYPE = "event"
_OPTIONAL_COLUMNS = ("timestamps", "sessions", "types")
_MAX_TASKS, _EVENTS_PER_TASK = 16, 2**20


class TimedPairs(NamedTuple):
    """A matrix of shape (users, items), and a timestamp for each of its entries if the data has any."""

    matrix: CsrMatrix
    timestamps: Array | None

    def filter_entries(self, mask: Array) -> TimedPairs:
        return (
            self if mask.all() else TimedPairs(self.matrix.filter_entries(mask), take_optional(self.timestamps, mask))
        )


@dataclass(frozen=True, eq=False)
class EventLog:
    """Events, grouped by user and ordered by time and then by input row. Each array has shape (event_count,).

    Attributes:
        sequences: Shape (users, items). A row's `indices` are the user's items, oldest first and with repeats. Its
            `data` are the events' weights, and a negative one counts against the item.
        timestamps: Seconds since 1970, or positions.
        sessions: uint32 codes. Events of one user that have the same code are in one session or basket.
        types: uint16 indices into `type_names`.
        type_names: Such as "view" and "purchase", in lower case.
        session_ids: The raw id of each session code, for exports. It may be empty.
    """

    sequences: Annotated[CsrMatrix, Stored("sequences", Axis.USER_BY_ITEM)]
    timestamps: Annotated[Array | None, Stored("timestamps")] = None
    sessions: Annotated[Array | None, Stored("sessions")] = None
    types: Annotated[Array | None, Stored("types")] = None
    type_names: Annotated[list[str], Stored("type_names")] = field(default_factory=list)
    session_ids: Annotated[list[str], Stored("session_ids")] = field(default_factory=list)

    @staticmethod
    def from_rows(
        users: Array,
        items: Array,
        weights: Array,
        shape: tuple[int, int],
        timestamps: Array | None = None,
        sessions: Array | None = None,
        types: Array | None = None,
        type_names: Sequence[str] = (),
    ) -> EventLog:
        """Orders the rows of a table. `users` and `items` are indices below `shape`."""
        users = np.require(users, np.uint32, ["C", "W"])
        indptr, order = build_indptr(sparse_kernels.count_keys(users, shape[0])), np.empty(len(users), np.uint32)
        # Each task scans all the rows, so there is only one for each thread.
        user_ranges = partition_by_cost(indptr, min(get_thread_count(), 1 + len(users) // _EVENTS_PER_TASK))
        run_tasks(lambda user_range: kernels.group_rows_by_user(*user_range, users, indptr, order), user_ranges)
        if timestamps is not None:
            timestamps = _gather(np.asarray(timestamps, np.float64), order)
            unsorted_users = np.flatnonzero(kernels.find_unsorted_users(indptr, timestamps))
            blocks = split_into_blocks(unsorted_users, len(unsorted_users) // _MAX_TASKS + 1)
            run_tasks(lambda block: kernels.sort_users_by_time(block, indptr, timestamps, order), blocks)
        indices = _gather(np.asarray(items, np.uint32), order)
        sequences = CsrMatrix(indptr, indices, _gather(np.asarray(weights, np.float32), order), shape[1])
        sessions, types = (None if codes is None else _gather(codes, order) for codes in (sessions, types))
        return EventLog(sequences, timestamps, sessions, types, [*type_names])

    @staticmethod
    def from_pairs(pairs: CsrMatrix, timestamps: Array | None, row_numbers: Array | None = None) -> EventLog:
        """An event for each entry of `pairs`. Ties in time follow `row_numbers`, or else the item indices."""
        log = EventLog(pairs, timestamps)
        if timestamps is None and row_numbers is None:
            return log
        return log._take_events(argsort_by_time(pairs, timestamps, row_numbers), pairs.indptr)

    @staticmethod
    def concatenate(first: EventLog, second: EventLog) -> EventLog:
        """Merges logs of one shape. At equal times, or if either has no times, the events of `first` come first."""
        logs = [log for log in (first, second) if log.event_count]
        if len(logs) < 2:
            return logs[0] if logs else first
        columns: dict[str, Any] = {}
        if first.timestamps is not None and second.timestamps is not None:
            columns["timestamps"] = np.concatenate([first.timestamps, second.timestamps])
        if first.sessions is not None or second.sessions is not None:
            earlier, later = (log._get_codes("sessions", np.uint32) for log in logs)
            columns["sessions"] = np.concatenate([earlier, np.where(later == NO_SESSION, later, later + earlier.max())])
        if first.types is not None or second.types is not None:
            names_by_log = [log.type_names or [DEFAULT_TYPE] for log in logs]
            names = columns["type_names"] = sorted({*names_by_log[0], *names_by_log[1]})
            new_codes = [np.array(list(map(names.index, log_names)), np.uint16) for log_names in names_by_log]
            recoded = [codes[log._get_codes("types", np.uint16)] for log, codes in zip(logs, new_codes)]
            columns["types"] = np.concatenate(recoded)
        rows = [(log.sequences.get_row_indices(), log.sequences.indices, log.sequences.data) for log in logs]
        users, items, weights = map(np.concatenate, zip(*rows))
        return EventLog.from_rows(users, items, weights, first.sequences.shape, **columns)

    def _get_codes(self, column_name: str, dtype: type) -> Array:
        codes = getattr(self, column_name)
        return np.zeros(self.event_count, dtype) if codes is None else np.asarray(codes)

    @property
    def event_count(self) -> int:
        return len(self.sequences)

    @cached_property
    def fingerprint(self) -> str:
        columns = [getattr(self, name) for name in _OPTIONAL_COLUMNS]
        digests = [None if column is None else compute_fingerprint(column) for column in columns]
        return compute_digest(self.sequences.fingerprint, digests, self.type_names)

    @cached_property
    def net_pairs(self) -> TimedPairs:
        """Every pair that has an event, with the sum of its events' weights and the time of its first event."""
        sequences, item_count = self.sequences, self.sequences.column_count
        user_ranges, pair_counts = (
            sequences.partition_rows(max_count=_MAX_TASKS),
            np.zeros(sequences.row_count, np.int64),
        )
        counting_arguments = sequences.indptr, sequences.indices, item_count, pair_counts
        run_tasks(lambda users: kernels.count_pairs(*users, *counting_arguments), user_ranges)
        indptr = build_indptr(pair_counts)
        pairs = CsrMatrix(indptr, np.empty(indptr[-1], np.uint32), np.empty(indptr[-1], np.float32), item_count)
        timestamps = np.empty(0) if self.timestamps is None else self.timestamps
        first_times = np.empty(len(pairs) if len(timestamps) else 0)
        arguments = sequences.arrays, timestamps, item_count, pairs.arrays, first_times
        run_tasks(lambda users: kernels.sum_pairs(*users, *arguments), user_ranges)
        return TimedPairs(pairs, None if self.timestamps is None else first_times)

    @cached_property
    def positive_pairs(self) -> TimedPairs:
        """The `net_pairs` whose weight is positive."""
        return self.net_pairs.filter_entries(self.net_pairs.matrix.data > 0)

    @cached_property
    def has_only_positive_weights(self) -> bool:
        return bool(self.sequences.data.min(initial=1) > 0)

    def mask_events_on(self, pairs: CsrMatrix) -> Array:
        """Returns a mask of the events whose user and item are an entry of `pairs`."""
        sequences, mask = self.sequences, np.zeros(self.event_count, bool)
        arguments = sequences.indptr, sequences.indices, pairs.indptr, pairs.indices, sequences.column_count, mask
        user_ranges = sequences.partition_rows(max_count=_MAX_TASKS)
        run_tasks(lambda users: kernels.mask_events_on_pairs(*users, *arguments), user_ranges)
        return mask

    def mask_types(self, type_names: Sequence[str]) -> Array:
        """Returns a mask of the events whose type is one of `type_names`."""
        if self.types is None:
            return np.zeros(self.event_count, bool)
        return np.asarray(np.isin(self.type_names, type_names)[self.types])

    def mask_basket_starts(self) -> Array:
        """Returns a mask of the first event of each basket.

        A basket is a run of one user's events with the same session or, outside sessions, with the same time.
        """
        is_start = np.ones(self.event_count, bool)
        if self.timestamps is not None:
            # A folded-in rating without a time has +inf.
            is_start[1:] = (self.timestamps[1:] != self.timestamps[:-1]) | np.isinf(self.timestamps[1:])
        if (sessions := self.sessions) is not None:
            is_start[1:] = (sessions[1:] != sessions[:-1]) | ((sessions[1:] == NO_SESSION) & is_start[1:])
        is_start[self.sequences.indptr[:-1][self.sequences.nnz_per_row > 0]] = True
        return is_start

    def filter_events(self, mask: Array) -> EventLog:
        """Keeps the events where `mask` is True."""
        if mask.all():
            return self

        def filter_column(name: str) -> Any:
            column = getattr(self, name)
            return column.filter_entries(mask) if name == "sequences" else take_optional(column, mask)

        names = "sequences", *_OPTIONAL_COLUMNS
        return replace(self, **dict(zip(names, run_tasks(filter_column, names))))

    def select_users(self, users: Array) -> EventLog:
        """Returns the events of the users at the indices `users`, who are renumbered from 0."""
        counts = self.sequences.indptr[1:][users] - self.sequences.indptr[users]
        return self._take_events(self.sequences.get_entry_indices(users), build_indptr(counts))

    def _take_events(self, events: Array, indptr: Array) -> EventLog:
        sequences = self.sequences
        columns: dict[str, Any] = {name: take_optional(getattr(self, name), events) for name in _OPTIONAL_COLUMNS}
        taken = CsrMatrix(indptr, sequences.indices[events], sequences.data[events], sequences.column_count)
        return replace(self, sequences=taken, **columns)

    def reindex(self, user_indices: Array, item_indices: Array, shape: tuple[int, int]) -> EventLog:
        """Renumbers the users and the items, and drops the events of those whose new index is -1."""
        users, items = self.sequences.repeat_per_entry(user_indices), item_indices[self.sequences.indices]
        is_known = (users >= 0) & (items >= 0)
        log = self.filter_events(is_known)
        rows = users[is_known], items[is_known], log.sequences.data
        reindexed = EventLog.from_rows(*rows, shape, log.timestamps, log.sessions, log.types, log.type_names)
        return replace(reindexed, session_ids=self.session_ids)

    def pad_to_shape(self, user_count: int, item_count: int) -> EventLog:
        return replace(self, sequences=self.sequences.pad_to_shape(user_count, item_count))

    def with_default_type(self, name: str) -> EventLog:
        """Gives every event the type `name`, unless the log has types."""
        return (
            self
            if self.types is not None
            else replace(self, types=self._get_codes("types", np.uint16), type_names=[name])
        )

    def compute_positions(self) -> Array:
        """Each event's position in its user's sequence, from 0, as float64."""
        starts = self.sequences.repeat_per_entry(self.sequences.indptr[:-1])
        return np.arange(self.event_count, dtype=np.float64) - starts

    def validate(self) -> None:
        for name in _OPTIONAL_COLUMNS:
            if (column := getattr(self, name)) is not None:
                check_shape(name, column, (self.event_count,))
        if self.types is not None:
            is_valid = self.types.dtype == np.uint16 and self.types.max(initial=0) < max(len(self.type_names), 1)
            check_condition("types", self.types.dtype, is_valid, f"uint16 indices below {len(self.type_names)}")


def _gather(values: Array, order: Array) -> Array:
    """`values[order]`, in parallel, since random access is bound by memory latency."""
    gathered = np.empty(len(order), values.dtype)
    if len(order) and not values.strides[0]:
        gathered[:] = values[0]
        return gathered
    blocks = split_into_slices(len(order), _EVENTS_PER_TASK)
    run_tasks(lambda block: np.take(values, order[block], out=gathered[block], mode="clip"), blocks)
    return gathered
