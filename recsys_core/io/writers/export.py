"""Streams a large table, such as predictions or recommendations, to a file or to standard output.

An id is written exactly or not at all. Other text, such as a title, is escaped where the format requires it.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from xopen import xopen

from recsys_core.data.vocabulary import CategoricalColumn
from recsys_core.errors import SettingsError, cite, format_truncated_list
from recsys_core.io.writers import formats
from recsys_core.io.writers.escaping import check_csv_safe_ids, escape_csv_formula, replace_control_characters
from recsys_core.io.writers.formats import OUTPUT_FORMATS, BatchWriter, OutputFormat, RecordRenderer
from recsys_core.storage.checksums import write_checksum
from recsys_core.storage.files import open_atomic
from recsys_core.storage.overwrite import OverwritePolicy
from recsys_core.storage.permissions import UNRESTRICTED, AccessPolicy

_ID_COLUMNS = ("user", "item", "like")
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
# Writing CSV under one of these suffixes would mislead the program that opens the file.
_UNSUPPORTED_SUFFIXES = {".xls", ".xlsm", ".xlsb", ".ods", ".zip", ".tar", ".7z", ".feather", ".arrow", ".orc", ".avro"}
_UNSUPPORTED_SUFFIXES |= {".pkl", ".pickle", ".npy", ".npz", ".h5", ".db", ".sqlite", ".xml", ".html", ".pdf", ".ursim"}


@dataclass(frozen=True)
class TableExport:
    """An output table's destination and format.

    Attributes:
        target: A file, which is replaced atomically, or an open binary stream.
        format: A key of `OUTPUT_FORMATS`, or "table" for aligned text.
        columns: The names of the columns to write, in order.
        raw_ids: Whether to allow ids that a spreadsheet would evaluate.
        compression: An xopen format name, or "" for none.
        kind: The label in the checksum sidecar. By default the columns identify the kind of output.
        render_table: Renders records as aligned text. The format "table" requires it.
    """

    target: Path | IO[bytes]
    format: str
    columns: list[str]
    raw_ids: bool = False
    compression: str = ""
    kind: str | None = None
    render_table: RecordRenderer | None = None

    @staticmethod
    def to_file(path: Path, columns: list[str], raw_ids: bool, requested_format: str | None = None) -> TableExport:
        """Infers the format from the suffix of `path`. An unknown suffix means `requested_format`, or else CSV."""
        name = Path(path.name.lower())
        compression = name.suffix if name.suffix in _COMPRESSION_SUFFIXES else ""
        suffix = Path(name.name.removesuffix(compression)).suffix
        inferred = next((key for key, entry in OUTPUT_FORMATS.items() if suffix in entry.suffixes), None)
        is_compression_invalid = inferred and compression and not OUTPUT_FORMATS[inferred].can_be_compressed
        if suffix in _UNSUPPORTED_SUFFIXES or is_compression_invalid:
            supported = format_truncated_list(entry.suffixes[0] for entry in OUTPUT_FORMATS.values())
            raise SettingsError(f"{path}: ursim does not write {suffix}{compression} files. It writes {supported}.")
        if inferred and requested_format and inferred != requested_format:
            option = cite("format")
            raise SettingsError(
                f"{path} is named as {inferred}, and {option} asks for {requested_format}. Leave {option} out."
            )
        return TableExport(path, inferred or requested_format or "csv", columns, raw_ids, compression.lstrip("."))

    @property
    def _output_format(self) -> OutputFormat:
        if self.format == "table" and self.render_table:
            return OutputFormat(partial(formats.open_text_writer, self.render_table))
        return OUTPUT_FORMATS[self.format]

    def _get_kind(self) -> str:
        # Lists from earlier releases may lack the column `fallback`, and remain replaceable.
        names = [name for name in self.columns if name != "fallback"]
        return self.kind or f"table of these columns ({', '.join(names)})"

    def check_replaceable(self, policy: OverwritePolicy) -> None:
        if isinstance(self.target, Path):
            policy.check_output(self.target, self._get_kind())

    def check_content(
        self, ids: Iterable[list[str]], row_count: int, alternative: str = "write a .parquet, .jsonl or .xlsx file"
    ) -> None:
        """Raises `SettingsError` before any work is done if the format cannot hold the output.

        Args:
            ids: Lists that together contain every id that may be written.
            row_count: The estimated number of rows.
            alternative: The remedy to suggest for an unsafe id.
        """
        if self.format == "xlsx":
            formats.check_sheet_row_count(row_count)
        if self._output_format.is_plain_text and not (self.raw_ids or self._is_terminal):
            for id_list in ids:
                check_csv_safe_ids(id_list, alternative)

    @property
    def _is_terminal(self) -> bool:
        if not isinstance(self.target, Path):
            return self.target.isatty()
        if not self.target.is_char_device():
            return False
        with self.target.open("wb") as device:
            return device.isatty()

    @contextmanager
    def open(self, access: AccessPolicy = UNRESTRICTED) -> Iterator[BatchWriter]:
        """Yields a function that writes one batch."""
        escapers = self._choose_escapers()
        with ExitStack() as stack:
            target = self.target
            stream = stack.enter_context(open_atomic(target, access)) if isinstance(target, Path) else target
            if self.compression:
                stream = stack.enter_context(xopen(stream, "wb", threads=0, format=self.compression))
            write_batch = stack.enter_context(self._output_format.open_writer(stream, self.columns))
            yield lambda batch: write_batch({name: _escape_column(batch[name], escapers[name]) for name in escapers})
        if isinstance(self.target, Path):
            write_checksum(self.target, self._get_kind(), access)

    def _choose_escapers(self) -> dict[str, Callable[[str], str]]:
        """The function that is applied to the strings of each column."""
        if not self._output_format.is_plain_text:
            return dict.fromkeys(self.columns, str)
        escape_id = replace_control_characters if self._is_terminal else str
        return {name: escape_id if name in _ID_COLUMNS else escape_csv_formula for name in self.columns}


def _escape_column(
    column: np.ndarray | CategoricalColumn, escape: Callable[[str], str]
) -> np.ndarray | CategoricalColumn:
    if not isinstance(column, CategoricalColumn):
        return column
    codes, categories = column.remove_unused_categories()
    return CategoricalColumn(codes, list(map(escape, categories)))
