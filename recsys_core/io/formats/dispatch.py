"""Detects a source's format and opens it with that format's reader."""

import re
from contextlib import suppress
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from recsys_core.compute.messages import capture_messages, emit_message
from recsys_core.errors import DataError, EmptyTableError
from recsys_core.io.files import ByteBuffer, InputFile, PartitionedInput
from recsys_core.io.formats import csv_parser
from recsys_core.io.formats.columnar import read_ipc_table, read_orc_table, read_parquet_table
from recsys_core.io.formats.delimited import DelimitedTable, has_matching_header, read_head_lines
from recsys_core.io.formats.encoding import convert_to_utf8
from recsys_core.io.formats.frames import apply_layout
from recsys_core.io.formats.mappings import MappingSource
from recsys_core.io.inference.header import ParseHints, is_number
from recsys_core.io.interactions import layouts
from recsys_core.io.options import ReadOptions
from recsys_core.io.sources import Source
from recsys_core.io.table import ArrowTable, ConcatenatedTable, Table

_ZIP_MAGIC, _OLE_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# An IPC file, which is also Feather 2, or an IPC stream.
_IPC_START = re.compile(rb"ARROW1\0\0|\xff\xff\xff\xff")
_UNSUPPORTED_SIGNATURES = {
    "an SQLite database": rb"SQLite format 3\0",
    "a DuckDB database": rb".{8}DUCK.\0",
    "an Avro file": rb"Obj\x01",
    "an HDF5 file": rb"\x89HDF\r\n",
    "a NumPy .npy file, which has no ids or column names": rb"\x93NUMPY",
    "a tar archive": rb".{257}ustar(\0|  \0)",
    "a 7z archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
}
_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*["}]|\s*\[\s*[\[\]]')
_JSON_NAME = re.compile(r"\.(json|jsonl|ndjson)(\.\w+)?$")
_JSON_LINES_NAME = re.compile(r"\.(jsonl|ndjson)(\.\w+)?$")


def open_table(source: Source, options: ReadOptions, hints: ParseHints) -> Table:
    """Opens `source` and infers its header. Columns are parsed later, on demand.

    Args:
        source: A file, part files, an in-memory table or a mapping.
        options: Overrides of what would be inferred, such as the separator.
        hints: What the caller expects of the table.
    """
    if isinstance(source, InputFile):
        table = _open_file(source, options, hints)
    elif isinstance(source, PartitionedInput):
        table = _open_parts(source, options, hints)
    else:
        table = source.to_table(options, hints) if isinstance(source, MappingSource) else source
    # `options.layout` applies only to interactions and pairs, which are the tables with `may_be_lists`.
    return apply_layout(table, options.layout) if hints.may_be_lists else table


def _open_parts(parts: PartitionedInput, options: ReadOptions, hints: ParseHints) -> Table:
    tables, partitions = [], []
    with capture_messages() as messages:
        for file in parts.files:
            with suppress(EmptyTableError):  # Spark writes a part even for a task without rows.
                tables.append(_open_file(file, options, hints))
                partitions.append(dict(file.partition))
    if not tables:
        raise EmptyTableError(f"{parts} has only empty files.")
    for is_warning in (False, True):
        for message in [message for message in messages if message.is_warning == is_warning][:3]:
            emit_message(message)
    return ConcatenatedTable(str(parts), tables, partitions)


def _open_file(file: InputFile, options: ReadOptions, hints: ParseHints) -> Table:
    label = str(file)
    if file.name.endswith((".pkl", ".pickle")):
        raise DataError(f"{label} is a pickle, which can run code when opened. Save the table as Parquet or CSV.")
    if file.name.endswith((".parquet", ".pq")) and not file.member:
        return read_parquet_table(label, file.path, options)
    content = file.read_bytes(options.memory)
    if not len(content):
        raise EmptyTableError(f"{label} is empty.")
    if content[:4] == b"PAR1":
        return read_parquet_table(label, pa.py_buffer(content), options)
    if _IPC_START.match(content):
        return read_ipc_table(label, pa.py_buffer(content), options)
    # An ORC postscript ends with the length-prefixed magic string, and is followed by its own length.
    if content[:3] == b"ORC" and (content[-5:-1] == b"\x03ORC" or file.name.endswith(".orc")):
        return read_orc_table(label, pa.py_buffer(content), options)
    for description, signature in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, content, re.DOTALL):
            raise DataError(f"{label} is {description}. Extract the table, or export it as Parquet or CSV.")
    if content[:4] in (_ZIP_MAGIC, _OLE_MAGIC):
        from recsys_core.io.formats.workbooks import read_workbook_table

        return read_workbook_table(file, bytes(content), options, hints)
    content, encoding = convert_to_utf8(content, options.encoding, label)
    if _JSON_NAME.search(file.name) or _JSON_START.match(content):
        from recsys_core.io.formats.json_tables import read_json_table

        if _JSON_LINES_NAME.search(file.name):  # Without a second line, the content does not identify JSON lines.
            csv_parser.check_line_lengths(content, label)
        return read_json_table(label, content, options, hints)
    csv_parser.check_line_lengths(content, label)
    if content[:14].lower() == b"%%matrixmarket":
        from recsys_core.io.formats.matrix_market import read_matrix_market_table

        return read_matrix_market_table(label, content, options)
    if layouts.is_block_layout(content):
        return layouts.parse_block_layout(label, content)
    if _is_list_layout(content, options, hints):
        separator = options.separator or layouts.infer_list_separator(read_head_lines(content))
        return layouts.parse_list_layout(label, content, separator)
    table = DelimitedTable(label, content, encoding, options, hints)
    if not hints.may_be_lists and _is_netflix_titles(table) and content.find(b',"', 0) < 0:
        fields = pc.split_pattern(csv_parser.split_lines(memoryview(content), label), ",", max_splits=2)
        return ArrowTable(label, table.column_names, partial(csv_parser.take_field, fields), has_header=False)
    return table


def _is_netflix_titles(table: Table) -> bool:
    """An id, a year and a title on each line, with no quotes around a title that has commas."""
    if table.has_header or table.separator != "," or len(table.column_names) != 3:
        return False
    has_years = all(len(cells) > 2 and re.fullmatch(r"(18|19|20)\d\d|NULL", cells[1]) for cells in table.head_rows)
    return has_years and 2 * sum(is_number(cells[2]) for cells in table.head_rows) < len(table.head_rows)


def _is_list_layout(content: ByteBuffer, options: ReadOptions, hints: ParseHints) -> bool:
    if not hints.may_be_lists or options.layout not in ("auto", "lists"):
        return False
    lines = read_head_lines(content)
    if options.layout == "lists":  # Lists of one item each, below a header such as `user,item`, are a plain table.
        return not has_matching_header(lines, hints)
    return layouts.is_list_layout(lines)
