"""Kernels for user profiles and s_ui, with dense or sparse item features q. `profiles.py` has the formulas.

z is a rating's weight in its user's profile, p is an entry index and f is a feature index.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import inline_kernel, kernel, reduction_kernel
from recsys_core.compute.simd import (
    LANES,
    broadcast,
    get_row_range,
    load,
    prefetch,
    splat,
    store,
    sum_lanes,
    vector_abs,
)
from recsys_core.data.features import FeatureMoments
from recsys_core.data.sparse import CsrArrays

PROFILE_KINDS = ("norm", "biased", "w-biased")
NORM, BIASED, W_BIASED = range(3)
# The row indices of an s_ui array, which has a row for each measure.
COSINE, PEARSON = range(2)
# Makes 0/0 evaluate to 0, and is lost in the rounding of any other divisor.
_EPSILON = np.float32(1e-37)


class ProfileWeighting(NamedTuple):
    """A rating's weight in its user's profile is (r - mean - user_bias - item_bias) / unit."""

    kind: int
    ratings: CsrArrays
    mean: float
    user_bias: Array
    item_bias: Array
    unit: float


class FeatureStatistics(NamedTuple):
    feature_count: int
    moments: FeatureMoments
    # A centred profile counts as constant below this fraction of its uncentred sum of squares.
    min_relative_variance: float


class SUiQuery(NamedTuple):
    """The CSR pattern of some (user, item) pairs, and the output array `s_ui`, of shape (2, pair count)."""

    indptr: Array
    items: Array
    s_ui: Array


@inline_kernel
def _fill_weights(user: int, weighting: ProfileWeighting, weights: Array) -> None:
    ratings = weighting.ratings
    start = ratings.indptr[user]
    for n in range(len(weights)):
        residual = ratings.data[start + n] - weighting.mean - weighting.user_bias[user]
        weights[n] = (residual - weighting.item_bias[ratings.indices[start + n]]) / weighting.unit


@kernel
def _build_block_profile(kind: int, items: Array, z: Array, feature_block: Array, profile: Array) -> None:
    """Writes a profile's entries for one block of features. Its sums stay in registers, two vectors at a time."""
    width, last = feature_block.shape[1], len(z) - 1
    for f in range(0, width, 2 * LANES):
        left = right = left_divisor = right_divisor = splat(0.0)
        if kind == W_BIASED:
            for p in range(len(z)):
                offset = np.int64(items[p]) * width + f
                prefetch_offset = np.int64(items[np.uint64(min(p + 12, last))]) * width + f
                prefetch(feature_block, prefetch_offset)
                prefetch(feature_block, prefetch_offset + LANES)
                x, y, weight = load(feature_block, offset), load(feature_block, offset + LANES), broadcast(z, p)
                abs_weight = vector_abs(weight)
                left = left + weight * (vector_abs(x) * x)
                left_divisor = left_divisor + abs_weight * vector_abs(x)
                right = right + weight * (vector_abs(y) * y)
                right_divisor = right_divisor + abs_weight * vector_abs(y)
        else:
            for p in range(len(z)):
                offset, weight = np.int64(items[p]) * width + f, broadcast(z, p)
                left = left + weight * load(feature_block, offset)
                right = right + weight * load(feature_block, offset + LANES)
                left_divisor = left_divisor + vector_abs(weight)
            left_divisor = right_divisor = splat(len(z)) if kind == NORM else left_divisor
        store(profile, f, left / (left_divisor + _EPSILON))
        store(profile, f + LANES, right / (right_divisor + _EPSILON))


@kernel
def build_sparse_profile(
    kind: int, items: Array, z: Array, q: CsrArrays, profile: Array, abs_sums: Array, nonzero_features: Array
) -> int:
    """Fills the zeroed `profile` and `abs_sums` (sum |z q|), lists the `nonzero_features` and returns their count."""
    count, total_weight = 0, 0.0
    for p in range(len(items)):
        weight = z[p]
        total_weight += abs(weight)
        for t in get_row_range(q.indptr, items[p]):
            f, value = q.indices[t], q.data[t]
            abs_term = abs(weight * value)
            if abs_term > 0:
                if abs_sums[f] == 0:
                    nonzero_features[count] = f
                    count += 1
                abs_sums[f] += abs_term
                profile[f] += weight * abs(value) * value if kind == W_BIASED else weight * value
    divisor = len(items) if kind == NORM else total_weight
    for t in range(count):
        profile[nonzero_features[t]] /= abs_sums[nonzero_features[t]] if kind == W_BIASED else divisor
    return count


