"""Explains one user's predictions under `bayes`: additive contributions, and leave-one-out attributions."""

from functools import cached_property

import numpy as np
from numpy import ndarray as Array

from recsys_core.data.rating_levels import to_decimal
from recsys_core.models.base import Contribution
from recsys_core.models.bayes.low_rank import LowRankPosterior, standardise_ratings
from recsys_core.models.bayes.residual_neighbours import ResidualNeighbours

# The number of ratings that get a contribution each. The rest are summed.
_MAX_NAMED_RATINGS = 10
# In standard deviations of the ratings. A smaller attribution is within the error of its approximation.
_MIN_ATTRIBUTION = 0.02


class UserExplainer:
    """The posterior of one user under each retained draw, which is the first axis of most arrays here.

        mean = prior + P^-1 sum_j w_j v_j innovation_j        P = Lambda + sum_j w_j v_j v_j'

    v_j is the rated item j's regressors, and w_j the rating's precision. The innovation is the rating minus its
    prediction under the prior.
    """

    def __init__(self, model: LowRankPosterior, neighbours: ResidualNeighbours | None, user: int) -> None:
        self._model, self._neighbours, self._d = model, neighbours, model.rank + 1
        self._history = model.histories.select_users(np.array([user]))
        self._rated_items, self._noise_precision = self._history.ratings.indices, model.user_noise_precisions[user]
        self._regressors = model.regressors.transform(self._history)
        self._ratings = standardise_ratings(self._history.ratings, model.mean, model.std).data
        rated_draws = model.item_draws[:, self._rated_items]
        self._v = rated_draws[..., : self._d]
        self._w = self._noise_precision * model.item_noise_precisions[self._rated_items]
        self._prior_mean = (self._regressors @ model.prior_coefficients).mT
        self._innovations = self._ratings - rated_draws[..., self._d] - (self._v @ self._prior_mean)[..., 0]
        self._covariance = np.linalg.inv(model.prior_precisions + (self._v.mT * self._w) @ self._v)
        # The change in the mean for a unit of each rating's weighted innovation.
        self._sensitivities = self._v @ self._covariance
        self._mean_update = self._sensitivities.mT @ (self._w * self._innovations)[..., None]

    @cached_property
    def _rated_means(self) -> Array:
        return np.asarray(self._model.item_means[:, self._rated_items])

    @cached_property
    def _residuals(self) -> Array:
        return np.asarray(self._ratings - self._predict(self._rated_means, self._prior_mean + self._mean_update))

    def _predict(self, item_rows: Array, user_parameters: Array) -> Array:
        products = (item_rows[..., : self._d] @ user_parameters)[..., 0]
        return np.asarray((item_rows[..., self._d] + products).mean(axis=0))

    def _compute_residual_weights(self, items: Array) -> tuple[Array, Array]:
        if self._neighbours:
            return self._neighbours.compute_residual_weights(self._rated_items, items)
        zeros = np.zeros((1, len(items), len(self._rated_items)))
        return zeros, zeros

    def compute_contributions(self, items: Array) -> list[list[Contribution]]:
        """For each of `items`, contributions that sum to its prediction."""
        model, ratings, item_rows = self._model, self._history.ratings, self._model.item_means[:, items]
        low_rank_terms = item_rows[..., : self._d] @ self._sensitivities.mT * (self._w * self._innovations)[:, None]
        neighbour_terms = self._compute_residual_weights(items)[0].sum(axis=0) * self._residuals
        rating_terms = model.std * (low_rank_terms.mean(axis=0) + neighbour_terms)
        # The prior mean given nothing, given the user features, and given also which items the user rated.
        feature_prior = (model.regressors.transform_without_ratings(self._history) @ model.prior_coefficients).mT
        priors = model.prior_coefficients[:, -1, :, None], feature_prior, self._prior_mean
        prior_predictions = model.std * np.array([self._predict(item_rows, prior) for prior in priors], float)
        prior_terms, explanations = np.diff(prior_predictions, axis=0, prepend=0).T, []
        for terms, (item_bias, feature_term, history_term) in zip(rating_terms, prior_terms):
            named, others = np.split(np.argsort(-np.abs(terms), kind="stable"), [_MAX_NAMED_RATINGS])
            contributions = [Contribution("mean", model.mean), Contribution("item bias", item_bias)]
            if model.regressors.feature_projection:
                contributions.append(Contribution("the user's traits", feature_term))
            contributions.append(Contribution("what the user chose to rate", history_term))
            for index in named:
                rating = to_decimal(ratings.data[index])
                contributions.append(Contribution("rated item", terms[index], int(ratings.indices[index]), rating))
            explanations.append([*contributions, Contribution("other rated items", terms[others].sum())])
        return explanations

    def compute_attributions(self, items: Array) -> Array:
        """The fall in each item's score without each rating, of shape (len(items), rating_count)."""
        weights, divisor_fractions = self._compute_residual_weights(items)
        mean_changes, rated_rows = self._compute_leave_one_out_changes(), self._rated_means[..., : self._d]

        def predict_changes(item_rows: Array) -> Array:
            return np.asarray((item_rows @ mean_changes.mT).mean(axis=0))

        # Each neighbour term loses that rating and its fraction of the divisor, and all the other residuals change.
        full_terms = (weights @ self._residuals)[..., None]
        weighted_rows = weights.reshape(-1, len(self._rated_items)).astype(np.float32) @ rated_rows
        residual_changes = predict_changes(weighted_rows).reshape(weights.shape)
        removed = weights * (self._residuals - np.einsum("djf,djf->j", rated_rows, mean_changes) / len(mean_changes))
        reduced_terms = (full_terms - residual_changes - removed) / np.maximum(1 - divisor_fractions, 1e-9)
        low_rank_changes = predict_changes(self._model.item_means[:, items, : self._d])
        attributions = (full_terms - reduced_terms).sum(axis=0) - low_rank_changes
        return np.asarray(self._model.std * attributions * (attributions > _MIN_ATTRIBUTION))

    def _compute_leave_one_out_changes(self) -> Array:
        """The change in the posterior mean without each rating, of shape (draw_count, rating_count, d).

        The effects of the changed prior and of the removed rating are exact, by the Sherman-Morrison formula.
        That of the user's changed noise precision is small, and is taken to first order.
        """
        model, rating_count = self._model, len(self._rated_items)
        regressor_changes = model.regressors.transform_leave_one_out(self._history) - self._regressors
        prior_effects = regressor_changes @ (model.prior_coefficients @ model.prior_precisions @ self._covariance)
        errors = self._innovations - (self._v @ self._mean_update)[..., 0]
        variances = np.einsum("djf,djf->dj", self._sensitivities, self._v)
        leverages = self._w * variances
        left_out_errors = (errors - np.einsum("djf,djf->dj", prior_effects, self._v)) / (1 - leverages)
        changes = prior_effects - self._sensitivities * (self._w * left_out_errors)[..., None]

        item_noise = self._w / self._noise_precision
        total_error = (item_noise * (np.square(errors) + variances)).mean(axis=0).sum()
        removed_errors = (item_noise * (np.square(errors) / (1 - leverages) + variances)).mean(axis=0)
        noise_ratios = model.estimate_noise_precision(rating_count - 1, total_error - removed_errors)
        noise_ratios /= model.estimate_noise_precision(rating_count, total_error)
        noise_effect = self._covariance @ model.prior_precisions @ self._mean_update
        return np.asarray(changes + (noise_ratios - 1).astype(np.float32)[:, None] * noise_effect.mT)
