"""Converts in-memory data to tables: pandas, Polars and Arrow tables, arrays and sparse matrices."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_core.errors import DataError
from recsys_core.io.formats.arrow_types import is_spark_vector, normalise_column
from recsys_core.io.inference.column_names import RATING, match_names
from recsys_core.io.options import MATRIX_LAYOUTS
from recsys_core.io.parsing.conversion import to_arrow_array
from recsys_core.io.table import ArrowTable, Table

_UNNAMED_INDEX_COLUMN = "__index_level_0__"


def convert_to_table(source: Any, role: str) -> Table:
    """Converts `source`, the value of the Python argument named `role`, such as "ratings" or "history"."""
    import pandas as pd
    import scipy.sparse

    label = f"the {role} frame"
    if isinstance(source, pd.DataFrame):
        return convert_data_frame(label, source)
    if scipy.sparse.issparse(source):
        return convert_sparse_matrix(f"the {role} matrix", _to_coo(source, role), first_id=0)
    if isinstance(source, np.ndarray) and (source.ndim == 2 or source.dtype.names):
        return _convert_array(f"the {role} array", source, role)
    if hasattr(source, "__arrow_c_stream__") and not isinstance(source, pd.Series):
        try:
            table = pa.table(source)
        except pa.ArrowException as error:
            raise DataError(f"{role} is not a table whose columns hold text or ordinary numbers ({error}).") from None
        return SchemaTable.from_arrow(label, table)
    if role == "history" and isinstance(source, dict) and source and all(map(pd.api.types.is_scalar, source.values())):
        is_one_row = match_names(list(map(str, source)), RATING[:1])
        source = [source] if is_one_row else {"item": list(source), "rating": list(source.values())}
    if isinstance(source, list | tuple | dict) and source:
        return build_frame_table(label, data=source if isinstance(source, dict) else list(source))
    raise DataError(
        f"{role} must be a data frame, a two-dimensional array, a sparse matrix, a list of rows or a file's name, "
        f"not this {type(source).__name__}."
    )


def build_frame_table(label: str, **frame_arguments: Any) -> Table:
    """Builds a table from `pandas.DataFrame` arguments, without coercing the values to a common type."""
    import pandas as pd

    try:
        return convert_data_frame(label, pd.DataFrame(**frame_arguments, dtype=object))
    except (ValueError, TypeError) as error:
        raise DataError(f"{label} is not a table ({error}).") from None


def convert_data_frame(label: str, frame: Any) -> Table:
    """Index levels that may hold ids become the first columns."""
    import pandas as pd

    index = frame.index
    has_header = (
        list(frame.columns) != list(range(frame.shape[1])) or any(index.names) or index.inferred_type == "string"
    )
    is_default_index = index.equals(pd.RangeIndex(len(index))) and not any(index.names)
    levels = [level for level, name in enumerate(index.names) if name not in frame.columns]
    levels = levels if has_header and not is_default_index else []
    names = ["" if index.names[level] is None else str(index.names[level]) for level in levels]
    # A pivot table of one value has that value's name above each column's.
    names += [str(name[-1] if isinstance(name, tuple) else name) for name in frame.columns]

    def load_column(position: int) -> Any:
        offset = position - len(levels)
        return to_arrow_array(index.get_level_values(levels[position]) if offset < 0 else frame.iloc[:, offset])

    return ArrowTable(label, names, load_column, has_header)


class SchemaTable(Table):
    """A table with an Arrow schema, whose structs are flattened. `fetch_columns` loads stored columns by name."""

    def __init__(
        self, label: str, schema: Any, row_count: int, fetch_columns: Callable[[list[str]], list[Any]]
    ) -> None:
        self.label, self.estimated_row_count, self._fetch_columns = label, row_count, fetch_columns
        stored_index = (schema.pandas_metadata or {}).get("index_columns", [])
        self._ranges = _parse_range_indices(stored_index, schema, row_count)
        index_first = sorted(schema, key=lambda field: field.name not in stored_index)
        self._paths = [path for field in index_first for path in _list_leaf_paths(field)]
        stored = ["" if path == [_UNNAMED_INDEX_COLUMN] else ".".join(path) for path in self._paths]
        self.column_names = [name.strip() for name in (*self._ranges, *stored)]

    @staticmethod
    def from_arrow(label: str, table: Any) -> SchemaTable:
        def fetch_columns(names: list[str]) -> list[Any]:
            return [table.column(table.column_names.index(name)) for name in names]

        return SchemaTable(label, table.schema, table.num_rows, fetch_columns)

    def read_columns(self, indices: list[int]) -> list[Any]:
        ranges = list(self._ranges.values())
        paths = {index: self._paths[index - len(ranges)] for index in indices if index >= len(ranges)}
        stored_names = list(dict.fromkeys(path[0] for path in paths.values()))

        def load_column(index: int) -> Any:
            if index not in paths:
                return pa.chunked_array([pa.array(ranges[index])])
            name, *fields = paths[index]
            return pc.struct_field(stored_columns[name], fields) if fields else stored_columns[name]

        try:
            stored_columns = dict(zip(stored_names, map(normalise_column, self._fetch_columns(stored_names))))
            columns = list(map(load_column, indices))
            for column in columns:
                if column.type in (pa.string(), pa.large_string()):
                    column.validate(full=True)  # The Parquet and ORC readers do not check that strings are UTF-8.
            return columns
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{self.label} cannot be read ({error}).") from None


def _list_leaf_paths(field: Any) -> list[list[str]]:
    """Returns the path of field names to each non-struct field under `field`. A Spark vector stays whole."""
    if not pa.types.is_struct(field.type) or is_spark_vector(field.type):
        return [[field.name]]
    return [[field.name, *path] for child in field.type for path in _list_leaf_paths(child)]


def _parse_range_indices(stored_index: list[Any], schema: Any, row_count: int) -> dict[str, range]:
    """pandas stores a `RangeIndex` only as metadata. One that has a name, or does not start at 0, may hold ids."""
    ranges = {}
    for index in stored_index:
        if isinstance(index, dict) and (index["name"] or index["start"]):
            labels = range(index["start"], index["stop"], index["step"])
            if len(labels) == row_count and index["name"] not in schema.names:
                ranges[str(index["name"] or "")] = labels
    return ranges


def _to_coo(matrix: Any, role: str) -> Any:
    entries = matrix.tocoo(copy=True)
    if matrix.format == "bsr":  # Its blocks are padded with zeros.
        entries.eliminate_zeros()
    if not getattr(matrix, "has_canonical_format", True):
        entry_count = entries.nnz
        entries.sum_duplicates()
        if entries.nnz < entry_count:
            raise DataError(
                f"The {role} matrix stores several values for one cell. Call its sum_duplicates() to add them up, or "
                "give a data frame with a row for each value."
            )
    return entries


def convert_sparse_matrix(label: str, matrix: Any, first_id: int) -> ArrowTable:
    """A row for each stored entry of a COO matrix, zeros included. Ids are numbered from `first_id`."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise DataError(f"{label} is not a two-dimensional matrix of real numbers.")
    rows, columns = (pa.array(index.astype(np.int64) + first_id) for index in (matrix.row, matrix.col))
    return ArrowTable.from_matrix_entries(label, rows, columns, pa.array(matrix.data))


