"""Biased matrix factorisation by SGD.

    SVD     mu + b_u + b_i + q_i . p_u
    SVD++   mu + b_u + b_i + q_i . (p_u + sum_j y_j / sqrt |R(u)|)

A user's row is (factors, b_u, 1) and an item's is (factors, 1, b_i), so one dot product gives all terms but mu.
Ratings are divided by the scale's `rating_unit`, so that one learning rate suits every scale. Outliers are clipped
first, because one step on a rating thousands of units from the mean would make both of its rows diverge.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.memory import MemoryEstimate
from recsys_core.compute.messages import ProgressCallback, track_progress
from recsys_core.compute.random_streams import RandomStream, create_rng
from recsys_core.compute.simd import LANES, allocate_aligned_zeros, choose_row_chunk, pad_to_lanes
from recsys_core.compute.threads import run_tasks
from recsys_core.data.features import normalise_rows
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.rating_scale import OUTLIER_RATING_UNITS
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import cite
from recsys_core.models.base import Contribution, LatentFactors, Prediction, RatingModel, check_converged
from recsys_core.models.baseline.model import build_bias_contributions
from recsys_core.models.common.dense_products import PackedMatrix, multiply
from recsys_core.models.common.user_rows import replace_user_fields, shared_cached_property
from recsys_core.models.protocols import (
    SupportsExplanation,
    SupportsFoldIn,
    SupportsItemSimilarity,
    SupportsLatentFactors,
)
from recsys_core.models.svd import kernels
from recsys_core.models.svd.config import SvdConfig
from recsys_core.models.svd.implicit_feedback import SvdPlusPlusOptimizer, add_implicit_sums
from recsys_core.models.svd.schedule import SampleBlock, SgdSchedule, take_aligned_rows
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.validation import check_condition, check_float32

# The number of users whose ratings are shuffled together. Their rows fit the L1 cache.
_SVD_TILE_SIZE = 128
# (minimum rating count, number of user blocks and of item blocks), for SVD.
_BLOCK_COUNT_BY_MIN_RATINGS = ((60_000_000, 16), (8_000_000, 8), (2_000_000, 4), (200_000, 2), (0, 1))
# SVD++ uses at most two blocks: delayed updates make the y_j oscillate, and more so with more blocks.
_MIN_RATINGS_FOR_TWO_BLOCKS = 2_000_000
# The last epochs use one block, which damps that oscillation.
_SINGLE_BLOCK_EPOCHS = 2
# SVD++'s tile size, by block count. The users of a tile all read the y_j before any of them updates it.
_SVDPP_TILE_SIZES = {1: 4, 2: 16}
# The random substreams of the initial factors, and of the order of the users.
_USER_STREAM, _ITEM_STREAM, _IMPLICIT_STREAM, _USER_ORDER_STREAM = range(4)


@dataclass(frozen=True, eq=False)
class Svd(RatingModel, SupportsFoldIn, SupportsExplanation, SupportsItemSimilarity, SupportsLatentFactors):
    mean: Annotated[float, Stored("mean")]
    rating_unit: Annotated[float, Stored("star")]
    factors: Annotated[int, Stored("factors")]
    user_rows: Annotated[Array, Stored("user_rows", Axis.USER)]
    item_rows: Annotated[Array, Stored("item_rows", Axis.ITEM)]
    # The SGD parameters, for fold-in.
    epochs: Annotated[int, Stored("epochs")]
    rate: Annotated[float, Stored("rate")]
    regularisation: Annotated[float, Stored("regularisation")]

    @classmethod
    def estimate_memory(cls, size: DataSize, config: SvdConfig) -> MemoryEstimate:
        row_bytes = 12 * pad_to_lanes(config.factors + 2) * (size.n_users + size.n_items)
        return MemoryEstimate(row_bytes + kernels.SAMPLE_DTYPE.itemsize * size.n_ratings, f"lower {cite('factors')}")

    @classmethod
    def _initialize(cls, training: TrainingSet, config: SvdConfig, **fields: Any) -> Self:
        ratings, factors = training.ratings, config.factors
        user_rows = _draw_initial_rows(ratings.nnz_per_row, config, training.seed, _USER_STREAM)
        item_rows = _draw_initial_rows(ratings.nnz_per_column, config, training.seed, _ITEM_STREAM)
        user_rows[:, factors + 1] = item_rows[:, factors] = 1
        sgd_parameters = config.epochs, config.rate, config.regularisation
        return cls(training.mean, training.scale.rating_unit, factors, user_rows, item_rows, *sgd_parameters, **fields)

    @classmethod
    def fit(cls, training: TrainingSet, config: SvdConfig) -> Self:
        training = _clip_outliers(training)
        model, users = cls._initialize(training, config), _shuffle_users(training)
        block_count = next(count for minimum, count in _BLOCK_COUNT_BY_MIN_RATINGS if len(training.ratings) >= minimum)
        user_blocks = [users[block::block_count] for block in range(block_count)]
        schedule = SgdSchedule.from_training_set(training, user_blocks, _SVD_TILE_SIZE)
        p, q = take_aligned_rows(model.user_rows, schedule.users), take_aligned_rows(model.item_rows, schedule.items)
        coefficients, chunk = model._build_sgd_coefficients(), choose_row_chunk(p.shape[1])

        def train_block(block: SampleBlock) -> None:
            kernels.run_sgd(block.tile_offsets[0], block.tile_offsets[-1], block.samples, p, q, coefficients, chunk)

        with track_progress("SVD", model.epochs) as advance:
            for _ in _iter_checked_epochs(model.epochs, p, q):
                schedule.run_epoch(train_block)
                advance(1)
        model.user_rows[schedule.users], model.item_rows[schedule.items] = p, q
        return model

    def _build_sgd_coefficients(self, user_rate_scale: float = 1.0, item_rate_scale: float = 1.0) -> Array:
        """The `coefficients` of `kernels.run_sgd`, whose step is row = decay * row + rate * error * the other row."""
        coefficients = allocate_aligned_zeros((4, self.user_rows.shape[1]))
        user_decay, user_rate, item_decay, item_rate = coefficients
        user_decay[:] = 1 - self.rate * self.regularisation
        user_rate[:] = self.rate
        user_rate[: self.factors] *= user_rate_scale
        item_decay[:] = 1 - item_rate_scale * self.rate * self.regularisation
        item_rate[:] = item_rate_scale * self.rate
        # Each row's constant 1 is not updated.
        user_decay[self.factors + 1], user_rate[self.factors + 1] = 1, 0
        item_decay[self.factors], item_rate[self.factors] = 1, 0
        return coefficients

    def predict(self, pairs: CsrMatrix) -> Prediction:
        products = np.empty(len(pairs), np.float32)
        arguments = pairs.indptr, pairs.indices, self.user_rows, self.item_rows, products
        run_tasks(lambda block: kernels.compute_pair_products(*block, *arguments), pairs.partition_rows())
        return Prediction(np.float32(self.mean) + np.float32(self.rating_unit) * products)

    @shared_cached_property
    def _packed_items(self) -> PackedMatrix:
        return PackedMatrix.from_dense(self.item_rows.T)

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        scores = multiply(np.float32(self.rating_unit) * self.user_rows[users], self._packed_items)
        scores += np.float32(self.mean)
        return scores

    def _create_user_rows(self, ratings: CsrMatrix) -> Array:
        rows = allocate_aligned_zeros((ratings.row_count, self.item_rows.shape[1]))
        rows[:, self.factors + 1] = 1
        return rows

    def fold_in_users(self, histories: UserInteractions) -> Self:
        """Runs the same SGD from zero user rows, with the item rows fixed."""
        ratings = histories.ratings
        rated_items, item_indices = np.unique(ratings.indices, return_inverse=True)
        rows, items = self._create_user_rows(ratings), self.item_rows[rated_items]
        coefficients = self._build_sgd_coefficients(item_rate_scale=0)
        samples = np.empty(len(ratings), kernels.SAMPLE_DTYPE)
        samples["user"], samples["item"] = ratings.get_row_indices(), item_indices
        standardised = (ratings.data - self.mean) / self.rating_unit
        samples["rating"] = np.clip(standardised, -OUTLIER_RATING_UNITS, OUTLIER_RATING_UNITS)
        for _ in range(self.epochs):
            kernels.run_sgd(0, len(samples), samples, rows, items, coefficients, choose_row_chunk(rows.shape[1]))
        return replace_user_fields(self, user_rows=rows)

    @shared_cached_property
    def _unit_factors(self) -> Array:
        return normalise_rows(self.item_rows[:, : self.factors])

    @shared_cached_property
    def _packed_unit_factors(self) -> PackedMatrix:
        return PackedMatrix.from_dense(self._unit_factors.T)

    def compute_item_similarities(self, items: Array) -> Array:
        """The cosine of the factors."""
        return multiply(self._unit_factors[items], self._packed_unit_factors)

    def explain(self, user: int, items: Array) -> list[list[Contribution]]:
        terms = self.rating_unit * self.user_rows[user].astype(float) * self.item_rows[items]
        return [
            [*build_bias_contributions(self.mean, *bias_terms), Contribution("factors", factor_terms.sum())]
            for factor_terms, bias_terms in zip(terms[:, : self.factors], terms[:, self.factors : self.factors + 2])
        ]

    def get_latent_factors(self) -> LatentFactors:
        """Rescaled to the ratings' units, so that a prediction is the mean plus both biases plus the dot product."""
        factors, unit = self.factors, self.rating_unit
        users = np.column_stack([np.sqrt(unit) * self.user_rows[:, :factors], unit * self.user_rows[:, factors]])
        items = np.column_stack([np.sqrt(unit) * self.item_rows[:, :factors], unit * self.item_rows[:, factors + 1]])
        return LatentFactors(users, items, self.mean)

    def validate(self) -> None:
        width = self.item_rows.shape[-1]
        check_condition("the width of item_rows", width, width % LANES == 0, f"a multiple of {LANES}")
        check_condition("factors", self.factors, 0 < self.factors <= width - 2, f"from 1 to {width - 2}")
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                check_float32(name, value, (len(value), width))


