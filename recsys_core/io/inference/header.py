"""Finds the row at which a table starts in a text file or a sheet, and whether that row is a header."""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from recsys_core.compute.messages import log_warning
from recsys_core.errors import format_count, quote_value
from recsys_core.io.parsing.numbers import NUMBER_PATTERN, SPREADSHEET_ERROR_PATTERN

Row = list[str]
HEAD_ROW_COUNT = 100
_COMMENT_PREFIXES = ("#", "##", "%", "%%", "//")
_SENTENCE_WORDS = {"and", "by", "for", "from", "in", "of", "on", "per", "the", "with"}


class ParseHints(NamedTuple):
    """What a caller expects of a table.

    Attributes:
        is_header: Whether a row has known column names.
        is_data: Whether a row is certainly data. The header is searched for only above the first such row.
        may_be_header: Decides whether the first row is a header if there is no other evidence.
        is_index_name: Whether a cell that is alone in its row could name the index of a pivot table.
        may_be_lists: Whether the table holds interactions, so that a line may be a user and a list of items.
        may_be_one_column: Whether the table may be a list of ids, in which spaces and commas are not separators.
        is_known_id: Whether a string is one of the item or user ids that the table will be joined on.
    """

    is_header: Callable[[Row], bool] = lambda cells: False
    is_data: Callable[[Row], bool] = lambda cells: False
    may_be_header: Callable[[Row], bool] = lambda cells: False
    is_index_name: Callable[[str], bool] | None = None
    may_be_lists: bool = False
    may_be_one_column: bool = False
    is_known_id: Callable[[str], bool] = lambda text: False


NO_HINTS = ParseHints()


class TableStart(NamedTuple):
    row_index: int
    column_names: list[str]
    has_header: bool
    has_known_names: bool = False


def is_number(cell: str) -> bool:
    return bool(re.match(NUMBER_PATTERN, cell))


def is_integer_sequence(cells: Row, start: int = 0) -> bool:
    return cells == [str(start + index) for index in range(len(cells))]


def get_trimmed_width(cells: Row) -> int:
    return next((width for width in range(len(cells), 0, -1) if cells[width - 1]), 0)


def get_modal_width(rows: list[Row]) -> int:
    """The most common row length. Ties go to the later rows, since title lines come first."""
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]


def join_title_rows(rows: list[Row], hints: ParseHints) -> list[Row]:
    """For space-separated text: rejoins each title line into one cell, and removes a header's comment prefix."""
    if not any(map(is_number, rows[-1])):
        return rows
    width = get_modal_width(rows)
    for index, cells in enumerate(rows[:-1]):
        is_comment = cells[0] in _COMMENT_PREFIXES and not (len(cells) == width and _has_row_index(rows[index + 1 :]))
        words = cells[1 + (len(cells) > 1 and cells[1].endswith(":")) :] if is_comment else cells
        has_numbers = any(map(is_number, words))
        is_sentence = bool(_SENTENCE_WORDS.intersection(words[1:])) and not (has_numbers and len(cells) == width)
        may_be_names = hints.is_header(words) or (len(words) == width and not has_numbers)
        if len(cells) == 1 or is_sentence or (is_comment and not may_be_names):
            rejoined = [" ".join(cells)]
        elif is_comment:
            rejoined = words + [""] * (width - len(words))
        else:
            break
        rows = [*rows[:index], rejoined, *rows[index + 1 :]]
    return rows


def _has_row_index(rows: list[Row]) -> bool:
    return len(rows) > 2 and any(is_integer_sequence([cells[0] for cells in rows], start) for start in (0, 1))


def _find_pivot_start(rows: list[Row], hints: ParseHints) -> TableStart | None:
    """pandas may write a pivot table's index name on a separate line, below the column ids."""
    for index, cells in enumerate(rows[1:-1][:3], 1):
        previous_row, name = rows[index - 1], cells[0]
        has_shape = get_trimmed_width(cells) == 1 and len(cells) == len(previous_row) > 2 and all(previous_row[1:])
        has_header = any(map(hints.is_header, rows[: index + 2]))
        if not (has_shape and hints.is_index_name) or is_number(previous_row[0]) or has_header:
            continue
        is_below_value_name = index > 1 and not rows[index - 2][0] and len(set(rows[index - 2]) - {""}) == 1
        is_word_over_numbers = not is_number(name) and all(is_number(row[0]) for row in rows[index + 1 :])
        if hints.is_index_name(name) or is_below_value_name or is_word_over_numbers:
            return TableStart(index, [name, *previous_row[1:]], has_header=True)
    return None


def find_table_start(rows: list[Row], hints: ParseHints) -> TableStart:
    """`rows` are the first non-empty rows, with trimmed cells. The result's `row_index` is an index into them."""
    if pivot := _find_pivot_start(rows, hints):
        return pivot
    # R's write.table numbers the rows, and gives that column no name.
    is_header_one_short = all(get_trimmed_width(cells) == len(rows[0]) + 1 for cells in rows[1:])
    if is_header_one_short and _has_row_index(rows[1:]) and len(rows[0]) > 2 and hints.is_header(rows[0]):
        return TableStart(0, ["", *rows[0]], has_header=True, has_known_names=True)
    first_data_index = next((index for index, cells in enumerate(rows) if hints.is_data(cells)), len(rows))
    candidates = [index for index in range(first_data_index) if sum(map(bool, rows[index])) > 1]
    if header_indices := [index for index in candidates if hints.is_header(rows[index])]:
        # A line such as "Product,Catalogue" above the header is narrower than it.
        start_index = max(header_indices, key=lambda index: (get_trimmed_width(rows[index]), -index))
        return TableStart(start_index, rows[start_index], has_header=True, has_known_names=True)
    width = get_modal_width(rows)
    min_filled_count = min(2, max(sum(map(bool, cells)) for cells in rows))

    def is_table_row(cells: Row) -> bool:
        return sum(map(bool, cells)) >= min_filled_count and (len(cells) >= width or is_number(cells[0]))

    start_index = next((index for index, cells in enumerate(rows) if is_table_row(cells)), 0)
    first_row, later_rows = rows[start_index], rows[start_index + 1 :]
    has_unnamed_index = not first_row[0] and all(first_row[1:])
    may_be_header = start_index < first_data_index and hints.may_be_header(first_row)
    if has_unnamed_index or may_be_header or _has_word_above_numbers(first_row, later_rows):
        return TableStart(start_index, first_row, has_header=True)
    return TableStart(start_index, [str(index + 1) for index in range(width)], has_header=False)


def _has_word_above_numbers(first_row: Row, later_rows: list[Row]) -> bool:
    """Whether `first_row` has a word in a column whose later cells are mostly numbers."""
    for index, name in enumerate(first_row):
        cells = [row[index] for row in later_rows if index < len(row) and row[index]]
        is_word = name and not is_number(name) and not re.match(SPREADSHEET_ERROR_PATTERN, name)
        if is_word and 2 * sum(map(is_number, cells)) > len(cells):
            return True
    return False


def warn_skipped_rows(label: str, rows: list[Row]) -> None:
    if rows:
        first_line = quote_value(" ".join(rows[0]))
        log_warning(f"{label}: skipped {format_count(len(rows), 'line')} above the table, from {first_line}.")
