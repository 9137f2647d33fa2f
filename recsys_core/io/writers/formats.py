"""A batch writer for each output format."""

import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np

from recsys_core.data.vocabulary import CategoricalColumn, ColumnsByName
from recsys_core.errors import ResourceError, SettingsError, quote_value
from recsys_core.storage.files import create_temporary_directory

type BatchWriter = Callable[[ColumnsByName], None]
type RecordRenderer = Callable[[list[dict[str, Any]]], str]

SHEET_ROWS = 1_048_575  # Excluding the header.
_MAX_CELL_LENGTH = 32_767
_RECORDS_PER_CHUNK = 2**15


def _iter_record_chunks(batch: ColumnsByName) -> Iterator[list[dict[str, Any]]]:
    def to_list(column: np.ndarray | CategoricalColumn, rows: slice) -> list[Any]:
        return column.select_rows(rows).to_list() if isinstance(column, CategoricalColumn) else column[rows].tolist()

    for start in range(0, _count_rows(batch), _RECORDS_PER_CHUNK):
        rows = slice(start, start + _RECORDS_PER_CHUNK)
        yield [dict(zip(batch, row)) for row in zip(*(to_list(column, rows) for column in batch.values()))]


def _count_rows(batch: ColumnsByName) -> int:
    first_column = next(iter(batch.values()))
    return len(first_column.codes if isinstance(first_column, CategoricalColumn) else first_column)


def _to_arrow_table(batch: ColumnsByName) -> Any:
    import pyarrow as pa

    def to_array(column: np.ndarray | CategoricalColumn) -> Any:
        if isinstance(column, CategoricalColumn):
            categories = pa.array(column.categories, pa.string())
            return pa.DictionaryArray.from_arrays(column.codes.astype(np.int32), categories)
        return pa.array(column)

    return pa.table({name: to_array(column) for name, column in batch.items()})


@contextmanager
def _open_delimited_writer(separator: str, stream: IO[bytes], names: list[str]) -> Iterator[BatchWriter]:
    from pyarrow import csv as arrow_csv

    def write_batch(batch: ColumnsByName) -> None:
        # `cut` and `awk` do not parse quotes, so a TSV batch is quoted only if one of its cells requires it.
        texts = ("".join(column.categories) for column in batch.values() if isinstance(column, CategoricalColumn))
        is_unquoted = separator == "\t" and not any(re.search('["\t\r\n]', text) for text in texts)
        quoting = "none" if is_unquoted else "needed"
        options = arrow_csv.WriteOptions(
            include_header=False, batch_size=2**14, delimiter=separator, quoting_style=quoting
        )
        arrow_csv.write_csv(_to_arrow_table(batch), stream, options)

    stream.write(separator.join(names).encode() + b"\n")
    yield write_batch


@contextmanager
def _open_json_writer(stream: IO[bytes], names: list[str]) -> Iterator[BatchWriter]:
    prefix = "\n"

    def write_batch(batch: ColumnsByName) -> None:
        nonlocal prefix
        for records in _iter_record_chunks(batch):
            stream.write((prefix + json.dumps(records)[1:-1]).encode())
            prefix = ",\n"

    stream.write(b"[")
    yield write_batch
    stream.write(b"\n]\n")


@contextmanager
def _open_json_lines_writer(stream: IO[bytes], names: list[str]) -> Iterator[BatchWriter]:
    def write_batch(batch: ColumnsByName) -> None:
        for records in _iter_record_chunks(batch):
            stream.write("".join(json.dumps(record) + "\n" for record in records).encode())

    yield write_batch


@contextmanager
def _open_parquet_writer(stream: IO[bytes], names: list[str]) -> Iterator[BatchWriter]:
    import pyarrow.parquet as pq

    with ExitStack() as stack:
        writer = None

        def write_batch(batch: ColumnsByName) -> None:
            nonlocal writer
            table = _to_arrow_table(batch)
            # Without the Arrow schema, readers load the columns as strings instead of categoricals.
            writer = writer or stack.enter_context(pq.ParquetWriter(stream, table.schema, store_schema=False))
            writer.write_table(table)

        yield write_batch


