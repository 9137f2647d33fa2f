"""The CSR matrix that holds ratings, query pairs, sparse features and neighbour tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import numpy as np

from recsys_core.compute.threads import run_tasks
from recsys_core.data import sparse_kernels as kernels
from recsys_core.storage.npz import compute_fingerprint
from recsys_core.storage.records import Stored
from recsys_core.storage.validation import check_condition, check_equal

# The start and the exclusive stop of consecutive rows.
RowRange = tuple[int, int]
_MAX_KERNEL_TASKS = 16


class CsrArrays(NamedTuple):
    """A `CsrMatrix` as a kernel argument. Row r has the entries from `indptr[r]` up to `indptr[r + 1]`."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray


def build_indptr(counts: np.ndarray) -> np.ndarray:
    indptr = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=indptr[1:])
    return indptr


def partition_by_cost(cumulative_costs: np.ndarray, max_count: int) -> list[RowRange]:
    """Returns at most `max_count` row ranges of about equal cost. `cumulative_costs` has shape (rows + 1,)."""
    cuts = np.searchsorted(cumulative_costs, np.arange(1, max_count) * (cumulative_costs[-1] / max(max_count, 1)))
    return list(pairwise(sorted({0, *cuts.tolist(), len(cumulative_costs) - 1})))


def take_optional(entry_values: np.ndarray | None, selection: np.ndarray) -> np.ndarray | None:
    """Indexes an optional per-entry array, such as timestamps, by a mask or by indices."""
    return None if entry_values is None else entry_values[selection]


