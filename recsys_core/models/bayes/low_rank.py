"""The posterior of the low-rank part of `bayes`, as it is stored and served.

Only draws of the item side are stored. Given one, a user's posterior is a Gaussian that follows from the user's
ratings, so it is solved on demand. That keeps the model file small, and serves new users with the same code.
Ratings are standardised, so no hyperparameter depends on the rating scale. d is rank + 1.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.simd import allocate_aligned_zeros, pad_to_lanes
from recsys_core.compute.threads import run_tasks, split_into_blocks, use_serial_blas
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.base import LatentFactors
from recsys_core.models.bayes import kernels
from recsys_core.models.bayes.gibbs import Conditionals, pack_rows, sample_conditionals
from recsys_core.models.bayes.user_prior import UserRegressors
from recsys_core.models.common.dense_products import PackedMatrix, multiply
from recsys_core.models.common.user_rows import replace_user_fields, shared_cached_property
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.validation import check_equal, check_float32, check_shape

# The shape of the Gamma prior on the users' noise precisions.
USER_NOISE_SHAPE = 12.0
_USERS_PER_TASK = 512
_NOISE_EM_ITERATIONS = 2


class UserPosteriors(NamedTuple):
    """The data of some users, and their conditionals under each retained draw."""

    ratings: CsrMatrix  # Standardised.
    timestamps: Array | None
    noise_precisions: Array
    conditionals: list[Conditionals]


@dataclass(frozen=True, eq=False)
class LowRankPosterior:
    # The mean and the standard deviation of the training ratings.
    mean: Annotated[float, Stored("mean")]
    std: Annotated[float, Stored("deviation")]
    histories: Annotated[UserInteractions, Stored("histories")]
    # (draw_count, item_count, padded d + 1): each item's packed draw, and the conditional mean of that draw.
    # Half precision halves the file, and its rounding error is far below the posterior's standard deviation.
    stored_draws: Annotated[Array, Stored("stored_draws")]
    stored_means: Annotated[Array, Stored("stored_means")]
    # The users' prior: f_u; A of shape (draw_count, regressor_count, d); Lambda of shape (draw_count, d, d).
    regressors: Annotated[UserRegressors, Stored("regressors")]
    prior_coefficients: Annotated[Array, Stored("coefficients")]
    prior_precisions: Annotated[Array, Stored("precisions")]
    # (draw_count, d): shared by all users, so that a user's interval does not depend on the rest of the query.
    standard_normals: Annotated[Array, Stored("normals")]
    user_noise_precisions: Annotated[Array, Stored("user_noise", Axis.USER)]
    item_noise_precisions: Annotated[Array, Stored("item_noise", Axis.ITEM)]
    # For a user without ratings.
    default_noise_precision: Annotated[float, Stored("usual_noise")]

    @shared_cached_property
    def item_draws(self) -> Array:
        return _to_aligned_float32(self.stored_draws)

    @shared_cached_property
    def item_means(self) -> Array:
        return _to_aligned_float32(self.stored_means)

    @shared_cached_property
    def _packed_means(self) -> list[PackedMatrix]:
        """Without the padding after (factors, 1, bias)."""
        return [PackedMatrix.from_dense(rows[:, : self.rank + 2].T) for rows in self.item_means]

    @shared_cached_property
    def _packed_coefficients(self) -> list[PackedMatrix]:
        return list(map(PackedMatrix.from_dense, self.prior_coefficients))

    @shared_cached_property
    def _sqrt_item_noise(self) -> Array:
        return np.asarray(np.sqrt(self.item_noise_precisions))

    @property
    def rank(self) -> int:
        return int(self.standard_normals.shape[1]) - 1

    def solve_users(self, users: Array) -> UserPosteriors:
        """The posteriors of the user indices `users`. The methods that take them index users in that order."""
        histories, user_noise = self.histories.select_users(users), self.user_noise_precisions[users]
        ratings = standardise_ratings(histories.ratings, self.mean, self.std)
        regressors, conditionals = self.regressors.transform(histories), []
        for draw, item_rows in enumerate(self.item_draws):
            noise = self._sqrt_item_noise, user_noise
            prior = self.prior_precisions[draw], multiply(regressors, self._packed_coefficients[draw])
            normals = np.tile(self.standard_normals[draw], (len(users), 1))
            conditionals.append(sample_conditionals((0, len(users)), ratings, item_rows, *noise, *prior, normals))
        return UserPosteriors(ratings, histories.timestamps, user_noise, conditionals)

    def predict_means(self, posteriors: UserPosteriors, pairs: CsrMatrix) -> Array:
        """The standardised prediction for each of `pairs`."""
        user_means = [conditional.means for conditional in posteriors.conditionals]
        return np.asarray(compute_moments(pairs, user_means, self.item_means)[0])

    def predict_deviations(self, posteriors: UserPosteriors, pairs: CsrMatrix) -> Array:
        """The standard deviation of a new standardised rating: the noise, and the variance between the draws."""
        user_draws = [conditional.draws for conditional in posteriors.conditionals]
        draw_variances = compute_moments(pairs, user_draws, self.item_draws)[1]
        precisions = pairs.repeat_per_entry(posteriors.noise_precisions) * self.item_noise_precisions[pairs.indices]
        return np.asarray(np.sqrt(1 / precisions + draw_variances))

    def score_all_items(self, posteriors: UserPosteriors) -> Array:
        """Standardised predictions, of shape (user_count, item_count)."""
        scores = np.zeros(posteriors.ratings.shape, np.float32)
        for conditional, item_means in zip(posteriors.conditionals, self._packed_means):
            scores += multiply(pack_rows(conditional.means, bias_last=False), item_means)
        scores /= len(self.item_means)
        return scores

    def compute_residuals(self, posteriors: UserPosteriors) -> CsrMatrix:
        ratings = posteriors.ratings
        return ratings.with_data(ratings.data - self.predict_means(posteriors, ratings))

    def compute_training_residuals(self) -> CsrMatrix:
        ratings = self.histories.ratings
        users = np.flatnonzero(ratings.nnz_per_row)
        blocks = map_user_blocks(users, lambda block: self.compute_residuals(self.solve_users(block)).data, "residuals")
        return ratings.with_data(np.concatenate(blocks))

    def fold_in_users(self, histories: UserInteractions) -> Self:
        """Estimates the new users' noise precisions by EM, starting from `default_noise_precision`."""
        rating_counts = histories.ratings.nnz_per_row
        noise_precisions = np.full(len(rating_counts), self.default_noise_precision, np.float32)
        model = replace_user_fields(self, histories=drop_events(histories), user_noise_precisions=noise_precisions)

        def update_noise_precisions(users: Array) -> None:
            for _ in range(_NOISE_EM_ITERATIONS):
                errors = [conditional.squared_errors for conditional in model.solve_users(users).conditionals]
                noise_precisions[users] = self.estimate_noise_precision(rating_counts[users], np.mean(errors, axis=0))

        map_user_blocks(np.arange(len(rating_counts)), update_noise_precisions)
        return model

    def estimate_noise_precision(self, rating_counts: Array | int, squared_errors: Array) -> Array:
        """tau_u = (shape + rating_count / 2) / (shape / default_noise_precision + weighted squared error / 2)"""
        rates = USER_NOISE_SHAPE / self.default_noise_precision + squared_errors / 2
        return np.asarray((USER_NOISE_SHAPE + rating_counts / 2) / rates)

    def compute_factors(self) -> LatentFactors:
        """The factors of the last retained draw. Those of different draws are not aligned, so they have no mean."""
        per_draw_fields = "stored_draws", "stored_means", "prior_coefficients", "prior_precisions", "standard_normals"
        last_draw = replace(self, **{name: getattr(self, name)[-1:] for name in per_draw_fields})
        users = np.arange(len(self.user_noise_precisions))
        blocks = map_user_blocks(users, lambda block: last_draw.solve_users(block).conditionals[0].means, "factors")
        scales = np.append(np.full(self.rank, np.sqrt(self.std)), self.std)
        items = np.delete(last_draw.item_means[0, :, : self.rank + 2], self.rank, axis=1)  # Without the constant 1.
        return LatentFactors(scales * np.concatenate(blocks), scales * items, self.mean)

    @shared_cached_property
    def _inverse_norms(self) -> Array:
        squares = np.full(len(self.item_noise_precisions), 1e-12, np.float32)
        for draws, means in zip(self.item_draws[..., : self.rank], self.item_means[..., : self.rank]):
            squares += (np.square(means) + np.square(draws - means)).sum(axis=1)
        return np.asarray(squares**-0.5)

    def compute_similarities(self, items: Array) -> Array:
        """E[y_i . y_j] / sqrt(E|y_i|^2 E|y_j|^2) of the item factors, of shape (len(items), item_count).

        The norms include the posterior variance, so an item with few ratings has a low similarity to every item.
        """
        query_rows = self.item_means[:, items]
        query_rows[..., self.rank :] = 0  # The constant and the bias are not factors.
        products = sum(map(multiply, query_rows, self._packed_means, strict=True))
        return np.asarray(products * self._inverse_norms[items, None] * self._inverse_norms)

    def validate(self) -> None:
        check_equal("standard_normals.ndim", self.standard_normals.ndim, 2)
        (draw_count, d), (user_count, item_count) = self.standard_normals.shape, self.histories.ratings.shape
        for name, shape in {
            "standard_normals": (draw_count, d),
            "prior_coefficients": (draw_count, sum(self.regressors.group_sizes), d),
            "prior_precisions": (draw_count, d, d),
            "user_noise_precisions": (user_count,),
            "item_noise_precisions": (item_count,),
        }.items():
            check_float32(name, getattr(self, name), shape)
        for name in ("stored_draws", "stored_means"):
            check_shape(name, getattr(self, name), (draw_count, item_count, pad_to_lanes(d + 1)))
        if (projection := self.regressors.feature_projection) and (features := self.histories.user_features):
            check_equal("len(feature_projection.basis)", len(projection.basis), len(features.names))


