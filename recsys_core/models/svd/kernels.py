"""SGD kernels. The rows of p (users), q (items) and y (implicit feedback) are padded to a multiple of `LANES`."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import inline_kernel, kernel
from recsys_core.compute.simd import (
    LANES,
    RowChunk,
    get_row_range,
    get_static_width,
    load,
    load_chunk,
    make_zero_chunk,
    prefetch,
    splat,
    store,
    sum_lanes,
)
from recsys_core.data.sparse import CsrArrays

SAMPLE_DTYPE = np.dtype([("user", np.uint32), ("item", np.uint32), ("rating", np.float32)])
# An item's row is prefetched this many samples ahead. The user rows of a tile are already in cache.
_PREFETCH_DISTANCE = np.uint64(6)


@kernel
def build_shuffled_samples(
    ratings: CsrArrays,
    users: Array,
    first_user_index: int,
    tile_size: int,
    item_blocks: Array,
    new_item_indices: Array,
    block_count: int,
    mu: float,
    rating_unit: float,
    seed: int,
) -> tuple[Array, Array]:
    """The standardised ratings of `users`, ordered by item block and then by user tile, and shuffled within a tile.

    Returns the samples, and the offset of each tile in them, of shape (block_count, tile count + 1).
    """
    tile_count = (len(users) + tile_size - 1) // tile_size
    tile_offsets = np.zeros((block_count, tile_count + 1), np.int64)
    for n in range(len(users)):
        for p in get_row_range(ratings.indptr, users[n]):
            tile_offsets[item_blocks[ratings.indices[p]], n // tile_size] += 1
    count = 0
    for block in range(block_count):
        for t in range(tile_count + 1):
            tile_offsets[block, t], count = count, count + tile_offsets[block, t]
    samples, fill_counts = np.empty(count, SAMPLE_DTYPE), np.zeros((block_count, tile_count + 1), np.int64)
    rng_state = np.uint64(seed)
    for n in range(len(users)):
        t = n // tile_size
        for p in get_row_range(ratings.indptr, users[n]):
            block = item_blocks[ratings.indices[p]]
            rng_state = rng_state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            # Inside-out Fisher-Yates: the new sample takes a random index, and the sample there moves to the end.
            draw = (rng_state >> np.uint64(32)) * np.uint64(fill_counts[block, t] + 1) >> np.uint64(32)
            swap_index = tile_offsets[block, t] + np.int64(draw)
            samples[tile_offsets[block, t] + fill_counts[block, t]] = samples[swap_index]
            samples[swap_index]["user"] = first_user_index + n
            samples[swap_index]["item"] = new_item_indices[ratings.indices[p]]
            samples[swap_index]["rating"] = (ratings.data[p] - mu) / rating_unit
            fill_counts[block, t] += 1
    return samples, tile_offsets


@inline_kernel
def _compute_dot_product(p: Array, u: int, q: Array, i: int, width: int) -> Any:
    sums = load(p, u) * load(q, i)
    for f in range(LANES, width, LANES):
        sums = sums + load(p, u + f) * load(q, i + f)
    return sum_lanes(sums)


@kernel
def run_sgd(start: int, stop: int, samples: Array, p: Array, q: Array, coefficients: Array, chunk: RowChunk) -> None:
    """With e = r - p_u . q_i:  p_u = decay p_u + rate e q_i  and  q_i = decay q_i + rate e p_u.

    `coefficients` has shape (4, width): the decay and the rate of each lane, for users and then for items.
    """
    width = get_static_width(p.shape[1], chunk)
    user_decay, user_rate, item_decay, item_rate = 0, width, 2 * width, 3 * width  # Offsets in `coefficients`.
    for n in range(np.uint64(start), np.uint64(stop)):
        upcoming_item = np.int64(samples[min(n + _PREFETCH_DISTANCE, np.uint64(stop - 1))]["item"])
        for f in range(0, width, LANES):
            prefetch(q, upcoming_item * width + f)
        u, i = np.int64(samples[n]["user"]) * width, np.int64(samples[n]["item"]) * width
        e = splat(samples[n]["rating"] - _compute_dot_product(p, u, q, i, width))
        for f in range(0, width, LANES):
            p_u, q_i = load(p, u + f), load(q, i + f)
            store(p, u + f, p_u * load(coefficients, user_decay + f) + e * (q_i * load(coefficients, user_rate + f)))
            store(q, i + f, q_i * load(coefficients, item_decay + f) + e * (p_u * load(coefficients, item_rate + f)))


@inline_kernel
def _sum_rows(indptr: Array, items: Array, u: int, y: Array, f: int, chunk: RowChunk) -> Any:
    width, sums = get_static_width(y.shape[1], chunk), make_zero_chunk(chunk)
    for entry in get_row_range(indptr, u):
        sums = sums + load_chunk(y, np.int64(items[entry]) * width + f, chunk)
    return sums


@kernel
def add_scaled_row_sums(ratings: CsrArrays, scales: Array, y: Array, p: Array, chunk: RowChunk) -> None:
    """p_u += scale_u * the sum of the y_j that u rated."""
    for u in range(len(p)):
        for f in range(0, p.shape[1], LANES * len(chunk)):
            offset = u * p.shape[1] + f
            z_u = _sum_rows(ratings.indptr, ratings.indices, u, y, f, chunk) * scales[u]
            store(p, offset, load_chunk(p, offset, chunk) + z_u)


class ImplicitFeedbackState(NamedTuple):
    """The state of SVD++ besides w and q. `implicit_feedback.py` has the formulas."""

    y: Array
    p: Array
    # For each user: 1 / sqrt |R(u)|, and the number of SGD steps so far.
    scales: Array
    step_counts: Array
    # decays[n] is the cumulative weight decay of n steps.
    decays: Array
    # 1/2 in the factors' lanes, and 0 in the others.
    half_factor_mask: Array


class ItemBlockState(NamedTuple):
    """Each user's items in one block; and the step count, p_u and block's term of z_u after the user's last visit."""

    indptr: Array
    items: Array
    step_counts: Array
    p: Array
    z: Array


