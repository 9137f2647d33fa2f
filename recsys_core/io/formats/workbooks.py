"""Excel and OpenDocument workbooks: selects the sheet that holds the table and converts its cells."""

import io
import re
import zipfile
from itertools import islice
from pathlib import PurePosixPath
from typing import Any
from xml.etree import ElementTree

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from recsys_core.compute.messages import log_info, log_warning
from recsys_core.errors import DataError, cite, format_count, quote_value, quote_values, suggest_name
from recsys_core.io.files import InputFile
from recsys_core.io.inference.header import HEAD_ROW_COUNT, ParseHints, find_table_start, warn_skipped_rows
from recsys_core.io.options import ReadOptions
from recsys_core.io.parsing.conversion import format_cell, to_arrow_array
from recsys_core.io.parsing.numbers import NOT_AVAILABLE
from recsys_core.io.table import ArrowTable, Table, check_table_size

type Grid = list[list[Any]]

# Spreadsheet programs keep 15 significant digits of a number and replace the others with zeros.
_MIN_ROUNDED_MAGNITUDE = 1e15
# A formula that is followed by no value. One whose result is the empty string has the type "str" instead.
_UNEVALUATED_FORMULA = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^>]* t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook_table(file: InputFile, content: bytes, options: ReadOptions, hints: ParseHints) -> Table:
    try:
        if zipfile.is_zipfile(io.BytesIO(content)):
            size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
            file.check_decompressed_size(size)
            check_table_size(str(file), 0, 0, options, 3 * size)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheet_names, hidden_names = _select_sheets(workbook, file, options)
        sheets = {name: _load_sheet(workbook, name) for name in sheet_names}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise DataError(f"{file} is not a valid workbook ({error}).") from None
    grids = {name: _read_grid(sheet) for name, (sheet, _) in sheets.items()}
    heads = {name: head for name, grid in grids.items() if (head := _extract_head_rows(grid))}
    starts = {name: find_table_start(list(head.values()), hints) for name, head in heads.items()}
    candidates = [name for name, start in starts.items() if start.has_known_names] or list(starts)
    hidden_advice = f"Hidden sheets are read only if {cite('sheet')} names them: {quote_values(hidden_names)}."
    if not candidates:
        raise DataError(f"{file} has no visible data. {hidden_advice}" if hidden_names else f"{file} is empty.")
    if len(candidates) > 1:
        choices = quote_values(candidates)
        raise DataError(f"{file}: the sheets {choices} could each be meant. Choose with {cite('sheet')}.")
    if hidden_names:
        log_info(f"{file}: {hidden_advice}")
    (name,) = candidates
    label, start = f"{file}, sheet {quote_value(name)}", starts[name]
    warn_skipped_rows(label, list(heads[name].values())[: start.row_index])
    first_data_row = list(heads[name])[start.row_index] + start.has_header
    _fill_merged_cells(grids[name], sheets[name][1], first_data_row)
    rows = grids[name][first_data_row:]
    _report_unavailable_cells(label, rows, first_data_row)
    formula_cells = _find_unevaluated_formulas(content, name, first_data_row)
    # A table need not begin in column A.
    used_columns = [
        index
        for index, title in enumerate(start.column_names)
        if (start.has_header and title) or index in formula_cells or any(row[index] != "" for row in rows)
    ]

    def load_column(index: int) -> Any:
        if cell_reference := formula_cells.get(used_columns[index]):
            raise DataError(
                f"{label}: cell {cell_reference} has a formula with no stored result. Open the workbook in a "
                "spreadsheet program and save it, or write values instead of formulas."
            )
        return _convert_column([None if row[used_columns[index]] == "" else row[used_columns[index]] for row in rows])

    names = [start.column_names[index] for index in used_columns]
    first_number = first_data_row + 1
    return ArrowTable(label, names, load_column, start.has_header, lambda row: f"{label}, row {first_number + row:,}")


