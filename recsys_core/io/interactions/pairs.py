"""Reading tables that hold only ids: query pairs, item lists and sampled negatives."""

from typing import NamedTuple

import numpy as np

from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.vocabulary import CategoricalColumn, Vocabulary
from recsys_core.errors import DataError, cite, format_count, quote_value
from recsys_core.io.formats.dispatch import open_table
from recsys_core.io.inference.column_names import ITEM, match_names, normalise_name
from recsys_core.io.inference.column_roles import infer_roles
from recsys_core.io.inference.header import ParseHints, get_trimmed_width
from recsys_core.io.interactions import base
from recsys_core.io.interactions.base import ParsedTable, SchemaHints, select_present_columns
from recsys_core.io.interactions.events import parse_events
from recsys_core.io.options import ReadOptions
from recsys_core.io.parsing.columns import TableReader
from recsys_core.io.sources import Source


class PairTable(NamedTuple):
    """Query pairs, in the order of the input's rows."""

    users: CategoricalColumn
    items: CategoricalColumn
    integer_id_roles: list[str]
    timestamps: np.ndarray | None = None


def read_pairs(source: Source, options: ReadOptions, hints: SchemaHints, with_timestamps: bool = False) -> PairTable:
    reader = base.open_interaction_reader(source, options, hints)
    roles, _ = infer_roles(reader.table, reader.options, ("user", "item"))
    users, items = reader.read_columns([roles["user"], roles["item"]], key_count=2)
    integer_id_roles = base.find_integer_id_roles({"user": users, "item": items})
    parsed = ParsedTable(reader, roles, users.parse_ids(), items.parse_ids(), np.zeros(0), integer_id_roles)
    if with_timestamps:
        base.read_timestamps([parsed], is_required=False)
    reader.report_dropped_rows()
    timestamps = None if parsed.timestamps is None else reader.select_valid(parsed.timestamps)
    user_ids, item_ids = map(reader.select_valid_ids, (parsed.users, parsed.items))
    return PairTable(user_ids, item_ids, integer_id_roles, timestamps)


def read_item_list(
    source: Source, options: ReadOptions, hints: SchemaHints
) -> tuple[CategoricalColumn, CategoricalColumn | None]:
    """Returns the item of each row, and its user if the table has a user column.

    Other columns, such as prices, are ignored, so the table is never read as a matrix.
    """
    hinted_options = hints.get_unset_options(options)
    item_column = options.item_column or hinted_options.get("item_column", "")
    table = open_table(source, options, _build_item_list_hints(item_column, hints))
    has_names = table.has_header or table.is_matrix_entries
    width = max(map(get_trimmed_width, table.head_rows), default=len(table.column_names))
    if width > 1 and not (has_names or options.item_column):
        raise DataError(
            f"{table.label} has several columns and no header that names the items. Call that column item, and a "
            f"column of users user, or give {cite('item_column')}."
        )
    fallback = {} if options.item_column or match_names(table.column_names, ITEM) else {"item_column": "id"}
    column_options = select_present_columns(table, fallback) | select_present_columns(table, hinted_options)
    reader = TableReader(table, options.copy_with(**column_options))
    roles, _ = infer_roles(table, reader.options, ("item",))
    has_users = "user" in roles and (has_names or bool(options.user_column))
    indices = [roles["item"], roles["user"]] if has_users else [roles["item"]]
    ids = [column.parse_ids() for column in reader.read_columns(indices, key_count=len(indices))]
    reader.report_dropped_rows()
    return reader.select_valid_ids(ids[0]), reader.select_valid_ids(ids[1]) if has_users else None


def _build_item_list_hints(item_column: str, hints: SchemaHints) -> ParseHints:
    configured_names = set() if item_column.isdecimal() else {normalise_name(item_column)} - {""}

    def is_header(row: list[str]) -> bool:
        return bool(match_names(row, [configured_names, *ITEM, {"id"}])) and not hints.is_known_item(row[0])

    return ParseHints(
        is_header=is_header,
        is_data=lambda row: hints.is_known_item(row[0]),
        may_be_header=is_header,
        may_be_lists=True,
        may_be_one_column=True,
        is_known_id=hints.is_known_item,
    )


def read_negatives(
    source: Source, options: ReadOptions, user_ids: list[str], item_ids: list[str], test: CsrMatrix
) -> CsrMatrix:
    """Returns each user's sampled negatives, with the shape of `test`: (len(user_ids), len(item_ids)).

    `source` is a table of pairs, or has a line for each user: the user, or He et al.'s `(user,test item)`, and then
    the items.
    """
    # The other `options` describe the ratings or events, and not this file.
    reader = base.open_interaction_reader(source, ReadOptions.model_construct(memory=options.memory, layout="lists"))
    entries = base.sort_entries([parse_events(reader)])
    user_indices = _look_up_ids("user", list(map(_extract_user_id, entries.user_ids)), user_ids)
    item_indices = _look_up_ids("item", entries.item_ids, item_ids)
    pairs = entries.ratings.filter_entries(~entries.ratings.mask_duplicates())
    rows, columns = pairs.repeat_per_entry(user_indices), item_indices[pairs.indices]
    negatives, _ = CsrMatrix.from_entries(rows, columns, pairs.data, test.shape)
    if (is_missing := (test.nnz_per_row > 0) & (negatives.nnz_per_row == 0)).any():
        raise DataError(
            f"{cite('negatives')} has no line for {format_count(is_missing.sum(), 'test user')}, such as "
            f"{quote_value(user_ids[is_missing.argmax()])}."
        )
    return negatives


def _look_up_ids(entity: str, ids: list[str], known_ids: list[str]) -> np.ndarray:
    indices = Vocabulary(known_ids).get_indices(ids)
    if (is_unknown := indices < 0).any():
        raise DataError(f"{cite('negatives')}: the data has no {entity} {quote_value(ids[is_unknown.argmax()])}.")
    return indices


def _extract_user_id(first_field: str) -> str:
    is_pair = first_field.startswith("(") and first_field.endswith(")") and "," in first_field
    return first_field[1:].partition(",")[0] if is_pair else first_field
