"""The Gibbs chain of `bayes`. It samples users and items in turn, and retains some of the draws."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.random_streams import RandomStream, create_rng
from recsys_core.compute.simd import pad_to_lanes
from recsys_core.data.features import FeatureMatrix
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.bayes import side_information
from recsys_core.models.bayes.gibbs import FactorSampler, pack_rows
from recsys_core.models.bayes.low_rank import USER_NOISE_SHAPE, LowRankPosterior, standardise_ratings
from recsys_core.models.bayes.user_prior import UserRegressors
from recsys_core.models.common.truncated_svd import compute_row_components
from recsys_core.models.training_set import TrainingSet

# The shape of the Gamma prior on the items' noise precisions, which vary far less than the users'.
_ITEM_NOISE_SHAPE = 25.0


class GibbsChain:
    """Its samplers cover only the active users and items: those that have training ratings."""

    def __init__(self, training: TrainingSet, rank: int) -> None:
        ratings, self._seed = training.ratings, training.seed
        self._mean, self._std = training.mean, float(ratings.data.std(dtype=np.float64)) or 1.0
        self._rng = create_rng(self._seed, RandomStream.BAYES_SETUP)
        self._active_users = np.flatnonzero(ratings.nnz_per_row)
        self._active_items = np.flatnonzero(ratings.nnz_per_column)
        by_user, by_item = self._select_active(ratings)

        user_features = training.user_features and training.user_features.take_rows(self._active_users)
        active_users = UserInteractions(by_user, user_features=user_features)
        regressors = UserRegressors.fit(active_users, self._rng)
        item_basis = _scatter(regressors.item_basis, self._active_items, ratings.column_count, 0)
        self._user_regressors = replace(regressors, item_basis=item_basis)
        user_groups = np.split(regressors.transform(active_users), np.cumsum(regressors.group_sizes[:-1]), axis=1)[:-1]
        create_user_rng = partial(create_rng, self._seed, RandomStream.BAYES_USERS)
        self._users = FactorSampler(by_user, user_groups, rank, USER_NOISE_SHAPE, create_user_rng)
        del user_groups

        rater_components = compute_row_components(
            side_information.build_unit_indicators(by_item), side_information.COMPONENT_COUNT, self._rng
        )
        self.reduced_item_features = side_information.reduce_item_features(
            training.features, self._active_items, ratings.column_count, self._rng
        )
        item_groups = [
            *map(_centre_in_place, (rater_components, side_information.compute_log_counts(by_item))),
            self.reduced_item_features[self._active_items],
        ]
        create_item_rng = partial(create_rng, self._seed, RandomStream.BAYES_ITEMS)
        self._items = FactorSampler(by_item, item_groups, rank, _ITEM_NOISE_SHAPE, create_item_rng)
        self._cold_items = _ColdItemSampler(self.reduced_item_features, self._active_items, training.features)

    def _select_active(self, ratings: CsrMatrix) -> tuple[CsrMatrix, CsrMatrix]:
        """The standardised ratings with only the active rows and columns, by user and by item."""
        by_user = standardise_ratings(ratings, self._mean, self._std).take_rows(self._active_users)
        active_count = len(self._active_items)
        new_indices = _scatter(np.arange(active_count), self._active_items, ratings.column_count, 0, np.uint32)
        by_user = replace(by_user, indices=new_indices[by_user.indices], column_count=active_count)
        return by_user, by_user.transpose()

    def run(
        self, train: UserInteractions, iterations: range, retained: list[int], advance: Callable[[int], object]
    ) -> LowRankPosterior:
        """Continues the chain from its current state.

        Args:
            train: The training ratings, or a subset of them.
            iterations: The indices of the draws to make, which select their random streams.
            retained: The ascending `iterations` whose draws form the posterior.
            advance: Reports progress.
        """
        users, items, active, cold = self._users, self._items, self._active_items, self._cold_items.indices
        users.ratings, items.ratings = self._select_active(train.ratings)
        (user_count, item_count), d = train.ratings.shape, len(users.precision)
        item_draws = np.zeros((len(retained), item_count, pad_to_lanes(d + 1)), np.float16)
        item_means = np.zeros_like(item_draws)
        user_priors: list[tuple[Array, Array]] = []
        user_noise, item_noise = np.zeros(users.ratings.row_count), np.zeros(len(active))
        for iteration in iterations:
            expected_user_noise = users.sample(items, iteration, learn_noise_mean=True)
            expected_item_noise = items.sample(users, iteration, learn_noise_mean=False)
            if iteration in retained:
                draws, means = item_draws[len(user_priors)], item_means[len(user_priors)]
                draws[active], means[active] = items.rows, pack_rows(items.means)
                rng = create_rng(self._seed, RandomStream.BAYES_COLD_ITEMS, iteration)
                draws[cold], means[cold] = self._cold_items.sample_rows(items, rng)
                user_priors.append((users.coefficients, users.precision))
                user_noise += expected_user_noise / len(retained)
                item_noise += expected_item_noise / len(retained)
            advance(1)
        default_noise = float(1 / np.mean(1 / user_noise))
        prior_coefficients, prior_precisions = map(np.stack, zip(*user_priors))
        return LowRankPosterior(
            mean=self._mean,
            std=self._std,
            histories=train,
            stored_draws=item_draws,
            stored_means=item_means,
            regressors=self._user_regressors,
            prior_coefficients=prior_coefficients,
            prior_precisions=prior_precisions,
            standard_normals=self._rng.standard_normal((len(retained), d), np.float32),
            user_noise_precisions=_scatter(user_noise, self._active_users, user_count, default_noise),
            item_noise_precisions=_scatter(item_noise, active, item_count, 1),
            default_noise_precision=default_noise,
        )


class _ColdItemSampler:
    """Samples the items without ratings, from a separate regression of the active items' means on their features."""

    def __init__(self, reduced_features: Array, active_items: Array, features: FeatureMatrix | None) -> None:
        item_count = len(reduced_features)
        self.indices = np.setdiff1d(np.arange(item_count), active_items)
        self._has_features = (features.nonempty_mask if features else np.zeros(item_count, bool))[self.indices, None]
        regressors = np.hstack([reduced_features, np.ones((item_count, 1), np.float32)])
        self._active_regressors, self._cold_regressors = regressors[active_items], regressors[self.indices]
        self._gram = self._active_regressors.T.astype(float) @ self._active_regressors

    def sample_rows(self, active: FactorSampler, rng: np.random.Generator) -> tuple[Array, Array]:
        """The packed draws and means of the cold items. One without features follows the mean of all items."""
        penalties = np.append(np.full(len(self._gram) - 1, active.penalties[-2]), 1e-6)
        cross_products = self._active_regressors.T @ active.means
        coefficients = np.linalg.solve(self._gram + np.diag(penalties), cross_products).astype(np.float32)
        overall_mean = active.means.mean(axis=0)
        means = np.where(self._has_features, self._cold_regressors @ coefficients, overall_mean)
        # A draw adds the regression residual of a random active item.
        donors = rng.integers(len(active.means), size=len(means))
        donor_predictions = np.where(self._has_features, self._active_regressors[donors] @ coefficients, overall_mean)
        return pack_rows(means + active.means[donors] - donor_predictions), pack_rows(means)


def _centre_in_place(columns: Array) -> Array:
    columns -= columns.mean(axis=0, dtype=np.float64).astype(np.float32)
    return columns


def _scatter(values: Array, indices: Array, length: int, fill_value: float, dtype: type = np.float32) -> Array:
    result: Array = np.full((length, *values.shape[1:]), fill_value, dtype)
    result[indices] = values
    return result
