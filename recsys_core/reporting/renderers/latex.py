"""Tables and figures as floats to \\input. They need the booktabs and graphicx packages."""

import re

from pylatexenc.latexencode import unicode_to_latex

from recsys_core.io.writers.escaping import replace_control_characters
from recsys_core.reporting.document import Figure, ReportTable
from recsys_core.reporting.renderers.layout import LayoutColumn, split_into_panels

# The characters that fit across an article's text in \footnotesize, and the lines that fit on a page beside the notes.
_MAX_WIDTH, _MAX_LINES_PER_FLOAT = 106, 40
_ASCII_RUN = re.compile(r"[\x20-\x7e]+")
# pdfLaTeX reads Latin letters as they are, but stops at a character that it has no font for.
_WITHOUT_FONT = re.compile(r"[^\x20-\x7e\xa1-\u017e\u0218-\u021b\u2013\u2014\u2018\u2019\u201c\u201d€]|[ĦħĸĿŀŉŦŧ]")
# Patterns in escaped text, with their typeset forms.
_TYPOGRAPHY = {
    "[«»ÐÞðþĄąĐđĘęĮįŊŋŲų]": r"{\\fontencoding{T1}\\selectfont \g<0>}",  # Only the T1 fonts have these.
    r"^ *[\[*]": r"{}\g<0>",  # It would be an argument of the line break before it.
    r"\|": r"\\textbar{}",
    "-(?=-)": "-{}",
    r"(?<![^ (])-(?=\d+\.)": "$-$",
    r"(?<!\S)\{\\textasciitilde\}(?!\S)": r"$\\sim$",
    r"\(x(?=\d)": r"($\\times$",
    r"s\\_ui": "$s_{ui}$",
}


def escape_latex(text: str) -> str:
    text = _WITHOUT_FONT.sub(lambda match: f"[U+{ord(match[0]):04X}]", replace_control_characters(text))
    text = _ASCII_RUN.sub(lambda match: unicode_to_latex(match[0]), text)
    for pattern, replacement in _TYPOGRAPHY.items():
        text = re.sub(pattern, replacement, text)
    return text


def _render_caption(title: str) -> str:
    """Without the title's number, since LaTeX numbers its floats."""
    return "\\caption{" + escape_latex(re.sub(r"^(Table|Figure|Experiment) \w+\. ", "", title)) + "}"


def _get_alignment(column: LayoutColumn) -> str:
    return "r" if column.is_numeric else "l"


def _render_cell(column: LayoutColumn, text: str, anchor: str = "t") -> str:
    lines = column.wrap_text(text)
    content = r"\\".join(map(escape_latex, lines))
    if len(lines) == 1:
        return content
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{_get_alignment(column)}@{{}}}}{content}\end{{tabular}}"


def _paginate_rows(panel: list[LayoutColumn]) -> list[list[int]]:
    """The row indices of each float."""
    pages: list[list[int]] = [[]]
    line_count = 0
    for row_index in range(len(panel[0].cells)):
        row_height = max(len(column.wrap_text(column.cells[row_index])) for column in panel)
        if line_count + row_height > _MAX_LINES_PER_FLOAT and pages[-1]:
            pages.append([])
            line_count = 0
        pages[-1].append(row_index)
        line_count += row_height
    return pages


def _render_row(table: ReportTable, panel: list[LayoutColumn], row_index: int) -> str:
    cells = []
    for column in panel:
        cell = _render_cell(column, column.cells[row_index])
        cells.append(rf"\textbf{{{cell}}}" if (row_index, column.table_index) in table.best else cell)
    spacing = r"\addlinespace " if row_index and row_index in table.group_starts else ""
    return spacing + " & ".join(cells) + r" \\"


def render_table(table: ReportTable) -> str:
    """A wide table wraps its cells. One that is still too wide, or too long, continues in further floats."""
    columns = table.build_columns()
    lines: list[str] = []
    for panel in [columns] if table.group_starts else split_into_panels(columns, _MAX_WIDTH):
        for row_indices in _paginate_rows(panel):
            first_caption = rf"{_render_caption(table.title)}\label{{tab:{table.name}}}"
            lines += [
                r"\begin{table}[htbp]\centering\footnotesize\setlength{\tabcolsep}{3pt}",
                _render_caption(f"{table.title} (continued)") if lines else first_caption,
                # Characters differ in width, so the table may still exceed the line.
                r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{''.join(map(_get_alignment, panel))}}}\toprule",
                " & ".join(_render_cell(column, column.name, "b") for column in panel) + r" \\\midrule",
                *(_render_row(table, panel, row_index) for row_index in row_indices),
                r"\bottomrule\end{tabular}}",
                r"\end{table}",
            ]
    lines[-1:-1] = [rf"\par\smallskip{{\scriptsize\raggedright {escape_latex(text)}\par}}" for text in table.notes]
    return "\n".join([r"% Needs \usepackage{booktabs,graphicx}", *lines, ""])


def render_figure(figure: Figure) -> str:
    caption = _render_caption(f"{figure.title}. {figure.note}".strip())
    image = rf"\includegraphics[width=\linewidth,height=0.85\textheight,keepaspectratio]{{{figure.name}.pdf}}"
    return f"\\begin{{figure}}[htbp]\\centering\n{image}\n{caption}\\label{{fig:{figure.name}}}\n\\end{{figure}}\n"
