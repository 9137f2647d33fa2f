"""Columnar files: Parquet, ORC and Arrow IPC."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from recsys_core.errors import DataError
from recsys_core.io.formats.frames import SchemaTable
from recsys_core.io.options import ReadOptions
from recsys_core.io.table import Table, check_table_size


@contextmanager
def _reject_invalid_file(label: str, format_name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"{label} is not a valid {format_name} file ({error}).") from None


def read_parquet_table(label: str, source: Any, options: ReadOptions) -> Table:
    """`source` is a path or an Arrow buffer."""
    import pyarrow.parquet as pq

    with _reject_invalid_file(label, "Parquet"), pq.ParquetFile(source) as parquet:
        schema, metadata = parquet.schema_arrow, parquet.metadata
    check_table_size(label, metadata.num_rows, len(schema), options)

    def fetch_columns(names: list[str]) -> list[Any]:
        # The file is reopened, because a directory may have more parts than the limit on open file descriptors.
        with pq.ParquetFile(source, metadata=metadata) as parquet:
            return [parquet.read([name]).column(0) for name in names]

    return SchemaTable(label, schema, metadata.num_rows, fetch_columns)


def read_orc_table(label: str, buffer: Any, options: ReadOptions) -> Table:
    from pyarrow import orc

    with _reject_invalid_file(label, "ORC"):
        file = orc.ORCFile(pa.BufferReader(buffer))
        check_table_size(label, file.nrows, len(file.schema), options, buffer.size)
        return SchemaTable(
            label, file.schema, file.nrows, lambda names: [file.read([name]).column(0) for name in names]
        )


def read_ipc_table(label: str, buffer: Any, options: ReadOptions) -> Table:
    """An IPC file or stream. Its batches may be compressed, so the memory limit is checked after each."""
    batches, size_bytes, row_count = [], buffer.size, 0
    with _reject_invalid_file(label, "Arrow IPC"):
        if buffer[:6].to_pybytes() == b"ARROW1":
            reader = pa.ipc.open_file(buffer)
            batch_iterator = map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = batch_iterator = pa.ipc.open_stream(buffer)
        for batch in batch_iterator:
            batch.validate(full=True)  # The reader trusts the file's offsets.
            batches.append(batch)
            size_bytes += batch.nbytes
            row_count += batch.num_rows
            check_table_size(label, row_count, batch.num_columns, options, size_bytes)
        return SchemaTable.from_arrow(label, pa.Table.from_batches(batches, reader.schema))