@contextmanager
def _open_workbook(stream: IO[bytes]) -> Iterator[Any]:
    """An XlsxWriter workbook that is written to `stream` if the block succeeds. A failed write raises `OSError`."""
    import xlsxwriter

    # After a failed write XlsxWriter leaves its ZipFile open, whose finaliser would fail again on `stream`.
    archive = io.BytesIO()
    text_options = {"strings_to_formulas": False, "strings_to_urls": False}
    with create_temporary_directory() as directory:
        workbook = xlsxwriter.Workbook(archive, {"constant_memory": True, "tmpdir": str(directory), **text_options})
        try:
            yield workbook
            workbook.close()
        except (OSError, xlsxwriter.exceptions.FileCreateError) as error:
            cause = error if isinstance(error, OSError) else error.args[0]
            raise ResourceError(
                f"Could not write the workbook's temporary files in {directory.parent}: {cause.strerror or cause}. "
                "Free some space there, or set TMPDIR to another directory."
            ) from None
        finally:
            for sheet in workbook.worksheets():
                for temporary_file in filter(None, (sheet.fh, sheet.row_data_fh)):
                    with suppress(OSError):
                        temporary_file.close()
    stream.write(archive.getbuffer())


@contextmanager
def _open_xlsx_writer(stream: IO[bytes], names: list[str]) -> Iterator[BatchWriter]:
    with _open_workbook(stream) as workbook:
        sheet, row_count = workbook.add_worksheet(), 0
        # The default handler writes "{=A1}" as an array formula, regardless of `strings_to_formulas`.
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        sheet.write_row(0, 0, names)

        def write_batch(batch: ColumnsByName) -> None:
            nonlocal row_count
            check_sheet_row_count(row_count + _count_rows(batch))
            for record in (record for records in _iter_record_chunks(batch) for record in records):
                row_count += 1
                if sheet.write_row(row_count, 0, record.values()):
                    raise SettingsError(
                        f"A cell of a workbook holds {_MAX_CELL_LENGTH:,} characters, and the row "
                        f"{quote_value(record)} needs more. Write .parquet or .jsonl instead."
                    )

        yield write_batch


def check_sheet_row_count(row_count: int) -> None:
    if row_count > SHEET_ROWS:
        raise SettingsError(f"A workbook holds {SHEET_ROWS:,} rows, and there are more. Write .parquet or .jsonl.")


@contextmanager
def open_text_writer(render: RecordRenderer, stream: IO[bytes], names: list[str]) -> Iterator[BatchWriter]:
    def write_batch(batch: ColumnsByName) -> None:
        for records in _iter_record_chunks(batch):
            stream.write((render(records) + "\n").encode())

    yield write_batch


class OutputFormat(NamedTuple):
    open_writer: Callable[[IO[bytes], list[str]], AbstractContextManager[BatchWriter]]
    suffixes: tuple[str, ...] = ()
    # Whether cells need escaping: a spreadsheet may evaluate them, and a terminal receives them verbatim.
    is_plain_text: bool = False
    can_be_compressed: bool = True


OUTPUT_FORMATS = {
    "csv": OutputFormat(partial(_open_delimited_writer, ","), (".csv",), is_plain_text=True),
    "tsv": OutputFormat(partial(_open_delimited_writer, "\t"), (".tsv", ".tab"), is_plain_text=True),
    "json": OutputFormat(_open_json_writer, (".json",)),
    "jsonl": OutputFormat(_open_json_lines_writer, (".jsonl", ".ndjson")),
    "parquet": OutputFormat(_open_parquet_writer, (".parquet", ".pq"), can_be_compressed=False),
    "xlsx": OutputFormat(_open_xlsx_writer, (".xlsx",), can_be_compressed=False),
}