def _convert_array(label: str, array: np.ndarray, role: str) -> Table:
    """A narrow array with ids in its first two columns has a row for each rating. Any other is a matrix."""
    import pandas as pd

    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.names:
        return convert_data_frame(label, pd.DataFrame({name: array[name].ravel() for name in array.dtype.names}))
    if array.dtype.kind not in "biuf":
        return convert_data_frame(label, pd.DataFrame(array))
    array = np.asarray(np.ma.filled(array.astype(float), np.nan) if np.ma.is_masked(array) else array)
    starts_with_ids = (array[:, :2] == np.round(array[:, :2].astype(float))).all()
    # Timestamps are large, so four columns of small numbers are more likely the ratings of four items.
    is_narrow = array.shape[1] in (2, 3) or (array.shape[1] == 4 and array[:, 3].max(initial=0) > 100)
    if role != "features" and is_narrow and starts_with_ids:
        return _NarrowArray(label, array)
    return convert_dense_matrix(label, array, first_id=0)


class _NarrowArray(ArrowTable):
    """An array with a row for each rating, unless the `layout` option declares it a matrix."""

    def __init__(self, label: str, array: np.ndarray) -> None:
        super().__init__(label, [""] * array.shape[1], lambda index: to_arrow_array(array[:, index]), has_header=False)
        self.array = array


def apply_layout(table: Table, layout: str) -> Table:
    """Orients an unlabelled matrix by `layout`, since its content does not show which axis has the users."""
    if isinstance(table, _NarrowArray) and layout in MATRIX_LAYOUTS:
        table = convert_dense_matrix(table.label, table.array, first_id=0)
    if not (table.is_matrix_entries and layout == "items-by-users"):
        return table
    transposed = ArrowTable.from_matrix_entries(table.label, *table.read_columns([1, 0, 2]))
    transposed.missing_cell_count = table.missing_cell_count
    return transposed


def convert_dense_matrix(label: str, array: np.ndarray, first_id: int) -> ArrowTable:
    """An entry for each cell that is not NaN, zeros included. Rows and columns are numbered from `first_id`."""
    if array.dtype.kind not in "biuf":
        raise DataError(f"{label} has the data type {array.dtype}; expected real numbers.")
    rows, columns = np.nonzero(~np.isnan(array))
    values = pa.array(array[rows, columns])
    table = ArrowTable.from_matrix_entries(label, pa.array(rows + first_id), pa.array(columns + first_id), values)
    table.missing_cell_count = array.size - len(rows)
    return table
