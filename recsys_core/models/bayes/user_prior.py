"""The regressors f_u of the users' prior: which items a user rated, how many, and the user's features."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy import ndarray as Array

from recsys_core.data.features import FeatureMatrix
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.bayes.regression import fit_bayesian_ridge
from recsys_core.models.bayes.side_information import (
    COMPONENT_COUNT,
    build_unit_indicators,
    compute_log_counts,
    compute_rms_norm,
)
from recsys_core.models.common.dense_products import multiply
from recsys_core.models.common.truncated_svd import compute_right_singular_vectors, matmul
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.validation import check_float32, check_shape


@dataclass(frozen=True, eq=False)
class UserFeatureProjection:
    """Reduces user features to their leading components, with mean 0 and an RMS norm of 1."""

    basis: Annotated[Array, Stored("directions")]  # (feature_count, component_count)
    mean: Annotated[Array, Stored("centre")]  # (component_count,)
    # (component_count, history_size): predicts the history regressors of a user who has no ratings.
    history_coefficients: Annotated[Array, Stored("to_choices")]

    @staticmethod
    def fit(features: FeatureMatrix, history_regressors: Array, rng: np.random.Generator) -> UserFeatureProjection:
        """`history_regressors` is centred, and has shape (user_count, history_size)."""
        basis = compute_right_singular_vectors(features.matrix, COMPONENT_COUNT, rng)
        components = matmul(features.matrix, basis)[features.nonempty_mask]
        mean = components.mean(axis=0)
        norm = compute_rms_norm(components - mean)
        targets = history_regressors[features.nonempty_mask]
        coefficients = fit_bayesian_ridge((components - mean) / norm, targets, np.zeros(len(mean), int))
        return UserFeatureProjection(basis / norm, mean / norm, coefficients)

    def transform(self, features: FeatureMatrix | None, user_count: int) -> Array:
        """Shape (user_count, component_count). A user without features gets zeros, as the mean user does."""
        if features is None:
            return np.zeros((user_count, len(self.mean)), np.float32)
        matrix = features.matrix
        components = matrix.matmul(self.basis) if isinstance(matrix, CsrMatrix) else multiply(matrix, self.basis)
        return np.asarray((components - self.mean) * features.nonempty_mask[:, None])

    def validate(self) -> None:
        component_count, coefficients = self.mean.size, self.history_coefficients
        check_float32("mean", self.mean, (component_count,))
        check_float32("basis", self.basis, (len(self.basis), component_count))
        check_float32("history_coefficients", coefficients, (component_count, *coefficients.shape[-1:]))


@dataclass(frozen=True, eq=False)
class UserRegressors:
    """f_u = (history regressors - `history_mean`, the components of the user's features, 1).

    The history regressors are the user's unit indicator row times `item_basis`, and ln(1 + the rating count).
    """

    item_basis: Annotated[Array, Stored("item_directions", Axis.ITEM)]  # (item_count, history_size - 1)
    history_mean: Annotated[Array, Stored("centre")]  # (history_size,)
    feature_projection: Annotated[UserFeatureProjection | None, Stored("traits")]

    @staticmethod
    def fit(users: UserInteractions, rng: np.random.Generator) -> UserRegressors:
        """Each of `users` must have a rating."""
        item_basis = compute_right_singular_vectors(build_unit_indicators(users.ratings), COMPONENT_COUNT, rng)
        history_regressors = _compute_history_regressors(users.ratings, item_basis)
        mean = history_regressors.mean(axis=0, dtype=np.float64).astype(np.float32)
        if users.user_features is None or not users.user_features.nonempty_mask.any():
            return UserRegressors(item_basis, mean, None)
        projection = UserFeatureProjection.fit(users.user_features, history_regressors - mean, rng)
        return UserRegressors(item_basis, mean, projection)

    @property
    def group_sizes(self) -> list[int]:
        """The column counts of the indicator components, the count, the features and the constant."""
        return [len(self.history_mean) - 1, 1, len(self.feature_projection.mean) if self.feature_projection else 0, 1]

    def transform(self, users: UserInteractions) -> Array:
        """f_u for each user, of shape (user_count, sum(group_sizes))."""
        regressors, has_ratings = self.transform_without_ratings(users), users.ratings.nnz_per_row > 0
        history_regressors = _compute_history_regressors(users.ratings, self.item_basis) - self.history_mean
        regressors[has_ratings, : len(self.history_mean)] = history_regressors[has_ratings]
        return regressors

    def transform_without_ratings(self, users: UserInteractions) -> Array:
        """f_u from the user features alone."""
        user_count = users.ratings.row_count
        regressors = np.zeros((user_count, sum(self.group_sizes)), np.float32)
        regressors[:, -1] = 1
        if projection := self.feature_projection:
            components = projection.transform(users.user_features, user_count)
            regressors[:, :-1] = np.hstack([multiply(components, projection.history_coefficients), components])
        return regressors

    def transform_leave_one_out(self, user: UserInteractions) -> Array:
        """f_u of a single user without each rating in turn, of shape (rating_count, sum(group_sizes))."""
        rating_count, history_size = len(user.ratings), len(self.history_mean)
        regressors = np.repeat(self.transform_without_ratings(user), rating_count, axis=0)
        if rating_count > 1:
            item_vectors = self.item_basis[user.ratings.indices]
            regressors[:, : history_size - 1] = (item_vectors.sum(axis=0) - item_vectors) / np.sqrt(rating_count - 1)
            regressors[:, history_size - 1] = np.log(rating_count)
            regressors[:, :history_size] -= self.history_mean
        return regressors

    def validate(self) -> None:
        history_size = self.history_mean.size
        check_float32("history_mean", self.history_mean, (history_size,))
        check_float32("item_basis", self.item_basis, (len(self.item_basis), history_size - 1))
        if projection := self.feature_projection:
            check_shape("history_coefficients", projection.history_coefficients, (projection.mean.size, history_size))


def _compute_history_regressors(ratings: CsrMatrix, item_basis: Array) -> Array:
    return np.hstack([build_unit_indicators(ratings).matmul(item_basis), compute_log_counts(ratings)])
