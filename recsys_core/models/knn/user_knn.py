"""User-user kNN, Sarwar's benchmark.

    mean_u + sum s_uv (r_vi - mean_v) / sum |s_uv|

over the k users most similar to u who rated i. If there is none, the prediction is mean_u.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute import memory
from recsys_core.compute.memory import MemoryEstimate
from recsys_core.compute.threads import split_into_blocks
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.base import Contribution, FitPredictResult, Model, Prediction, RatingModel
from recsys_core.models.baseline.biases import Biases, fit_plain_biases
from recsys_core.models.baseline.config import BiasConfig
from recsys_core.models.common.fallbacks import NO_NEIGHBOURS
from recsys_core.models.common.user_rows import replace_user_fields, shared_cached_property
from recsys_core.models.common.user_subset import UserSubsetModel
from recsys_core.models.knn.config import SIMILARITIES, PearsonBaseline, RatingSimilarity, UserKnnConfig
from recsys_core.models.knn.neighbour_table import (
    NeighbourSelector,
    build_neighbour_contributions,
    compute_pair_means,
    find_top_rated_neighbours,
)
from recsys_core.models.knn.similarity import build_user_similarity, compute_row_means, estimate_tile_bytes
from recsys_core.models.protocols import SupportsExplanation, SupportsFoldIn
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.stages import measure_time
from recsys_core.storage.validation import check_condition, check_equal

# The neighbours' mean, the prediction and its flags.
_BYTES_PER_PREDICTION = 9


@dataclass(frozen=True, eq=False)
class UserKnn(RatingModel, SupportsFoldIn, SupportsExplanation):
    personal_reason = "users like you rated it well"

    k: Annotated[int, Stored("k")]
    # The similarity's name and its settings.
    similarity: Annotated[str, Stored("similarity")]
    similarity_settings: Annotated[dict[str, Any], Stored("similarity_settings")]
    negative: Annotated[bool, Stored("negative")]
    model_size: Annotated[int | None, Stored("model_size")]
    rating_unit: Annotated[float, Stored("star")]
    biases: Annotated[Biases, Stored("biases")]
    ratings: Annotated[CsrMatrix, Stored("ratings", Axis.USER_BY_ITEM)]
    # The ratings of folded-in users, whose neighbours are the training users.
    folded_in_ratings: Annotated[CsrMatrix | None, Stored("histories")] = None

    @classmethod
    def estimate_memory(cls, size: DataSize, config: UserKnnConfig) -> MemoryEstimate:
        return MemoryEstimate(32 * size.n_ratings + estimate_tile_bytes(size.n_users, uses_features=False))

    @classmethod
    def fit(cls, training: TrainingSet, config: UserKnnConfig) -> Self:
        search, similarity = config.search, config.search.similarity
        assert isinstance(similarity, RatingSimilarity)
        bias_config = similarity.biases if isinstance(similarity, PearsonBaseline) else BiasConfig()
        biases = fit_plain_biases(training, bias_config)
        search_fields = similarity.name, similarity.get_params(), search.negative, search.model_size
        return cls(config.k, *search_fields, training.scale.rating_unit, biases, training.ratings)

    @classmethod
    def fit_predict_many(
        cls, training: TrainingSet, pairs: CsrMatrix, configs: list[UserKnnConfig]
    ) -> Iterator[FitPredictResult]:
        """One search serves as many values of k as fit the scratch budget."""
        configs_by_search: dict[object, list[UserKnnConfig]] = {}
        for config in sorted(configs, key=lambda config: config.k):
            configs_by_search.setdefault(config.search, []).append(config)
        batch_size = max(1, memory.get_scratch_budget(training.memory) // (_BYTES_PER_PREDICTION * len(pairs) + 1))
        for group in configs_by_search.values():
            for batch in split_into_blocks(group, batch_size):
                with measure_time() as timing:
                    model = cls.fit(training, batch[0])
                    predictions = model._predict_for_k_values(pairs, [config.k for config in batch])
                for config, prediction in zip(batch, predictions):
                    yield FitPredictResult(config, prediction, timing)

    @property
    def _query_ratings(self) -> CsrMatrix:
        return self.ratings if self.folded_in_ratings is None else self.folded_in_ratings

    @cached_property
    def _user_means(self) -> Array:
        return compute_row_means(self._query_ratings, self.biases.mean)

    @shared_cached_property
    def _deviations_by_item(self) -> CsrMatrix:
        user_means = self.ratings.repeat_per_entry(compute_row_means(self.ratings))
        return self.ratings.with_data(self.ratings.data - user_means).transpose()

    @cached_property
    def _selector(self) -> NeighbourSelector:
        config = SIMILARITIES[self.similarity].from_params(self.similarity_settings)
        assert isinstance(config, RatingSimilarity)
        is_folded_in = self.folded_in_ratings is not None
        biases = self.biases, self.biases.fold_in_users(self._query_ratings) if is_folded_in else self.biases
        similarity = build_user_similarity(self.ratings, self._query_ratings, config, self.rating_unit, biases)
        selector = NeighbourSelector.from_similarity(similarity, self.negative, self.model_size)
        return replace(selector, excludes_self=not is_folded_in)

    def _predict_for_k_values(self, pairs: CsrMatrix, k_values: list[int]) -> list[Prediction]:
        raters = self._deviations_by_item
        means, has_neighbours = compute_pair_means(self._selector, pairs, raters, raters.data.reshape(-1, 1), k_values)
        user_means = pairs.repeat_per_entry(self._user_means.astype(np.float32))
        return [Prediction(user_means + mean, ~has_neighbours * np.uint8(NO_NEIGHBOURS)) for mean in means[:, 0]]

    def predict(self, pairs: CsrMatrix) -> Prediction:
        return self._predict_for_k_values(pairs, [self.k])[0]

    def select_users(self, users: Array, user_count: int) -> Model:
        return UserSubsetModel(self, users, user_count)

    def fold_in_users(self, histories: UserInteractions) -> Self:
        return replace_user_fields(self, folded_in_ratings=histories.ratings)

    def explain(self, user: int, items: Array) -> list[list[Contribution]]:
        table, by_item, explanations = self._selector.select((user, user + 1)), self._deviations_by_item, []
        for item in items:
            raters, deviations = by_item.indices[by_item.get_row_slice(item)], by_item.data[by_item.get_row_slice(item)]
            entries, indices = find_top_rated_neighbours(table, 0, raters, self.k)
            neighbour_rows = self.ratings.take_rows(raters[indices])
            ratings = neighbour_rows.data[neighbour_rows.indices == item]
            contributions = build_neighbour_contributions("similar user", table, entries, deviations[indices], ratings)
            explanations.append([Contribution("user mean", self._user_means[user]), *contributions])
        return explanations

    def validate(self) -> None:
        config = SIMILARITIES[self.similarity].from_params(self.similarity_settings)
        check_condition("similarity", self.similarity, isinstance(config, RatingSimilarity), "a similarity of ratings")
        check_condition("k", self.k, self.k > 0, "at least 1")
        check_condition("model_size", self.model_size, (self.model_size or 1) > 0, "None or at least 1")
        check_equal("the presence of histories", self.folded_in_ratings is not None, False)
