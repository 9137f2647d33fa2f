"""Reading explicit feedback: rows of a user, an item and a rating, optionally with a timestamp."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from recsys_core.compute.messages import log_info, log_warning
from recsys_core.data.dataset import InteractionTable
from recsys_core.data.event_log import EventLog
from recsys_core.data.sparse import take_optional
from recsys_core.errors import DataError, cite, format_count, quote_value
from recsys_core.io.inference import column_names
from recsys_core.io.inference.column_names import match_names, normalise_name, tokenize_name
from recsys_core.io.inference.column_roles import (
    RATING_ROLES,
    build_missing_role_error,
    get_column_option,
    infer_roles,
    is_role_disabled,
)
from recsys_core.io.inference.role_validation import MIN_EVIDENCE_ROWS, parse_head_numbers
from recsys_core.io.interactions import base
from recsys_core.io.interactions.base import NO_SCHEMA_HINTS, ParsedTable, SchemaHints
from recsys_core.io.interactions.events import build_event_table, parse_events
from recsys_core.io.interactions.rating_values import parse_rating_values
from recsys_core.io.options import ReadOptions
from recsys_core.io.parsing.columns import Column, TableReader
from recsys_core.io.sources import Source, TimestampPolicy

# In one user's history, fewer values than this that are all 1 may be real ratings.
MIN_ONES_FOR_EVENTS = 3
_QUANTITY_WORDS = {"quantity", "qty", "units", "amount", "count", "plays", "purchases", "orders", "clicks", "views"}
_MIN_YEAR, _MAX_YEAR = 1850, 2100


def read_ratings(
    sources: Sequence[Source],
    options: ReadOptions,
    timestamp_policy: TimestampPolicy = None,
    hints: SchemaHints = NO_SCHEMA_HINTS,
) -> InteractionTable:
    """Reads `sources` as one rating matrix. Of several ratings of one pair, the latest is retained.

    Args:
        sources: Files or in-memory tables, whose rows are concatenated.
        options: How to interpret them.
        timestamp_policy: Whether the result has timestamps, and whether invalid ones are an error.
        hints: What the training data or the model implies about their columns.
    """
    readers = (base.open_interaction_reader(source, options, hints) for source in sources)
    tables = [_parse_ratings(reader, hints.default_user) for reader in readers]
    return base.attach_schema(_deduplicate_ratings(tables, timestamp_policy), tables, sources)


def read_ratings_or_events(
    sources: Sequence[Source],
    options: ReadOptions,
    timestamp_policy: TimestampPolicy = None,
    hints: SchemaHints = NO_SCHEMA_HINTS,
) -> InteractionTable:
    """Like `read_ratings`, but reads `sources` as events if they have no value column or every value is 1.

    A history of quantities is read as events too, since they are not on the model's rating scale.
    """
    readers = [base.open_interaction_reader(source, options, hints) for source in sources]
    if hints.default_user:
        is_implicit = all(_has_no_values(reader, id_count=1) or _find_quantity_column(reader) for reader in readers)
    else:
        is_implicit = all(_has_no_values(reader, id_count=2) for reader in readers)
    if is_implicit:
        tables = [parse_events(reader, hints, bool(timestamp_policy)) for reader in readers]
    else:
        tables = [_parse_ratings(reader, hints.default_user) for reader in readers]
        is_short = sum(reader.valid_row_count for reader in readers) < MIN_ONES_FOR_EVENTS
        are_ones_ratings = hints.default_user and (is_short or options.rating_column)
        if are_ones_ratings or not all((table.reader.select_valid(table.values) == 1).all() for table in tables):
            return base.attach_schema(_deduplicate_ratings(tables, timestamp_policy), tables, sources)
    log_info(f"{readers[0].table.label} has user-item pairs and holds no ratings. It is read as events.")
    return base.attach_schema(build_event_table(tables, timestamp_policy), tables, sources)


def _has_no_values(reader: TableReader, id_count: int) -> bool:
    """Whether the table has only its `id_count` id columns, and optionally timestamps and titles."""
    header, options = reader.table.column_names, reader.options
    if is_role_disabled(reader.table, options, "rating"):
        return True
    if options.rating_column or match_names(header, column_names.RATING):
        return False
    roles = ("user", "item", "time", "session", "type")
    configured_names = filter(None, (get_column_option(options, role) for role in roles))
    configured_indices = {column_names.find_column(header, name) for name in configured_names}
    non_value_names = [*column_names.USER, *column_names.ITEM, *column_names.TIME, *column_names.TITLE]
    non_value_names += [*column_names.SESSION, *column_names.EVENT_TYPE]
    other_names = [name for index, name in enumerate(header) if index not in configured_indices and name]
    return len(header) == id_count or all(match_names([name], non_value_names) for name in other_names)


def _find_quantity_column(reader: TableReader) -> str | None:
    """Returns the name of a column of quantities or counts, if the table names no column of ratings."""
    header = reader.table.column_names
    if reader.options.rating_column or not reader.table.has_header or match_names(header, column_names.RATING):
        return None
    for name in header:
        if match_names([name], column_names.WEIGHT) or _QUANTITY_WORDS.intersection(tokenize_name(name)):
            return name
    return None


def _deduplicate_ratings(tables: list[ParsedTable], timestamp_policy: TimestampPolicy) -> InteractionTable:
    # Timestamps are the widest column, so they are read only if the policy or a duplicate requires them.
    entries = None if timestamp_policy == "required" else base.sort_entries(tables)
    if entries is None or entries.ratings.mask_duplicates().any():
        base.read_timestamps(tables, is_required=True)
        entries = base.sort_entries(tables)
    elif timestamp_policy:
        base.read_timestamps(tables, is_required=False)
        entries = entries if tables[0].timestamps is None else base.sort_entries(tables)
    for table in tables:
        table.reader.report_dropped_rows()
    ratings, timestamps, superseded = entries.ratings, entries.timestamps, None
    row_numbers = (
        entries.row_numbers if timestamps is not None and timestamp_policy in ("required", "ordered") else None
    )
    if (is_duplicate := ratings.mask_duplicates()).any():
        is_latest = ~is_duplicate if timestamps is None else _mask_latest(ratings.data, is_duplicate, timestamps)
        rule = "the last row" if timestamps is None else "the latest"
        log_warning(f"Dropped {format_count(is_duplicate.sum(), 'rating')} of a repeated user and item; {rule} stays.")
        if timestamp_policy == "required" and timestamps is not None:
            superseded = EventLog.from_pairs(ratings.filter_entries(~is_latest), timestamps[~is_latest])
        ratings, timestamps = ratings.filter_entries(is_latest), take_optional(timestamps, is_latest)
        row_numbers = take_optional(row_numbers, is_latest)
    value_range = f"from {ratings.data.min():g} to {ratings.data.max():g}"
    origin = base.describe_origin(entries, tables, "rating")
    log_info(f"Read {format_count(len(ratings), 'rating')} {value_range}, {origin}.")
    timestamps = timestamps if timestamp_policy else None
    return replace(
        entries, ratings=ratings, timestamps=timestamps, row_numbers=row_numbers, superseded_ratings=superseded
    )


def _mask_latest(values: np.ndarray, is_duplicate: np.ndarray, timestamps: np.ndarray) -> np.ndarray:
    """Returns a mask of each pair's latest rating. A tie goes to the higher rating, so row order has no effect."""
    mask = ~is_duplicate
    repeated_entries = np.flatnonzero(is_duplicate | np.roll(is_duplicate, 1))
    is_last_of_pair = mask[repeated_entries]
    pair_indices = np.cumsum(is_last_of_pair) - is_last_of_pair
    order = np.lexsort((values[repeated_entries], timestamps[repeated_entries], pair_indices))
    mask[repeated_entries[order]] = is_last_of_pair
    return mask