@kernel
def run_svdpp_sgd(
    start_user: int,
    stop_user: int,
    tile_size: int,
    tile_offsets: Array,
    samples: Array,
    w: Array,
    q: Array,
    coefficients: Array,
    implicit: ImplicitFeedbackState,
    block: ItemBlockState,
    chunk: RowChunk,
) -> None:
    """One visit of a range of users to one item block. For each tile: refresh w_u, run SGD, and update the y_j."""
    y, p, scales, step_counts, decays, half_factor_mask = implicit
    width, chunk_size = get_static_width(w.shape[1], chunk), LANES * len(chunk)
    w_before = np.empty((tile_size, width), np.float32)
    for t in range(len(tile_offsets) - 1):
        start = start_user + t * tile_size
        stop = min(start + tile_size, stop_user)
        for u in range(start, stop):
            decay_since_visit = decays[step_counts[u] - block.step_counts[u]]
            for f in range(0, width, chunk_size):
                offset = u * width + f
                # Other users have updated the y_j since this user's last visit.
                z_u = _sum_rows(block.indptr, block.items, u, y, f, chunk) * scales[u]
                w_u = load_chunk(w, offset, chunk) + (z_u - load_chunk(block.z, offset, chunk)) * decay_since_visit
                store(block.z, offset, z_u)
                store(w, offset, w_u)
                store(w_before, (u - start) * width + f, w_u)
        run_sgd(tile_offsets[t], tile_offsets[t + 1], samples, w, q, coefficients, chunk)
        for u in range(start, stop):
            rating_count = block.indptr[u + 1] - block.indptr[u]
            step_counts[u] += rating_count
            decay_in_visit, decay_since_visit = decays[rating_count], decays[step_counts[u] - block.step_counts[u]]
            block.step_counts[u] = step_counts[u]
            for f in range(0, width, chunk_size):
                offset = u * width + f
                old_w_u = load_chunk(w_before, (u - start) * width + f, chunk)
                w_change = load_chunk(w, offset, chunk) - old_w_u * decay_in_visit
                p_u = load_chunk(p, offset, chunk) * decay_in_visit + w_change * load_chunk(half_factor_mask, f, chunk)
                y_update = (p_u - load_chunk(block.p, offset, chunk) * decay_since_visit) * scales[u]
                store(p, offset, p_u)
                store(block.p, offset, p_u)
                z_u = load_chunk(block.z, offset, chunk) * decay_since_visit + y_update * (rating_count * scales[u])
                store(block.z, offset, z_u)
                for n in get_row_range(block.indptr, u):
                    j = np.int64(block.items[n]) * width + f
                    store(y, j, load_chunk(y, j, chunk) * decay_since_visit + y_update)


@kernel
def compute_pair_products(start: int, stop: int, indptr: Array, items: Array, p: Array, q: Array, out: Array) -> None:
    width = p.shape[1]
    for u in range(start, stop):
        for entry in get_row_range(indptr, u):
            out[entry] = _compute_dot_product(p, u * width, q, np.int64(items[entry]) * width, width)