@kernel
def build_sparse_profiles(users: Array, weighting: ProfileWeighting, q: CsrArrays, profiles: Array) -> None:
    """Fills the zeroed `profiles`, of shape (len(users), feature count)."""
    ratings = weighting.ratings
    abs_sums, nonzero_features = np.zeros(profiles.shape[1], np.float32), np.empty(profiles.shape[1], np.uint32)
    for row, user in enumerate(users):
        rated_items = ratings.indices[ratings.indptr[user] : ratings.indptr[user + 1]]
        z = np.empty(len(rated_items), np.float32)
        _fill_weights(user, weighting, z)
        count = build_sparse_profile(weighting.kind, rated_items, z, q, profiles[row], abs_sums, nonzero_features)
        for t in range(count):
            abs_sums[nonzero_features[t]] = 0


@inline_kernel
def _has_queries(user: int, queries: tuple[SUiQuery, SUiQuery]) -> bool:
    first, second = queries
    return bool(first.indptr[user] < first.indptr[user + 1] or second.indptr[user] < second.indptr[user + 1])


@inline_kernel
def _compute_inverse_norms(
    user: int, profile_sum: float, square_sum: float, statistics: FeatureStatistics, has_profile: Array
) -> tuple[float, float]:
    """The inverse norms of a profile and of the centred profile, or 0 where a norm is 0. Sets `has_profile`."""
    centred_square_sum = square_sum - profile_sum * profile_sum / statistics.feature_count
    has_profile[COSINE, user] = square_sum > 0
    has_profile[PEARSON, user] = centred_square_sum > statistics.min_relative_variance * square_sum
    inverse_norm = 1 / np.sqrt(square_sum) if has_profile[COSINE, user] else 0.0
    inverse_centred_norm = 1 / np.sqrt(centred_square_sum) if has_profile[PEARSON, user] else 0.0
    return inverse_norm, inverse_centred_norm


@inline_kernel
def _write_s_ui(
    s_ui: Array, p: int, i: int, product: float, profile_sum: float, scales: tuple[float, ...], moments: FeatureMoments
) -> None:
    """Both measures, from `product` = p_u . q_i and the profile's inverse norms `scales`."""
    centred_product = product - profile_sum * moments.means[i]
    s_ui[COSINE, p] = product * scales[COSINE] * moments.inverse_norms[i]
    s_ui[PEARSON, p] = centred_product * scales[PEARSON] * moments.inverse_centred_norms[i]


@inline_kernel
def _accumulate_products(
    user: int, indptr: Array, items: Array, profile: Array, block: Array, means: Array, accumulate: bool, out: Array
) -> None:
    """profile . (q_i - mean(q_i)) over one feature block. Centring keeps float32 accurate for features far from zero.

    Two items are processed at once, to hide the latency of the additions. An odd last item is paired with itself.
    """
    width, last = block.shape[1], np.uint64(indptr[user + 1] - 1)
    for p in range(np.uint64(indptr[user]), np.uint64(indptr[user + 1]), np.uint64(2)):
        other = min(p + np.uint64(1), last)
        offset, other_offset = np.int64(items[p]) * width, np.int64(items[other]) * width
        mean, other_mean = broadcast(means, items[p]), broadcast(means, items[other])
        sums = other_sums = splat(0.0)
        for f in range(0, width, 2 * LANES):
            left, right = load(profile, f), load(profile, f + LANES)
            sums = sums + left * (load(block, offset + f) - mean)
            sums = sums + right * (load(block, offset + f + LANES) - mean)
            other_sums = other_sums + left * (load(block, other_offset + f) - other_mean)
            other_sums = other_sums + right * (load(block, other_offset + f + LANES) - other_mean)
        product = sum_lanes(sums) + (out[PEARSON, p] if accumulate else np.float32(0))
        other_product = sum_lanes(other_sums) + (out[PEARSON, other] if accumulate else np.float32(0))
        out[PEARSON, p], out[PEARSON, other] = product, other_product


