"""Text layouts without a row for each interaction: the Netflix Prize's blocks, and a list of items for each user."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_core.compute.messages import log_info
from recsys_core.io.files import ByteBuffer
from recsys_core.io.formats.csv_parser import split_fields, take_field
from recsys_core.io.table import ArrowTable, Table

_BLOCK_START = re.compile(rb"\s*\d+:[ \t]*[\r\n]+\d+(,\d|[ \t]*[\r\n]|\Z)")


def is_block_layout(content: ByteBuffer) -> bool:
    return bool(_BLOCK_START.match(content))


def parse_block_layout(label: str, content: ByteBuffer) -> Table:
    """A line such as `12:` names an item. The lines below it are `user,rating,date`, or `user` for query pairs."""
    fields = split_fields(memoryview(content), ",", label)
    first_fields = pc.utf8_trim_whitespace(take_field(fields, 0))
    is_heading = pc.ends_with(first_fields, ":").to_numpy() & (pc.list_value_length(fields).to_numpy() == 1)
    line_indices = np.flatnonzero(~is_heading & pc.not_equal(first_fields, "").to_numpy())
    item_ids = pc.utf8_rtrim(first_fields.filter(is_heading), ":").combine_chunks()
    items = pa.DictionaryArray.from_arrays(np.cumsum(is_heading, dtype=np.int32)[line_indices] - 1, item_ids)

    def read_column(index: int) -> Any:
        return items if index == 3 else take_field(fields, index).take(line_indices)

    return _build_table(label, ["user", "rating", "date", "item"], read_column, line_indices)


def is_list_layout(lines: list[bytes]) -> bool:
    """Whether `lines` hold only integers, and have more than two different numbers of fields."""
    rows = [line.split() for line in lines if line.strip()]
    return all(field.isdigit() for row in rows for field in row) and len(set(map(len, rows))) > 2


def infer_list_separator(lines: list[bytes]) -> str:
    """Returns the first of tab, semicolon and comma that over half of `lines` have. A space stands for tabs too."""
    # He et al.'s negatives start each line with `(user,item)`.
    rows = [line.rpartition(b")")[2] for line in lines if line.strip()]
    frequent = (separator for separator in "\t;," if 2 * sum(separator.encode() in row for row in rows) > len(rows))
    return next(frequent, " ").replace("\t", " ")


def parse_list_layout(label: str, content: ByteBuffer, separator: str) -> Table:
    """Each line is a user and then that user's items."""
    fields = split_fields(memoryview(content), separator, label)
    item_lists = pc.list_slice(fields, 1)
    items = pc.list_flatten(item_lists)
    is_nonempty = pc.not_equal(pc.utf8_trim_whitespace(items), "").to_numpy()
    line_indices = pc.list_parent_indices(item_lists).to_numpy()[is_nonempty]
    columns = take_field(fields, 0).take(line_indices), items.filter(is_nonempty)
    log_info(f"{label} is read as a user and then that user's items on each line.")
    return _build_table(label, ["user", "item"], columns.__getitem__, line_indices)


def _build_table(label: str, names: list[str], read_column: Callable[[int], Any], line_indices: np.ndarray) -> Table:
    return ArrowTable(label, names, read_column, format_location=lambda row: f"{label}, line {line_indices[row] + 1:,}")
