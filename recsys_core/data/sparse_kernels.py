"""The numba kernels of `CsrMatrix`. Throughout, `p` is the index of an entry."""

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import kernel, reduction_kernel
from recsys_core.compute.simd import get_row_range


@kernel
def count_keys(keys: Array, key_count: int) -> Array:
    counts = np.zeros(key_count, np.int64)
    for key in keys:
        counts[key] += 1
    return counts


@kernel
def is_sorted(rows: Array, columns: Array) -> bool:
    for p in range(1, len(rows)):
        if rows[p] < rows[p - 1] or (rows[p] == rows[p - 1] and columns[p] < columns[p - 1]):
            return False
    return True


@kernel
def sort_by_key(keys: Array, order: Array, key_count: int) -> Array:
    """Returns the indices `order`, stably sorted by their `keys`. It is a counting sort."""
    cursors = count_keys(keys, key_count)
    start = 0
    for key in range(key_count):
        cursors[key], start = start, start + cursors[key]
    result = np.empty(len(order), np.uint32)
    for p in order:
        result[cursors[keys[p]]] = p
        cursors[keys[p]] += 1
    return result


@kernel
def filter_entries(
    indptr: Array, indices: Array, data: Array, mask: Array, out_indptr: Array, out_indices: Array, out_data: Array
) -> None:
    """The output arrays have one extra element, so every entry is written without a branch."""
    cursor = 0
    for row in range(len(indptr) - 1):
        for p in get_row_range(indptr, row):
            out_indices[cursor], out_data[cursor] = indices[p], data[p]
            cursor += mask[p]
        out_indptr[row + 1] = cursor


@kernel
def select_submatrix(
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    data: Array,
    column_map: Array,
    out_indptr: Array,
    out_indices: Array,
    out_data: Array,
) -> None:
    """Skips each column that `column_map` sends to -1, and each row that is empty in `out_indptr`."""
    for row in range(start, stop):
        cursor = out_indptr[row]
        if cursor < out_indptr[row + 1]:
            for p in get_row_range(indptr, row):
                if column_map[indices[p]] >= 0:
                    out_indices[cursor], out_data[cursor] = column_map[indices[p]], data[p]
                    cursor += 1


@kernel
def take_rows(indptr: Array, indices: Array, data: Array, rows: Array, out_indices: Array, out_data: Array) -> None:
    cursor = 0
    for row in rows:
        for p in get_row_range(indptr, row):
            out_indices[cursor], out_data[cursor] = indices[p], data[p]
            cursor += 1


@kernel
def transpose(
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    data: Array,
    cursors: Array,
    out_indices: Array,
    out_data: Array,
) -> None:
    for row in range(start, stop):
        for p in get_row_range(indptr, row):
            cursor = cursors[indices[p]]
            out_indices[cursor], out_data[cursor] = row, data[p]
            cursors[indices[p]] = cursor + 1


@reduction_kernel
def sum_per_row(start: int, stop: int, indptr: Array, indices: Array, data: Array, sums: Array) -> None:
    for row in range(start, stop):
        total = 0.0
        for p in get_row_range(indptr, row):
            total += data[p]
        sums[row] = total


@kernel
def gather_row_sums(start: int, stop: int, indptr: Array, indices: Array, column_values: Array, sums: Array) -> None:
    for row in range(start, stop):
        total = 0.0
        for p in get_row_range(indptr, row):
            total += column_values[indices[p]]
        sums[row] = total


@kernel
def sum_per_column(start: int, stop: int, indptr: Array, indices: Array, data: Array, column_count: int) -> Array:
    sums = np.zeros(column_count, np.float64)
    for row in range(start, stop):
        for p in get_row_range(indptr, row):
            sums[indices[p]] += data[p]
    return sums


@kernel
def scatter_column_sums(
    start: int, stop: int, indptr: Array, indices: Array, row_values: Array, column_count: int
) -> Array:
    sums = np.zeros(column_count, np.float64)
    for row in range(start, stop):
        value = row_values[row]
        for p in get_row_range(indptr, row):
            sums[indices[p]] += value
    return sums


@kernel
def compute_outer_sum(
    start: int, stop: int, indptr: Array, indices: Array, row_values: Array, column_values: Array, sums: Array
) -> None:
    for row in range(start, stop):
        value = row_values[row]
        for p in get_row_range(indptr, row):
            sums[p] = value + column_values[indices[p]]


@reduction_kernel
def matmul(start: int, stop: int, indptr: Array, indices: Array, data: Array, dense: Array, product: Array) -> None:
    for row in range(start, stop):
        for p in get_row_range(indptr, row):
            value, column = data[p], indices[p]
            for f in range(dense.shape[1]):
                product[row, f] += value * dense[column, f]
