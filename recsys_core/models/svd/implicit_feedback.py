"""SGD for SVD++, at little more than the cost of SVD.

Each rating gives p_u and the implicit sum z_u = sum_j y_j / sqrt |R(u)| the same gradient step and the same decay. So
w_u = p_u + z_u is updated like SVD's p_u, at twice the learning rate, and the step is then distributed to the y_j.

In a visit to one item block, a user reads and writes only that block's y_j. They receive all the steps of p_u since the
user's previous visit, so with two blocks half of each step is delayed by half an epoch.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.simd import allocate_aligned_zeros, choose_row_chunk
from recsys_core.compute.threads import run_tasks, split_range
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.svd import kernels
from recsys_core.models.svd.kernels import ImplicitFeedbackState, ItemBlockState
from recsys_core.models.svd.schedule import SampleBlock, SgdSchedule, take_aligned_rows

# Bounds the duration of a kernel call, since Python handles Ctrl-C only between calls.
_TILES_PER_CALL = 5000


def add_implicit_sums(ratings: CsrMatrix, y: Array, rows: Array) -> None:
    """Adds z_u to each user's row."""
    scales = 1 / np.sqrt(np.maximum(ratings.nnz_per_row, 1))
    kernels.add_scaled_row_sums(ratings.arrays, scales.astype(np.float32), y, rows, choose_row_chunk(rows.shape[1]))


@dataclass(frozen=True)
class SvdPlusPlusOptimizer:
    """The parameters of SVD++ during training. All rows are in the schedule's order."""

    w: Array
    q: Array
    coefficients: Array
    implicit: ImplicitFeedbackState
    block_states: list[ItemBlockState]

    @staticmethod
    def from_schedule(
        ratings: CsrMatrix, schedule: SgdSchedule, rows: tuple[Array, ...], coefficients: Array, factor_count: int
    ) -> SvdPlusPlusOptimizer:
        """`rows` are the user rows, the item rows and the y_j, by original index."""
        w, q, y = map(take_aligned_rows, rows, (schedule.users, schedule.items, schedule.items), strict=True)
        is_factor = np.arange(w.shape[1]) < factor_count
        p = np.multiply(w, is_factor, out=allocate_aligned_zeros(w.shape))
        counts = ratings.nnz_per_row[schedule.users]
        scales = (counts**-0.5).astype(np.float32)
        decays = (np.float64(coefficients[0, 0]) ** np.arange(counts.max() + 1)).astype(np.float32)

        def create_block_state(block: int) -> ItemBlockState:
            is_in_block = (schedule.item_blocks == block)[ratings.indices]
            block_ratings = ratings.filter_entries(is_in_block).take_rows(schedule.users)
            block_ratings = replace(block_ratings, indices=schedule.new_item_indices[block_ratings.indices])
            z = allocate_aligned_zeros(w.shape)
            kernels.add_scaled_row_sums(block_ratings.arrays, scales, y, z, choose_row_chunk(w.shape[1]))
            return ItemBlockState(block_ratings.indptr, block_ratings.indices, np.zeros_like(counts), p.copy(), z)

        block_states = run_tasks(create_block_state, range(len(schedule.rounds)))
        for block_state in block_states:
            w += block_state.z
        implicit = ImplicitFeedbackState(y, p, scales, np.zeros_like(counts), decays, np.float32(0.5) * is_factor)
        return SvdPlusPlusOptimizer(w, q, coefficients, implicit, block_states)

    def __call__(self, block: SampleBlock) -> None:
        state = self.w, self.q, self.coefficients, self.implicit, self.block_states[block.item_block]
        chunk = choose_row_chunk(self.w.shape[1])
        for start, stop in split_range(len(block.tile_offsets) - 1, _TILES_PER_CALL):
            users = block.start_user + start * block.tile_size, block.stop_user
            tile_offsets = block.tile_offsets[start : stop + 1]
            kernels.run_svdpp_sgd(*users, block.tile_size, tile_offsets, block.samples, *state, chunk)

    def get_user_rows(self) -> Array:
        """The user rows without the implicit sums."""
        return np.where(self.implicit.half_factor_mask > 0, self.implicit.p, self.w)
