"""Which of a user's earlier items may not be recommended."""

from weakref import WeakKeyDictionary

from recsys_core.data.event_log import EventLog
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import SettingsError, cite, quote_value, quote_values

_cache: WeakKeyDictionary[UserInteractions, dict[bool | str, CsrMatrix]] = WeakKeyDictionary()


def get_excluded_pairs(histories: UserInteractions, include_seen: bool | str) -> CsrMatrix:
    """Returns the pairs to leave out of rankings, with ascending and possibly repeated items in each row.

    A pair whose events have a negative net weight is always among them.

    Args:
        histories: The users' ratings and events.
        include_seen: With False, every pair that has a rating or an event is excluded, and with True no other is.
            Comma-separated event types exclude the pairs that have a positive event of another type.
    """
    if not (include_seen or histories.log or histories.auxiliary_log):
        return histories.seen
    by_setting = _cache.setdefault(histories, {})
    if include_seen not in by_setting:
        by_setting[include_seen] = _compute_excluded_pairs(histories, include_seen)
    return by_setting[include_seen]


def _compute_excluded_pairs(histories: UserInteractions, include_seen: bool | str) -> CsrMatrix:
    if isinstance(include_seen, str):
        excluded = _select_pairs_of_other_types(histories.full_log, include_seen.split(","))
    else:
        excluded = CsrMatrix.create_empty(*histories.ratings.shape) if include_seen else histories.seen
    for log in (histories.log, histories.auxiliary_log):
        if log and not log.has_only_positive_weights:
            pairs = log.net_pairs.matrix
            is_rejected = pairs.data < 0 if include_seen else pairs.data <= 0
            excluded = excluded.concatenate_entries(pairs.filter_entries(is_rejected))[0]
    return excluded


def _select_pairs_of_other_types(log: EventLog, type_names: list[str]) -> CsrMatrix:
    is_other_type = ~log.mask_types(type_names) & (log.sequences.data > 0)
    return EventLog(log.sequences.filter_entries(is_other_type)).net_pairs.matrix


def check_seen_types(include_seen: bool | str, *histories: UserInteractions) -> None:
    """Raises `SettingsError` if `include_seen` names a type that none of `histories` has."""
    if not isinstance(include_seen, str):
        return
    known_names = sorted({name for data in histories for name in data.list_event_types()})
    for name in include_seen.split(","):
        if name not in known_names:
            known = f"Its types are {quote_values(known_names)}." if known_names else "It has no column of types."
            raise SettingsError(f"{cite('include_seen')}: the data has no event type {quote_value(name)}. {known}")