@dataclass(frozen=True, eq=False)
class SvdPlusPlus(Svd):
    """Once fitted, `user_rows` include the implicit sum."""

    item_implicit: Annotated[Array, Stored("item_implicit", Axis.ITEM)]

    @classmethod
    def estimate_memory(cls, size: DataSize, config: SvdConfig) -> MemoryEstimate:
        """In addition to SVD: p_u, two rows of state per user and block, the y_j, and each block's items."""
        row_bytes = 4 * pad_to_lanes(config.factors + 2) * (5 * size.n_users + 2 * size.n_items)
        svd_estimate = Svd.estimate_memory(size, config)
        return MemoryEstimate(svd_estimate.size_bytes + row_bytes + 12 * size.n_ratings, svd_estimate.advice)

    @classmethod
    def fit(cls, training: TrainingSet, config: SvdConfig) -> Self:
        training = _clip_outliers(training)
        y = _draw_initial_rows(training.ratings.nnz_per_column, config, training.seed, _IMPLICIT_STREAM)
        model = cls._initialize(training, config, item_implicit=y)
        is_large = len(training.ratings) >= _MIN_RATINGS_FOR_TWO_BLOCKS
        two_block_epochs = max(model.epochs - _SINGLE_BLOCK_EPOCHS, 0) if is_large else 0
        with track_progress("SVD++", model.epochs) as advance:
            if two_block_epochs:
                model._train(training, 2, two_block_epochs, advance)
            model._train(training, 1, model.epochs - two_block_epochs, advance)
        add_implicit_sums(training.ratings, y, model.user_rows)
        return model

    def _train(self, training: TrainingSet, block_count: int, epochs: int, advance: ProgressCallback) -> None:
        tile_size = _SVDPP_TILE_SIZES[block_count]
        user_blocks = _partition_users_by_length(training, block_count, tile_size)
        schedule = SgdSchedule.from_training_set(training, user_blocks, tile_size)
        rows = self.user_rows, self.item_rows, self.item_implicit
        coefficients = self._build_sgd_coefficients(user_rate_scale=2)
        optimizer = SvdPlusPlusOptimizer.from_schedule(training.ratings, schedule, rows, coefficients, self.factors)
        for _ in _iter_checked_epochs(epochs, optimizer.w, optimizer.q):
            schedule.run_epoch(optimizer)
            advance(1)
        self.user_rows[schedule.users] = optimizer.get_user_rows()
        self.item_rows[schedule.items] = optimizer.q
        self.item_implicit[schedule.items] = optimizer.implicit.y

    def _create_user_rows(self, ratings: CsrMatrix) -> Array:
        rows = super()._create_user_rows(ratings)
        add_implicit_sums(ratings, self.item_implicit, rows)
        return rows