@reduction_kernel
def compute_dense_s_ui(
    start_user: int,
    stop_user: int,
    weighting: ProfileWeighting,
    feature_blocks: Array,
    statistics: FeatureStatistics,
    queries: tuple[SUiQuery, SUiQuery],
    has_profile: Array,
) -> None:
    """Fills `queries` and `has_profile` for a range of users. The outer loop is over blocks, so each stays in cache."""
    ratings, moments, block_width = weighting.ratings, statistics.moments, feature_blocks.shape[2]
    offset = ratings.indptr[start_user]
    weights = np.empty(ratings.indptr[stop_user] - offset, np.float32)
    profile_sums, square_sums = np.zeros(stop_user - start_user), np.zeros(stop_user - start_user)
    profile, means = np.empty(block_width, np.float32), np.empty(feature_blocks.shape[1], np.float32)
    for item in range(len(means)):
        means[item] = moments.means[item]
    for block_index in range(len(feature_blocks)):
        feature_block = feature_blocks[block_index]
        for user in range(start_user, stop_user):
            if not _has_queries(user, queries):
                continue
            start, stop = ratings.indptr[user], ratings.indptr[user + 1]
            z = weights[start - offset : stop - offset]
            if block_index == 0:
                _fill_weights(user, weighting, z)
            _build_block_profile(weighting.kind, ratings.indices[start:stop], z, feature_block, profile)
            profile_sum = square_sum = 0.0
            for f in range(block_width):
                profile_sum += np.float64(profile[f])
                square_sum += np.float64(profile[f]) ** 2
            profile_sums[user - start_user] += profile_sum
            square_sums[user - start_user] += square_sum
            for indptr, items, s_ui in queries:
                # Until the last block, the `PEARSON` row accumulates the dot product.
                _accumulate_products(user, indptr, items, profile, feature_block, means, block_index > 0, s_ui)
    for user in range(start_user, stop_user):
        profile_sum = profile_sums[user - start_user]
        scales = _compute_inverse_norms(user, profile_sum, square_sums[user - start_user], statistics, has_profile)
        for indptr, items, s_ui in queries:
            for p in get_row_range(indptr, user):
                product = s_ui[PEARSON, p] + profile_sum * means[items[p]]
                _write_s_ui(s_ui, p, items[p], product, profile_sum, scales, moments)


@kernel
def compute_sparse_s_ui(
    start_user: int,
    stop_user: int,
    weighting: ProfileWeighting,
    q: CsrArrays,
    statistics: FeatureStatistics,
    queries: tuple[SUiQuery, SUiQuery],
    has_profile: Array,
) -> None:
    """Fills `queries` and `has_profile` for a range of users."""
    ratings, feature_count, moments = weighting.ratings, statistics.feature_count, statistics.moments
    profile, abs_sums = np.zeros(feature_count, np.float32), np.zeros(feature_count, np.float32)
    nonzero_features = np.empty(feature_count, np.uint32)
    for user in range(start_user, stop_user):
        if not _has_queries(user, queries):
            continue
        rated_items = ratings.indices[ratings.indptr[user] : ratings.indptr[user + 1]]
        z = np.empty(len(rated_items), np.float32)
        _fill_weights(user, weighting, z)
        count = build_sparse_profile(weighting.kind, rated_items, z, q, profile, abs_sums, nonzero_features)
        profile_sum = square_sum = 0.0
        for t in range(count):
            profile_sum += np.float64(profile[nonzero_features[t]])
            square_sum += np.float64(profile[nonzero_features[t]]) ** 2
        scales = _compute_inverse_norms(user, profile_sum, square_sum, statistics, has_profile)
        for indptr, items, s_ui in queries:
            for p in get_row_range(indptr, user):
                product = 0.0
                for t in get_row_range(q.indptr, items[p]):
                    product += np.float64(profile[q.indices[t]]) * q.data[t]
                _write_s_ui(s_ui, p, items[p], product, profile_sum, scales, moments)
        for t in range(count):
            profile[nonzero_features[t]] = abs_sums[nonzero_features[t]] = 0
