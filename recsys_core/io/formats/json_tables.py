"""JSON and JSON lines."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic_core import from_json

from recsys_core.errors import DataError, EmptyTableError
from recsys_core.io.files import ByteBuffer
from recsys_core.io.formats.csv_parser import LINE_PATTERN, check_line_lengths
from recsys_core.io.formats.frames import build_frame_table
from recsys_core.io.formats.mappings import MappingSource, is_keyed_by_id
from recsys_core.io.inference.header import ParseHints
from recsys_core.io.options import ReadOptions
from recsys_core.io.parsing.conversion import to_arrow_array
from recsys_core.io.table import MAX_COLUMNS, ArrowTable, Table, check_table_size

# One complete value on the first line, and the start of another on the next.
_JSON_LINES_START = re.compile(rb"\s*(\{[^\r\n]*\}|\[[^\r\n]*\])[ \t]*[\r\n]\s*[^\s,\]}]")
# Parsed Python objects take about this many times the size of their JSON text.
_MEMORY_PER_TEXT_BYTE = 8
# Extended JSON wraps a scalar in an object with one such key.
_MONGODB_TYPE_KEYS = {"$oid", "$uuid", "$date", "$numberInt", "$numberLong", "$numberDouble", "$numberDecimal"}


def read_json_table(label: str, content: ByteBuffer, options: ReadOptions, hints: ParseHints) -> Table:
    check_table_size(label, 0, 0, options, _MEMORY_PER_TEXT_BYTE * len(content))
    if _JSON_LINES_START.match(content):
        check_line_lengths(content, label)
        return _read_json_lines(label, content)
    try:
        document = from_json(bytes(content))
    except ValueError as error:
        raise DataError(f"{label} is not valid JSON: {error}.") from None
    if isinstance(document, dict):
        if {"columns", "data"} <= document.keys():  # pandas, orient="split".
            return build_frame_table(label, **{key: document.get(key) for key in ("data", "columns", "index")})
        record_lists = [
            value for value in document.values() if value and isinstance(value, list) and isinstance(value[0], dict)
        ]
        if len(record_lists) == 1:
            document = record_lists[0]
        elif is_keyed_by_id(document, hints) or (document and all(map(_is_container, document.values()))):
            return MappingSource(label, document).to_table(options, hints)
        else:
            document = [document]
    if not isinstance(document, list):
        raise DataError(f"{label} holds no list of rows.")
    if all(isinstance(entry, str | int) for entry in document):  # One column, such as a list of ids.
        document = [[entry] for entry in document]
    return _convert_records(label, iter(document), "row")


def _is_container(value: Any) -> bool:
    return isinstance(value, list | dict)


def _read_json_lines(label: str, content: ByteBuffer) -> Table:
    def parse_line(line: bytes) -> Any:
        try:
            return from_json(line) if line.strip() else {}
        except ValueError:
            return None

    return _convert_records(label, (parse_line(bytes(line[0])) for line in LINE_PATTERN.finditer(content)), "line")


def _convert_records(label: str, records: Iterator[Any], unit: str) -> Table:
    """Each key is a column, and so is each key of a nested object. Lists of cells make a table without a header."""
    columns: dict[str | int, tuple[list[int], list[Any]]] = {}
    invalid_rows, row_count = [], 0

    def add_value(key: str | int, value: Any) -> None:
        if isinstance(value, dict):
            for child_key, child_value in value.items():
                add_value(key if child_key in _MONGODB_TYPE_KEYS else f"{key}.{child_key}", child_value)
            return
        if key not in columns:
            columns[key] = [], []
            if len(columns) > MAX_COLUMNS:
                raise DataError(f"{label} has over {MAX_COLUMNS:,} keys, the limit.")
        rows, values = columns[key]
        rows.append(row_count)
        values.append(value)

    for record in records:
        if isinstance(record, dict | list):
            for key, value in record.items() if isinstance(record, dict) else enumerate(record):
                add_value(key, value)
        else:
            invalid_rows.append(row_count)
        row_count += 1
    if not columns:
        raise EmptyTableError(f"{label} has no rows of data.")
    sparse_columns = list(columns.values())

    def load_column(index: int) -> Any:
        rows, values = sparse_columns[index]
        if len(rows) == row_count and rows[-1] == row_count - 1:
            return to_arrow_array(values)
        by_row = dict(zip(rows, values))
        return to_arrow_array([by_row.get(row) for row in range(row_count)])

    has_header = any(isinstance(key, str) for key in columns)
    names = list(map(str, columns))
    table = ArrowTable(label, names, load_column, has_header, lambda row: f"{label}, {unit} {row + 1:,}")
    if invalid_rows:
        table.malformed_rows = np.isin(np.arange(row_count), invalid_rows), "is not a JSON object."
    return table