def map_user_blocks[Result](users: Array, function: Callable[[Array], Result], label: str = "") -> list[Result]:
    """Calls `function` in parallel on fixed blocks of `users`. `label` names the progress bar."""
    with use_serial_blas():
        return run_tasks(function, split_into_blocks(users, _USERS_PER_TASK), label)


def compute_moments(pairs: CsrMatrix, user_parameters: list[Array], item_rows: Array) -> Array:
    """The mean and the variance of each pair's prediction over the draws, of shape (2, pair_count).

    Args:
        user_parameters: For each draw, shape (user_count, d).
        item_rows: For each draw, the items' packed rows.
    """
    sums, squares = np.zeros((2, len(pairs)))
    for parameters, rows in zip(user_parameters, item_rows):
        kernels.accumulate_products(pairs.arrays, pack_rows(parameters, bias_last=False), rows, sums, squares)
    means = sums / len(item_rows)
    return np.array([means, np.maximum(squares / len(item_rows) - means**2, 0)], np.float32)


def standardise_ratings(ratings: CsrMatrix, mean: float, std: float) -> CsrMatrix:
    return ratings.with_data((ratings.data - np.float32(mean)) / np.float32(std))


def drop_events(histories: UserInteractions) -> UserInteractions:
    return UserInteractions(histories.ratings, timestamps=histories.timestamps, user_features=histories.user_features)


def _to_aligned_float32(array: Array) -> Array:
    aligned = allocate_aligned_zeros(array.shape)
    aligned[...] = array
    return aligned
