"""Events of anonymous visitors, who share an id such as NA or 0 and are not one person."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_core.compute.messages import log_info
from recsys_core.data.event_log import NO_SESSION
from recsys_core.data.vocabulary import CategoricalColumn
from recsys_core.errors import cite, format_count, quote_value
from recsys_core.io.inference.event_names import ANONYMOUS_NAMES, ANONYMOUS_NUMBERS
from recsys_core.io.interactions.base import parse_id_column
from recsys_core.io.parsing.columns import Column

GUEST_PREFIX = "guest:"
# An id such as 0 is anonymous if it has at least this many rows, and this many times those of any other id.
_MIN_ANONYMOUS_ROWS, _MIN_ANONYMOUS_RATIO = 5, 3


def parse_event_users(column: Column, sessions: CategoricalColumn | None) -> CategoricalColumn:
    """The user of each row. Under `guests="auto"`, an anonymous row's user is `GUEST_PREFIX` and its session's id."""
    policy = column.reader.options.guests
    is_guest = None if policy == "keep" else _mask_guest_rows(column, sessions is not None)
    if is_guest is None:
        return parse_id_column(column)
    if policy == "drop":
        column.reader.drop_rows(is_guest, "of guests")
        return parse_id_column(column)
    if sessions is None and np.count_nonzero(is_guest) < _MIN_ANONYMOUS_ROWS:  # A few empty ids are broken rows.
        return parse_id_column(column)
    is_unidentified = is_guest if sessions is None else is_guest & (sessions.codes == NO_SESSION)
    if is_unidentified.any():
        column.raise_cell_error(
            int(is_unidentified.argmax()),
            f"stands for anonymous visitors in {format_count(int(is_unidentified.sum()), 'row')}, and no session "
            f"tells them apart. Name a column of sessions with {cite('session_column')} or {cite('user_column')}, "
            f"leave the rows out with {cite('guests', 'drop')} or, for one real user, give {cite('guests', 'keep')}.",
        )
    assert sessions is not None
    return _assign_session_users(column, is_guest, sessions)


def _assign_session_users(column: Column, is_guest: np.ndarray, sessions: CategoricalColumn) -> CategoricalColumn:
    anonymous_id = column.get_cell_text(int(is_guest.argmax())).strip()
    guest_sessions, guest_codes = np.unique(sessions.codes[is_guest], return_inverse=True)
    log_info(
        f"{column.label} is {quote_value(anonymous_id) if anonymous_id else 'empty'} in "
        f"{format_count(len(guest_codes), 'row')}, which are guests'. Each of their "
        f"{format_count(len(guest_sessions), 'session')} is a separate user. To change that, give {cite('guests')} or "
        f"{cite('user_column')}."
    )
    users = column.to_categorical()
    codes = users.codes.astype(np.int32)
    codes[is_guest] = len(users.categories) + guest_codes
    guest_ids = [GUEST_PREFIX + sessions.categories[code] for code in guest_sessions.tolist()]
    texts = pa.array(users.categories + guest_ids, pa.string()).take(codes)
    return parse_id_column(replace(column, data=pa.chunked_array([texts])))


def _mask_guest_rows(column: Column, has_sessions: bool) -> np.ndarray | None:
    """An empty id is always anonymous, and so is a word such as "guest" if sessions can replace it."""
    texts = pc.utf8_lower(column.unique_values)
    is_empty, is_word, is_number = (
        pc.is_in(texts, pa.array(names)).to_numpy(zero_copy_only=False)
        for names in ([""], ANONYMOUS_NAMES, ANONYMOUS_NUMBERS)
    )
    is_candidate = is_empty | is_word | is_number
    if not is_candidate.any():
        return None
    value_indices = column.expand_to_rows(np.arange(len(texts), dtype=np.uint32))
    counts = np.bincount(column.reader.select_valid(value_indices), minlength=len(texts))
    min_count = max(_MIN_ANONYMOUS_ROWS, _MIN_ANONYMOUS_RATIO * counts[~is_candidate].max(initial=0))
    # Where every row has the same id, the table is one user's history.
    is_implausible = is_candidate & (counts >= min_count) & (counts < counts.sum())
    is_anonymous = (is_empty | (is_word & has_sessions) | is_implausible) & (counts > 0)
    return column.reader.exclude_dropped(is_anonymous[value_indices]) if is_anonymous.any() else None
