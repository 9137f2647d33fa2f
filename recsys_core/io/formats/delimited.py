"""Delimited text. The separator and the header are inferred from the first lines; Arrow parses the rest."""

import csv
import re
from collections.abc import Callable
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from recsys_core.errors import DataError, EmptyTableError, cite
from recsys_core.io.files import ByteBuffer
from recsys_core.io.formats import csv_parser
from recsys_core.io.inference import column_names, header
from recsys_core.io.inference.header import ParseHints, Row, TableStart, find_table_start, is_number
from recsys_core.io.options import ReadOptions
from recsys_core.io.parsing.dictionary_encoding import EncodedColumn, encode_short_strings
from recsys_core.io.table import Table, check_table_size

_SEPARATORS = ("\t", ";", ",", "|", "::", " ")
# A Markdown code fence below a pasted table, or the DOS end-of-file character.
_TRAILER = re.compile(rb"(```|\x1a)\s*\Z")
_HEAD_BYTES = 2**20


class _ParsedHead(NamedTuple):
    """The non-empty rows of the first lines, split by one candidate separator."""

    separator: str
    rows: list[Row]
    # For each row, the half-open range of its line indices.
    line_ranges: list[tuple[int, int]]
    start: TableStart

    def score_separator(self) -> tuple[bool, bool, bool, int, int]:
        """A sort key: the best separator has the largest."""
        table_rows = self.rows[self.start.row_index :]
        width = header.get_modal_width(table_rows)
        split_row_count = sum(len(cells) > 1 for cells in self.rows[len(self.rows) // 2 :])
        splits_majority = 2 * split_row_count >= len(self.rows) / 2
        # Spaces also split titles and names, so they need more evidence than other separators.
        is_space = self.separator == " "
        has_consistent_rows = width == len(self.start.column_names) if is_space else splits_majority
        matches_header = self.start.has_known_names and has_consistent_rows
        regular_row_count = sum(len(cells) == width > 1 for cells in table_rows)
        # Under a wrong separator, a late row with a word such as "Game" or "Book" may be mistaken for a header.
        splits_all = regular_row_count == len(self.rows) and not is_space
        skips_no_rows = splits_all or (matches_header and self.start.row_index == 0)
        return skips_no_rows, matches_header, splits_majority and not is_space, regular_row_count, width


def read_head_lines(content: ByteBuffer) -> list[bytes]:
    lines, size, nonempty_count = [], 0, 0
    for match in islice(csv_parser.LINE_PATTERN.finditer(content), 100 * header.HEAD_ROW_COUNT):
        lines.append(bytes(match[0]))
        size, nonempty_count = size + len(lines[-1]), nonempty_count + bool(lines[-1].strip())
        if nonempty_count >= header.HEAD_ROW_COUNT or (size > _HEAD_BYTES and nonempty_count > 2):
            break
    return lines


def _parse_head(lines: list[str], separator: str, has_quoting: bool, hints: ParseHints) -> _ParsedHead | None:
    rows, line_ranges = [], []
    if not csv_parser.uses_csv_dialect(separator, has_quoting):
        numbered_rows = ((number, line.split(separator.strip() or None)) for number, line in enumerate(lines, 1))
    else:
        csv.field_size_limit(max(2 * csv_parser.MAX_LINE_BYTES, csv.field_size_limit()))
        quoting = csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE
        trimmed = (line.strip() + "\n" for line in lines) if separator == " " else lines
        reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, quoting=quoting)  # type: ignore[arg-type]
        numbered_rows = ((reader.line_num, cells) for cells in reader)
    start_line = 0
    for end_line, cells in numbered_rows:
        if any(cells := [cell.strip() for cell in cells]):
            rows.append(cells)
            line_ranges.append((start_line, end_line))
        start_line = end_line
    if rows and separator == " ":
        rows = header.join_title_rows(rows, hints)
    return _ParsedHead(separator, rows, line_ranges, find_table_start(rows, hints)) if rows else None


def has_matching_header(head: list[bytes], hints: ParseHints) -> bool:
    """Whether, under some separator, the lines have a header of known names and no row is wider than it."""
    lines = [line.decode() for line in head]
    candidates = filter(None, (_parse_head(lines, separator, True, hints) for separator in _SEPARATORS))
    return any(
        start.has_known_names and all(len(cells) <= len(start.column_names) for cells in rows[start.row_index :])
        for _, rows, _, start in candidates
    )


def _choose_single_column(
    lines: list[str], has_quoting: bool, hints: ParseHints, best_split: _ParsedHead
) -> _ParsedHead:
    """Treats each line as one id if that matches more known ids than `best_split` does. A header is optional."""
    unsplit = _parse_head(lines, csv_parser.NO_SEPARATOR, has_quoting, hints) or best_split
    texts = [cells[0] for cells in unsplit.rows]
    known_rows = [index for index, text in enumerate(texts) if hints.is_known_id(text)]
    if len(known_rows) <= sum(len(cells) > 1 and hints.is_known_id(cells[0]) for cells in best_split.rows):
        return best_split
    id_names = [*column_names.ITEM, *column_names.TITLE, {"id"}]
    if header_rows := column_names.match_names(texts[: known_rows[0]], id_names):
        return unsplit._replace(start=TableStart(header_rows[-1], [texts[header_rows[-1]]], has_header=True))
    return unsplit._replace(start=TableStart(0, ["1"], has_header=False))


class DelimitedTable(Table):
    """Each line below the header is a row, even an empty one, unless it continues a quoted cell."""

    def __init__(self, label: str, content: ByteBuffer, encoding: str, options: ReadOptions, hints: ParseHints) -> None:
        self.label, self._encoding, self._options = label, encoding, options
        head = read_head_lines(content)
        has_quoting = options.quotes is not False and content.find(b'"', 0) >= 0
        lines = [line.decode() for line in head]
        separators = [options.separator] if options.separator else _SEPARATORS
        candidates = [_parse_head(lines, separator, has_quoting, hints) for separator in separators]
        if not all(candidates):
            raise EmptyTableError(f"{label} is empty.")
        best = max(filter(None, candidates), key=_ParsedHead.score_separator)
        if hints.may_be_one_column and not (options.separator or best.start.has_known_names):
            best = _choose_single_column(lines, has_quoting, hints, best)
        self.separator, rows, line_ranges, start = best
        header.warn_skipped_rows(label, rows[: start.row_index])
        self.column_names, self.has_header = start.column_names, start.has_header
        self.head_rows = rows[start.row_index + self.has_header :]
        self._skipped_line_count = line_ranges[start.row_index][1 if self.has_header else 0]
        self._width = max([len(self.column_names), *map(len, self.head_rows)])
        self.text_bytes, self.estimated_row_count = len(content), len(content) * len(head) / sum(map(len, head))
        check_table_size(label, self.estimated_row_count, len(self.column_names), options, self.text_bytes)
        offset = sum(map(len, head[: self._skipped_line_count]))
        trailer = _TRAILER.search(content, max(offset, len(content) - 16))
        body = memoryview(content)[offset : trailer.start() if trailer else None]
        has_quoting = has_quoting and self.separator != "::" and content.find(b'"', offset) >= 0
        if has_quoting and (self.separator == " " or content.find(self.separator.encode() + b' "', offset) >= 0):
            body = csv_parser.strip_padding(body, self.separator)
        self._parser = csv_parser.CsvParser(label, body, self.separator, has_quoting)

    def describe(self) -> str:
        separator = {"\t": "tabs", " ": "spaces"}.get(self.separator, repr(self.separator))
        details = ["one column" if len(self.column_names) == 1 else f"separated by {separator}"]
        details += [self._encoding] if self._encoding != "utf-8" else []
        details += [] if self.has_header else ["no header"]
        return f"{self.label} ({', '.join(details)})"

    def read_columns(self, indices: list[int]) -> list[Any]:
        columns, extra_columns = self._parse(indices, encode_short_strings)
        overflow_masks = [EncodedColumn.from_arrow(cells).mask_nonempty_rows() for cells in extra_columns]
        if any(mask.any() for mask in overflow_masks):
            column_count = len(self.column_names)
            problem = f"has more cells than the table's {column_count} columns; a separator in a cell needs quotes."
            if self.has_header and all(len(cells) == column_count + 1 for cells in self.head_rows):
                problem = "has more cells than the header has names. If the first names the row, as in R, add a name."
            self.malformed_rows = np.logical_or.reduce(overflow_masks), problem
        if self._parser.has_quoting and not self._options.quotes and len(columns[0]) < len(self._lines):
            self._check_unclosed_quotes()
        return columns

    def _parse(self, indices: list[int], convert: Callable[[Any], Any]) -> tuple[list[Any], list[Any]]:
        """Returns the columns at `indices`, and the unnamed columns of rows that are wider than the header."""
        while True:
            try:
                extra_indices = range(len(self.column_names), self._width)
                columns = self._parser.parse_columns(self._width, [*indices, *extra_indices], convert)
                return columns[: len(indices)], columns[len(indices) :]
            except csv_parser.RowTooWideError as error:
                self._width = error.width

    @property
    def _lines(self) -> Any:
        return csv_parser.split_lines(self._parser.content, self.label)

    @cached_property
    def _row_start_lines(self) -> np.ndarray:
        """The index of each row's first line."""
        all_indices = list(range(len(self.column_names)))
        named, extra = self._parse(all_indices, lambda cells: pc.count_substring_regex(cells, "\r\n?|\n"))
        line_counts = 1 + sum(newline_counts.fill_null(0).to_numpy() for newline_counts in named + extra)
        return np.asarray(np.cumsum(line_counts) - line_counts)

    def format_location(self, row: int) -> str:
        line = self._row_start_lines[row] if self._parser.has_quoting else row
        return f"{self.label}, line {self._skipped_line_count + line + 1:,}"

    def _check_unclosed_quotes(self) -> None:
        """An unclosed quote merges the following rows into one cell. Unlike prose, its lines match the row pattern."""
        separator, column_count = re.escape(self.separator), len(self.column_names)
        columns = zip(*(cells for cells in self.head_rows if len(cells) >= column_count))
        numeric_flags = [all(map(is_number, cells)) for cells in columns][:column_count] or [False] * column_count
        field_patterns = [r'"?[-+\d.]+"?' if is_numeric else f"[^{separator}]*" for is_numeric in numeric_flags[:50]]
        row_pattern = f"^{separator.join(field_patterns)}($|{separator})"
        lines = self._lines
        continuation_lines = np.setdiff1d(np.arange(len(lines)), self._row_start_lines, assume_unique=True)
        is_row_like = pc.match_substring_regex(lines.take(continuation_lines), row_pattern).to_numpy()
        if is_row_like.any() and (any(numeric_flags) or is_row_like.mean() > 0.5):
            row = int(np.searchsorted(self._row_start_lines, continuation_lines[is_row_like.argmax()])) - 1
            raise DataError(
                f"{self.format_location(row)}: a quote opens here and continues over lines that look like rows. "
                f"Give {cite('quotes', 'no')} if quotes are ordinary characters in this file, or "
                f"{cite('quotes', 'yes')} if the cell is really that long."
            )
