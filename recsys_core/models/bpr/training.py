"""Stochastic gradient descent for BPR, on a stratified schedule.

Users and items are each divided into the same number of blocks. In each round, every user block is paired with a
different item block, from which its negatives come too, so the threads share no row. The items are divided at random
in each epoch, so that any two of them can be compared.
"""

from functools import partial

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.messages import track_progress
from recsys_core.compute.random_streams import RandomStream, create_rng
from recsys_core.compute.simd import allocate_aligned_zeros, choose_row_chunk, pad_to_lanes
from recsys_core.compute.threads import run_tasks
from recsys_core.data.sparse import CsrMatrix, build_indptr
from recsys_core.errors import cite
from recsys_core.models.base import check_converged
from recsys_core.models.bpr import kernels
from recsys_core.models.bpr.config import BprConfig

_INITIAL_NORM = 0.1
_MAX_BLOCK_COUNT = 16
_MIN_SAMPLES_PER_TASK, _MIN_ITEMS_PER_BLOCK = 20_000, 256


def choose_block_count(interaction_count: int, item_count: int) -> int:
    """A power of two, so that the tasks of a round divide evenly among the usual numbers of cores."""
    limit = min(_MAX_BLOCK_COUNT, (interaction_count / _MIN_SAMPLES_PER_TASK) ** 0.5, item_count / _MIN_ITEMS_PER_BLOCK)
    return 1 << (max(int(limit), 1).bit_length() - 1)


def build_user_blocks(interactions: CsrMatrix, block_count: int, seed: int) -> list[kernels.UserBlock]:
    """Assigns each tile, in a random order, to the smallest block so far, and shuffles its interactions."""
    rng, users = create_rng(seed, RandomStream.TILE_ORDER), interactions.get_row_indices().astype(np.uint32)
    offsets = np.append(interactions.indptr[: -1 : kernels.TILE_SIZE], len(interactions))
    tiles: list[list[Array]] = [[np.empty(0, np.int64)] for _ in range(block_count)]
    sizes = np.zeros(block_count, np.int64)
    for tile in rng.permutation(len(offsets) - 1):
        entries, smallest_block = rng.permutation(np.arange(*offsets[tile : tile + 2])), sizes.argmin()
        tiles[smallest_block].append(entries)
        sizes[smallest_block] += len(entries)

    def build_block(block_tiles: list[Array]) -> kernels.UserBlock:
        entries, tile_offsets = np.concatenate(block_tiles), build_indptr(np.array(list(map(len, block_tiles))))
        return kernels.UserBlock(users[entries], interactions.indices[entries], tile_offsets)

    return list(map(build_block, tiles))


def partition_items(items: Array, item_count: int, block_count: int, rng: np.random.Generator) -> kernels.ItemBlocks:
    shuffled, offsets = rng.permutation(items), np.arange(block_count + 1) * len(items) // block_count
    block_of_item = np.zeros(item_count, np.uint8)
    block_of_item[shuffled] = np.repeat(np.arange(block_count, dtype=np.uint8), np.diff(offsets))
    return kernels.ItemBlocks(shuffled, offsets, block_of_item)


def create_initial_factors(is_active: Array, factor_count: int, rng: np.random.Generator) -> Array:
    """Rows that are padded for SIMD. Those that are not active are 0, and stay so."""
    factors = allocate_aligned_zeros((len(is_active), pad_to_lanes(factor_count)))
    normals = rng.standard_normal((np.count_nonzero(is_active), factor_count), np.float32)
    factors[is_active, :factor_count] = normals * np.float32(_INITIAL_NORM / np.sqrt(factor_count))
    return factors


def fit_item_factors(interactions: CsrMatrix, config: BprConfig, seed: int) -> Array:
    """Trains the factors of both sides at a rate that falls linearly to 0, and returns those of the items."""
    rng = create_rng(seed, RandomStream.INITIAL_FACTORS)
    counts = interactions.nnz_per_row, interactions.nnz_per_column
    users, items = (create_initial_factors(side_counts > 0, config.factors, rng) for side_counts in counts)
    active_items, chunk = np.flatnonzero(counts[1]).astype(np.uint32), choose_row_chunk(items.shape[1])
    block_count = choose_block_count(len(interactions), len(active_items))
    user_blocks, blocks = build_user_blocks(interactions, block_count, seed), range(block_count)
    samples = [np.empty((len(block.users), 3), np.uint32) for block in user_blocks]

    def draw_samples(item_blocks: kernels.ItemBlocks, keys: Array, block: int) -> list[Array]:
        starts, stops = kernels.draw_samples(user_blocks[block], item_blocks, keys[block], samples[block])
        return [samples[block][start:stop] for start, stop in zip(starts.tolist(), stops.tolist())]

    def apply_samples(rate: float, task_samples: Array) -> None:
        kernels.apply_samples(task_samples, users, items, np.float32(rate), np.float32(config.regularisation), chunk)

    with track_progress("BPR", config.epochs) as advance:
        for epoch in range(config.epochs):
            item_blocks = partition_items(active_items, len(items), block_count, rng)
            grid = run_tasks(partial(draw_samples, item_blocks, rng.integers(2**62, size=block_count)), blocks)
            apply_at_rate = partial(apply_samples, config.rate * (1 - epoch / config.epochs))
            for shift in blocks:
                run_tasks(apply_at_rate, [grid[block][(block + shift) % block_count] for block in blocks])
            advance(1)
    check_converged(items, 1, "BPR", cite("rate"))
    return items
