"""The parts of a report, and their rendering as plain text, Markdown, CSV and JSON.

Users' text stays text in each: it cannot become markup, a formula or a terminal code.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from textwrap import fill
from typing import Any

from recsys_core.errors import cite, render_message
from recsys_core.io.writers.escaping import escape_csv_formula, replace_control_characters
from recsys_core.reporting.renderers import layout

TERMINAL_WIDTH = 100
_NUMERIC = re.compile(r"([mfd] )?[-+x]?[\d.,]+(e[-+]?\d+)?%?( \(.*\)| to [-+][\d.]+)?|diverged|not run|-?")


@dataclass(frozen=True)
class ReportTable:
    name: str
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    # The unrounded values, for its CSV file.
    records: Sequence[dict[str, Any]] = field(default_factory=list)
    # A detail table is omitted from the terminal, and collapsed in the HTML page.
    detail: bool = False
    # The row and column index of each metric's best value.
    best: frozenset[tuple[int, int]] = frozenset()
    # The index of the best row, which the terminal marks, and the label of the metric that decides it.
    best_row: tuple[int, str] | None = None
    # Groups of columns that the terminal drops, in this order, until the table fits.
    optional_columns: list[list[str]] = field(default_factory=list)
    # The columns that hold settings, which the terminal may merge into one.
    setting_columns: list[str] = field(default_factory=list)
    # The index of the first row of each group of rows. A table with groups is never divided in LaTeX.
    group_starts: frozenset[int] = frozenset()
    # The columns whose cells the page colours as verdicts.
    verdict_columns: tuple[str, ...] = ("Verdict",)

    @property
    def right_aligned(self) -> list[bool]:
        return [all(_NUMERIC.fullmatch(row[index]) for row in self.rows) for index in range(len(self.header))]

    def build_columns(self, escape: Callable[[str], str] = replace_control_characters) -> list[layout.LayoutColumn]:
        return [
            layout.LayoutColumn.from_cells(index, escape(name), [escape(row[index]) for row in self.rows], is_numeric)
            for index, (name, is_numeric) in enumerate(zip(self.header, self.right_aligned))
        ]

    def drop_empty_columns(self) -> ReportTable:
        indices = [index for index in range(len(self.header)) if any(row[index] for row in self.rows) or not self.rows]
        header = [self.header[index] for index in indices]
        rows = [[row[index] for index in indices] for row in self.rows]
        best = frozenset((row_index, indices.index(column_index)) for row_index, column_index in self.best)
        return replace(self, header=header, rows=rows, best=best)

    def to_text(self) -> str:
        """For a terminal. An asterisk marks the best row."""
        best_row_index, best_metric = self.best_row or (None, None)
        width = TERMINAL_WIDTH - (2 if best_metric else 0)
        columns, dropped_names = layout.select_terminal_columns(
            self.build_columns(), self.optional_columns, self.setting_columns, width
        )
        body = "\n\n".join(_render_panel(panel, best_row_index) for panel in layout.split_into_panels(columns, width))
        remarks = [f"* marks the best {best_metric}."] if best_metric else []
        if dropped_names:
            csv_option = render_message(cite("format", "csv"))
            remarks.append(f"Left out to fit, but in the files and in {csv_option}: {', '.join(dropped_names)}.")
        paragraphs = map(wrap_paragraph, [" ".join(remarks), *self.notes])
        return "\n".join(filter(None, [wrap_paragraph(self.title), body, *paragraphs]))

    def to_markdown(self) -> str:
        columns = self.build_columns(escape_markdown)
        for row_index, column_index in self.best:
            columns[column_index].cells[row_index] = f"**{columns[column_index].cells[row_index]}**"
        rule = ["--:" if column.is_numeric else ":--" for column in columns]
        rows = [[column.name for column in columns], rule, *zip(*(column.cells for column in columns))]
        body = "\n".join(f"| {' | '.join(map(layout.pad_cell, row, columns))} |" for row in rows)
        return "\n\n".join([f"## {escape_markdown(self.title)}", body, *map(escape_markdown, self.notes)]) + "\n"

    def to_records(self) -> list[dict[str, Any]]:
        return list(self.records) or [dict(zip(self.header, row)) for row in self.rows]

    def to_csv(self) -> str:
        return format_csv(self.to_records())


@dataclass(frozen=True)
class Figure:
    name: str
    title: str
    pdf: bytes = field(repr=False)
    png: bytes = field(repr=False)
    note: str = ""

    def _repr_png_(self) -> bytes:
        return self.png

    def to_markdown(self) -> str:
        return f"## {escape_markdown(self.title)}\n\n![{self.name}]({self.name}.png)\n\n{escape_markdown(self.note)}\n"


@dataclass(frozen=True)
class Report:
    title: str
    # In the order of the page.
    parts: list[ReportTable | Figure]
    # The conclusion, in a sentence or two. It opens the page and closes the terminal's output.
    finding: str = ""
    summary: list[str] = field(default_factory=list)
    # What the terminal shows in place of all the tables, if set.
    terminal_text: str | None = None

    @property
    def tables(self) -> list[ReportTable]:
        return [part for part in self.parts if isinstance(part, ReportTable)]

    @property
    def figures(self) -> list[Figure]:
        return [part for part in self.parts if isinstance(part, Figure)]

    def to_text(self) -> str:
        if self.terminal_text is not None:
            return self.terminal_text
        tables = [table.to_text() for table in self.tables if not table.detail]
        return "\n\n".join(filter(None, [*tables, *map(wrap_paragraph, [*self.summary, self.finding])]))

    def to_markdown(self) -> str:
        opening = [escape_markdown(text) + "\n" for text in (self.finding, *self.summary) if text]
        return "\n".join([f"# {escape_markdown(self.title)}\n", *opening, *(part.to_markdown() for part in self.parts)])


def _render_panel(panel: list[layout.LayoutColumn], best_row_index: int | None) -> str:
    header, rule = [column.name for column in panel], ["-" * column.width for column in panel]
    rows = [header, rule, *zip(*(column.cells for column in panel))]
    lines = []
    for row_index, row in enumerate(rows, -2):
        wrapped_cells = [column.wrap_text(cell) for column, cell in zip(panel, row)]
        for line_index, texts in enumerate(zip_longest(*wrapped_cells, fillvalue="")):
            is_marked = row_index == best_row_index and line_index == 0
            margin = "" if best_row_index is None else "* " if is_marked else "  "
            lines.append(margin + (" " * layout.COLUMN_GAP).join(map(layout.pad_cell, texts, panel)))
    return "\n".join(line.rstrip() for line in lines)


def wrap_paragraph(text: str) -> str:
    return fill(replace_control_characters(text), TERMINAL_WIDTH, break_long_words=False, break_on_hyphens=False)


def escape_markdown(text: str) -> str:
    # An underscore inside a word is no emphasis, and s_ui reads better bare.
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", replace_control_characters(text))


def format_csv(records: list[dict[str, Any]], id_columns: tuple[str, ...] = ()) -> str:
    """The columns named in `id_columns` hold ids, which are written as they are."""

    def format_cell(name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            value = " ".join(map(str, value))
        return escape_csv_formula(value) if isinstance(value, str) and name not in id_columns else value

    stream = io.StringIO()
    names = list(dict.fromkeys(name for record in records for name in record))
    writer = csv.DictWriter(stream, names, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: format_cell(name, value) for name, value in record.items()} for record in records)
    return stream.getvalue()


def format_json(content: Any) -> str:
    return json.dumps(content, indent=1, default=str) + "\n"