def _parse_ratings(reader: TableReader, default_user: str | None) -> ParsedTable:
    table, options = reader.table, reader.options
    if default_user and (quantity_column := _find_quantity_column(reader)):
        raise DataError(
            f"{table.label}: the column {quote_value(quantity_column)} holds quantities, and ratings are expected. "
            f"Give the file as {cite('events')} or, if the values are ratings, name their column with "
            f"{cite('rating_column')}."
        )
    roles, eliminated_role = infer_roles(table, options, RATING_ROLES[1:] if default_user else RATING_ROLES)
    columns, is_by_elimination = base.read_role_columns(reader, roles), eliminated_role == "rating"
    if is_by_elimination and not columns["rating"].contains_numbers():
        raise build_missing_role_error(table, ["rating"])
    parsed = ParsedTable.from_columns(reader, roles, columns, default_user)
    if not (table.has_header or table.is_matrix_entries):
        _check_no_size_line(columns)
    is_named = (table.has_header and not is_by_elimination) or bool(options.rating_column)
    parsed.values = parse_rating_values(columns["rating"], is_named)
    if is_by_elimination and not _has_plausible_ratings(parsed):
        raise build_missing_role_error(table, ["rating"])
    if "user" not in roles:
        _check_single_user(parsed)
    return parsed


