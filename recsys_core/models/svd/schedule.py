"""The order in which SGD processes the ratings: a stratified schedule, as in DSGD.

Users and items are each divided into the same number of blocks. In each round, every user block is paired with a
different item block, so the threads share no user and no item. Both are reindexed, to make each block contiguous.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.simd import allocate_aligned_zeros
from recsys_core.compute.threads import run_tasks
from recsys_core.data.sparse import build_indptr
from recsys_core.models.svd import kernels
from recsys_core.models.training_set import TrainingSet


def take_aligned_rows(rows: Array, indices: Array) -> Array:
    """A copy of `rows[indices]` that is aligned to a cache line."""
    return rows.take(indices, axis=0, out=allocate_aligned_zeros((len(indices), rows.shape[1])))


class SampleBlock(NamedTuple):
    """The ratings of one user block in one item block. Tile t is `samples[tile_offsets[t] : tile_offsets[t + 1]]`."""

    item_block: int
    start_user: int
    stop_user: int
    tile_size: int
    tile_offsets: Array
    samples: Array


@dataclass(frozen=True)
class SgdSchedule:
    # The original index for each new index.
    users: Array
    items: Array
    # Indexed by the original item index.
    item_blocks: Array
    new_item_indices: Array
    rounds: list[list[SampleBlock]]

    @staticmethod
    def from_training_set(training: TrainingSet, user_blocks: list[Array], tile_size: int) -> SgdSchedule:
        """Items are assigned to blocks round-robin in order of popularity, which balances the blocks.

        Args:
            training: The ratings, and the seed of the shuffle.
            user_blocks: The user indices of each block, in the order of training.
            tile_size: The number of consecutive users whose ratings are shuffled together.
        """
        ratings, block_count = training.ratings, len(user_blocks)
        blocks = range(block_count)
        by_popularity = np.argsort(-ratings.nnz_per_column, kind="stable")
        items = np.concatenate([by_popularity[block::block_count] for block in blocks])
        item_blocks, new_item_indices = np.argsort(by_popularity) % block_count, np.argsort(items).astype(np.uint32)
        user_offsets = build_indptr(np.array([len(users) for users in user_blocks])).tolist()
        layout = tile_size, item_blocks, new_item_indices, block_count
        standardisation = training.mean, training.scale.rating_unit

        def build_sample_blocks(user_block: int) -> list[SampleBlock]:
            start, stop = user_offsets[user_block : user_block + 2]
            samples, tile_offsets = kernels.build_shuffled_samples(
                ratings.arrays, user_blocks[user_block].copy(), start, *layout, *standardisation, training.seed
            )
            return [SampleBlock(block, start, stop, tile_size, tile_offsets[block], samples) for block in blocks]

        grid = run_tasks(build_sample_blocks, blocks)
        rounds = [[grid[block][(block + shift) % block_count] for block in blocks] for shift in blocks]
        return SgdSchedule(np.concatenate(user_blocks), items, item_blocks, new_item_indices, rounds)

    def run_epoch(self, process_block: Callable[[SampleBlock], None]) -> None:
        for sample_blocks in self.rounds:
            run_tasks(process_block, sample_blocks)