def _select_sheets(workbook: CalamineWorkbook, file: InputFile, options: ReadOptions) -> tuple[list[str], list[str]]:
    """The names of the candidate sheets, and of the hidden sheets that are skipped as `options.sheet` is empty."""
    worksheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in worksheets]
    if requested := [name for name in names if name.lower() in map(str.lower, options.sheet)]:
        return requested, []
    if options.sheet and len(names) > 1:
        name = options.sheet[0]
        raise DataError(f"{cite('sheet')}: {file} has no {quote_value(name)}. {suggest_name(name, names)}")
    hidden_names = [sheet.name for sheet in worksheets if sheet.visible != SheetVisibleEnum.Visible]
    return [name for name in names if name not in hidden_names], hidden_names


def _load_sheet(workbook: CalamineWorkbook, name: str) -> tuple[CalamineSheet, list[Any]]:
    """The sheet and its merged cell ranges."""
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # ODS
        return workbook.get_sheet_by_name(name, load_merged_cells=False), []
    return sheet, sheet.merged_cell_ranges


def _find_unevaluated_formulas(content: bytes, sheet_name: str, first_data_row: int) -> dict[int, str]:
    """Maps a column index to its first such cell, as in "B2". openpyxl writes them; calamine reads them as empty."""
    sheet_xml = _read_sheet_xml(content, sheet_name)
    references: dict[int, str] = {}
    for match in _UNEVALUATED_FORMULA.finditer(sheet_xml if b"</f>" in sheet_xml else b""):
        letters, row_number = match[1].decode(), int(match[2])
        column_number = sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))
        if row_number > first_data_row:
            references.setdefault(column_number - 1, f"{letters}{row_number}")
    return references


def _read_sheet_xml(content: bytes, sheet_name: str) -> bytes:
    """Empty unless `content` is an `.xlsx` file."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        sheet = next(sheet for sheet in sheets if sheet.get("name") == sheet_name)
        relationship_id = next(value for key, value in sheet.items() if key.endswith("}id"))
        relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {relationship.get("Id"): relationship.attrib["Target"] for relationship in relationships}
        return archive.read(str(PurePosixPath("/xl", targets[relationship_id])).lstrip("/"))
    except zipfile.BadZipFile, KeyError, StopIteration, ElementTree.ParseError:
        return b""


def _read_grid(sheet: CalamineSheet) -> Grid:
    """An error cell becomes its text, such as `#REF!`, as it does in a CSV export."""
    grid: Grid = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for row in grid:
        if CellError in map(type, row):
            row[:] = [cell.value if isinstance(cell, CellError) else cell for cell in row]
    return grid


def _fill_merged_cells(grid: Grid, merged_ranges: list[Any], first_data_row: int) -> None:
    """In place. A cell that is merged over several data rows applies to each, but only the first stores the value."""
    for (first_row, column), (last_row, _) in merged_ranges:
        if first_row >= first_data_row and column < len(grid[0]):
            for row in grid[first_row + 1 : last_row + 1]:
                row[column] = grid[first_row][column]


def _report_unavailable_cells(label: str, rows: Grid, first_data_row: int) -> None:
    counts = [row.count(NOT_AVAILABLE) for row in rows]
    if cell_count := sum(counts):
        row_number = first_data_row + next(index for index, count in enumerate(counts, 1) if count)
        cells = format_count(cell_count, "cell")
        log_warning(f"{label}: {NOT_AVAILABLE} is read as a missing value in {cells}, first in row {row_number:,}.")


def _convert_column(cells: list[Any]) -> Any:
    """Numbers that were rounded to 15 digits become scientific notation, which `Column.parse_ids` rejects."""
    large_numbers = {cell for cell in cells if isinstance(cell, float) and abs(cell) >= _MIN_ROUNDED_MAGNITUDE}
    texts = {number: f"{number:.14e}" for number in large_numbers}
    if texts and all(float(text) == number for number, text in texts.items()):
        cells = [texts.get(cell, cell) for cell in cells]
    return to_arrow_array(cells)


def _extract_head_rows(grid: Grid) -> dict[int, list[str]]:
    """The first non-empty rows as text, by row index."""
    rows = ((index, [format_cell(cell).strip() for cell in row]) for index, row in enumerate(grid))
    return dict(islice(((index, cells) for index, cells in rows if any(cells)), HEAD_ROW_COUNT))