def _iter_checked_epochs(epoch_count: int, *matrices: Array) -> Iterator[int]:
    for epoch in range(epoch_count):
        yield epoch
        if epoch % 10 == 0 or epoch == epoch_count - 1:
            for rows in matrices:
                check_converged(np.array([rows.min(), rows.max()]), 4, "The factorisation", cite("rate"))


def _partition_users_by_length(training: TrainingSet, block_count: int, tile_size: int) -> list[Array]:
    """User blocks of shuffled tiles. A tile's users have similar rating counts, so their samples mix evenly."""
    users = _shuffle_users(training)
    users = users[np.argsort(-training.ratings.nnz_per_row[users], kind="stable")]
    user_blocks, rng = [], create_rng(training.seed, RandomStream.TILE_ORDER)
    for block in range(block_count):
        block_users = users[block::block_count]
        tiled_count = len(block_users) // tile_size * tile_size
        tiles = rng.permutation(block_users[:tiled_count].reshape(-1, tile_size))
        user_blocks.append(np.append(tiles, block_users[tiled_count:]))
    return user_blocks


def _clip_outliers(training: TrainingSet) -> TrainingSet:
    ratings, scale = training.ratings, training.scale
    max_deviation = OUTLIER_RATING_UNITS * scale.rating_unit
    if scale.high - scale.low <= max_deviation:
        return training
    median = np.median(ratings.data)
    clipped = np.clip(ratings.data, median - max_deviation, median + max_deviation)
    return replace(training, ratings=ratings.with_data(clipped))


def _draw_initial_rows(counts: Array, config: SvdConfig, seed: int, substream: int) -> Array:
    """Random factors where `counts` is positive. Other rows stay zero, so their predictions use only the biases."""
    rows = allocate_aligned_zeros((len(counts), pad_to_lanes(config.factors + 2)))
    rng = create_rng(seed, RandomStream.INITIAL_FACTORS, substream)
    draws = rng.standard_normal((np.count_nonzero(counts), config.factors), np.float32)
    rows[counts > 0, : config.factors] = config.initial_deviation * draws
    return rows


def _shuffle_users(training: TrainingSet) -> Array:
    rng = create_rng(training.seed, RandomStream.INITIAL_FACTORS, _USER_ORDER_STREAM)
    return rng.permutation(np.flatnonzero(training.ratings.nnz_per_row))
