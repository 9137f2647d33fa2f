"""The kernels of BPR. A sample is a user u, one of that user's items i, and a negative item j. Its step is

    s = 1 / (1 + exp(w_u . (h_i - h_j)))
    w_u += rate (s (h_i - h_j) - lambda w_u)
    h_i += rate (s w_u - lambda h_i)
    h_j -= rate (s w_u + lambda h_j)

The values s of `BATCH_SIZE` samples are computed before any of their steps, so that the processor can overlap them.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy import ndarray as Array

from recsys_core.compute.jit import inline_kernel, kernel
from recsys_core.compute.simd import LANES, RowChunk, get_static_width, load, prefetch, splat, store, sum_lanes

BATCH_SIZE = 16
# The users whose interactions are shuffled together. Each has one bit of a uint64.
TILE_SIZE = 64


class UserBlock(NamedTuple):
    """Interactions as coordinates. Those of tile t are from `tile_offsets[t]` up to `tile_offsets[t + 1]`."""

    users: Array
    items: Array
    tile_offsets: Array


class ItemBlocks(NamedTuple):
    """A partition of the items. Block b is `items[offsets[b] : offsets[b + 1]]`."""

    items: Array
    offsets: Array
    block_of_item: Array


class FoldInProblem(NamedTuple):
    item_factors: Array
    negatives: Array  # The items to draw from.
    rate: np.float32
    regularisation: np.float32


@inline_kernel
def _draw_index(key: int, count: int) -> int:
    """A pseudo-random index below `count` < 2^32, from the leading bits of SplitMix64's output number `key`."""
    bits = uint64(key) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return ((bits >> uint64(32)) * uint64(count)) >> uint64(32)


@kernel
def draw_samples(block: UserBlock, item_blocks: ItemBlocks, first_key: int, samples: Array) -> tuple[Array, Array]:
    """Pairs each interaction with a negative from its item's block, and drops the pair if the user has that item too.

    The rows of `samples`, of shape (len(block.users), 3), become (u, i, j). Returns each item block's start and stop.
    """
    block_count = len(item_blocks.offsets) - 1
    starts, stops = np.zeros(block_count + 1, np.uint64), np.empty(block_count, np.uint64)
    for item in block.items:
        starts[item_blocks.block_of_item[item] + 1] += uint64(1)
    for b in range(block_count):
        starts[b + 1] += starts[b]
        stops[b] = starts[b]
    user_masks = np.zeros(len(item_blocks.block_of_item), np.uint64)
    for tile in range(len(block.tile_offsets) - 1):
        entries = range(uint64(block.tile_offsets[tile]), uint64(block.tile_offsets[tile + 1]))
        for p in entries:
            user_masks[block.items[p]] |= uint64(1) << uint64(block.users[p] % TILE_SIZE)
        for p in entries:
            user, item = block.users[p], block.items[p]
            b = item_blocks.block_of_item[item]
            offset, cursor = uint64(item_blocks.offsets[b]), stops[b]
            size = uint64(item_blocks.offsets[b + 1]) - offset
            negative = item_blocks.items[offset + _draw_index(uint64(first_key) + p, size)]
            samples[cursor, 0], samples[cursor, 1], samples[cursor, 2] = user, item, negative
            stops[b] = cursor + (~user_masks[negative] >> uint64(user % TILE_SIZE) & uint64(1))
        for p in entries:
            user_masks[block.items[p]] = 0
    return starts, stops


@inline_kernel
def _compute_margin(users: Array, u: int, items: Array, i: int, j: int, width: int) -> np.float32:
    """w . (h_i - h_j), for the rows at the element offsets `u`, `i` and `j`."""
    sums = load(users, u) * (load(items, i) - load(items, j))
    for f in range(LANES, width, LANES):
        sums = sums + load(users, u + f) * (load(items, i + f) - load(items, j + f))
    return sum_lanes(sums)


@inline_kernel
def _scale_sigmoid(margin: float, rate: float) -> np.float32:
    return rate / (np.float32(1) + math.exp(margin))


@inline_kernel
def _get_offsets(samples: Array, n: int, width: int) -> tuple[int, int, int]:
    return samples[uint64(n), 0] * width, samples[uint64(n), 1] * width, samples[uint64(n), 2] * width