def _has_plausible_ratings(parsed: ParsedTable) -> bool:
    """False if the values are years or row numbers, or are determined by the user or by the item."""
    values = parsed.reader.select_valid(parsed.values)
    if len(values) and values.min() >= _MIN_YEAR and values.max() <= _MAX_YEAR:
        return False
    for ids in (parsed.users, parsed.items):
        codes = parsed.reader.select_valid(ids.codes)
        value_per_id = np.empty(len(ids.categories), np.float32)
        value_per_id[codes] = values
        if len(codes) > len(ids.categories) + 1 and (value_per_id[codes] == values).all():
            return False
    return len(values) < MIN_EVIDENCE_ROWS or not (np.diff(values) > 0).all()


def _check_no_size_line(columns: dict[str, Column]) -> None:
    """Rejects a first line such as `943 1682 100000`, which counts the users, the items and the ratings."""
    ratings, reader = columns["rating"], columns["rating"].reader
    rating_count = reader.valid_row_count - 1
    if "user" not in columns or ratings.get_cell_text(0).strip() != str(rating_count):
        return
    id_columns = columns["user"], columns["item"]
    stated = np.array([parse_head_numbers(column)[0] for column in id_columns])
    actual = np.array([len(np.unique(reader.select_valid(column.to_categorical().codes)[1:])) for column in id_columns])
    if (stated == actual).all() or (rating_count >= MIN_EVIDENCE_ROWS and (stated >= actual).all()):
        ratings.reject_rows(np.arange(reader.row_count) == 0, "is the number of ratings, so this line gives sizes.")


def _check_single_user(parsed: ParsedTable) -> None:
    """Raises if an unused column could identify users, whose ratings would otherwise be merged."""
    reader, table = parsed.reader, parsed.reader.table
    rating_name = normalise_name(table.column_names[parsed.roles["rating"]])
    if not parsed.unused_columns or rating_name in column_names.PERSONAL_RATING_NAMES:
        return
    item_words = {*column_names.LABEL_WORDS, *column_names.FREE_TEXT_WORDS, "year", "title", "date"}
    for column in reader.read_columns(parsed.unused_columns):
        words = set(tokenize_name(column.name))
        # "Review author" identifies a user.
        if column.is_nested or (words & item_words and not words & {"author", "by"}):
            continue
        if 1 < len(reader.select_valid_ids(column.to_categorical()).categories) < reader.valid_row_count:
            raise DataError(
                f"{table.label} has no user column, but {quote_value(column.name)} could be one. If it is, name it "
                f"user or give {cite('user_column')}; if these are one user's ratings, remove it."
            )
