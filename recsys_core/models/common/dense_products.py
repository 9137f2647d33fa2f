"""Dense matrix products whose rows have the same bits whichever other rows are computed with them.

BLAS picks its summation order by the operands' shapes. So one user's scores would differ in the last bit from the same
user's scores in a batch, and tied items would swap ranks. Here every entry is summed in ascending order of k:

    product_ij = sum_k left_ik right_kj
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import inline_kernel, kernel
from recsys_core.compute.simd import LANES, allocate_aligned_zeros, broadcast, load, pad_to_lanes, splat, store

# Six accumulators fit a processor with sixteen 256-bit registers.
_ROWS_PER_TILE = 6


@dataclass(frozen=True, eq=False)
class PackedMatrix:
    """The right operand of a product, as float32 panels of `LANES` columns. The last panel is padded with zeros."""

    panels: Array  # By panel, row and column.
    column_count: int

    @staticmethod
    def from_dense(matrix: Array) -> PackedMatrix:
        row_count, column_count = matrix.shape
        panels = allocate_aligned_zeros((pad_to_lanes(column_count) // LANES, row_count, LANES))
        full_count, remainder = divmod(column_count, LANES)
        full_columns = matrix[:, : full_count * LANES]
        panels[:full_count] = full_columns.reshape(row_count, full_count, LANES).swapaxes(0, 1)
        panels[full_count:, :, :remainder] = matrix[:, full_count * LANES :]
        return PackedMatrix(panels, column_count)


def multiply(left: Array, right: PackedMatrix | Array) -> Array:
    """`left @ right` in float32. Pack a `right` that is used repeatedly. Surplus columns of `left` are padding."""
    packed = right if isinstance(right, PackedMatrix) else PackedMatrix.from_dense(right)
    if left.shape[1] < packed.panels.shape[1]:
        raise ValueError(f"left has {left.shape[1]} columns; expected at least {packed.panels.shape[1]}.")
    product = np.empty((len(left), packed.column_count), np.float32)
    _multiply_panels(np.ascontiguousarray(left, np.float32), packed.panels, product)
    return product


@inline_kernel
def _store_sums(product: Array, row: int, first_column: int, sums: Array, buffer: Array) -> None:
    column_count = product.shape[1]
    if first_column + LANES <= column_count:
        store(product, row * column_count + first_column, sums)
    else:
        store(buffer, 0, sums)
        for column in range(first_column, column_count):
            product[row, column] = buffer[column - first_column]


@kernel
def _multiply_panels(left: Array, panels: Array, product: Array) -> None:
    row_count, stride = left.shape
    depth = panels.shape[1]
    tiled_row_count = row_count - row_count % _ROWS_PER_TILE
    buffer = np.empty(LANES, np.float32)
    for panel in range(len(panels)):
        panel_offset = panel * depth * LANES
        for row in range(0, tiled_row_count, _ROWS_PER_TILE):
            s0 = s1 = s2 = s3 = s4 = s5 = splat(0.0)
            for k in range(depth):
                right = load(panels, panel_offset + k * LANES)
                offset = row * stride + k
                s0 = s0 + right * broadcast(left, offset)
                s1 = s1 + right * broadcast(left, offset + stride)
                s2 = s2 + right * broadcast(left, offset + 2 * stride)
                s3 = s3 + right * broadcast(left, offset + 3 * stride)
                s4 = s4 + right * broadcast(left, offset + 4 * stride)
                s5 = s5 + right * broadcast(left, offset + 5 * stride)
            for index, sums in enumerate((s0, s1, s2, s3, s4, s5)):
                _store_sums(product, row + index, panel * LANES, sums, buffer)
        for row in range(tiled_row_count, row_count):
            row_sums = splat(0.0)
            for k in range(depth):
                row_sums = row_sums + load(panels, panel_offset + k * LANES) * broadcast(left, row * stride + k)
            _store_sums(product, row, panel * LANES, row_sums, buffer)