@kernel
def apply_samples(
    samples: Array, users: Array, items: Array, rate: np.float32, regularisation: np.float32, chunk: RowChunk
) -> None:
    """Takes the step of each row (u, i, j) of `samples`."""
    width, decay = get_static_width(users.shape[1], chunk), splat(np.float32(1) - rate * regularisation)
    steps = np.empty(BATCH_SIZE, np.float32)
    for start in range(0, len(samples), BATCH_SIZE):
        size = min(BATCH_SIZE, len(samples) - start)
        for n in range(size):
            u, i, j = _get_offsets(samples, start + n, width)
            steps[n] = _compute_margin(users, u, items, i, j, width)
        for n in range(size):
            steps[n] = _scale_sigmoid(steps[n], rate)
        for n in range(size):
            u, i, j = _get_offsets(samples, start + n, width)
            _, next_i, next_j = _get_offsets(samples, min(start + n + BATCH_SIZE, len(samples) - 1), width)
            step = splat(steps[n])
            for f in range(0, width, LANES):
                prefetch(items, next_i + f)
                prefetch(items, next_j + f)
                w, positive, negative = load(users, u + f), load(items, i + f), load(items, j + f)
                store(users, u + f, decay * w + step * (positive - negative))
                store(items, i + f, decay * positive + step * w)
                store(items, j + f, decay * negative - step * w)


@inline_kernel
def _draw_user_samples(history: Array, epoch_count: int, negatives: Array, is_in_history: Array) -> Array:
    """A negative depends only on the epoch and the positive item, so two similar histories share most samples."""
    samples, count = np.empty((epoch_count * len(history), 3), np.uint32), 0
    for item in history:
        is_in_history[item] = True
    for epoch in range(epoch_count):
        for index, item in enumerate(history):
            negative = negatives[_draw_index(((epoch + 1) << 32) + item, len(negatives))]
            samples[count, 0], samples[count, 1], samples[count, 2] = index, item, negative
            count += not is_in_history[negative]
    for item in history:
        is_in_history[item] = False
    return samples[:count]


@kernel
def fit_user(
    history: Array, epoch_count: int, problem: FoldInProblem, is_in_history: Array, w: Array, chunk: RowChunk
) -> tuple[Array, Array]:
    """Fits the zeroed factors `w` to the fixed item factors, at a rate that falls linearly to 0.

    Each epoch takes `history` in order. The buffer `is_in_history` (item_count,) is False before and after the call.
    The penalty's step is implicit, so that it is stable at any rate. For a batch of m samples:

        w = (w + rate sum s (h_i - h_j)) / (1 + m rate lambda)

    Returns:
        The samples, as rows (index in `history`, i, j), and coefficients c such that w = sum c (h_i - h_j).
    """
    samples = _draw_user_samples(history, epoch_count, problem.negatives, is_in_history)
    items, width, count = problem.item_factors, get_static_width(len(w), chunk), len(samples)
    steps, decays = np.empty(count, np.float32), np.empty((count + BATCH_SIZE - 1) // BATCH_SIZE, np.float32)
    for batch in range(len(decays)):
        start, stop = batch * BATCH_SIZE, min((batch + 1) * BATCH_SIZE, count)
        rate = problem.rate * np.float32(1 - start / count)
        decays[batch] = 1 / (1 + (stop - start) * rate * problem.regularisation)
        for n in range(start, stop):
            _, i, j = _get_offsets(samples, n, width)
            steps[n] = _compute_margin(w, 0, items, i, j, width)
            _, _, next_j = _get_offsets(samples, min(n + BATCH_SIZE, count - 1), width)
            for f in range(0, width, LANES):
                prefetch(items, next_j + f)
        for n in range(start, stop):
            steps[n] = _scale_sigmoid(steps[n], rate)
        for f in range(0, width, LANES):
            sums = load(w, f)
            for n in range(start, stop):
                _, i, j = _get_offsets(samples, n, width)
                sums = sums + splat(steps[n]) * (load(items, i + f) - load(items, j + f))
            store(w, f, sums * decays[batch])
    total_decay = 1.0
    for batch in range(len(decays) - 1, -1, -1):
        total_decay *= decays[batch]
        for n in range(batch * BATCH_SIZE, min((batch + 1) * BATCH_SIZE, count)):
            steps[n] *= total_decay
    return samples, steps
