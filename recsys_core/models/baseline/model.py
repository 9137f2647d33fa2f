"""The baseline estimate (Eq. 10), under each rule for omega.

    b_ui = mu + b_u + b_i + omega * s_ui

mu is the training mean, b_u and b_i are the user's and the item's bias, and s_ui is the similarity of the user's
profile and the item's features. The plain baseline has omega = 0.

Under the holdout rule the biases are those fitted for the chosen omega. They are linear in it, so

    b_ui = mu + b_u + b_i + omega * t_ui        t_ui = s_ui - d_u - d_i

with the plain baseline's b_u and b_i, and d_u and d_i from `fit_s_ui_biases`. Where s_ui is undefined, t_ui is 0.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.memory import MemoryEstimate
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.base import Contribution, FitPredictResult, Prediction, RatingModel, try_fit_predict
from recsys_core.models.baseline.biases import (
    Biases,
    compute_dot_product,
    fit_plain_biases,
    fit_s_ui_biases,
    fit_with_s_ui,
)
from recsys_core.models.baseline.config import BaselineConfig
from recsys_core.models.baseline.profiles import SUi, UserProfiles, compute_cached_s_ui
from recsys_core.models.common.attributions import Attributions
from recsys_core.models.common.fallbacks import NO_S_UI
from recsys_core.models.protocols import SupportsAttribution, SupportsExplanation, SupportsFoldIn
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.records import Stored

# Computes s_ui at the training ratings and at the query pairs.
SUiProvider = Callable[[TrainingSet, CsrMatrix, BaselineConfig], SUi]

_MAX_EXPLAINED_FEATURES = 5


def fit_slope(term: Array, residuals: Array) -> float:
    """The least-squares coefficient of `term` for `residuals`, without intercept; 0 if `term` is rounding noise."""
    sum_of_squares = compute_dot_product(term, term)
    return float(compute_dot_product(term, residuals) / sum_of_squares) if sum_of_squares > 1e-10 * len(term) else 0.0


@dataclass(frozen=True, eq=False)
class BaselineModel(RatingModel, SupportsFoldIn, SupportsExplanation, SupportsAttribution):
    biases: Annotated[Biases, Stored("biases")]
    profiles: Annotated[UserProfiles | None, Stored("profiles")] = None
    omega: Annotated[float, Stored("omega")] = 0.0
    diverged: Annotated[bool, Stored("diverged")] = False
    # d_u and d_i. None where `biases` were fitted together with omega.
    s_ui_biases: Annotated[Biases | None, Stored("s_ui_biases")] = None

    @classmethod
    def estimate_memory(cls, size: DataSize, config: BaselineConfig) -> MemoryEstimate:
        """s_ui needs a validation split, both measures at each rating, and a blocked copy of the features."""
        return MemoryEstimate(24 * size.n_ratings + 2 * size.feature_bytes if config.uses_features else 0)

    @classmethod
    def fit(cls, training: TrainingSet, config: BaselineConfig) -> BaselineModel:
        empty_pairs = CsrMatrix.create_empty(*training.ratings.shape)
        return BaselineEstimate.fit(training, empty_pairs, config).with_holdout_omega(config).model

    @classmethod
    def fit_predict_many(
        cls,
        training: TrainingSet,
        pairs: CsrMatrix,
        configs: list[BaselineConfig],
        s_ui_provider: SUiProvider = compute_cached_s_ui,
    ) -> Iterator[FitPredictResult]:
        """Builds each profile once, for both the training ratings and `pairs`. `s_ui_provider` supplies s_ui."""

        def fit_predict(config: BaselineConfig) -> Prediction:
            estimate = BaselineEstimate.fit(training, pairs, config, s_ui_provider)
            return estimate.with_holdout_omega(config).predict_query_pairs()

        for config in configs:
            yield try_fit_predict(config, partial(fit_predict, config))

    def predict(self, pairs: CsrMatrix) -> Prediction:
        return self.predict_with_s_ui(pairs, self.profiles.compute_s_ui(pairs) if self.profiles else None)

    def predict_with_s_ui(self, pairs: CsrMatrix, s_ui: SUi | None) -> Prediction:
        values = self.biases.predict(pairs)
        if s_ui is None:
            return Prediction(values)
        values += np.float32(self.omega) * self.compute_omega_term(pairs, s_ui.query_values, s_ui)
        flags = ~s_ui.get_defined_mask(pairs) * np.uint8(NO_S_UI)
        return Prediction(values, flags, diagnostics=self.get_diagnostics())

    def compute_omega_term(self, pairs: CsrMatrix, s_ui_values: Array, s_ui: SUi) -> Array:
        """The factor of omega at each pair: t_ui, or else s_ui itself. `s_ui_values` has shape (len(pairs),)."""
        if self.s_ui_biases is None:
            return s_ui_values
        term = self.s_ui_biases.predict(pairs)
        np.subtract(s_ui_values, term, out=term)
        term *= s_ui.get_defined_mask(pairs)
        return term

    def get_diagnostics(self) -> dict[str, float | bool]:
        return {"omega_value": self.omega, "omega_diverged": self.diverged} if self.profiles else {}

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        user_baselines = (self.biases.mean + self.biases.user_bias[users]).astype(np.float32)
        values: Array = user_baselines[:, None] + self.biases.item_bias.astype(np.float32)
        if self.profiles:
            pairs = CsrMatrix.from_cartesian_product(users, np.arange(shape[1]), shape)
            s_ui = self.profiles.compute_s_ui(pairs)
            term = self.compute_omega_term(pairs, s_ui.query_values, s_ui)
            values += np.float32(self.omega) * term.reshape(values.shape)
        return values

    def fold_in_users(self, histories: UserInteractions) -> Self:
        ratings = histories.ratings
        if self.profiles is None:
            return replace(self, biases=self.biases.fold_in_users(ratings))
        profiles = self.profiles.fold_in_users(ratings)
        s_ui_values = profiles.compute_s_ui(ratings).query_values
        biases = self.biases.fold_in_users(ratings, s_ui_values)
        s_ui_biases = self.s_ui_biases and self.s_ui_biases.fold_in_users(ratings.with_data(s_ui_values))
        return replace(self, biases=biases, profiles=profiles, s_ui_biases=s_ui_biases)

    def compute_attributions(self, pairs: CsrMatrix) -> list[Attributions]:
        return [self.profiles.compute_attributions(pairs, self.omega)] if self.profiles else []

    def explain(self, user: int, items: Array) -> list[list[Contribution]]:
        biases, profiles = self.biases, self.profiles
        profile = profiles.compute_vector(user) if profiles else np.zeros(0)
        explanations = []
        for item in items:
            user_bias, item_bias = biases.user_bias[user], biases.item_bias[item]
            if profiles and self.s_ui_biases and profiles.is_s_ui_defined(profile, item):
                user_bias -= self.omega * self.s_ui_biases.user_bias[user]
                item_bias -= self.omega * self.s_ui_biases.item_bias[item]
            contributions = build_bias_contributions(biases.mean, user_bias, item_bias)
            if profiles:
                terms, is_item_feature = profiles.compute_feature_terms(profile, item)
                largest = np.argsort(-np.abs(terms) * is_item_feature, kind="stable")[:_MAX_EXPLAINED_FEATURES]
                features = [int(feature) for feature in largest if is_item_feature[feature] and terms[feature]]
                contributions += [Contribution("feature", self.omega * terms[feature], feature) for feature in features]
                contributions.append(Contribution("other features", self.omega * (terms.sum() - terms[features].sum())))
            explanations.append(contributions)
        return explanations


def build_bias_contributions(mean: float, user_bias: float, item_bias: float) -> list[Contribution]:
    return [Contribution("mean", mean), Contribution("user bias", user_bias), Contribution("item bias", item_bias)]


class LazySUi:
    """s_ui whose training values are requested from the stage cache on each use, as a sweep has too many to retain."""

    def __init__(self, compute: Callable[[], SUi]) -> None:
        self._compute = compute
        self._query_s_ui: SUi | None = None

    def get_training_values(self) -> Array:
        s_ui = self._compute()
        self._query_s_ui = s_ui._replace(training_values=np.zeros(0, np.float32), query_values=s_ui.query_values.copy())
        return s_ui.training_values

    def get_query_s_ui(self) -> SUi:
        """It is retained here, because a similarity matrix may since have evicted the stage from memory."""
        if self._query_s_ui is None:
            self.get_training_values()
        assert self._query_s_ui
        return self._query_s_ui


@dataclass(frozen=True, eq=False)
class BaselineEstimate:
    """A fitted baseline, bound to its training ratings and to the query `pairs`."""

    model: BaselineModel
    training: TrainingSet
    pairs: CsrMatrix
    s_ui: LazySUi | None = None

    @staticmethod
    def fit(
        training: TrainingSet,
        pairs: CsrMatrix,
        config: BaselineConfig,
        s_ui_provider: SUiProvider = compute_cached_s_ui,
    ) -> BaselineEstimate:
        """Under the holdout rule omega is left at 0, because it depends on the model that uses the estimate."""
        if not config.uses_features:
            return BaselineEstimate(BaselineModel(fit_plain_biases(training, config.biases)), training, pairs)
        profiles = UserProfiles.from_training_set(training, config)
        s_ui = LazySUi(partial(s_ui_provider, training, pairs, config))
        if config.uses_holdout_omega:
            s_ui_biases = fit_s_ui_biases(training, config.biases, s_ui.get_training_values())
            model = BaselineModel(fit_plain_biases(training, config.biases), profiles, s_ui_biases=s_ui_biases)
            return BaselineEstimate(model, training, pairs, s_ui)
        biases, omega, diverged = fit_with_s_ui(training, config, s_ui.get_training_values())
        return BaselineEstimate(BaselineModel(biases, profiles, omega, diverged), training, pairs, s_ui)

    def with_omega(self, omega: float) -> BaselineEstimate:
        return replace(self, model=replace(self.model, omega=omega))

    def with_holdout_omega(self, config: BaselineConfig) -> BaselineEstimate:
        """The holdout rule for the baseline alone: omega = sum t e / sum t^2 over the validation residuals e."""
        if not config.uses_holdout_omega:
            return self
        inner_training, validation = self.training.split_validation()
        if not len(validation):
            return self
        estimate = BaselineEstimate.fit(inner_training, validation, config)
        residuals = validation.data - estimate.model.biases.predict(validation)
        return self.with_omega(fit_slope(estimate.compute_term_at_pairs(), residuals))

    def compute_term_at_ratings(self) -> Array:
        """The factor of omega at each training rating."""
        assert self.s_ui
        s_ui_values = self.s_ui.get_training_values()
        return self.model.compute_omega_term(self.training.ratings, s_ui_values, self.s_ui.get_query_s_ui())

    def compute_term_at_pairs(self) -> Array:
        assert self.s_ui
        s_ui = self.s_ui.get_query_s_ui()
        return self.model.compute_omega_term(self.pairs, s_ui.query_values, s_ui)

    def predict_training_ratings(self) -> Array:
        values = self.model.biases.predict(self.training.ratings)
        if self.s_ui and self.model.omega:
            values += np.float32(self.model.omega) * self.compute_term_at_ratings()
        return values

    def predict_query_pairs(self) -> Prediction:
        return self.model.predict_with_s_ui(self.pairs, self.s_ui.get_query_s_ui() if self.s_ui else None)
