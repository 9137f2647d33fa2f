"""Expands a column whose cells each hold several items into a row for each item."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from recsys_core.compute.messages import log_info
from recsys_core.errors import quote_value
from recsys_core.io.inference.column_names import ITEM_LIST_NAMES, get_recbole_type, normalise_name
from recsys_core.io.parsing.columns import TableReader
from recsys_core.io.table import ArrowTable

# In order of precedence: a space may be part of an id in a list that has another separator.
_SEPARATORS = "|;, "
# Around a list, or one of its items, as Python and JSON write them.
_ENCLOSING_CHARACTERS = " []'\""


def expand_item_lists(reader: TableReader, item_index: int) -> TableReader:
    """Returns `reader`, unless the column holds Arrow lists, has a name such as "history", or has `item_separator`."""
    table, options = reader.table, reader.options
    name = table.column_names[item_index]
    (cells,) = reader.read_arrays([item_index])
    if not (pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type)):
        is_list_name = normalise_name(name) in ITEM_LIST_NAMES or get_recbole_type(name) == "token_seq"
        if not (options.item_separator or is_list_name):
            return reader
        cells = cells.cast(pa.string()).fill_null("")
        separator = options.item_separator or next(
            (text for text in _SEPARATORS if pc.any(pc.match_substring(cells, text)).as_py()), None
        )
        if separator is None:
            return reader
        cells = pc.split_pattern_regex(cells, r"\s+" if separator in (" ", "space") else re.escape(separator))
    items, rows = pc.list_flatten(cells), pc.list_parent_indices(cells)
    if pa.types.is_string(items.type):
        items = pc.utf8_trim(items, _ENCLOSING_CHARACTERS)
        is_present = pc.not_equal(items, "")
        items, rows = items.filter(is_present), rows.filter(is_present)
    log_info(f"{table.label}: each cell of {quote_value(name)} is read as a list of items, oldest first.")
    expanded = ArrowTable(
        table.label,
        table.column_names,
        lambda index: items if index == item_index else reader.read_arrays([index])[0].take(rows),
        table.has_header,
        lambda row: table.format_location(rows[row].as_py()),
    )
    return TableReader(expanded, options)
