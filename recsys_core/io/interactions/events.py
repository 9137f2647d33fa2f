"""Reading an event log: rows of a user and an item, optionally with a time, a session, a type and a weight."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_core.compute.messages import log_info
from recsys_core.data.dataset import InteractionTable
from recsys_core.data.event_log import DEFAULT_TYPE, EventLog
from recsys_core.data.vocabulary import CategoricalColumn
from recsys_core.errors import cite, format_count, quote_values
from recsys_core.io.inference.event_roles import infer_event_roles
from recsys_core.io.interactions import base, event_types
from recsys_core.io.interactions.base import NO_SCHEMA_HINTS, ParsedTable, SchemaHints
from recsys_core.io.interactions.guests import GUEST_PREFIX, parse_event_users
from recsys_core.io.interactions.item_lists import expand_item_lists
from recsys_core.io.options import ReadOptions
from recsys_core.io.parsing.columns import Column, TableReader
from recsys_core.io.parsing.numbers import is_missing
from recsys_core.io.sources import Source, TimestampPolicy


def read_events(
    sources: Sequence[Source],
    options: ReadOptions,
    timestamp_policy: TimestampPolicy = None,
    hints: SchemaHints = NO_SCHEMA_HINTS,
) -> InteractionTable:
    """Reads `sources` as one event log. The parameters are those of `read_ratings`."""
    readers = (base.open_interaction_reader(source, options, hints) for source in sources)
    tables = [parse_events(reader, hints, bool(timestamp_policy)) for reader in readers]
    return base.attach_schema(build_event_table(tables, timestamp_policy), tables, sources)


def parse_events(
    reader: TableReader, hints: SchemaHints = NO_SCHEMA_HINTS, prefetches_times: bool = False
) -> ParsedTable:
    """Parses every column but the times. An event's weight is its quantity, or 1, times the weight of its type."""
    roles = infer_event_roles(reader.table, reader.options, bool(hints.default_user), hints.is_user_named)
    reader.prefetch_columns(sorted({index for role, index in roles.items() if role != "time" or prefetches_times}))
    reader = expand_item_lists(reader, roles["item"])
    columns = base.read_role_columns(reader, roles)
    sessions = _parse_sessions(*reader.read_columns([roles["session"]])) if "session" in roles else None
    users = parse_event_users(columns["user"], sessions) if "user" in roles else None
    parsed = ParsedTable.from_columns(reader, roles, columns, hints.default_user, users)
    parsed.sessions = sessions
    if sessions and any(user_id.startswith(GUEST_PREFIX) for user_id in parsed.users.categories[-1:]):
        parsed.integer_id_roles = [role for role in parsed.integer_id_roles if role != "user"]
    if "type" in roles:
        parsed.types = event_types.parse_types(*reader.read_columns([roles["type"]]))
    if "rating" in columns:
        parsed.values = _parse_quantities(columns["rating"], has_types="type" in roles)
    if parsed.types:
        parsed.values = event_types.apply_type_weights(parsed.values, parsed.types, reader)
    return parsed


def _parse_sessions(column: Column) -> CategoricalColumn:
    """The first category is "", for the rows that have no session."""
    # pandas writes the integers of a column that has empty cells as floats.
    texts = pc.replace_substring_regex(column.unique_values, r"^(\d+)\.0+$", r"\1")
    encoded = pa.concat_arrays([pa.array([""]), pc.if_else(is_missing(texts), "", texts)]).dictionary_encode()
    codes = column.expand_to_rows(encoded.indices.to_numpy()[1:].astype(np.uint32))
    return CategoricalColumn(codes, encoded.dictionary.to_pylist())


def _parse_quantities(column: Column, has_types: bool) -> np.ndarray:
    """Logs leave the quantity of a view empty or, beside a type, at 0. Such an event counts once."""
    quantities = column.parse_numbers(optional=True)
    counts_once = np.isnan(quantities) | ((quantities == 0) & has_types)
    if count := int(column.reader.exclude_dropped(counts_once).sum()):
        log_info(f"{column.label} has no value in {format_count(count, 'row')}. Each counts as 1.")
        quantities = np.where(counts_once, np.float32(1), quantities)
    column.reader.drop_rows(quantities == 0, "whose weight is 0")
    return quantities


def build_event_table(tables: list[ParsedTable], timestamp_policy: TimestampPolicy) -> InteractionTable:
    """Concatenates the valid rows of `tables` into a log."""
    if timestamp_policy:
        base.read_timestamps(tables, is_required=timestamp_policy == "required")
    for table in tables:
        table.reader.release_columns()
    rows = base.concatenate_valid_rows(tables)
    for table in tables:
        table.reader.report_dropped_rows()
    sessions = _concatenate_labels(tables, [table.sessions for table in tables], default="")
    types = _concatenate_labels(tables, [table.types for table in tables], default=DEFAULT_TYPE)
    log = EventLog.from_rows(
        rows.users.codes,
        rows.items.codes,
        rows.values,
        rows.shape,
        rows.timestamps,
        sessions and sessions.codes,
        types and types.codes.astype(np.uint16),
        types.categories if types else (),
    )
    log = replace(log, session_ids=sessions.categories if sessions else [])
    events = InteractionTable.from_log(rows.users.categories, rows.items.categories, log)
    _log_summary(events, log, tables)
    return events


def _concatenate_labels(
    tables: list[ParsedTable], columns: list[CategoricalColumn | None], default: str
) -> CategoricalColumn | None:
    """The labels of the valid rows, with the first table's categories first. A table without them gets `default`."""
    if not any(columns):
        return None
    if len(tables) == 1 and columns[0]:
        return CategoricalColumn(tables[0].reader.select_valid(columns[0].codes), columns[0].categories)
    code_by_label: dict[str, int] = {}
    codes = []
    for table, column in zip(tables, columns):
        column = column or CategoricalColumn(np.zeros(table.reader.row_count, np.uint32), [default])
        new_codes = [code_by_label.setdefault(label, len(code_by_label)) for label in column.categories]
        codes.append(np.array(new_codes, np.uint32)[table.reader.select_valid(column.codes)])
    return CategoricalColumn(np.concatenate(codes), list(code_by_label))


def _log_summary(events: InteractionTable, log: EventLog, tables: list[ParsedTable]) -> None:
    pair_count, origin = len(log.net_pairs.matrix), base.describe_origin(events, tables, "weight")
    log_info(f"Read {format_count(log.event_count, 'event')} on {format_count(pair_count, 'pair')}, {origin}.")
    if not log.has_only_positive_weights:
        negative_events = format_count(int(np.count_nonzero(log.sequences.data < 0)), "event")
        log_info(
            f"Netted {negative_events} of negative weight, such as returns. That leaves "
            f"{format_count(pair_count - len(events.ratings), 'pair')} at 0 or less, which are not positives."
        )
    for table in tables:
        names = [table.reader.table.column_names[index] for index in table.unused_columns]
        if names and "rating" not in table.roles and not table.reader.options.rating_column:
            log_info(
                f"{table.reader.table.label} has no column of weights. If one of {quote_values(names)} is, name it "
                f"with {cite('rating_column')}."
            )
