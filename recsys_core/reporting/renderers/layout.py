"""Fitting a table's columns into a width, for a terminal or a printed page. Widths count terminal cells."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from rich.cells import cell_len

COLUMN_GAP = 2
_HEADER_PADDING = 2
# Text is wrapped to the first width before any column is dropped, and never to less than the second.
_PREFERRED_WRAP_WIDTH, _MIN_WRAP_WIDTH = 32, 10
_TRAILING_PARENTHESES = re.compile(r" \(.*\)$")


def _measure_widest(texts: list[str]) -> int:
    return max(map(cell_len, texts), default=0)


@dataclass(frozen=True)
class LayoutColumn:
    # Its index in the table, or None for a column that the layout adds.
    table_index: int | None
    name: str
    cells: list[str]
    is_numeric: bool
    # The width at which its cells wrap. No word is broken, so an id or a number stays on one line.
    wrap_width: int

    @staticmethod
    def from_cells(table_index: int | None, name: str, cells: list[str], is_numeric: bool) -> LayoutColumn:
        return LayoutColumn(table_index, name, cells, is_numeric, _measure_widest([name, *cells]))

    def wrap_text(self, text: str) -> list[str]:
        if cell_len(text) <= self.wrap_width:
            return [text]
        from rich.console import Console
        from rich.text import Text

        width = max(self.wrap_width, _measure_widest(text.split()))
        return [line.plain.rstrip() for line in Text(text).wrap(Console(), width)]

    @cached_property
    def width(self) -> int:
        return max(self.wrap_width, _measure_widest(self.wrap_text(self.name)) + _HEADER_PADDING)

    def with_wrap_width(self, max_width: int) -> LayoutColumn:
        """In a numeric column, only the heading wraps."""
        cell_width = _measure_widest(self.cells)
        if self.is_numeric or cell_width <= max_width:
            return replace(self, wrap_width=max(cell_width, 1))
        word_width = _measure_widest(" ".join(self.cells).split())
        return replace(self, wrap_width=max(max_width, word_width))


def _measure_table(columns: list[LayoutColumn]) -> int:
    return sum(column.width + COLUMN_GAP for column in columns) - COLUMN_GAP


def _wrap_columns(columns: list[LayoutColumn], width: int, min_wrap_width: int) -> list[LayoutColumn]:
    """Wraps the widest columns first, until the table fits `width`."""
    for wrap_width in range(width, min_wrap_width - 1, -1):
        if _measure_table(columns) <= width:
            break
        if wrap_width == width or any(column.wrap_width > wrap_width for column in columns):
            columns = [column.with_wrap_width(wrap_width) for column in columns]
    return columns


def _can_fit(columns: list[LayoutColumn], width: int, min_wrap_width: int) -> bool:
    return _measure_table(_wrap_columns(columns, width, min_wrap_width)) <= width


def _strip_parentheses(column: LayoutColumn) -> LayoutColumn:
    cells = [_TRAILING_PARENTHESES.sub("", cell) for cell in column.cells]
    return LayoutColumn.from_cells(column.table_index, column.name, cells, column.is_numeric)


def _drop_optional(columns: list[LayoutColumn], optional_groups: list[list[str]], width: int) -> list[LayoutColumn]:
    """Until the table fits, strips the parentheses from the optional columns, and then drops them group by group."""
    optional_names = {name for group in optional_groups for name in group}
    if optional_names and not _can_fit(columns, width, _PREFERRED_WRAP_WIDTH):
        columns = [_strip_parentheses(column) if column.name in optional_names else column for column in columns]
    for group in optional_groups:
        if _can_fit(columns, width, _PREFERRED_WRAP_WIDTH):
            break
        columns = [column for column in columns if column.name not in group]
    return columns


def select_terminal_columns(
    columns: list[LayoutColumn], optional_groups: list[list[str]], setting_names: list[str], width: int
) -> tuple[list[LayoutColumn], list[str]]:
    """The columns to show, and the names of the dropped ones.

    If the table is still too wide, the columns in `setting_names` are merged into one column of NAME=VALUE.
    """
    selected = _drop_optional(columns, optional_groups, width)
    selected_indices = {column.table_index for column in selected}
    dropped_names = [column.name for column in columns if column.table_index not in selected_indices]
    setting_columns = [column for column in selected if column.name in setting_names]
    if len(setting_columns) < 2 or _can_fit(selected, width, _MIN_WRAP_WIDTH):
        return selected, dropped_names
    merged_cells = [
        " ".join(f"{column.name}={cell}" for column, cell in zip(setting_columns, row) if cell != "-")
        for row in zip(*(column.cells for column in setting_columns))
    ]
    first, *others = (column for column in selected if column not in setting_columns)
    return [first, LayoutColumn.from_cells(None, "Settings", merged_cells, is_numeric=False), *others], dropped_names


def split_into_panels(columns: list[LayoutColumn], width: int) -> list[list[LayoutColumn]]:
    """One panel if wrapping suffices. Otherwise the columns continue in further panels, with numbered rows."""
    wrapped = _wrap_columns(columns, width, _MIN_WRAP_WIDTH)
    if _measure_table(wrapped) <= width or len(columns) < 3:
        return [wrapped]
    row_numbers = [str(number) for number in range(1, len(columns[0].cells) + 1)]
    number_column = LayoutColumn.from_cells(None, "Row", row_numbers, is_numeric=True)
    panels = [[number_column]]
    for column in (column.with_wrap_width(_PREFERRED_WRAP_WIDTH) for column in columns):
        if len(panels[-1]) > 1 and _measure_table([*panels[-1], column]) > width:
            panels.append([number_column])
        panels[-1].append(column)
    return panels


def pad_cell(text: str, column: LayoutColumn) -> str:
    padding = " " * (column.width - cell_len(text))
    return padding + text if column.is_numeric else text + padding
