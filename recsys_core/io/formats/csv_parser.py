"""Parses UTF-8 text into Arrow string columns. No types are inferred, so `007` and `NA` are preserved."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from recsys_core.compute.threads import get_thread_count, run_tasks
from recsys_core.errors import DataError
from recsys_core.io.files import ByteBuffer

MAX_LINE_BYTES = 2**24
_MAX_EXTRA_FIELDS = 1000
# A control character that does not occur in text tables, so that each line is parsed as one field.
NO_SEPARATOR = "\x1f"
LINE_PATTERN = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_BLOCK_BYTES = 2**22
_LINE_END = re.compile(rb"\r\n?|\n")


class RowTooWideError(Exception):
    def __init__(self, width: int) -> None:
        self.width = width


def uses_csv_dialect(separator: str, has_quoting: bool) -> bool:
    """False for "::" and for unquoted runs of spaces, since CSV parsers take a one-character separator."""
    return separator != "::" and (separator != " " or has_quoting)


def check_line_lengths(content: ByteBuffer, label: str) -> None:
    """Raises `DataError` if a line exceeds `MAX_LINE_BYTES` bytes.

    Each step skips to the last line terminator within that distance, so only a few bytes of a valid file are read.
    """
    start = 0
    while (end := start + MAX_LINE_BYTES + 1) <= len(content):
        terminator = content.rfind(b"\n", start, end)
        if terminator < 0:
            terminator = content.rfind(b"\r", start, end)
        if terminator < 0:
            line_number = 1 + sum(1 for _ in _LINE_END.finditer(content, 0, start))
            raise DataError(f"{label}, line {line_number:,}: the line exceeds the limit of {MAX_LINE_BYTES >> 20} MB.")
        start = terminator + 1


@dataclass(frozen=True)
class CsvParser:
    """Parses `content`, the lines below a table's header."""

    label: str
    content: memoryview
    separator: str
    has_quoting: bool = False

    def parse_columns(
        self, width: int, indices: list[int], convert: Callable[[Any], Any] = lambda chunk: chunk
    ) -> list[Any]:
        """Returns a chunked array for each column index.

        Args:
            width: The number of fields per row. Shorter rows are padded with nulls; a longer one raises
                `RowTooWideError`.
            indices: The columns to return.
            convert: Applied to each chunk as soon as it is parsed, while it is still in the CPU cache.
        """

        def parse_block(block: tuple[int, int]) -> list[list[Any]]:
            columns = self._parse_block(self.content[slice(*block)], width, indices)
            return [run_tasks(convert, column.chunks) for column in columns]

        # A quoted field may contain a newline, so quoted text cannot be divided into blocks before parsing.
        blocks = [(0, len(self.content))] if self.has_quoting else self._find_blocks()
        if len(blocks) == 1:  # Its chunks are converted in parallel instead.
            parts = [parse_block(blocks[0])]
        else:
            parts = run_tasks(parse_block, blocks, f"reading {Path(self.label).name}")
        chunks = [[chunk for part in parts for chunk in part[index]] for index in range(len(indices))]
        return [_to_chunked_array(column_chunks) for column_chunks in chunks]

    def _find_blocks(self) -> list[tuple[int, int]]:
        boundaries = [0]
        while line_end := _LINE_END.search(self.content, boundaries[-1] + _BLOCK_BYTES):
            boundaries.append(line_end.end())
        return list(pairwise([*boundaries, len(self.content)]))

    def _parse_block(self, block: memoryview, width: int, indices: list[int]) -> list[Any]:
        if not uses_csv_dialect(self.separator, self.has_quoting):
            fields = split_fields(block, self.separator, self.label)
            if (actual_width := pc.max(pc.list_value_length(fields)).as_py() or 0) > width:
                raise _build_width_error(actual_width, width, self.label)
            return [take_field(fields, index) for index in indices]
        if not len(block):
            return [_to_chunked_array([]) for _ in indices]
        names, widths = [str(index) for index in range(width)], []

        def record_wide_row(row: Any) -> str:
            widths.append(row.actual_columns)
            return "skip"

        included = [names[index] for index in indices]
        block_size = MAX_LINE_BYTES if self.has_quoting else len(block) + 1
        use_threads = self.has_quoting and get_thread_count() > 1
        read_options = csv.ReadOptions(column_names=names, block_size=block_size, use_threads=use_threads)
        parse_options = csv.ParseOptions(
            delimiter=self.separator,
            quote_char='"' if self.has_quoting else False,
            newlines_in_values=self.has_quoting,
            ignore_empty_lines=False,
            pad_short_rows=True,
            invalid_row_handler=record_wide_row,
        )
        convert_options = csv.ConvertOptions(
            column_types=dict.fromkeys(included, pa.string()), include_columns=included, check_utf8=False
        )
        try:
            table = csv.read_csv(pa.py_buffer(block), read_options, parse_options, convert_options)
        except pa.ArrowInvalid as error:
            if "straddl" in str(error):
                limit = f"{MAX_LINE_BYTES >> 20} MB, the limit"
                raise DataError(f"{self.label} has a line, or a quote that is not closed, of over {limit}.") from None
            raise DataError(f"{self.label} cannot be read as a table ({error}).") from None
        if widths:
            raise _build_width_error(max(widths), width, self.label)
        return list(table.columns)