@dataclass(frozen=True, eq=False)
class CsrMatrix:
    """A compressed sparse row matrix. `len` is its number of stored entries, nnz.

    Column indices ascend within a row, except in neighbour tables. A stored zero counts as an entry.
    """

    indptr: Annotated[np.ndarray, Stored("indptr")]  # int64
    indices: Annotated[np.ndarray, Stored("columns")]  # uint32
    data: Annotated[np.ndarray, Stored("values")]  # float32
    column_count: Annotated[int, Stored("width")]

    @staticmethod
    def from_entries(
        rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]
    ) -> tuple[CsrMatrix, np.ndarray]:
        """Builds a matrix from coordinates. Duplicates are retained, in their input order.

        Args:
            rows: Row indices, with shape (nnz,).
            columns: Column indices, with shape (nnz,).
            values: Shape (nnz,).
            shape: The numbers of rows and columns.

        Returns:
            The matrix, and the index in the input arrays of each of its entries.
        """
        rows, columns = (np.require(index, np.uint32, ["C", "W"]) for index in (rows, columns))
        order = np.arange(len(rows), dtype=np.uint32)
        values = np.require(values, np.float32, ["C", "W"])
        if not kernels.is_sorted(rows, columns):
            order = kernels.sort_by_key(columns, order, shape[1])
            order = kernels.sort_by_key(rows, order, shape[0])
            columns, values = columns[order], values[order]
        return CsrMatrix(build_indptr(kernels.count_keys(rows, shape[0])), columns, values, shape[1]), order

    @staticmethod
    def allocate(nnz_per_row: np.ndarray, column_count: int) -> CsrMatrix:
        """Returns a matrix with uninitialised `indices` and `data`."""
        indptr = build_indptr(nnz_per_row)
        return CsrMatrix(indptr, np.empty(indptr[-1], np.uint32), np.empty(indptr[-1], np.float32), column_count)

    @staticmethod
    def create_empty(row_count: int, column_count: int) -> CsrMatrix:
        return CsrMatrix.allocate(np.zeros(row_count, np.int64), column_count)

    @staticmethod
    def create_identity(size: int) -> CsrMatrix:
        return CsrMatrix(np.arange(size + 1), np.arange(size, dtype=np.uint32), np.ones(size, np.float32), size)

    @staticmethod
    def from_cartesian_product(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> CsrMatrix:
        """Stores a zero at every pair of the ascending indices `rows` and `columns`."""
        tiled = np.tile(columns.astype(np.uint32), len(rows))
        indptr = np.arange(len(rows) + 1) * len(columns)
        return CsrMatrix(indptr, tiled, np.zeros(len(tiled), np.float32), shape[1]).scatter_rows(rows, shape[0])

    @staticmethod
    def stack_rows(matrices: Sequence[CsrMatrix]) -> CsrMatrix:
        arrays = [(matrix.nnz_per_row, matrix.indices, matrix.data) for matrix in matrices]
        nnz_per_row, indices, data = map(np.concatenate, zip(*arrays))
        return CsrMatrix(build_indptr(nnz_per_row), indices, data, matrices[0].column_count)

    @staticmethod
    def from_dense(dense: np.ndarray) -> CsrMatrix:
        rows, columns = np.nonzero(dense)
        return CsrMatrix.from_entries(rows, columns, dense[rows, columns], (len(dense), dense.shape[1]))[0]

    @property
    def arrays(self) -> CsrArrays:
        return CsrArrays(self.indptr, self.indices, self.data)

    @cached_property
    def fingerprint(self) -> str:
        return compute_fingerprint(*self.arrays, np.array(self.column_count))

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def row_count(self) -> int:
        return len(self.indptr) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_count, self.column_count

    @cached_property
    def nnz_per_row(self) -> np.ndarray:
        return np.diff(self.indptr)

    @cached_property
    def nnz_per_column(self) -> np.ndarray:
        counts: np.ndarray = kernels.count_keys(self.indices, self.column_count)
        return counts

    def get_row_slice(self, index: int) -> slice:
        return slice(self.indptr[index], self.indptr[index + 1])

    def repeat_per_entry(self, row_values: np.ndarray) -> np.ndarray:
        """Expands `row_values` from shape (rows,) to (nnz,)."""
        return np.repeat(row_values, self.nnz_per_row)

    def get_row_indices(self) -> np.ndarray:
        """Returns the row of each entry, with shape (nnz,)."""
        return self.repeat_per_entry(np.arange(self.row_count, dtype=np.uint32))

    def partition_rows(self, target_nnz: int = 250_000, max_count: int = 2**31) -> list[RowRange]:
        """Returns at most `max_count` row ranges, with about `target_nnz` entries each where that limit allows."""
        return partition_by_cost(self.indptr, min(max_count, -(-len(self) // target_nnz)))

    def _run_kernel(self, kernel: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Calls `kernel(start, stop, indptr, indices, *arguments)` on row ranges in parallel."""
        row_ranges = self.partition_rows(max_count=_MAX_KERNEL_TASKS)
        return run_tasks(lambda row_range: kernel(*row_range, self.indptr, self.indices, *arguments), row_ranges)

    def with_data(self, data: np.ndarray) -> CsrMatrix:
        return CsrMatrix(self.indptr, self.indices, data.astype(np.float32, copy=False), self.column_count)

    def with_ones(self) -> CsrMatrix:
        return self.with_data(np.ones(len(self), np.float32))

    def with_entry_indices(self) -> CsrMatrix:
        """Stores each entry's uint32 index in the bits of its value, to trace it through a transposition."""
        return self.with_data(np.arange(len(self), dtype=np.uint32).view(np.float32))

    def with_zeros(self) -> CsrMatrix:
        return self.with_data(np.zeros(len(self), np.float32))

    def pad_to_shape(self, row_count: int, column_count: int) -> CsrMatrix:
        """Appends empty rows and columns."""
        indptr = np.pad(self.indptr, (0, row_count - self.row_count), "edge")
        return replace(self, indptr=indptr, column_count=column_count)

    def filter_entries(self, mask: np.ndarray) -> CsrMatrix:
        """Keeps the entries where `mask`, with shape (nnz,), is True."""
        nnz = np.count_nonzero(mask)
        indptr = np.zeros_like(self.indptr)
        # The branchless kernel writes one element past the last selected entry.
        indices, data = np.empty(nnz + 1, np.uint32), np.empty(nnz + 1, np.float32)
        kernels.filter_entries(*self.arrays, mask, indptr, indices, data)
        return CsrMatrix(indptr, indices[:nnz], data[:nnz], self.column_count)

    def select_submatrix(self, row_mask: np.ndarray, column_mask: np.ndarray) -> CsrMatrix:
        """Keeps the rows and columns whose mask is True, renumbered from 0."""
        nnz_per_row = self.sum_per_row(column_mask.astype(float), per_column=True).astype(np.int64) * row_mask
        result = CsrMatrix.allocate(nnz_per_row, int(column_mask.sum()))
        column_map = np.where(column_mask, np.cumsum(column_mask) - 1, -1).astype(np.int32)
        self._run_kernel(kernels.select_submatrix, self.data, column_map, *result.arrays)
        return replace(result, indptr=build_indptr(nnz_per_row[row_mask]))

    def reindex(
        self, row_indices: np.ndarray, column_indices: np.ndarray, shape: tuple[int, int]
    ) -> tuple[CsrMatrix, np.ndarray]:
        """Renumbers rows and columns, and drops those whose new index is -1. Also returns each entry's old index."""
        rows, columns = (
            self.repeat_per_entry(row_indices.astype(np.int32)),
            column_indices.astype(np.int32)[self.indices],
        )
        is_known = (rows >= 0) & (columns >= 0)
        if is_known.all():
            return CsrMatrix.from_entries(rows.view(np.uint32), columns.view(np.uint32), self.data, shape)
        known = np.flatnonzero(is_known)
        matrix, order = CsrMatrix.from_entries(rows[known], columns[known], self.data[known], shape)
        return matrix, known[order]

    def take_rows(self, rows: np.ndarray) -> CsrMatrix:
        """Copies the rows at the indices `rows`, in that order."""
        result = CsrMatrix.allocate(self.indptr[1:][rows] - self.indptr[rows], self.column_count)
        kernels.take_rows(*self.arrays, rows.astype(np.int64), result.indices, result.data)
        return result

    def get_entry_indices(self, rows: np.ndarray) -> np.ndarray:
        """Returns the indices of the entries that `take_rows` copies."""
        starts = self.indptr[rows]
        counts = self.indptr[1:][rows] - starts
        return np.asarray(np.arange(counts.sum()) + np.repeat(starts - build_indptr(counts)[:-1], counts))

    def get_flat_indices(self) -> np.ndarray:
        """Returns `row * column_count + column` for each entry. These ascend if the column indices do."""
        return np.asarray(self.get_row_indices() * np.int64(self.column_count) + self.indices)

    def mask_entries_in(self, other: CsrMatrix) -> np.ndarray:
        """Returns a mask of the entries whose row and column are also stored in `other`."""
        if not len(other):
            return np.zeros(len(self), bool)
        keys, other_keys = self.get_flat_indices(), other.get_flat_indices()
        return np.asarray(other_keys.take(np.searchsorted(other_keys, keys), mode="clip") == keys)

    def scatter_rows(self, rows: np.ndarray, row_count: int) -> CsrMatrix:
        """Inverts `take_rows`: moves the rows to the ascending indices `rows`, and leaves the others empty."""
        return replace(self, indptr=np.repeat(self.indptr, np.diff(rows, prepend=-1, append=row_count)))

    def concatenate_entries(self, other: CsrMatrix) -> tuple[CsrMatrix, np.ndarray]:
        """Returns `from_entries` of this matrix's entries followed by those of `other`."""
        coordinates = [(matrix.get_row_indices(), matrix.indices, matrix.data) for matrix in (self, other)]
        rows, columns, values = map(np.concatenate, zip(*coordinates))
        return CsrMatrix.from_entries(rows, columns, values, self.shape)

    def mask_duplicates(self) -> np.ndarray:
        """Returns a mask of the entries whose row and column equal those of the next entry."""
        is_duplicate = np.zeros(len(self), bool)
        is_duplicate[:-1] = self.indices[1:] == self.indices[:-1]
        is_duplicate[self.indptr[1:][self.nnz_per_row > 0] - 1] = False
        return is_duplicate

    def transpose(self) -> CsrMatrix:
        result = CsrMatrix.allocate(self.nnz_per_column, self.row_count)
        row_ranges = self.partition_rows(max_count=8)

        def count_columns(row_range: RowRange) -> np.ndarray:
            start, stop = self.indptr[list(row_range)]
            return np.asarray(kernels.count_keys(self.indices[start:stop], self.column_count))

        # In each row of the result, a range's entries follow those of the preceding ranges.
        cursors = np.cumsum([result.indptr[:-1], *run_tasks(count_columns, row_ranges)[:-1]], axis=0)

        def transpose_range(index: int) -> None:
            kernels.transpose(*row_ranges[index], *self.arrays, cursors[index], result.indices, result.data)

        run_tasks(transpose_range, range(len(row_ranges)))
        return result

    def sum_per_row(self, values: np.ndarray, per_column: bool = False) -> np.ndarray:
        """Sums `values` over each row's entries. They have shape (nnz,), or (columns,) with `per_column`."""
        sums = np.zeros(self.row_count)
        self._run_kernel(kernels.gather_row_sums if per_column else kernels.sum_per_row, values, sums)
        return sums

    def sum_per_column(self, values: np.ndarray, per_row: bool = False) -> np.ndarray:
        """Sums `values` over each column's entries. They have shape (nnz,), or (rows,) with `per_row`."""
        kernel = kernels.scatter_column_sums if per_row else kernels.sum_per_column
        return np.asarray(sum(self._run_kernel(kernel, values, self.column_count), np.zeros(self.column_count)))

    def compute_outer_sum(self, row_values: np.ndarray, column_values: np.ndarray) -> np.ndarray:
        """Returns `row_values[row] + column_values[column]` for each entry."""
        sums = np.empty(len(self), np.float32)
        self._run_kernel(kernels.compute_outer_sum, row_values, column_values, sums)
        return sums

    def matmul(self, dense: np.ndarray) -> np.ndarray:
        """Multiplies by `dense`, with shape (columns, k). Returns float32 with shape (rows, k)."""
        product = np.zeros((self.row_count, dense.shape[1]), np.float32)
        arguments = *self.arrays, np.ascontiguousarray(dense, np.float32), product
        run_tasks(lambda row_range: kernels.matmul(*row_range, *arguments), self.partition_rows(50_000))
        return product

    def to_dense(self) -> np.ndarray:
        if len(self) == self.row_count * self.column_count:
            return self.data.reshape(self.shape)
        dense = np.zeros(self.shape, np.float32)
        nonempty_rows = np.flatnonzero(self.nnz_per_row)
        if len(self) == len(nonempty_rows) * self.column_count:
            dense[nonempty_rows] = self.data.reshape(len(nonempty_rows), self.column_count)
        else:
            dense[self.get_row_indices(), self.indices] = self.data
        return dense

    def validate(self) -> None:
        """Kernels check no bounds, so a matrix from a user's file must pass this first."""
        for name, array, dtype in zip(CsrArrays._fields, self.arrays, ("int64", "uint32", "float32")):
            check_equal(f"{name}.dtype", array.dtype, dtype)
            check_equal(f"{name}.ndim", array.ndim, 1)
        check_equal("indptr[0]", self.indptr[0], 0)
        check_equal("indptr[-1]", self.indptr[-1], len(self))
        check_equal("len(data)", len(self.data), len(self))
        min_step = self.nnz_per_row.min(initial=0)
        check_condition("the smallest step of indptr", min_step, min_step >= 0, "at least 0")
        if len(self):
            max_index = self.indices.max()
            check_condition("max(indices)", max_index, max_index < self.column_count, f"less than {self.column_count}")


def as_sparse(matrix: np.ndarray | CsrMatrix) -> CsrMatrix:
    return matrix if isinstance(matrix, CsrMatrix) else CsrMatrix.from_dense(matrix)


def as_dense(matrix: np.ndarray | CsrMatrix) -> np.ndarray:
    return matrix.to_dense() if isinstance(matrix, CsrMatrix) else matrix