def _to_chunked_array(chunks: list[Any]) -> Any:
    """Casts `chunks`, which may be plain strings or dictionaries with 16- or 32-bit codes, to one type."""
    chunk_types = {chunk.type for chunk in chunks} or {pa.string()}
    if pa.string() in chunk_types:
        common_type = pa.string()
    else:
        common_type = chunk_types.pop() if len(chunk_types) == 1 else pa.dictionary(pa.uint32(), pa.string())
    return pa.chunked_array(
        [chunk if chunk.type == common_type else chunk.cast(common_type) for chunk in chunks], common_type
    )


def _build_width_error(actual_width: int, width: int, label: str) -> Exception:
    if actual_width > width + _MAX_EXTRA_FIELDS:
        return DataError(f"{label} has a row of {actual_width:,} cells among rows of {width:,}. Correct or remove it.")
    return RowTooWideError(actual_width)


def split_lines(body: memoryview, label: str) -> Any:
    try:
        return CsvParser(label, body, NO_SEPARATOR).parse_columns(1, [0])[0].fill_null("")
    except RowTooWideError:
        raise DataError(f"{label} is not a text table. Save it as CSV or Parquet.") from None


def split_fields(body: memoryview, separator: str, label: str) -> Any:
    """Returns a list of fields for each line. The separator " " matches any run of spaces and tabs."""

    def split_chunk(lines: Any) -> Any:
        if separator == " ":
            return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
        return pc.split_pattern(lines, separator)

    return pa.chunked_array(run_tasks(split_chunk, split_lines(body, label).chunks), pa.list_(pa.string()))


def take_field(lists: Any, index: int) -> Any:
    """Returns the field at `index` of each list, or null where the list is shorter."""

    def take_from_chunk(chunk: Any) -> Any:
        offsets = chunk.offsets.to_numpy()
        return chunk.values.take(pa.array(offsets[:-1] + index, mask=np.diff(offsets) <= index))

    return pa.chunked_array(run_tasks(take_from_chunk, lists.chunks), pa.string())


def strip_padding(body: memoryview, separator: str) -> memoryview:
    """Removes unquoted spaces after separators. Arrow recognises a quote only directly after a separator."""
    delimiter = separator.encode()
    padding = rb"(?m:^ +| +(?=\r|$))|(?<= ) +" if separator == " " else b"(?<=" + re.escape(delimiter) + b") +"
    return memoryview(re.sub(rb'("[^"]*")|' + padding, rb"\1", bytes(body)))
